package job_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"

	"penstock/internal/control"
	"penstock/internal/job"
	"penstock/internal/kafka"
	"penstock/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// world is a cluster in which numbers are written to "in" and copied to "out".
type world struct {
	t       *testing.T
	kafka   *kfake.Cluster
	client  *kgo.Client
	written int
}

type member struct {
	*testkit.Node
	*job.Runner
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	w := &world{t: t, kafka: testkit.Kafka(t, kfake.SeedTopics(2, "in"), kfake.SeedTopics(1, "out"))}
	w.connect()
	return w
}

func (w *world) connect() {
	w.client = testkit.Client(w.t, w.kafka.ListenAddrs(), kgo.RecordPartitioner(kgo.ManualPartitioner()))
}

func (w *world) check(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) start(runsJobs bool, specs ...job.Spec) member {
	n := testkit.NewNode(w.t, w.kafka, func(c *control.Config) { c.RunsJobs, c.HeartbeatTimeout = runsJobs, 5*time.Second })
	runner := job.New(job.Config{Cluster: n.Cluster, Control: n.Control, Logger: n.Logger, Metrics: n.Metrics})
	runner.Configure("test", specs)
	n.Join()
	n.Go(runner.Run)
	return member{n, runner}
}

func (w *world) write(count int, partitions int) {
	w.t.Helper()
	var records []*kgo.Record
	for range count {
		records = append(records, &kgo.Record{Topic: "in", Partition: int32(w.written % partitions), Value: []byte(strconv.Itoa(w.written))})
		w.written++
	}
	w.check(w.client.ProduceSync(testkit.Context(w.t), records...).FirstErr())
}

// expectCopies waits for the job, and then wants each number that many times.
func (w *world) expectCopies(m member, times int) {
	w.t.Helper()
	ctx := testkit.Context(w.t)
	w.check(m.Await(ctx, "copy"))
	out, err := m.Cluster.Describe(ctx, "out")
	w.check(err)
	counts := make([]int, w.written)
	for next, end := int64(0), int64(1); next < end; {
		var found kgo.FetchPartition
		found, next, err = kafka.Fetch{Topic: out, Offset: next, Committed: true}.Do(ctx, w.client)
		w.check(err)
		end = found.HighWatermark
		for _, record := range found.Records {
			if !record.Attrs.IsControl() {
				number, err := strconv.Atoi(string(record.Value))
				w.check(err)
				counts[number]++
			}
		}
	}
	if slices.Min(counts) != times || slices.Max(counts) != times {
		w.t.Fatalf("want each number %d times, got %v", times, counts)
	}
}

func copyRecords(_ context.Context, in []*kgo.Record) (out []*kgo.Record, _ error) {
	for _, record := range in {
		out = append(out, &kgo.Record{Topic: "out", Value: record.Value})
	}
	return out, nil
}

func copyJob(worker job.Worker) job.Spec {
	return job.Spec{Name: "copy", Revision: "1", Sources: []job.Source{{Topic: "in"}}, Output: "out",
		Open: func(context.Context, *job.Session) (job.Worker, error) { return worker, nil }}
}

func (m member) owns() (count int) {
	for _, status := range m.Status() {
		if status.Local {
			count++
		}
	}
	return count
}

func TestAbortedAndOpenTransactionsAreNotWaitedForOrCopied(t *testing.T) {
	w := newWorld(t)
	ctx := testkit.Context(t)
	w.write(10, 2)
	producer := testkit.Client(t, w.kafka.ListenAddrs(), kgo.TransactionalID("writer"))
	w.check(producer.BeginTransaction())
	w.check(producer.ProduceSync(ctx, &kgo.Record{Topic: "in", Value: []byte("aborted")}).FirstErr())
	sidecar := w.start(false, copyJob(copyRecords))
	w.start(true, copyJob(copyRecords))
	w.expectCopies(sidecar, 1)
	w.check(producer.EndTransaction(ctx, kgo.TryAbort))
	w.expectCopies(sidecar, 1)
	progress, err := sidecar.Progress(ctx, "copy")
	if w.check(err); progress.Sources[0].Offsets[0]+progress.Sources[0].Offsets[1] != 12 || sidecar.owns() != 0 {
		t.Errorf("progress %+v; the sidecar owns %d jobs", progress, sidecar.owns())
	}
}

func TestJobsSpreadAndAreHandedOverAtAStop(t *testing.T) {
	w := newWorld(t)
	specs := []job.Spec{copyJob(copyRecords)}
	for i := range 3 {
		idle := copyJob(func(context.Context, []*kgo.Record) ([]*kgo.Record, error) { return nil, nil })
		idle.Name = fmt.Sprint("idle", i)
		specs = append(specs, idle)
	}
	first := w.start(true, specs...)
	w.write(10, 2)
	w.expectCopies(first, 1)
	second := w.start(true, specs...)
	w.write(10, 2)
	testkit.Eventually(t, "an even spread", func() bool { return first.owns() == 2 && second.owns() == 2 })
	second.Stop()
	state, err := first.Control.Sync(testkit.Context(t))
	w.check(err)
	for key, entry := range state.Range("job/owner/") {
		if id, _ := first.Control.Self(); !strings.Contains(entry.Value, string(id)) {
			t.Errorf("%s was not handed over: %s", key, entry.Value)
		}
	}
	w.write(10, 2)
	w.expectCopies(first, 1)

	first.Configure("test", nil)
	testkit.Eventually(t, "removed jobs to leave nothing behind", func() bool { return first.Control.State().Len() == 0 })
}

func TestAFrozenOwnerIsReplacedAndItsLateOutputRefused(t *testing.T) {
	w := newWorld(t)
	thaw := make(chan struct{})
	var once atomic.Bool
	first := w.start(true, copyJob(func(ctx context.Context, in []*kgo.Record) ([]*kgo.Record, error) {
		if once.CompareAndSwap(false, true) {
			select {
			case <-thaw:
			case <-t.Context().Done():
			}
		}
		return copyRecords(ctx, in)
	}))
	w.write(10, 2)
	testkit.Eventually(t, "the worker to freeze", once.Load)
	second := w.start(true, copyJob(copyRecords))
	first.Cut()
	w.expectCopies(second, 1)
	first.Mend()
	close(thaw)
	first.Join()
	first.Stop() // waits for the late write
	w.write(10, 2)
	w.expectCopies(second, 1)
}

func TestAFailureDiscardsTheWorkerAndShowsOnEveryProxy(t *testing.T) {
	w := newWorld(t)
	var stage, opens atomic.Int32
	spec := copyJob(nil)
	spec.Open = func(context.Context, *job.Session) (job.Worker, error) {
		opens.Add(1)
		return func(ctx context.Context, in []*kgo.Record) ([]*kgo.Record, error) {
			out, _ := copyRecords(ctx, in)
			switch stage.Load() {
			case 0:
				panic("out of cheese")
			case 1:
				out = append(out, &kgo.Record{Topic: "out", Partition: 7})
			}
			return out, nil
		}, nil
	}
	w.start(true, spec)
	sidecar := w.start(false, spec)
	w.write(10, 2)
	for _, want := range []string{"out of cheese", "partition 7 of topic out"} {
		testkit.Eventually(t, "the error "+want, func() bool { return strings.Contains(sidecar.Status()[0].Error, want) })
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		if err := sidecar.Await(ctx, "copy"); !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), want) {
			t.Errorf("the wait gave %v", err)
		}
		cancel()
		stage.Add(1)
	}
	w.expectCopies(sidecar, 1)
	testkit.Eventually(t, "the error to clear", func() bool { return sidecar.Status()[0].Error == "" })
	if opens.Load() < 3 {
		t.Errorf("two failures led to %d opens", opens.Load())
	}
}

func TestAnInterruptedRebuildIsNotMistakenForTheOldOutput(t *testing.T) {
	w := newWorld(t)
	var rebuilds atomic.Int32
	old := copyJob(nil)
	old.Open = func(_ context.Context, s *job.Session) (job.Worker, error) {
		if s.Rebuild {
			rebuilds.Add(1)
		}
		return copyRecords, nil
	}
	m := w.start(true, old)
	w.write(4, 2)
	w.expectCopies(m, 1)

	broken := old
	broken.Revision = "2"
	broken.Open = func(ctx context.Context, s *job.Session) (job.Worker, error) {
		return nil, errors.Join(s.Write(ctx, nil), errors.New("half way"))
	}
	m.Configure("test", []job.Spec{broken})
	testkit.Eventually(t, "the rebuild to fail", func() bool { return m.Status()[0].Error == "half way" })
	m.Configure("test", []job.Spec{old})
	w.expectCopies(m, 2)
	if rebuilds.Load() != 1 {
		t.Errorf("%d rebuilds", rebuilds.Load())
	}
}

func TestAJobsSeriesGoWithIt(t *testing.T) {
	w := newWorld(t)
	m := w.start(true, copyJob(copyRecords))
	w.write(2, 2)
	series := func() int {
		count, err := testutil.GatherAndCount(m.Metrics, "penstock_job_records_total")
		w.check(err)
		return count
	}
	testkit.Eventually(t, "the job's series", func() bool { return series() == 1 })
	m.Configure("test", nil)
	testkit.Eventually(t, "the series to go", func() bool { return series() == 0 })
}
