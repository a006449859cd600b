package job

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// deliveryPatience is how long a record for a topic that is not the job's own is
// retried. It leaves time to abort within transactionTimeout.
const deliveryPatience = 10 * time.Second

// Refusals has the error of each record that was not written.
type Refusals map[*kgo.Record]error

// Deliver is Commit for records that their topics may refuse or hold up, beside
// those for the job's own topics. If it gives refusals, the transaction was
// aborted and the session goes on.
func (s *Session) Deliver(job context.Context, records, own []*kgo.Record) (refused Refusals, err error) {
	ctx, end := s.transact(job)
	defer end()
	if refused, err = s.offer(ctx, records); err != nil || len(refused) > 0 {
		return refused, s.abort(ctx, err)
	}
	// The job's own topics come last, in requests of their own: an open transaction
	// there holds up other jobs, and no policy is to judge them.
	s.progress.Notes = maps.Clone(s.Notes)
	return nil, s.conclude(ctx, own, s.progress)
}

// Rehearse is Deliver in a transaction that is aborted in any case.
func (s *Session) Rehearse(job context.Context, records []*kgo.Record) (Refusals, error) {
	ctx, end := s.transact(job)
	defer end()
	refused, err := s.offer(ctx, records)
	return refused, s.abort(ctx, err)
}

func (s *Session) offer(ctx context.Context, records []*kgo.Record) (Refusals, error) {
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
func (s *Session) ShrinkBatches(tooMany int) bool {
	if s.flushRecords == 1 {
		return false
	}
	s.flushRecords = max(min(cmp.Or(s.flushRecords, tooMany), tooMany)/2, 1)
	return true
}

// produce waits for the fate of every record. Each is retried until patience ends.
func (s *Session) produce(ctx, patience context.Context, records []*kgo.Record) (Refusals, error) {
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
func (s *Session) abort(ctx context.Context, cause error) error {
	if err := s.client.EndTransaction(ctx, kgo.TryAbort); cause == nil && err != nil {
		return fmt.Errorf("abort a transaction: %w", err)
	}
	return cause
}
