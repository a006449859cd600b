package courier

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/job"
	"penstock/internal/kafka"
)

// deliveryPatience is how long a record for a topic that is not the job's own is
// retried. It leaves time to abort within transactionTimeout.
const deliveryPatience = 10 * time.Second

// Refusals has the error of each record that was not written.
type Refusals map[*kgo.Record]error

// Deliver is Commit for records that their topics may refuse or hold up, beside
// those for the job's own topics. If it gives refusals, the transaction was
// aborted and the session goes on.
func (s *session) Deliver(job context.Context, records, own []*kgo.Record) (refused Refusals, err error) {
	ctx, end := s.transact(job)
	defer end()
	if refused, err = s.offer(ctx, records); err != nil || len(refused) > 0 {
		return refused, s.abort(ctx, err)
	}
	// The job's own topics come last, in requests of their own: an open transaction
	// there holds up other jobs, and no policy is to judge them.
	return nil, s.conclude(ctx, own)
}

// Rehearse is Deliver in a transaction that is aborted in any case.
func (s *session) Rehearse(job context.Context, records []*kgo.Record) (Refusals, error) {
	ctx, end := s.transact(job)
	defer end()
	refused, err := s.offer(ctx, records)
	return refused, s.abort(ctx, err)
}

func (s *session) offer(ctx context.Context, records []*kgo.Record) (Refusals, error) {
	if err := s.beginTransaction(); err != nil {
		return nil, err
	}
	patience, cancel := context.WithTimeout(ctx, deliveryPatience)
	defer cancel()
	for {
		count := min(cmp.Or(s.flushRecords, len(records)), len(records))
		refused, err := s.produce(ctx, patience, records[:count])
		if records = records[count:]; err != nil || len(refused) > 0 || len(records) == 0 {
			return refused, err
		}
	}
}

// ShrinkBatches halves the records that Deliver writes at a time, for the rest of the run, after
// so many were too much for one batch. It reports false if they go one by one already.
func (s *session) ShrinkBatches(tooMany int) bool {
	if s.flushRecords == 1 {
		return false
	}
	s.flushRecords = max(min(cmp.Or(s.flushRecords, tooMany), tooMany)/2, 1)
	return true
}

// produce waits for the fate of every record. Each is retried until patience ends.
func (s *session) produce(ctx, patience context.Context, records []*kgo.Record) (Refusals, error) {
	// Flush does not wait for a record that was refused before it was buffered.
	var pending sync.WaitGroup
	var mu sync.Mutex
	refused := Refusals{}
	pending.Add(len(records))
	produced := func(record *kgo.Record, err error) {
		if err != nil {
			mu.Lock()
			refused[record] = err
			mu.Unlock()
		}
		pending.Done()
	}
	for _, record := range records {
		record.Context = patience
		s.client.Produce(patience, record, produced)
	}
	if err := s.client.Flush(ctx); err != nil {
		return nil, fmt.Errorf("write a transaction: %w", err)
	}
	pending.Wait()
	return refused, nil
}

// abort gives cause if there is one. An open transaction holds up readers, and if
// it cannot be aborted the next run ends it.
func (s *session) abort(ctx context.Context, cause error) error {
	if err := s.client.EndTransaction(ctx, kgo.TryAbort); cause == nil && err != nil {
		return fmt.Errorf("abort a transaction: %w", err)
	}
	return cause
}

const (
	transactionTimeout = 30 * time.Second
	maxBatchBytes      = 9 << 20
)

type session struct {
	*job.Ownership
	Previous job.Progress
	Notes    map[string]string

	name         string
	topic        kafka.Topic
	client       *kgo.Client
	flushRecords int
}

func (c *Courier) open(ctx context.Context, ownership *job.Ownership) (_ *session, err error) {
	s := &session{Ownership: ownership, name: c.Job}
	if s.topic, err = c.Jobs.ProgressTopic(ctx); err != nil {
		return nil, err
	}
	s.client, err = c.Cluster.NewKafka(append([]kgo.Opt{
		kgo.TransactionalID(c.Cluster.TransactionalID(c.Job)), kgo.TransactionTimeout(transactionTimeout),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ManualFlushing(), kgo.MaxBufferedRecords(math.MaxInt32),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
	}, c.Options...)...)
	if err != nil {
		return nil, err
	}
	if err = s.Confirm(ctx); err == nil {
		_, _, err = s.client.ProducerID(ctx)
	}
	if err = cmp.Or(err, s.Confirm(ctx)); err == nil {
		s.Previous, err = c.Jobs.Progress(ctx, c.Job)
	}
	if err != nil {
		s.client.Close()
	}
	return s, err
}

func (s *session) transact(life context.Context) (_ context.Context, end func()) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(life), transactionTimeout)
	forgetStop := context.AfterFunc(life, func() { time.AfterFunc(2*time.Second, cancel) })
	return ctx, func() {
		forgetStop()
		cancel()
	}
}

func (s *session) beginTransaction() error { return s.client.BeginTransaction() }

func (s *session) conclude(ctx context.Context, records []*kgo.Record) error {
	records = append(slices.Clip(records), job.ProgressRecord(s.topic, s.name, job.Progress{Notes: s.Notes}))
	refused, err := s.produce(ctx, ctx, records)
	if err != nil {
		return err
	}
	for record, err := range refused {
		return s.abort(ctx, fmt.Errorf("write to topic %s: %w", record.Topic, err))
	}
	return s.client.EndTransaction(ctx, kgo.TryCommit)
}
