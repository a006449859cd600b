package e2e

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

const midStreamConfig = `
sow: [{name: rows-$ID, source: in-$ID, key: [/id]}]
subscriptions: [{group: workers-$ID, source: in-$ID, type: shared, lanes: 1}]
routes: [{name: route-$ID, source: in-$ID, start: earliest, rules: [{to: {kafka: {topic: out-$ID}}}]}]
`

func TestAConsumerThatClosesInMidStreamMissesNothing(t *testing.T) { closeInMidStream(t, 4) }

// closeInMidStream has consumers at their defaults take two records each and close.
func closeInMidStream(t *testing.T, records int) {
	suite.EachClient(t, client.Any, func(t *testing.T, s *harness.Scenario, c client.Client) {
		source, out, rows := s.Topic("in", 1), s.Topic("out", 1), s.Name("rows")
		p := s.StartProxy(midStreamConfig)
		workers := groupUser{t, p, s.Name("workers")}
		workers.awaitDispatcher(s)
		var want []string
		writer := tableWriter(t, s.Direct, "")
		for id := range records {
			// One at a time, so that each is a step of its own.
			want = append(want, fmt.Sprintf(`{"id":%d}`, id))
			writer.MustSend(client.Record{Topic: source, Value: want[id]})
			awaitHandled(s, p, id+1, out)
			p.AwaitStatus(fmt.Sprintf("/v1/sow/%s/keys/%d", rows, id), 200)
		}

		groups := map[string]string{rows: s.Name("viewers"), out: s.Name("readers"), source + "." + workers.group: workers.group}
		got := map[string][]string{}
		for taken := 2; taken <= records; taken += 2 {
			consumers := map[string]*client.Consumer{}
			for topic, group := range groups {
				consumers[topic] = c.Consumer(t, client.ConsumerConfig{Conn: p.Conn(), Group: group, Topics: []string{topic}, Limit: 2})
			}
			var closing []client.Pending
			for topic, consumer := range consumers {
				// A queue may send one record alone and then two, which Java takes in one poll. That leaves fewer for the last turn.
				consumer.AwaitRecords(min(2, records-len(got[topic])))
				closing = append(closing, consumer.CloseAsync())
			}
			for _, pending := range closing {
				if err := pending.Wait()[0].Err; err != nil {
					t.Fatalf("close: %v", err)
				}
			}
			for topic, consumer := range consumers {
				consumer.Kill()
				got[topic] = append(got[topic], client.Values(consumer.Records())...)
				// A shared queue keeps no order, so its records can be compared only once all are taken.
				if groups[topic] == workers.group && taken < records {
					continue
				} else if groups[topic] == workers.group {
					slices.SortFunc(got[topic], func(a, b string) int { return slices.Index(want, a) - slices.Index(want, b) })
				}
				if !slices.Equal(got[topic], want[:taken]) {
					t.Fatalf("%s gave %v, want %v", topic, got[topic], want[:taken])
				}
			}
		}
		workers.awaitFigures(s, queueFigures{})
	})
}

// transact writes each record in a transaction of its own, and aborts those whose value is "aborted".
func transact(t *testing.T, producer *client.Producer, records ...client.Record) {
	t.Helper()
	for _, record := range records {
		harness.Must(t, producer.Begin())
		producer.MustSend(record)
		if record.Value == "aborted" {
			harness.Must(t, producer.Abort())
		} else {
			harness.Must(t, producer.Commit())
		}
	}
}

func awaitLagOfZero(s *harness.Scenario, admin *kadm.Client, group string, topics ...string) {
	s.Eventually(group+" to have no lag", func() error {
		ends, endErr := admin.ListEndOffsets(s.Context(), topics...)
		committed, err := admin.FetchOffsets(s.Context(), group)
		for _, topic := range topics {
			if at, end := committed[topic][0].At, ends[topic][0].Offset; at != end {
				err = errors.Join(err, fmt.Errorf("%s is at %d of %d", topic, at, end))
			}
		}
		return errors.Join(err, endErr)
	})
}

const markersConfig = `
sow: [{name: prices-$ID}]
routes: [{name: route-$ID, source: in-$ID, rules: [{to: {kafka: {topic: {expr: /to}, allow: [out*-$ID]}}}]}]
`

func TestAConsumerPassesMarkersAndAbortedRecordsAndShowsNoLag(t *testing.T) {
	suite.SomeClients(t, client.Any, func(t *testing.T, s *harness.Scenario, c client.Client) {
		s.Topic("in", 1)
		topics := []string{s.Topic("prices", 1, "cleanup.policy=compact"), s.Topic("out", 1)}
		p := s.StartProxy(markersConfig)
		writer, group := tableWriter(t, s.Direct, s.Name("writer")), s.Name("readers")
		var want []string
		write := func(values ...string) {
			for _, value := range values {
				for _, topic := range topics {
					if transact(t, writer, client.Record{Topic: topic, Key: value, Value: value}); value != "aborted" {
						want = append(want, value)
					}
				}
			}
			awaitHandled(s, p, 0, topics...)
		}
		write("aborted", "a", "aborted", "b", "aborted")
		p.AwaitStatus("/v1/sow/"+topics[0]+"/keys/b", 200)
		consumer := c.Consumer(t, client.ConsumerConfig{Conn: p.Conn(), Group: group, Topics: topics, Isolation: client.ReadUncommitted})
		consumer.AwaitRecords(len(want))
		awaitLagOfZero(s, s.Admin, group, topics...)

		// As after takeovers, with no record to commit.
		write("aborted")
		if c.Name == client.Librdkafka { // it reports an error at the eleventh reply that it takes to be cut short
			write(slices.Repeat([]string{"aborted"}, 11)...)
		}
		awaitLagOfZero(s, kadm.NewClient(s.Franz(p.Conn())), group, topics...)
		var described struct{ Partitions []struct{ Lag int64 } }
		s.Eventually("the proxy to report no lag", func() error {
			err := p.GetJSON("/v1/groups/"+group, &described)
			if err == nil && fmt.Sprint(described.Partitions) != "[{0} {0}]" {
				err = fmt.Errorf("it has %v", described.Partitions)
			}
			return err
		})

		write("c")
		if got := slices.Sorted(slices.Values(client.Values(consumer.AwaitRecords(len(want))))); !slices.Equal(got, want) || consumer.Errors() != nil {
			t.Errorf("got %v and %v, want %v", got, consumer.Errors(), want)
		}
	})
}

func TestOtherTopicsInAnEditedFetchAreReadAsAsked(t *testing.T) {
	s := suite.Begin(t)
	s.Topic("in", 1)
	out, plain := s.Topic("out", 1), s.Topic("plain", 1)
	if suite.Real {
		s.Place(out, 0, 1)
		s.Place(plain, 0, 1)
	}
	governing, peer := s.StartProxy(markersConfig), s.StartProxy("")
	peer.AwaitLog("another proxy has policies")
	var consumers []*kgo.Client
	for _, p := range []*harness.Proxy{governing, peer} {
		consumers = append(consumers, s.Franz(p.Conn(), kgo.ConsumeTopics(out, plain), kgo.KeepControlRecords(), kgo.FetchMaxWait(100*time.Millisecond)))
	}
	expect := func(want ...string) {
		t.Helper()
		for _, consumer := range consumers {
			var got []string
			for len(got) < len(want) {
				fetches := consumer.PollFetches(s.Context())
				harness.Must(t, fetches.Err())
				for r := range fetches.RecordsAll() {
					got = append(got, fmt.Sprint(r.Topic[:3], r.Offset))
				}
			}
			if slices.Sort(got); !slices.Equal(got, want) {
				t.Fatalf("got %v, want %v", got, want)
			}
		}
	}
	writer := tableWriter(t, s.Direct, s.Name("writer"))
	harness.Must(t, writer.Begin())
	writer.MustSend(client.Record{Topic: out, Value: "open"}, client.Record{Topic: plain, Value: "open"})
	expect("pla0")
	writer.MustSend(client.Record{Topic: plain, Value: "still open"})
	expect("pla1")
	harness.Must(t, writer.Abort())
	transact(t, writer, client.Record{Topic: out, Value: "committed"})
	expect("out2", "pla2") // the other topic's marker is the client's to see
	transact(t, writer, client.Record{Topic: out, Value: "committed"})
	expect("out4")

	// A seek to a marker leads on to the next record.
	for _, consumer := range consumers {
		consumer.SetOffsets(map[string]map[int32]kgo.EpochOffset{out: {0: {Epoch: -1, Offset: 3}}})
	}
	expect("out4")
}
