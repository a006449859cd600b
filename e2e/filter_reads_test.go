//go:build kafka

package e2e

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

func TestASeekInAFilteredTopicLeadsToTheNextMatch(t *testing.T) {
	suite.SomeClients(t, client.Any, func(t *testing.T, s *harness.Scenario, c client.Client) {
		m := newFilterModel(t, s, c, 1, keepsFew)
		p, partition := s.StartProxy(modelConfig), client.Partition{Topic: s.Name("few")}
		config := m.member(p.Conn())
		if c.Name == client.KafkaGo {
			config = client.ConsumerConfig{Conn: p.Conn(), Assign: []client.Partition{partition}}
		}
		m.write()
		consumer := c.Consumer(t, config)
		var want []client.Record
		expectFrom := func(offset int64) {
			t.Helper()
			want = append(want, slices.DeleteFunc(slices.Clone(m.shown), func(r client.Record) bool { return r.Offset < offset })...)
			if diff := cmp.Diff(want, consumer.AwaitRecords(len(want))); diff != "" {
				t.Fatalf("from %d (-want +got):\n%s", offset, diff)
			}
		}
		expectFrom(0)
		// Into a hidden run, to a match, just past one, and to the start.
		for _, offset := range []int64{150, 407, 308, 0} {
			consumer.Seek(partition, offset)
			expectFrom(offset)
		}
		consumer.Seek(partition, 450) // Nothing from here to the end is shown.
		m.write()
		expectFrom(450)
	})
}

func TestTheEndOfAFilteredPartitionIsFound(t *testing.T) {
	s := suite.Begin(t)
	java := suite.Client(t, client.Java)
	m := newFilterModel(t, s, java, 1, keepsAll, keepsFew, keepsNone, keepsHead)
	p := s.StartProxy(modelConfig)
	consumer := java.Consumer(t, m.member(p.Conn()))
	for range 2 {
		m.write()
		m.expectOnce("at the end", consumer)
		for _, topic := range m.topics {
			s.Eventually("Java's position in "+topic.base, func() error {
				if at, end := consumer.Position(client.Partition{Topic: s.Name(topic.base)}), int64(m.rounds*topic.round); at != end {
					return fmt.Errorf("it is %d of %d", at, end)
				}
				return nil
			})
		}
	}
	for _, topic := range m.topics {
		name := s.Name(topic.base)
		for _, from := range []int{0, 2*topic.round - 1} {
			var want strings.Builder
			for _, r := range m.shown {
				if r.Topic == name && r.Offset >= int64(from) {
					fmt.Fprintln(&want, r.Offset, r.Value)
				}
			}
			got := s.Spawn(exec.Command("kcat", "-Cqe", "-b", p.Addr, "-t", name, "-o", fmt.Sprint(from), "-f", `%o %s\n`)).Wait()
			if got != (harness.Outcome{Stdout: want.String()}) {
				t.Errorf("kcat read %s from %d as %+v, want %q", topic.base, from, got, &want)
			}
		}
	}
}

func TestAFilteredTopicShowsOnlyCommittedRecordsAtEitherIsolationLevel(t *testing.T) {
	suite.SomeClients(t, client.Any, func(t *testing.T, s *harness.Scenario, c client.Client) {
		m := newFilterModel(t, s, c, 1, keepsAll, keepsFew, keepsNone)
		p := s.StartProxy(modelConfig)
		consumers := map[client.Isolation]*client.Consumer{}
		for _, level := range []client.Isolation{client.ReadCommitted, client.ReadUncommitted} {
			config := m.member(p.Conn())
			config.Group, config.Isolation = s.Name(string(level)), level
			consumers[level] = c.Consumer(t, config)
		}
		writer := newStreamWriter(t, s, "", "writer")
		for _, end := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit, kgo.TryAbort, kgo.TryCommit, kgo.TryAbort} {
			harness.Must(t, writer.franz.BeginTransaction())
			records := m.writeWith(writer.franz)
			m.write() // in the middle of the transaction
			if writer.end(end); end == kgo.TryCommit {
				m.shown = append(m.shown, records...)
			}
		}
		for level := range consumers {
			m.awaitAll("at "+string(level), consumers[level])
			m.awaitNoLag(s.Name(string(level)))
			m.expectOnce("at "+string(level), consumers[level])
		}
	})
}

func TestALargeRecordIsMaskedOrHiddenLikeAnyOther(t *testing.T) {
	suite.SomeClients(t, client.Any, func(t *testing.T, s *harness.Scenario, c client.Client) {
		m := newFilterModel(t, s, c, 1)
		// Three times what a client asks for from one partition.
		topic, padding := s.Topic("few", 1, "max.message.bytes=4000000"), strings.Repeat("padding ", 3<<17)
		p := s.StartProxy(modelConfig)
		for _, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression()} {
			writer := s.Franz(s.Direct, kgo.ProducerBatchCompression(codec), kgo.ProducerBatchMaxBytes(4_000_000))
			for n := 6; n <= 8; n++ {
				const value = `{"n":%d,"padding":%q%s}`
				stored, err := writer.ProduceSync(s.Context(), &kgo.Record{Topic: topic, Value: fmt.Appendf(nil, value, n, padding, storedCard)}).First()
				if harness.Must(t, err); n == 7 {
					m.shown = append(m.shown, client.Record{Topic: topic, Offset: stored.Offset, Value: fmt.Sprintf(value, n, padding, "")})
				}
			}
		}
		m.expectOnce("among large records", c.Consumer(t, client.ConsumerConfig{Conn: p.Conn(), Group: s.Name("readers"), Topics: []string{topic}}))
	})
}

func TestFilteredRecordsKeepTheirTimestamps(t *testing.T) {
	s := suite.Begin(t)
	topics := []string{s.Topic("few", 1, "message.timestamp.type=LogAppendTime"), s.Topic("head", 1), s.Topic("all", 1)}
	p, began := s.StartProxy(modelConfig), time.Now().Add(-time.Hour)
	var records []*kgo.Record
	for _, topic := range topics {
		for i, value := range []string{`{"n":-1}`, `{"n":7,"part":"head"}`, `{"n":-1}`, `{"n":107,"part":"head","card":1}`, `{"n":-1}`} {
			records = append(records, &kgo.Record{Topic: topic, Value: []byte(value), Timestamp: began.Add(time.Duration(i*3%5) * time.Minute)})
		}
	}
	harness.Must(t, s.Franz(s.Direct, kgo.ProducerLinger(time.Second)).ProduceSync(s.Context(), records...).FirstErr())
	read := func(conn client.Conn, count int) map[recordPlace]string {
		reader, times := s.Franz(conn, kgo.ConsumeTopics(topics...)), map[recordPlace]string{}
		for ctx := s.Context(); len(times) < count; {
			fetches := reader.PollFetches(ctx)
			harness.Must(t, fetches.Err())
			for r := range fetches.RecordsAll() {
				times[placeOf(client.FromFranz(r))] = fmt.Sprint(r.Timestamp.UnixMilli(), " of type ", r.Attrs.TimestampType(), " in epoch ", r.LeaderEpoch)
			}
		}
		return times
	}
	stored := read(s.Direct, len(records))
	for at, got := range read(p.Conn(), 2*len(topics)) {
		if got != stored[at] || at.offset%2 == 0 {
			t.Errorf("%v came with %s, and is stored with %s", at, got, stored[at])
		}
	}
}

func TestOnlyAGroupsOwnFilterMovesItsCommit(t *testing.T) {
	s := suite.Begin(t)
	c := suite.Client(t, client.Sarama)
	m := newFilterModel(t, s, c, 1, modelTopic{base: "open", round: 200, shows: keepsHead.shows})
	p, topic := s.StartProxy(modelConfig), s.Name("open")
	m.write()
	// These stop where the filtered group's hidden run begins.
	stopped := map[string]*client.Consumer{}
	for group, conn := range map[string]client.Conn{s.Name("unfiltered"): p.Conn(), s.Name("wider"): withOwnFilter(p.Conn(), "/n <= 10")} {
		stopped[group] = c.Consumer(t, client.ConsumerConfig{Conn: conn, Group: group, Topics: []string{topic}, Limit: 10})
		stopped[group].AwaitRecords(10)
	}
	m.expectOnce("beside other groups", c.Consumer(t, m.member(withOwnFilter(p.Conn(), "/part = 'head'"))))
	m.awaitNoLag(s.Name("readers"))
	m.awaitRequests(p, kmsg.Heartbeat, 6)
	for group, consumer := range stopped {
		consumer.Close()
		reported, err := kadm.NewClient(s.Franz(p.Conn())).FetchOffsets(s.Context(), group)
		harness.Must(t, err)
		if stored, reported := m.commits(group)[topic][0].At, reported[topic][0].At; stored != 10 || reported != 10 {
			t.Errorf("%s took ten records; the brokers have it at %d, and the proxy at %d", group, stored, reported)
		}
	}
}

func TestAFilteredKIP848GroupHasNoLag(t *testing.T) {
	commitFollowsHiddenRecords(t, client.KIP848, client.ConsumerConfig{Protocol: client.KIP848Protocol})
}

// commitFollowsHiddenRecords is for a kind of member in whose name the proxy commits differently.
func commitFollowsHiddenRecords(t *testing.T, needs client.Feature, member client.ConsumerConfig) {
	suite.SomeClients(t, needs, func(t *testing.T, s *harness.Scenario, c client.Client) {
		m, config := newFilterModel(t, s, c, 1, keepsFew), member
		config.Conn, config.Group, config.Topics = s.StartProxy(modelConfig).Conn(), s.Name("readers"), m.names()
		m.write()
		consumer := c.Consumer(t, config)
		m.awaitNoLag(config.Group)
		m.put(`{"n":0}`)
		m.awaitNoLag(config.Group)
		m.write()
		m.expectOnce("after the proxy's commit", consumer)
	})
}

func TestNoClientSpinsOnAFilterThatMatchesNothing(t *testing.T) {
	suite.SomeClients(t, client.Any, func(t *testing.T, s *harness.Scenario, c client.Client) {
		m := newFilterModel(t, s, c, 1, keepsFew)
		p := s.StartProxy(modelConfig)
		m.write()
		consumer := c.Consumer(t, m.member(p.Conn()))
		m.expectOnce("at first", consumer)

		// A write may wake a fetch. Otherwise no client waits less than a quarter of a second, and a slow machine only lowers the count.
		expectFewFetches := func(when string, step func() (writes int)) {
			began, before, writes := time.Now(), requestsAt(p, kmsg.Fetch), 0
			s.Until("three seconds to pass", func() bool { writes += step(); return time.Since(began) > 3*time.Second })
			count, most := requestsAt(p, kmsg.Fetch)-before, float64(writes)+10+8*time.Since(began).Seconds()
			if t.Logf("%s: %v fetches and %d writes", when, count, writes); count > most {
				t.Errorf("at most %.0f fetches were expected", most)
			}
		}
		expectFewFetches("busy", func() int {
			for range 5 {
				m.put(`{"n":0}`)
			}
			return 5
		})
		expectFewFetches("quiet", func() int { return 0 })
		m.awaitNoLag(s.Name("readers"))
		m.write()
		m.expectOnce("after a long hidden run", consumer)
	})
}

// Most clients start at the end by default when their offset is gone, and so would pass over the matches that are left.
// Each finds out in its own way: sarama compares the offset with the log start, and never fetches it.
func TestAFilteredGroupWhoseOffsetIsDeletedMissesNoLaterMatch(t *testing.T) {
	suite.EachClient(t, client.Any, func(t *testing.T, s *harness.Scenario, c client.Client) {
		m := newFilterModel(t, s, c, 1, keepsFew)
		p, topic, group := s.StartProxy(modelConfig), s.Name("few"), s.Name("readers")
		at := func(offset int64) (offsets kadm.Offsets) {
			offsets.AddOffset(topic, 0, offset, -1)
			return offsets
		}
		// hideAndDelete writes a record that the filter hides, and deletes the log up to its end.
		hideAndDelete := func() {
			deleted, err := s.Admin.DeleteRecords(s.Context(), at(m.put(`{"n":0}`).Offset+1))
			harness.Must(t, errors.Join(err, deleted.Error()))
		}
		config := m.member(p.Conn())
		config.FromLatest = true
		s.Eventually("a first commit", func() error { return s.Admin.CommitAllOffsets(s.Context(), group, at(0)) })

		hideAndDelete()
		m.write()
		first := c.Consumer(t, config)
		m.expectOnce("that came while the group was away", first)

		hideAndDelete()
		m.write()
		m.expectOnce("that came while it ran", first)

		// The restart leaves the proxy with no memory of what it hid.
		p.Kill()
		hideAndDelete()
		m.write()
		p.Start()
		m.awaitAll("that came while its proxy was down", first)
	})
}
