//go:build kafka

package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

// fetchOutcome gives the error of one Fetch of a topic's first partition, at its leader.
func fetchOutcome(s *harness.Scenario, conn client.Conn, topic string) error {
	topics, err := s.Admin.ListTopics(s.Context(), topic)
	if err = errors.Join(err, topics.Error()); err != nil {
		return err
	}
	franz := s.Franz(conn)
	defer franz.Close()
	leader := franz.Broker(int(topics[topic].Partitions[0].Leader))
	reply, err := fetchFrom(topic, topics[topic].ID, 0, 0, 1<<20).RequestWith(s.Context(), leader)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(reply.Topics[0].Partitions[0].ErrorCode)
}

func expectFetchRefused(t *testing.T, s *harness.Scenario, conn client.Conn, topics ...string) {
	t.Helper()
	for _, topic := range topics {
		if err := fetchOutcome(s, conn, topic); !errors.Is(err, kerr.TopicAuthorizationFailed) {
			t.Errorf("a fetch of %s got %v, and no refusal", topic, err)
		}
	}
}

// rawReader fetches from broker 1 with no client library. The model's first round is not compressed, so a reply's bytes show what it holds.
type rawReader struct {
	*filterModel
	p *harness.Proxy
}

func beginRawReader(t *testing.T, config string) rawReader {
	s := suite.Begin(t)
	m := newFilterModel(t, s, suite.Client(t, client.FranzGo), 1, keepsFew)
	s.Place(s.Name("few"), 0, 1)
	s.Place(s.Topic("empty", 1), 0, 1)
	m.write()
	return rawReader{m, s.StartProxy(config)}
}

func (r rawReader) dial() *harness.Wire { return r.Dial(r.p.BrokerAddr(1)) }

// request asks for the topics from their start, in a session or with the epoch -1 outside any.
func (r rawReader) request(version int16, session, epoch int32, bases ...string) *kmsg.FetchRequest {
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.SessionID, request.SessionEpoch = version, session, epoch
	for _, base := range bases {
		request.Topics = append(request.Topics, fetchFrom(r.Name(base), r.TopicID(r.Name(base)), 0, 0, 1<<20).Topics...)
	}
	return request
}

// ask fails the test if the reply has any part of a hidden record, or a card. It reports whether it has a match.
func (r rawReader) ask(what string, w *harness.Wire, request *kmsg.FetchRequest) (reply *kmsg.FetchResponse, matched bool) {
	r.t.Helper()
	reply = request.ResponseKind().(*kmsg.FetchResponse)
	harness.Must(r.t, w.Send(request))
	frame, err := w.Receive(reply)
	if err != nil {
		r.t.Errorf("%s, v%d: %v", what, request.Version, err)
	}
	for _, hidden := range []string{storedCard, `{"n":8,`, "k499"} {
		if bytes.Contains(frame, []byte(hidden)) {
			r.t.Errorf("%s, v%d: the reply has %s", what, request.Version, hidden)
		}
	}
	return reply, bytes.Contains(frame, []byte(r.shown[0].Value))
}

func TestEveryVersionOfFetchIsFiltered(t *testing.T) {
	const firstWithBatches, firstWithReplicaState, debugger = 4, 15, -2
	r := beginRawReader(t, modelConfig)
	for _, version := range r.dial().Versions()[kmsg.Fetch] {
		if version < firstWithBatches { // only Kafka 3 has these
			if _, err := askOn[*kmsg.FetchResponse](r.dial(), r.request(version, 0, -1, "few")); err == nil {
				t.Errorf("v%d was answered", version)
			}
			continue
		}
		twice, debugging := r.request(version, 0, -1, "few", "empty", "few"), r.request(version, 0, -1, "few")
		if debugging.ReplicaID = debugger; version >= firstWithReplicaState {
			debugging.ReplicaState.ID = debugger
		}
		r.ask("a partition that is named twice", r.dial(), twice)
		r.ask("a debugger's fetch", r.dial(), debugging)
		if reply, matched := r.ask("a fetch", r.dial(), r.request(version, 0, -1, "few")); !matched {
			t.Errorf("v%d got no match: %+v", version, reply)
		}
	}
}

// A later request of a session need not name its topics.
func TestNoFetchSessionGivesAHiddenRecord(t *testing.T) {
	r := beginRawReader(t, "")
	open := func(w *harness.Wire, version int16, bases ...string) int32 {
		t.Helper()
		reply, _ := w.Ask(r.request(version, 0, 0, bases...))
		id := reply.(*kmsg.FetchResponse).SessionID
		if id == 0 {
			t.Fatalf("no session was opened on %v", bases)
		}
		return id
	}
	brokers, err := r.Admin.BrokerMetadata(r.Context())
	harness.Must(t, err)
	direct := r.Dial(fmt.Sprint(brokers.Brokers[0].Host, ":", brokers.Brokers[0].Port))

	early := r.dial()
	id := open(early, 12, "few")
	r.p.Configure(modelConfig)
	r.p.AwaitLog("config reloaded")
	r.ask("a session that is older than the filter", early, r.request(12, id, 1))

	for _, version := range []int16{7, 12, 13} {
		for _, other := range []*harness.Wire{direct, r.dial()} {
			r.ask("another connection's session", r.dial(), r.request(version, open(other, version, "few"), 1))

			w := r.dial()
			open(w, version, "empty")
			r.ask("another's session in place of its own", w, r.request(version, open(other, version, "few"), 1))
		}

		// This session's replies are streamed, so no other connection may put the topic into it.
		w, other := r.dial(), r.dial()
		id := open(w, version, "empty")
		open(other, version, "empty")
		if reply, _ := r.ask("an addition to another's session", other, r.request(version, id, 1, "few")); reply.ErrorCode == 0 {
			t.Errorf("v%d: a connection added to another's session", version)
		}
		r.ask("a session that another has tried to add to", w, r.request(version, id, 1))

		w = r.dial()
		id = open(w, version, "few", "empty")
		forget := r.request(version, id, 5)
		forget.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: r.Name("few"), TopicID: r.TopicID(r.Name("few")), Partitions: []int32{0}}}
		if reply, _ := r.ask("a wrong epoch", w, forget); reply.ErrorCode == 0 {
			t.Errorf("v%d: a wrong epoch was accepted", version)
		}
		r.ask("a topic that was forgotten in a refused request", w, r.request(version, id, 1))

		w = r.dial()
		id = open(w, version, "empty")
		r.ask("a topic that is added", w, r.request(version, id, 1, "few"))
		r.ask("a topic that is not named again", w, r.request(version, id, 2))
	}
}

func TestShareFetchesOfAFilteredTopicAreRefusedAndCostNoAttempt(t *testing.T) {
	s := suite.Begin(t)
	m := newFilterModel(t, s, suite.Client(t, client.FranzGo), 1, keepsAll, unfiltered)
	group, filtered := s.Name("workers"), s.Name("all")
	s.Place(filtered, 0, 1)
	s.Place(s.Name("plain"), 0, 1)
	s.ConfigureGroup(group, "share.auto.offset.reset", "earliest")
	m.write()
	p := s.StartProxy(modelConfig)
	worker := s.Franz(p.Conn(), kgo.ShareGroup(group), kgo.ConsumeTopics(m.names()...))
	for ctx, refusals, plain := s.Context(), 0, 0; refusals < 2 || plain < unfiltered.round; {
		fetches := worker.PollFetches(ctx)
		harness.Must(t, ctx.Err())
		fetches.EachError(func(topic string, _ int32, err error) {
			if refusals++; topic != filtered || !errors.Is(err, kerr.TopicAuthorizationFailed) {
				t.Fatalf("%s gave %v", topic, err)
			}
		})
		for r := range fetches.RecordsAll() {
			if plain++; r.Topic == filtered {
				t.Fatalf("the group got %s", r.Value)
			}
		}
	}
	worker.Close()
	worker = s.Franz(s.Direct, kgo.ShareGroup(group), kgo.ConsumeTopics(filtered))
	for ctx, count := s.Context(), 0; count < keepsAll.round; {
		fetches := worker.PollFetches(ctx)
		harness.Must(t, fetches.Err())
		for r := range fetches.RecordsAll() {
			if count++; r.DeliveryCount() != 1 {
				t.Errorf("offset %d is at attempt %d", r.Offset, r.DeliveryCount())
			}
		}
	}
}

func TestCopiesOfAFilteredTopicAreRefusedUnlessTheyHaveAnEntry(t *testing.T) {
	const (
		entries = `
filters:
  - {topic: "pay*-$ID", filter: /id = 2}
  - {topic: entered-$ID}
`
		definitions = `
sow:
  - {name: table-$ID, source: pay-$ID, key: [/id]}
  - {name: view-$ID, source: table-$ID, filter: /id > 0}
  - {name: pay-table-$ID, source: pay-$ID, key: [/id]}
  - {name: entered-$ID, source: pay-$ID, key: [/id]}
  - {name: news-table-$ID, source: news-$ID, key: [/id]}
  - {name: joined-$ID, source: news-table-$ID, join: {table: table-$ID, key: [/id], as: pay}}
subscriptions: [{group: workers-$ID, type: shared, source: pay-$ID, queue_topic: queue-$ID, start: earliest}]
routes: [{name: route-$ID, source: pay-$ID, start: earliest, rules: [{all: [/id = 1], to: {kafka: {topic: routed-$ID}}}]}]`
	)
	s := suite.Begin(t)
	x := &payFixture{Secured: &harness.Secured{Scenario: s}, t: t}
	x.write(s.Topic("pay", 1), cardRecord, "broken 4111")
	x.write(s.Topic("news", 1), `{"id":1}`)
	s.Topic("routed", 1)
	p := s.StartProxy(entries + definitions)
	// The entry that matches pay-table matches its source too.
	closed := strings.Fields(strings.ReplaceAll(
		"table-$ID table-$ID.errors view-$ID pay-table-$ID joined-$ID entered-$ID.errors queue-$ID queue-$ID.dlq routed-$ID route-$ID.errors", "$ID", s.ID))
	for _, topic := range closed {
		s.AwaitTopic(topic)
	}
	open := []string{x.filled("entered-$ID"), x.filled("news-table-$ID")}
	x.filled("routed-$ID")
	expect := func() {
		t.Helper()
		expectFetchRefused(t, s, p.Conn(), closed...)
		for _, topic := range open {
			x.poll(s.Franz(p.Conn(), kgo.ConsumeTopics(topic)), s.ReadAll(topic, client.ReadCommitted)[0].Value)
		}
	}
	expect()

	x.awaitRemembered(closed...)
	p.Stop()
	p.Configure(entries)
	p.Start()
	expect()
}

func TestAProxyThatLacksAPeersFilterServesNoneOfThatTopic(t *testing.T) {
	suite.SomeClients(t, client.Any, func(t *testing.T, s *harness.Scenario, c client.Client) {
		m := newFilterModel(t, s, c, 1, keepsFew, unfiltered)
		s.StartProxy(modelConfig)
		behind := s.StartProxy("")
		behind.AwaitLog("another proxy has policies")
		consumer := c.Consumer(t, m.member(behind.Conn()))
		var withheld []client.Record
		for range 2 {
			m.write()
			m.shown = slices.DeleteFunc(m.shown, func(r client.Record) bool {
				if r.Topic == s.Name("few") {
					withheld = append(withheld, r)
				}
				return r.Topic == s.Name("few")
			})
			m.expectOnce("of the other topic", consumer)
		}
		m.shown = append(m.shown, withheld...)
		behind.Configure(modelConfig)
		m.expectOnce("after the rollout", consumer)
	})
}

// The consumer has caught up, so each reload finds a fetch waiting at the broker.
func TestAReloadChangesWhatARunningConsumerIsShown(t *testing.T) {
	suite.SomeClients(t, client.Any, func(t *testing.T, s *harness.Scenario, c client.Client) {
		m := newFilterModel(t, s, c, 1, modelTopic{base: "events", round: 30, shows: unfiltered.shows})
		p := s.StartProxy("")
		consumer := c.Consumer(t, m.member(p.Conn()))
		m.write()
		m.expectOnce("with no filter", consumer)
		// Each round ends in a match, so that a wider filter finds nothing behind the consumer.
		for i, step := range []struct {
			entry  string
			every  int
			masked bool
		}{
			{"{topic: events-$ID, filter: /n % 10 = 9}", 10, false},
			{"{topic: events-$ID, filter: /n % 3 = 2, ruleset: mask}", 3, true},
			{"", 1, false},
		} {
			p.Configure(cardMask + "filters: [" + step.entry + "]")
			s.Until("the reload", func() bool { return strings.Count(p.Logs(), "config reloaded") > i })
			m.topics[0].shows, m.topics[0].masked = func(n int) bool { return n%step.every == step.every-1 }, step.masked
			m.write()
			m.expectOnce("under ["+step.entry+"]", consumer)
		}
	})
}
