package maintain

import (
	"context"
	"errors"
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
	memory  *memory
	applied *applied
	record  expr.Record
	// keys and rows are what the step's output is cut from.
	keys []byte
	rows []kgo.Record

	window    window
	conflated conflation
}

func (r *run) openSourced(ctx context.Context) (job.Worker, error) {
	s := &sourced{run: r, memory: newMemory(forgetful), applied: newApplied(r.session), window: window{length: r.Conflate}}
	if r.rebuilds() {
		delete(r.session.Notes, lifetimesNote)
	} else if err := s.recover(ctx); err != nil {
		return nil, err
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
	closed := false
	for _, record := range in {
		err := s.apply(ctx, record)
		// A small delta gives a whole row, so the input does not bound the window.
		if err == nil && s.conflated.isFull() {
			closed, err = true, s.closeWindow(ctx)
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
		if err := s.write(ctx, s.place(tombstone([]byte(key), index.ReasonExpired))); err != nil {
			return nil, err
		}
	}
	if err := s.uses(s.memory.bytes); err != nil {
		return nil, err
	}
	now := time.Now()
	// Readers wait for a build to catch up, so that closes the window.
	justBuilt := s.session.CaughtUp() && s.markBuilt()
	// One that was closed early takes the rest of the step too, or the progress might never move.
	held := s.window.holds(!justBuilt && !closed && s.conflated.bytes > 0, now)
	if s.session.Hold(held); !held {
		if err := s.closeWindow(ctx); err != nil {
			return nil, err
		}
	}
	if s.session.CaughtUp() {
		s.applied.forgetEarlier()
	}
	s.session.WakeAt(earliest(expiryWake(s.memory.nextDeadline(), now), s.window.due))
	return nil, nil
}

// flushUpTo writes the output so far, which has every change to the keys up to a hash.
func (s *sourced) flushUpTo(ctx context.Context, upTo uint64) error {
	return s.flush(ctx, func(last *kgo.Record) { s.applied.stamp(last, upTo) })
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
	case fault == nil:
		err = s.write(ctx, row)
		s.applied.take(record, row.Partition)
	case errors.Is(fault, errOutdated):
		s.Outdated.Inc()
		s.applied.take(record, row.Partition)
	case errors.Is(fault, errApplied) || s.applied.hasRejected(record):
	case s.Conflate > 0:
		s.conflated.addError(s.rejection(record, fault))
	default:
		s.out.addError(s.rejection(record, fault))
	}
	// A merged value that is not in the output would otherwise stay, unweighed, until the step ends.
	if fault != nil || s.Conflate > 0 {
		s.rows = slices.Delete(s.rows, kept, len(s.rows))
	}
	return err
}

// write takes a placed row. The source record that gave it must not be noted as applied before.
func (s *sourced) write(ctx context.Context, row *kgo.Record) error {
	if s.memory.learn(row, s.TTL); s.Conflate > 0 {
		s.conflated.add(row)
		return nil
	}
	if !s.hasRoom(row) {
		written := s.out.rows
		if err := s.flushUpTo(ctx, allKeys); err != nil {
			return err
		}
		for _, done := range written {
			*done = kgo.Record{} // s.rows would keep its merged value until the step ends
		}
	}
	s.out.add(row)
	return nil
}
