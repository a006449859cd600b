package maintain

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/expr"
	"penstock/internal/job"
	"penstock/sow/internal/index"
)

const (
	maxStepExpiries = 50_000
	// maxConflatedBytes ends a window early.
	maxConflatedBytes = 32 << 20
)

// sourced maintains a table that is made from topics.
type sourced struct {
	*run
	applied *applied
	record  expr.Record
	// keyUses is that of the key's expressions. readsOwnKey is set if a record with a value needs its own key decoded.
	keyUses     expr.Uses
	readsOwnKey bool
	// reads has the paths of the key and the version.
	reads expr.Reads
	// losesTimes is set if the broker replaces the rows' timestamps.
	losesTimes bool

	memory     *memory
	forgetting forgetting
	newest     int64
	counts     Counts

	// in is the step's input. keys and rows are what its output is cut from, and ties are yet to be reported.
	in   []*kgo.Record
	keys []byte
	rows []kgo.Record
	ties []tie
	past lookBack

	window    window
	conflated conflation
}

func (r *run) openSourced(ctx context.Context) (job.Worker, error) {
	s := &sourced{run: r, applied: newApplied(r.session, r.rebuilds()), window: window{length: r.Conflate}}
	for _, part := range r.Key {
		s.keyUses = s.keyUses.With(part.Uses())
	}
	s.reads = append(expr.ReadsOf(r.Key...), expr.ReadsOf(r.Version)...)
	s.readsOwnKey = len(r.Key) == 0 || s.keyUses.With(r.Version.Uses()).Metadata
	if r.rebuilds() {
		delete(r.session.Notes, lifetimesNote)
	} else {
		s.counts, s.newest = CountsOf(r.session.Previous), numberIn(r.session.Notes, newestNote)
		if err := s.recover(ctx); err != nil {
			return nil, err
		}
	}
	s.writeNotes()
	return s.step, s.openMemory(ctx)
}

func (s *sourced) step(ctx context.Context, in []*kgo.Record) ([]*kgo.Record, error) {
	s.beginStep(in)
	if err := s.prepare(ctx, in); err != nil {
		return nil, err
	}
	// Kept for the next step, these would pin the last fetch for as long as the table is idle.
	s.in, s.rows = in, make([]kgo.Record, 0, len(in))
	defer func() {
		s.in, s.keys, s.rows, s.past = nil, nil, nil, lookBack{}
		s.record.Reset(nil)
	}()
	closed := false
	for _, record := range in {
		err := s.apply(ctx, record)
		s.applied.pass(record)
		// A small delta gives a whole row, so the input does not bound the window.
		if err == nil && s.conflated.isFull() {
			closed, err = true, s.closeWindow(ctx)
		}
		if err != nil {
			return nil, err
		}
	}
	if err := cmp.Or(s.reportTies(ctx, s.addError), s.expire(ctx)); err != nil {
		return nil, err
	}
	now := time.Now()
	forgetAt := s.forget(now)
	if err := s.checkMemory(); err != nil {
		return nil, err
	}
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
	s.writeNotes()
	s.session.WakeAt(earliest(expiryWake(s.memory.nextDeadline(), now), s.window.due, forgetAt))
	return nil, nil
}

// flushUpTo writes the output so far, which has every change to the keys up to a hash.
func (s *sourced) flushUpTo(ctx context.Context, upTo uint64) error {
	if err := s.reportTies(ctx, s.out.addError); err != nil {
		return err
	}
	return s.flush(ctx, func(last *kgo.Record) { s.applied.stamp(last, upTo) })
}

func (s *sourced) apply(ctx context.Context, record *kgo.Record) error {
	if s.isForAnother(record) {
		return nil
	}
	u, fault, err := s.read(ctx, record)
	if err != nil {
		return err
	}
	var state *remembered
	var partition int32
	rows, ties := len(s.rows), len(s.ties)
	row := &s.rows[:rows+1][rows] // the step has room for one a record
	if fault == nil {
		if partition = s.partitionOf(u.key); s.applied.earlier != nil && s.applied.has(record, u.key, partition) {
			return nil
		}
		if state, fault, err = s.resolve(ctx, row, u); err != nil {
			return err
		}
	}
	switch {
	case fault == nil:
		row.Topic, row.Partition = s.Name, partition
		err = s.write(ctx, row, state)
		s.applied.take(record, partition)
	case errors.Is(fault, errOutdated):
		s.count(&s.counts.Outdated, s.Metrics.Outdated)
		fallthrough
	case errors.Is(fault, errChanged):
		s.applied.take(record, partition)
	default:
		if s.ties = s.ties[:ties]; !s.applied.errors[u.sourceRecord] {
			s.addError(s.rejection(record, fault))
		}
	}
	// A merged value that is not in the output would otherwise stay, unweighed, until the step ends.
	if fault != nil || s.Conflate > 0 {
		*row = kgo.Record{}
	} else {
		s.rows = s.rows[:rows+1]
	}
	return err
}

func (s *sourced) addError(rejection *kgo.Record) {
	if s.Conflate > 0 {
		s.conflated.addError(rejection)
	} else {
		s.out.addError(rejection)
	}
}

// expire deletes the rows that are overdue. A backlog may still hold a delta or a version for one that is so by the clock.
func (s *sourced) expire(ctx context.Context) error {
	horizon := s.session.Horizon().UnixMilli()
	for range maxStepExpiries {
		due := s.memory.expired(horizon)
		if due == nil {
			break
		}
		gone, row := due.afterExpiry(), s.place(tombstone([]byte(due.key), due.details.keySchema, index.ReasonExpired))
		addVersion(row, gone.details.version)
		s.applied.addOrigin(row, gone.origin)
		if err := s.write(ctx, row, gone); err != nil {
			return err
		}
	}
	return nil
}

// write takes a placed row, and what to remember of it. The source record that gave it must not be noted as applied before.
func (s *sourced) write(ctx context.Context, row *kgo.Record, state *remembered) error {
	if s.memory.put(state, 0); s.Conflate > 0 {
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
