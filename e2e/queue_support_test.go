package e2e

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

// queueFixture is a queue over a source of one partition, and two proxies.
type queueFixture struct {
	*harness.Scenario
	t                    *testing.T
	group, source, topic string
	one, two             groupUser
	direct               *kgo.Client
}

// newQueue takes the subscription's keys, other than group and source.
func newQueue(t *testing.T, s *harness.Scenario, settings string) *queueFixture {
	t.Helper()
	return newQueueWith(t, s, "", settings)
}

func newQueueWith(t *testing.T, s *harness.Scenario, sections, settings string) *queueFixture {
	t.Helper()
	q := newIdleQueue(t, s, sections, settings)
	q.one.awaitDispatcher(s)
	return q
}

// newIdleQueue waits for no dispatcher.
func newIdleQueue(t *testing.T, s *harness.Scenario, sections, settings string) *queueFixture {
	t.Helper()
	q := &queueFixture{Scenario: s, t: t, group: s.Name("mailers"), source: s.Topic("jobs", 1), direct: s.Franz(s.Direct)}
	config := sections + queueSection(settings)
	q.topic, q.one, q.two = q.source+"."+q.group, groupUser{t, s.StartProxy(config), q.group}, groupUser{t, s.StartProxy(config), q.group}
	return q
}

func queueSection(settings string) string {
	return fmt.Sprintf("subscriptions: [{group: mailers-$ID, source: jobs-$ID, %s}]", settings)
}

func (q *queueFixture) put(values ...string) {
	q.t.Helper()
	put(q.t, q.Scenario, q.direct, q.source, 0, values...)
}

// worker is a franz-go member that commits only when told to.
type worker struct {
	*kgo.Client
	// crash cuts its connections without a goodbye.
	crash func()
}

func newWorker(conn client.Conn, group, topic string, session time.Duration, options ...kgo.Opt) (*worker, error) {
	alive, die := context.WithCancel(context.Background())
	franz, err := kgo.NewClient(slices.Concat(conn.FranzOptions(), []kgo.Opt{
		kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit(), kgo.MetadataMinAge(50 * time.Millisecond),
		kgo.SessionTimeout(session), kgo.HeartbeatInterval(250 * time.Millisecond), kgo.FetchMaxWait(500 * time.Millisecond), kgo.WithContext(alive),
		kgo.Dialer(func(_ context.Context, network, address string) (net.Conn, error) {
			socket, err := conn.Dial(alive, network, address)
			if err == nil {
				context.AfterFunc(alive, func() { _ = socket.Close() })
			}
			return socket, err
		}),
	}, options)...)
	return &worker{franz, func() { die(); franz.CloseAllowingRebalance() }}, err
}

func (q *queueFixture) worker(through groupUser, options ...kgo.Opt) *worker {
	q.t.Helper()
	w, err := newWorker(through.proxy.Conn(), q.group, q.topic, briefSession, options...)
	harness.Must(q.t, err)
	q.t.Cleanup(w.crash)
	return w
}

// answer commits past a record, with the given metadata.
func (w *worker) answer(ctx context.Context, record *kgo.Record, metadata string) error {
	return w.CommitRecords(kgo.PreCommitFnContext(ctx, func(request *kmsg.OffsetCommitRequest) error {
		request.Topics[0].Partitions[0].Metadata = &metadata
		return nil
	}), record)
}

// expect reads one record, which must be as given in the form value#attempt.
func (q *queueFixture) expect(w *worker, want string) *kgo.Record {
	q.t.Helper()
	fetches := w.PollRecords(q.Context(), 1)
	harness.Must(q.t, fetches.Err())
	record := fetches.Records()[0]
	if got := fmt.Sprintf("%s#%d", record.Value, attemptOf(record)); got != want {
		q.t.Fatalf("the worker got %s, want %s", got, want)
	}
	return record
}

func (q *queueFixture) answer(w *worker, want, metadata string) *kgo.Record {
	q.t.Helper()
	record := q.expect(w, want)
	harness.Must(q.t, w.answer(q.Context(), record, metadata))
	return record
}

func attemptOf(record *kgo.Record) int {
	attempt, _ := strconv.Atoi(string(record.Headers[len(record.Headers)-1].Value))
	return attempt
}
