package publish_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/publish"
	"penstock/internal/testkit"
	"penstock/proxy"
)

func expectFailure(t *testing.T, err error, cause publish.Cause, record int, text string) {
	t.Helper()
	failure, ok := errors.AsType[*publish.Error](err)
	if !ok || failure.Cause != cause || failure.Record != record || !strings.Contains(failure.Message, text) {
		t.Errorf("got %#v, want cause %d at record %d with %q", err, cause, record, text)
	}
}

func TestRecordsArriveAsGivenAndPoliciesSeeTheCaller(t *testing.T) {
	g := newRig(t, 1, nil)
	var seen string
	g.onProduce(func(_ int, _ *proxy.Request, conn *proxy.Conn) proxy.Verdict {
		seen = fmt.Sprint(conn.Principal(), " ", conn.RemoteAddr().Addr())
		return proxy.Forward
	})
	then := time.UnixMilli(1_700_000_000_000)
	results, err := g.write(
		publish.Record{Key: []byte("a"), Value: []byte{0, 255}, Headers: []kgo.RecordHeader{{Key: "h", Value: []byte("1")}, {Key: "h"}}},
		publish.Record{Key: []byte{}, Timestamp: then}, publish.Record{Value: []byte{}})
	g.must(err)
	log := g.log()
	var got []string
	for i, r := range log {
		got = append(got, fmt.Sprintf("%d %#v %#v %d", results[i].Offset, r.Key, r.Value, len(r.Headers)))
	}
	want := []string{"0 []byte{0x61} []byte{0x0, 0xff} 2", "1 []byte{} []byte(nil) 0", "2 []byte(nil) []byte{} 0"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("the log differs (-want +got):\n%s", diff)
	}
	if !log[1].Timestamp.Equal(then) || time.Since(log[2].Timestamp) > testkit.Patience {
		t.Errorf("the timestamps are %v and %v", log[1].Timestamp, log[2].Timestamp)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if seen != "Token:loader 127.0.0.9" {
		t.Errorf("the interceptor saw %q", seen)
	}
}

func TestCredentialsShareAProducerOnlyIfTheyNameOneUser(t *testing.T) {
	g := newRig(t, 1, nil)
	for _, principal := range []string{"User:ann", "Mechanism:OAUTHBEARER"} {
		for _, id := range []string{"first", "second"} {
			_, err := g.Write(testkit.Context(t), publish.Caller{Token: principal, Kafka: login{proxy: g.proxy, id: id}}, topic, valued(0, id))
			g.must(err)
		}
	}
	if log := g.log(); log[0].ProducerID != log[1].ProducerID || log[2].ProducerID == log[3].ProducerID {
		t.Errorf("the producer ids are %d and %d for one user, and %d and %d for two", log[0].ProducerID, log[1].ProducerID, log[2].ProducerID, log[3].ProducerID)
	}
}

func TestRecordsWithNoKeyStayInOnePartition(t *testing.T) {
	g := newRig(t, 12, nil)
	used := map[int32]bool{}
	for range 5 {
		results, err := g.write(valued(publish.AnyPartition, "a", "b")...)
		g.must(err)
		used[results[0].Partition], used[results[1].Partition] = true, true
	}
	if len(used) != 1 {
		t.Errorf("they went to %v", used)
	}
}

func TestWhatCannotBeWrittenIsRefusedWhole(t *testing.T) {
	g := newRig(t, 1, nil)
	for _, owned := range []string{"orders.sow", "_penstock.control", "_penstock.other.control"} {
		_, err := g.Write(testkit.Context(t), caller(), owned, valued(0, "a"))
		expectFailure(t, err, publish.Forbidden, -1, "belongs to Penstock")
	}
	results, err := g.write(append(valued(0, "a"), valued(1, "b")...)...)
	expectFailure(t, err, publish.Missing, 1, "no partition 1")
	expectStatuses(t, results, "not_written not_written")
	_, err = g.Write(testkit.Context(t), caller(), "absent", valued(0, "a"))
	expectFailure(t, err, publish.Missing, -1, "no topic absent")
	g.expectLog("")
}

func TestNothingFollowsARecordThatIsTooLarge(t *testing.T) {
	g := newRig(t, 1, map[string]*string{"max.message.bytes": new("1000")})
	padding := strings.Repeat(".", 600)
	results, err := g.write(valued(0, "a"+padding, "b"+padding, "c", "d"+padding+padding, "e")...)
	expectFailure(t, err, publish.TooLarge, 3, "max.message.bytes")
	expectStatuses(t, results, "written written written not_written not_written")
	_, err = g.write(valued(0, "f")...)
	g.must(err)
	g.expectLog("abcf")
}

func TestARefusalKeepsItsMessageAndIsNotRetried(t *testing.T) {
	g := newRig(t, 1, nil)
	g.onProduce(func(n int, r *proxy.Request, _ *proxy.Conn) proxy.Verdict {
		if n == 0 {
			return refuse(r, kerr.PolicyViolation.Code, "leased to billing")
		}
		return proxy.Forward
	})
	results, err := g.write(valued(0, "a")...)
	expectFailure(t, err, publish.Refused, -1, "leased to billing")
	expectStatuses(t, results, "not_written")
	g.expectLog("")
}

func TestALostReplyIsSettledByARetryOrReportedAsUnknown(t *testing.T) {
	g := newRig(t, 1, nil)
	g.onProduce(func(n int, r *proxy.Request, _ *proxy.Conn) proxy.Verdict {
		switch n {
		case 0, 2:
			return loseReply(r)
		case 3:
			return refuse(r, kerr.PolicyViolation.Code, "fenced")
		}
		return proxy.Forward
	})
	_, err := g.write(valued(0, "a")...)
	g.must(err)
	results, err := g.write(valued(0, "b")...)
	expectFailure(t, err, publish.Refused, -1, "fenced")
	expectStatuses(t, results, "unknown")
	// With b's sequence number, the broker would acknowledge this one and drop it.
	_, err = g.write(valued(0, "c")...)
	g.must(err)
	g.expectLog("abc")
}

func TestRetriesEndInTimeForADefiniteAnswer(t *testing.T) {
	g := newRig(t, 1, nil)
	_, err := g.write(valued(0, "a")...)
	g.must(err)
	g.onProduce(func(_ int, r *proxy.Request, _ *proxy.Conn) proxy.Verdict {
		return refuse(r, kerr.NotEnoughReplicas.Code, "second in line")
	})
	ctx, cancel := context.WithTimeout(t.Context(), 6*time.Second)
	defer cancel()
	results, err := g.Write(ctx, caller(), topic, valued(0, "b"))
	expectFailure(t, err, publish.Unavailable, -1, "second in line")
	expectStatuses(t, results, "not_written")
}

func TestShutdownFinishesAWriteAndRefusesTheNext(t *testing.T) {
	g := newRig(t, 1, nil)
	held := make(chan *proxy.Conn, 1)
	g.onProduce(func(n int, _ *proxy.Request, conn *proxy.Conn) proxy.Verdict {
		if n > 0 {
			return proxy.Forward
		}
		held <- conn
		return proxy.Park
	})
	ended := make(chan error, 2)
	go func() {
		_, err := g.write(valued(0, "a")...)
		ended <- err
	}()
	conn := <-held
	go func() { ended <- g.Shutdown(testkit.Context(t)) }()
	_, err := g.write(valued(0, "b")...)
	expectFailure(t, err, publish.Unavailable, -1, "shutting down")
	conn.Resume(nil)
	g.must(errors.Join(<-ended, <-ended))
	g.expectLog("a")
}

func TestResultsAreTrueUnderRandomFaults(t *testing.T) {
	const seed, writers, requests, perRequest, partitions = 1, 3, 25, 6, 4
	g := newRig(t, partitions, nil)
	random := rand.New(rand.NewPCG(seed, 0))
	g.onProduce(func(_ int, r *proxy.Request, _ *proxy.Conn) proxy.Verdict {
		switch random.IntN(20) {
		case 0, 1:
			return loseReply(r)
		case 2:
			return r.Close(context.Canceled)
		case 3:
			return refuse(r, kerr.NotEnoughReplicas.Code, "")
		case 4:
			return refuse(r, kerr.PolicyViolation.Code, "")
		case 5:
			return refuse(r, kerr.UnknownProducerID.Code, "")
		case 6:
			return refuse(r, kerr.MessageTooLarge.Code, "")
		}
		return proxy.Forward
	})
	var said sync.Map
	var writing sync.WaitGroup
	for writer := range writers {
		writing.Go(func() {
			for request := range requests {
				var records []publish.Record
				for i := range perRequest {
					records = append(records, valued(int32(i%partitions), fmt.Sprintf("%d %03d %d", writer, request, i))...)
				}
				results, _ := g.write(records...)
				for i, result := range results {
					said.Store(string(records[i].Value), result)
				}
			}
		})
	}
	writing.Wait()

	stored, last := map[string]*kgo.Record{}, map[[2]int32]string{}
	for _, r := range g.log() {
		stream := [2]int32{r.Partition, int32(r.Value[0])}
		if string(r.Value) <= last[stream] {
			t.Errorf("%q follows %q in partition %d", r.Value, last[stream], r.Partition)
		}
		stored[string(r.Value)], last[stream] = r, string(r.Value)
	}
	counts := map[publish.Status]int{}
	for value, result := range said.Range {
		r, result := stored[value.(string)], result.(publish.Result)
		counts[result.Status]++
		if result.Status == publish.NotWritten && r != nil ||
			result.Status == publish.Written && (r == nil || r.Partition != result.Partition || r.Offset != result.Offset) {
			t.Errorf("%q was said to be %+v, and the log has %+v", value, result, r)
		}
	}
	if counts[publish.Written] == 0 || counts[publish.NotWritten] == 0 {
		t.Errorf("the faults were too many or too few: %v", counts)
	}
}
