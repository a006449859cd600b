//go:build kafka

package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

// kafkaJSWorker runs e2e/programs/kafkajs/worker.js.
type kafkaJSWorker struct{ *harness.Program }

func (q *queueFixture) kafkaJSWorker(settings string) kafkaJSWorker {
	q.t.Helper()
	return kafkaJSWorker{q.Spawn(q.NodeCommand("worker.js", q.one.proxy.Addr, q.group, q.topic, settings))}
}

// begun lists the jobs that it has begun, as value#attempt.
func (w kafkaJSWorker) begun() (jobs []string) {
	for line := range strings.Lines(w.Stdout.String()) {
		if job, found := strings.CutPrefix(line, "job "); found {
			jobs = append(jobs, strings.TrimSpace(job))
		}
	}
	return jobs
}

// At its defaults KafkaJS takes over two minutes for this, so that is left to the long suite.
func TestAJobThatAKafkaJSHandlerThrowsOnEndsAsADeadLetter(t *testing.T) {
	throwInKafkaJS(t, `{"maxWaitTimeInMs":100,"retry":{"initialRetryTime":30}}`)
}

// KafkaJS tries a job six times, then leaves the group in good order and joins it again.
func throwInKafkaJS(t *testing.T, settings string) {
	q := newQueue(t, suite.Begin(t), "type: shared, max_retries: 0")
	q.put("before", "bad", "behind", "last")
	w := q.kafkaJSWorker(settings)
	for _, leaves := range []int{1, 2} {
		q.Until(fmt.Sprint("the worker to be back from leave ", leaves), func() bool { return len(w.begun()) > 6*leaves+3 })
	}
	q.one.awaitFigures(q.Scenario, queueFigures{DeadLetters: 1})
	expectMessages(t, q.one.deadLetters(), "bad#1")
	if got := slices.Compact(w.begun()); !slices.Equal(got, []string{"before#1", "bad#1", "behind#1", "last#1", "bad#1"}) {
		t.Errorf("the worker began %v", got)
	}
}

// KafkaJS sends no heartbeat during a job, and its session lasts 30 s.
func TestAKafkaJSJobThatOutlastsItsSessionIsDoneOnce(t *testing.T) {
	q := newQueue(t, suite.Begin(t), "type: shared")
	q.put("40", "next")
	w := q.kafkaJSWorker("{}")
	q.Until("the job to end", func() bool { return len(w.begun()) > 1 })
	q.one.awaitFigures(q.Scenario, queueFigures{})
	if got := w.begun(); !slices.Equal(got, []string{"40#1", "next#1"}) {
		t.Errorf("the worker began %v", got)
	}
}

func TestLibrdkafkaWorkersThatStartWhileNoDispatcherRunsBothWork(t *testing.T) {
	eachGroupClient(t, []client.Client{suite.Client(t, client.Librdkafka)}, startWithoutDispatcher)
}

func TestLibrdkafkaWorkersThatMustAskForOffsetsAgainThroughARebalanceBothWork(t *testing.T) {
	eachGroupClient(t, []client.Client{suite.Client(t, client.Librdkafka)}, func(t *testing.T, s *harness.Scenario, c groupClient) {
		startWorkersDuring(t, s, c, (*queueFixture).blockLog)
	})
}

// blockLog has the queue's log refuse every request, so that no member can be told where to begin.
// await lets librdkafka's pause between two requests grow to a second, which a whole rebalance fits in.
func (q *queueFixture) blockLog() (await, end func()) {
	log := "_penstock." + q.ID + ".queue-log." + q.topic
	limit := func(bytes string) {
		results, err := q.Admin.AlterTopicConfigs(q.Context(), []kadm.AlterConfig{{Name: "max.message.bytes", Value: &bytes}}, log)
		harness.Must(q.t, err)
		harness.Must(q.t, results[0].Err)
	}
	limit("1")
	deferrals := func() int { return strings.Count(q.one.proxy.Logs(), "must ask for its offsets again") }
	return func() {
		before := deferrals()
		q.Until("the first worker to ask again", func() bool { return deferrals() >= before+5 })
	}, func() { limit("1048588") }
}

func TestAPatternThatTakesInAQueuesSourceOrDeadLettersIsRefused(t *testing.T) {
	eachGroupClient(t, []client.Client{suite.Client(t, client.Librdkafka)}, subscribeByPattern)
}

func subscribeByPattern(t *testing.T, s *harness.Scenario, c groupClient) {
	q := newQueue(t, s, "type: shared, lanes: 2")
	q.put("job")
	subscribe := func(pattern string) *client.Consumer {
		return c.Consumer(t, client.ConsumerConfig{
			Conn: q.one.proxy.Conn(), Group: q.group, Topics: []string{pattern}, Protocol: c.protocol,
		})
	}
	for _, pattern := range []string{"^%s.*", `^%s\..*`} {
		astray := subscribe(fmt.Sprintf(pattern, q.source))
		q.Until("a refusal or an assignment", func() bool { return len(astray.Errors())+len(astray.Assignment()) > 0 })
		if held := astray.Assignment(); len(held) > 0 {
			t.Fatalf("%s was given %v", pattern, held)
		}
		if failure := astray.AwaitError(0); !strings.Contains(failure.Text, "Policy violation") {
			t.Errorf("%s got %v", pattern, failure)
		}
		astray.Kill()
	}
	if got := subscribe("^" + regexp.QuoteMeta(q.topic) + "$").AwaitRecords(1); got[0].Topic != q.topic {
		t.Errorf("a pattern for the queue topic alone read %v", got)
	}
}
