//go:build kafka

package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"penstock/e2e/client"
	"penstock/internal/testkit/fakeaws"
)

const briefBackoff = "min_backoff: 10ms, max_backoff: 100ms"

// groupedRecords spreads groups over two partitions, and gives the values of each group in order.
func groupedRecords(count, groups int) (records []client.Record, want map[string][]string) {
	want = map[string][]string{}
	for n := range count {
		group := fmt.Sprint("g", n%groups)
		value := fmt.Sprintf(`{"g":%q,"n":%d}`, group, n)
		records = append(records, client.Record{Partition: int32(n % groups % 2), Key: group, Value: value})
		want[group] = append(want[group], value)
	}
	return records, want
}

func (inbox awsInbox) byGroup() map[string][]string {
	groups := map[string][]string{}
	for _, m := range inbox() {
		groups[m.Group] = append(groups[m.Group], m.Body)
	}
	return groups
}

// flakyAWS throttles or fails a tenth of the calls, and a fifth of the entries of the rest.
func flakyAWS(throttled, invalid string, failures *atomic.Int32) fakeaws.Script {
	faults := []fakeaws.Fault{{Status: 400, Code: throttled}, {Status: 500, Code: "InternalFailure"}, {Status: 400, Code: invalid}}
	random := rand.New(rand.NewPCG(1, 2))
	var mu sync.Mutex
	return func(call *fakeaws.Call) *fakeaws.Fault {
		mu.Lock()
		defer mu.Unlock()
		if random.IntN(10) == 0 {
			return &faults[random.IntN(len(faults))]
		}
		for _, entry := range call.Entries {
			if random.IntN(5) == 0 {
				entry.Fail(faults[random.IntN(len(faults))])
				failures.Add(1)
			}
		}
		return nil
	}
}

func TestAWSSinksKeepOrderThroughAnOutageThrottlingAndPartialFailures(t *testing.T) {
	t.Parallel()
	for service, c := range map[string]struct {
		to, throttled, invalid string
		create                 func(r *awsRig, name string) awsInbox
	}{
		"sqs": {"{queue: out-$ID.fifo, group_id: {expr: /g}}", "RequestThrottled", "InvalidParameterValue",
			func(r *awsRig, name string) awsInbox { return r.queue(name + ".fifo") }},
		"sns": {"{topic: '" + awsARN("sns", "out-$ID.fifo") + "', group_id: {expr: /g}}", "Throttled", "InvalidParameter",
			func(r *awsRig, name string) awsInbox { return r.topic(name+".fifo", true) }},
		"kinesis":     {"out-$ID", "ProvisionedThroughputExceededException", "ValidationException", (*awsRig).stream},
		"eventbridge": {"{buses: [out-$ID], source: shop, detail_type: order}", "ThrottlingException", "InvalidArgument", (*awsRig).bus},
	} {
		t.Run(service, func(t *testing.T) {
			r := beginAWS(t, 2)
			inbox := c.create(r, r.Name("out"))
			records, want := groupedRecords(96, 16)
			for stream := range slices.Chunk(records, 24) {
				r.commit(stream...)
			}
			r.front.Follow(func(*fakeaws.Call) *fakeaws.Fault { return &fakeaws.Fault{Status: 503, Code: "ServiceUnavailable"} })
			r.start(fmt.Sprintf("on_record_failure: {reaction: retry_message, max_retries: 20, %s}, on_sink_down: {%[1]s}, rules: [{name: all, to: {%s: %s}}]", briefBackoff, service, c.to))
			r.awaitTrouble("ServiceUnavailable")

			var failures atomic.Int32
			r.front.Follow(flakyAWS(c.throttled, c.invalid, &failures))
			r.awaitCounts(len(records), 0, 0)
			got := inbox.byGroup()
			if service == "eventbridge" { // which has no order
				want = map[string][]string{"": slices.Sorted(slices.Values(client.Values(records)))}
				slices.Sort(got[""])
			}
			r.expect("the groups", got, want)
			if failures.Load() < 5 {
				t.Errorf("only %d entries failed", failures.Load())
			}
		})
	}
}

// The stream is a, b and c, and then comes z. They share a partition key, so each has a call to itself.
func TestEachReactionToARecordThatAWSRefuses(t *testing.T) {
	t.Parallel()
	const always = 1000
	for name, c := range map[string]struct {
		policy                     string
		refusals, tries, ignored   int
		wantInStream, wantInErrors string
	}{
		"ignore":           {"ignore", always, 1, 1, "acz", ""},
		"rollback":         {"rollback", always, 1, 0, "az", "abc"},
		"retry_message":    {"{reaction: retry_message, " + briefBackoff + "}", 2, 3, 0, "abcz", ""},
		"retry_stream":     {"{reaction: retry_stream, " + briefBackoff + "}", 2, 3, 0, "aaabcz", ""},
		"finally_ignore":   {"{reaction: retry_message, max_retries: 2, finally: ignore, " + briefBackoff + "}", always, 3, 1, "acz", ""},
		"finally_rollback": {"{reaction: retry_stream, max_retries: 1, " + briefBackoff + "}", always, 2, 0, "aaz", "abc"},
	} {
		t.Run(name, func(t *testing.T) {
			r := beginAWS(t, 1)
			inbox := r.stream(r.Name("out"))
			var tries atomic.Int32
			r.front.Follow(func(call *fakeaws.Call) *fakeaws.Fault {
				if call.Action == "PutRecords" && call.Entries[0].Body == "b" && int(tries.Add(1)) <= c.refusals {
					return &fakeaws.Fault{Status: 400, Code: "ValidationException", Message: "no good"}
				}
				return nil
			})
			r.commit(recordsWithValues("a", "b", "c")...)
			r.commit(recordsWithValues("z")...)
			r.start("on_record_failure: " + c.policy + ", rules: [{name: all, to: {kinesis: {stream: out-$ID, partition_key: one}}}]")
			r.awaitCounts(4-c.ignored-len(c.wantInErrors), c.ignored, len(c.wantInErrors))
			r.expect("the stream", strings.Join(inbox.bodies(), ""), c.wantInStream)
			r.expect("the tries", int(tries.Load()), c.tries)
			r.expectRolledBack("kinesis:"+r.Name("out")+": ValidationException: no good", strings.Split(c.wantInErrors, "")...)
		})
	}
}

func (r *awsRig) expectRolledBack(reason string, want ...string) {
	r.t.Helper()
	for _, record := range expectCommitted(r.t, r.Scenario, r.Name("route")+".errors", want...) {
		if got := routeHeader(record, "__dlq.errors.message"); !strings.Contains(got, reason) {
			r.t.Errorf("the reason is %q, want %q", got, reason)
		}
	}
}

func TestAStreamWithARecordThatAWSWouldRefuseSendsNothing(t *testing.T) {
	r := beginAWS(t, 1)
	inbox := r.queue(r.Name("out"))
	r.start("rules: [{name: all, to: {sqs: out-$ID}}]")
	r.commit(recordsWithValues("a", "b", "bell\a")...)
	r.commit(recordsWithValues("z")...)
	r.awaitCounts(1, 0, 3)
	r.expect("the queue", inbox.bodies(), []string{"z"})
	r.expectRolledBack("the character U+0007", "a", "b", "bell\a")
}

func TestARefusalByAWSRollsBackTheStreamsKafkaOutput(t *testing.T) {
	r := beginAWS(t, 1)
	r.queue(r.Name("out"))
	copies := r.Topic("copies", 1)
	r.front.Follow(func(call *fakeaws.Call) *fakeaws.Fault {
		for _, entry := range call.Entries {
			entry.Fail(fakeaws.Fault{Status: 400, Code: "InvalidMessageContents"})
		}
		return nil
	})
	r.commit(recordsWithValues("1", `{"aws":true}`, "2")...)
	r.commit(recordsWithValues("3")...)
	r.start("rules: [{name: aws, all: [/aws], to: {sqs: out-$ID}}, {name: rest, to: {kafka: {topic: copies-$ID}}}]")
	r.awaitCounts(1, 0, 3)
	awaitHandled(r.Scenario, r.proxy, 4, copies)
	expectCommitted(t, r.Scenario, copies, "3")
	r.expectRolledBack("InvalidMessageContents", "1", `{"aws":true}`, "2")
}

func TestAReloadOfAWSCredentialsEndsADenial(t *testing.T) {
	r := beginAWS(t, 1)
	inbox := r.queue(r.Name("out"))
	r.front.Follow(func(call *fakeaws.Call) *fakeaws.Fault {
		if !strings.Contains(call.Header.Get("Authorization"), "=dummy-renewed/") {
			return &fakeaws.Fault{Status: 403, Code: "InvalidClientTokenId"}
		}
		return nil
	})
	withKey := func(key string) string {
		return strings.Replace(r.config("rules: [{name: all, to: {sqs: out-$ID}}]"), "aws: {", "aws: {access_key_id: "+key+", secret_access_key: dummy-hush, ", 1)
	}
	r.startWith(withKey("dummy-expired"))
	r.commit(recordsWithValues("a")...)
	r.awaitTrouble("InvalidClientTokenId")
	r.proxy.Configure(withKey("dummy-renewed"))
	r.awaitCounts(1, 0, 0)
	r.expect("the queue", inbox.bodies(), []string{"a"})
	if strings.Contains(r.proxy.Logs(), "dummy-hush") {
		t.Error("the log has the secret")
	}
}

func TestAMissingQueueIsWaitedForAndNeverIgnored(t *testing.T) {
	r := beginAWS(t, 1)
	r.start("on_record_failure: ignore, on_sink_down: {" + briefBackoff + "}, rules: [{name: all, to: {sqs: late-$ID}}]")
	r.commit(recordsWithValues("a")...)
	r.awaitTrouble("sqs:" + r.Name("late"))
	inbox := r.queue(r.Name("late"))
	r.awaitCounts(1, 0, 0)
	r.expect("the queue", inbox.bodies(), []string{"a"})
}

func TestStreamsAreRolledBackOnlyWhileTheirSinkStaysDown(t *testing.T) {
	r := beginAWS(t, 1)
	inbox := r.queue(r.Name("out"))
	r.front.Follow(func(*fakeaws.Call) *fakeaws.Fault { return &fakeaws.Fault{Status: 403, Code: "AccessDenied"} })
	r.start("on_sink_down: {max_retries: 2, " + briefBackoff + "}, rules: [{name: all, to: {sqs: out-$ID}}]")
	r.commit(recordsWithValues("a", "b")...)
	r.awaitCounts(0, 0, 2)
	r.expect("the tries", len(r.front.Calls()), 3)
	r.expectRolledBack("AccessDenied", "a", "b")

	r.front.Follow(nil)
	r.commit(recordsWithValues("z")...)
	r.awaitCounts(1, 0, 2)
	r.expect("the queue", inbox.bodies(), []string{"z"})
}

func TestAFIFOQueueDropsWhatAKilledProxysSuccessorRepeats(t *testing.T) {
	r := beginAWS(t, 2)
	inbox := r.queue(r.Name("out") + ".fifo")
	records, want := groupedRecords(40, 4)
	r.commit(records...)
	// Each partition's stream stops half way.
	r.front.Follow(func(call *fakeaws.Call) *fakeaws.Fault {
		if slices.ContainsFunc(call.Entries, func(e *fakeaws.Entry) bool { return slices.Index(want[e.Group], e.Body) >= 5 }) {
			return &fakeaws.Fault{Status: 403, Code: "AccessDenied"}
		}
		return nil
	})
	r.start("rules: [{name: all, to: {sqs: {queue: out-$ID.fifo, group_id: {expr: /g}}}}]")
	r.Until("half to be sent", func() bool { return len(r.front.Accepted()) == 20 })
	r.proxy.Kill()
	r.front.Follow(nil)
	r.proxy.Start()
	r.awaitCounts(len(records), 0, 0)
	r.expect("the queue", inbox.byGroup(), want)
	if sent := len(r.front.Accepted()); sent < 60 {
		t.Errorf("only %d messages were sent, so not all of the first half came twice", sent)
	}
}
