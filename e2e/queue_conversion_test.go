package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

// newPlainGroup is a queue's fixture before there is a queue. Its group has read "old" from the source.
func newPlainGroup(t *testing.T) (*queueFixture, *worker) {
	s := suite.Begin(t)
	q := &queueFixture{Scenario: s, t: t, group: s.Name("mailers"), source: s.Topic("jobs", 2), direct: s.Franz(s.Direct)}
	q.topic, q.one = q.source+"."+q.group, groupUser{t, s.StartProxy(""), q.group}
	q.put("old")
	plain := q.sourceReader(q.one.proxy.Conn())
	q.readSource(plain, "old")
	return q, plain
}

func (q *queueFixture) sourceReader(conn client.Conn) *worker {
	q.t.Helper()
	w, err := newWorker(conn, q.group, q.source, briefSession)
	harness.Must(q.t, err)
	q.t.Cleanup(w.crash)
	return w
}

// readSource reads and commits records, which must be the next.
func (q *queueFixture) readSource(w *worker, want ...string) {
	q.t.Helper()
	for _, value := range want {
		fetches := w.PollRecords(q.Context(), 1)
		harness.Must(q.t, fetches.Err())
		if got := string(fetches.Records()[0].Value); got != value {
			q.t.Fatalf("the group read %q from the source, want %q", got, value)
		}
		harness.Must(q.t, w.CommitRecords(q.Context(), fetches.Records()...))
	}
}

func (q *queueFixture) reload(config string) {
	q.t.Helper()
	q.one.proxy.Configure(config)
	if status, text := q.one.proxy.HTTP(http.MethodPost, "/v1/reload", ""); status != http.StatusOK {
		q.t.Fatalf("reload: %d %s", status, text)
	}
}

func (q *queueFixture) awaitSourceOffsets(want ...int64) {
	q.t.Helper()
	q.Eventually("the group's offsets in the source", func() error {
		found, err := q.Admin.FetchOffsets(q.Context(), q.group)
		var got []int64
		for _, committed := range found.Sorted() {
			if committed.Topic == q.source {
				got = append(got, committed.At)
			}
		}
		if err == nil && !slices.Equal(got, want) {
			err = fmt.Errorf("they are %v, want %v", got, want)
		}
		return err
	})
}

func TestAGroupGoesOnFromWhereItWasAsItBecomesAQueueAndStopsBeingOne(t *testing.T) {
	const settings = "type: shared, lanes: 2, backoff: 1h"
	q, plain := newPlainGroup(t)
	plain.Close()
	q.put("backlog")
	put(t, q.Scenario, q.direct, q.source, 1, "in a partition with no offset")
	q.reload(queueSection(settings))
	q.one.awaitDispatcher(q.Scenario)
	q.one.expectFigures(queueFigures{Backlog: 2})
	q.one.take(2, `,"ack_later":false`)

	q.put("retrying", "done", "held")
	w := q.worker(q.one)
	q.answer(w, "retrying#1", "nack")
	q.answer(w, "done#1", "")
	q.expect(w, "held#1")
	q.one.expectFigures(queueFigures{Retrying: 1, InFlight: 1})
	q.reload("")
	plain = q.sourceReader(q.one.proxy.Conn())
	q.readSource(plain, "retrying", "done", "held")
	w.Close()
	plain.Close()

	q.put("new")
	q.reload(queueSection(settings))
	q.one.awaitDispatcher(q.Scenario)
	q.one.awaitFigures(q.Scenario, queueFigures{Backlog: 1})
	w = q.worker(q.one)
	q.answer(w, "new#1", "")
	w.Close()

	// With its workers stopped, the group needs no proxy to go on.
	q.awaitSourceOffsets(6, 1)
	q.one.proxy.Stop()
	q.put("without a proxy")
	q.readSource(q.sourceReader(q.Direct), "without a proxy")
}

func TestAFormerQueuesPlaceIsGivenOutWhileTheBrokerTakesNoOffsets(t *testing.T) {
	q, plain := newPlainGroup(t)
	plain.Close()
	bystander, err := newWorker(q.Direct, q.group, q.Topic("other", 1), endlessSession)
	harness.Must(t, err)
	t.Cleanup(bystander.crash)
	q.Until("a member that keeps outsiders from committing", func() bool { return len(q.one.describe().Members) == 1 })
	q.put("done", "next")
	q.reload(queueSection("type: shared, lanes: 2"))
	q.one.awaitDispatcher(q.Scenario)
	expectMessages(t, q.one.take(1, `,"ack_later":false`), "done#1")
	q.one.expectFigures(queueFigures{Backlog: 1})
	q.one.proxy.Stop()
	q.one.proxy.Configure("")
	q.one.proxy.Start()
	q.awaitSourceOffsets(1)
	q.readSource(q.sourceReader(q.one.proxy.Conn()), "next")
}

func TestAQueueWaitsForTheMembersThatStillReadItsSource(t *testing.T) {
	q, plain := newPlainGroup(t)
	q.reload(queueSection("type: shared, lanes: 2"))
	q.one.awaitDispatcher(q.Scenario)
	q.put("during the change")
	q.readSource(plain, "during the change")
	expectMessages(t, q.one.consume(`{"timeout":"500ms"}`), "")
	plain.Close()
	q.put("new")
	q.answer(q.worker(q.one), "new#1", "")
	q.one.expectFigures(queueFigures{})
}

func TestAQueueThatWasMadeAtRunTimeCanBecomeAFailoverGroup(t *testing.T) {
	q, plain := newPlainGroup(t)
	plain.Close()
	q.put("first", "second")
	q.one.call(http.MethodPut, "", fmt.Sprintf(`{"type":"shared","source":%q,"lanes":2}`, q.source), nil)
	q.one.awaitDispatcher(q.Scenario)
	expectMessages(t, q.one.take(1, `,"ack_later":false`), "first#1")
	q.one.expectFigures(queueFigures{Backlog: 1})
	q.one.call(http.MethodPut, "", `{"type":"failover"}`, nil)
	q.awaitSourceOffsets(2, 0)
	expectMessages(t, q.one.take(1, ""), "second#1")
}

func TestAJobThatIsNackedWhileItsQueueHasNoRuleComesAgain(t *testing.T) {
	const settings = "type: shared, lanes: 1"
	q, plain := newPlainGroup(t)
	plain.Close()
	q.reload(queueSection(settings))
	q.one.awaitDispatcher(q.Scenario)
	q.put("job")
	w := q.worker(q.one)
	job := q.expect(w, "job#1")
	q.one.expectFigures(queueFigures{InFlight: 1})
	q.reload("")
	harness.Must(t, w.answer(q.Context(), job, "nack"))
	q.reload(queueSection(settings))
	q.one.awaitDispatcher(q.Scenario)
	q.one.awaitFigures(q.Scenario, queueFigures{InFlight: 1})
	q.answer(w, "job#1", "")
	q.one.expectFigures(queueFigures{})
}

func TestAToolCanResetAQueueToTheSameOffsetTwice(t *testing.T) {
	q := newQueue(t, suite.Begin(t), "type: shared, lanes: 1")
	q.put("job")
	for range 3 {
		w := q.worker(q.one)
		q.answer(w, "job#1", "")
		w.Close()
		q.awaitSourceOffsets(1)
		var start kadm.Offsets
		start.AddOffset(q.source, 0, 0, -1)
		harness.Must(t, q.Admin.CommitAllOffsets(q.Context(), q.group, start))
		q.one.awaitFigures(q.Scenario, queueFigures{Backlog: 1})
	}
}
