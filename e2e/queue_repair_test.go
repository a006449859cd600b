//go:build kafka && long

package e2e

import (
	"cmp"
	"net/http"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/e2e/harness"
)

// busyQueue has a record that is done, a dead letter, a second attempt in flight, and a backlog of one.
func busyQueue(t *testing.T) (q *queueFixture, held []httpMessage) {
	q = newQueue(t, suite.Begin(t), "type: key_shared, lanes: 2, backoff: 10ms")
	q.put("a=done", "a=dead", "a=held", "a=waits")
	q.one.settle("ack", q.one.take(1, "")...)
	q.one.settle("reject", q.one.take(1, "")...)
	q.one.settle("nack", q.one.take(1, "")...)
	held = q.one.take(1, "")
	q.one.awaitFigures(q.Scenario, queueFigures{Backlog: 1, InFlight: 1, DeadLetters: 1})
	return q, held
}

func (q *queueFixture) delete(topic string) {
	q.t.Helper()
	_, err := q.Admin.DeleteTopic(q.Context(), topic)
	harness.Must(q.t, err)
}

// remade deletes a topic, and waits until the proxies have made it again and the dispatcher answers.
func (q *queueFixture) remade(topic string) {
	q.t.Helper()
	before := q.TopicID(topic)
	q.delete(topic)
	q.Until(topic+" to be made again", func() bool {
		topics, err := q.Admin.ListTopics(q.Context(), topic)
		return cmp.Or(err, topics.Error()) == nil && topics[topic].ID != before
	})
	q.one.awaitDispatcher(q.Scenario)
}

func (q *queueFixture) clear(topic string) {
	q.t.Helper()
	ends, err := q.Admin.ListEndOffsets(q.Context(), topic)
	harness.Must(q.t, err)
	deleted, err := q.Admin.DeleteRecords(q.Context(), ends.Offsets())
	harness.Must(q.t, cmp.Or(err, deleted.Error()))
}

func TestAQueueOutlivesTheProxiesOwnTopics(t *testing.T) {
	for _, names := range []string{"control", "jobs", "control jobs"} {
		for _, when := range []string{"running", "stopped"} {
			t.Run(names+" "+when, func(t *testing.T) {
				q, held := busyQueue(t)
				if when == "stopped" {
					q.two.proxy.Stop()
					q.one.proxy.Stop()
				}
				for name := range strings.FieldsSeq(names) {
					if topic := "_penstock." + q.ID + "." + name; when == "running" {
						q.remade(topic)
					} else {
						q.delete(topic)
					}
				}
				q.put("a=new")
				if when == "stopped" {
					q.one.proxy.Start()
				}
				q.one.awaitDispatcher(q.Scenario)
				q.one.awaitFigures(q.Scenario, queueFigures{Backlog: 2, InFlight: 1, DeadLetters: 1})
				q.one.settle("nack", held...)
				for _, want := range []string{"held#3", "waits#1", "new#1"} {
					expectMessages(t, q.one.take(1, `,"ack_later":false`), want)
				}
			})
		}
	}
}

func TestAQueueOutlivesItsDeadLetters(t *testing.T) {
	for name, harm := range map[string]func(*queueFixture, string){"cleared": (*queueFixture).clear, "deleted": (*queueFixture).remade} {
		t.Run(name, func(t *testing.T) {
			q, held := busyQueue(t)
			harm(q, q.topic+".dlq")
			q.one.awaitFigures(q.Scenario, queueFigures{Backlog: 1, InFlight: 1})
			q.one.settle("reject", held...)
			q.one.awaitFigures(q.Scenario, queueFigures{Backlog: 1, DeadLetters: 1})
			expectMessages(t, q.one.deadLetters(), "held#2")
		})
	}
}

func TestDeliveriesThatWereDeletedComeAgain(t *testing.T) {
	for name, harm := range map[string]func(*queueFixture, string){"cleared": (*queueFixture).clear, "deleted": (*queueFixture).remade} {
		t.Run(name, func(t *testing.T) {
			q, held := busyQueue(t)
			first := q.worker(q.one)
			q.one.settle("nack", held...)
			q.expect(first, "held#3")
			first.PauseFetchTopics(q.topic)
			harm(q, q.topic)
			q.one.awaitFigures(q.Scenario, queueFigures{Backlog: 1, InFlight: 1, DeadLetters: 1})
			first.Close()
			second := q.worker(q.two, kgo.ConsumeResetOffset(kgo.NewOffset().AtEnd()))
			q.answer(second, "held#3", "")
			q.answer(second, "waits#1", "")
			q.one.awaitFigures(q.Scenario, queueFigures{DeadLetters: 1})
		})
	}
}

func TestAQueueWaitsForItsDeletedSource(t *testing.T) {
	q, held := busyQueue(t)
	q.delete(q.source)
	q.Until("the problem", func() bool {
		_, text := q.two.proxy.HTTP(http.MethodGet, q.two.path(""), "")
		return strings.Contains(text, "was deleted; create it again")
	})
	q.Topic("jobs", 3)
	put(t, q.Scenario, q.Franz(q.Direct), q.source, 2, "b=new")
	q.one.awaitDispatcher(q.Scenario)
	q.one.settle("nack", held...)
	q.one.awaitFigures(q.Scenario, queueFigures{Backlog: 1, Retrying: 1, DeadLetters: 1})
	if got := spell(q.one.take(2, "")); got != "held#3 new#1" && got != "new#1 held#3" {
		t.Errorf("got %s", got)
	}
}

func TestRetriesOutliveTheLogTopic(t *testing.T) {
	q := newQueue(t, suite.Begin(t), "type: key_shared, lanes: 2, backoff: 1h")
	q.put("a=retrying", "b=done", "a=waits")
	batch := q.one.take(2, "")
	q.one.settle("nack", batch[0])
	q.one.settle("ack", batch[1])
	q.one.expectFigures(queueFigures{Backlog: 1, Retrying: 1})
	q.remade("_penstock." + q.ID + ".queue-log." + q.topic)
	for _, want := range []string{"retrying#2", "waits#1"} {
		expectMessages(t, q.one.take(1, `,"ack_later":false`), want)
	}
	q.one.expectFigures(queueFigures{})
}
