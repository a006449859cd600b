package maintain

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/expr"
	"penstock/internal/job"
	"penstock/internal/krecord"
	"penstock/sow/internal/index"
)

const (
	// lifetimesNote is set once a row has had a lifetime of its own, so that the
	// next owner looks for deadlines.
	lifetimesNote = "lifetimes"

	maxStepExpiries = 50_000
	// maxConflatedBytes ends a window early.
	maxConflatedBytes = 32 << 20
)

// sourced maintains a table that is made from topics.
type sourced struct {
	*run
	memory *memory
	record expr.Record
	// keys and rows are what the step's output is cut from.
	keys []byte
	rows []kgo.Record

	window    window
	conflated conflation
}

func (r *run) openSourced(ctx context.Context) (job.Worker, error) {
	s := &sourced{run: r, memory: newMemory(forgetful), window: window{length: r.Conflate}}
	if r.rebuilds() {
		delete(r.session.Notes, lifetimesNote)
	}
	least := forgetful
	if r.Version != nil || r.TTL > 0 || r.session.Notes[lifetimesNote] != "" {
		least = keepsStamps
	}
	return s.step, s.recall(ctx, least)
}

// recall reads the table back, if the memory holds less than is needed. So a
// table that gets only whole records costs its maintainer no memory.
func (s *sourced) recall(ctx context.Context, needed recall) error {
	if needed <= s.memory.recall {
		return nil
	}
	s.memory = newMemory(needed)
	learn := func(row *kgo.Record) error {
		s.memory.learn(row, s.TTL)
		return s.uses(s.memory.bytes)
	}
	if _, err := s.session.Scan(ctx, s.session.Output, learn); err != nil {
		return err
	}
	for _, row := range s.conflated.rows {
		if err := learn(row); err != nil {
			return err
		}
	}
	return nil
}

func (s *sourced) step(ctx context.Context, in []*kgo.Record) ([]*kgo.Record, error) {
	s.beginStep(in)
	if err := s.recall(ctx, s.recallFor(in)); err != nil {
		return nil, err
	}
	// Kept for the next step, these would pin the last fetch for as long as the table is idle.
	s.rows = make([]kgo.Record, 0, len(in))
	defer func() {
		s.keys, s.rows = nil, nil
		s.record.Reset(nil)
	}()
	for i, record := range in {
		err := s.apply(ctx, record)
		// A small delta gives a whole row, so the input does not bound the output.
		if err == nil && s.memory.recall == keepsValues && (s.outputIsFull() || s.conflated.isFull()) {
			err = s.writeThrough(ctx, in[:i+1])
		}
		if err != nil {
			return nil, err
		}
	}
	// A backlog may still hold a delta or a version for a row that is overdue by the clock.
	horizon := s.session.Horizon().UnixMilli()
	for range maxStepExpiries {
		key, due := s.memory.expired(horizon)
		if !due {
			break
		}
		s.write(tombstone([]byte(key), index.ReasonExpired))
	}
	now := time.Now()
	// Readers wait for a build to catch up, so that closes the window.
	justBuilt := s.session.CaughtUp() && s.markBuilt()
	held := s.window.holds(!justBuilt && s.conflated.bytes > 0 && !s.conflated.isFull(), now)
	if s.session.Hold(held); held {
		s.conflated.cover(in)
	} else {
		s.out = s.conflated.drain(s.out)
	}
	s.session.WakeAt(earliest(expiryWake(s.memory.nextDeadline(), now), s.window.due))
	return s.takeOutput(), s.uses(s.memory.bytes)
}

// writeThrough commits all the output so far, with the progress up to the step's
// first records. It closes the window, so the progress must pass the window's
// earlier steps too, or their deltas would be applied again after a failure.
func (s *sourced) writeThrough(ctx context.Context, done []*kgo.Record) error {
	done = append(s.conflated.covered(), done...)
	s.out, s.window.due = s.conflated.drain(s.out), time.Time{}
	defer clear(s.rows)
	return s.session.WriteThrough(ctx, done, s.takeOutput())
}

func (s *sourced) apply(ctx context.Context, record *kgo.Record) (err error) {
	if only, named := krecord.LastHeader(record.Headers, TableHeader); named && string(only) != s.Name {
		return nil
	}
	var json []byte
	var fault error
	if record.Value != nil {
		if json, fault, err = s.decode(ctx, s.Format, record.Value); err != nil {
			return err
		}
	}
	var row *kgo.Record
	kept := len(s.rows)
	if fault == nil {
		row, fault = s.row(record, json)
	}
	switch {
	case fault != nil && s.Conflate > 0:
		s.reject(record, fault)
		s.out = s.conflated.keepErrors(s.out)
	case fault != nil:
		s.reject(record, fault)
	case row == nil:
		s.Outdated.Inc()
	default:
		s.write(row)
	}
	// A merged value that is not in the output would otherwise stay, unweighed, until the step ends.
	if fault != nil || row == nil || s.Conflate > 0 {
		s.rows = slices.Delete(s.rows, kept, len(s.rows))
	}
	return nil
}

func (s *sourced) write(row *kgo.Record) {
	s.memory.learn(s.place(row), s.TTL)
	if s.Conflate > 0 {
		s.conflated.add(row)
	} else {
		s.out = append(s.out, row)
	}
}
