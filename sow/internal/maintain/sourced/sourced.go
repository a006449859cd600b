// Package sourced maintains a table that is made from topics. It turns each source record
// into a row: by its key, its version and its time, with deltas, expiry and conflation.
// Its state belongs to the job's goroutine.
package sourced

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/expr"
	"penstock/internal/headers"
	"penstock/internal/job"
	"penstock/sow/internal/define"
	"penstock/sow/internal/maintain/applied"
	"penstock/sow/internal/maintain/worker"
	"penstock/sow/internal/rowheader"
)

const (
	maxStepExpiries = 50_000
	// maxConflatedBytes ends a window early.
	maxConflatedBytes = 32 << 20
)

type maintainer struct {
	run     *worker.Run
	table   *define.Table
	session *job.Session
	applied *applied.Tracker
	record  expr.Record
	// keyUses is that of the key's expressions. readsOwnKey is set if a record with a value needs its own key decoded.
	keyUses     expr.Uses
	readsOwnKey bool
	// reads has the paths of the key and the version.
	reads expr.Reads
	// appendTime is set if the broker replaces the rows' timestamps.
	appendTime bool

	states   *keyStates
	eviction eviction
	newest   int64
	counts   Counts

	// in is the step's input. keys and rows are what its output is cut from, and ties are yet to be reported.
	in       []*kgo.Record
	keys     []byte
	rows     []kgo.Record
	ties     []tie
	lookBack lookBack

	window    worker.Window
	conflated conflation
}

// Open takes up where the last run ended.
func Open(ctx context.Context, r *worker.Run) (job.Worker, error) {
	s := &maintainer{run: r, table: r.Table, session: r.Session, applied: applied.New(r.Session, r.Rebuilds()), window: worker.Window{Length: r.Table.Conflate}}
	for _, part := range r.Table.Key {
		s.keyUses = s.keyUses.With(part.Uses())
	}
	s.reads = append(expr.ReadsOf(r.Table.Key...), expr.ReadsOf(r.Table.Version)...)
	s.readsOwnKey = len(r.Table.Key) == 0 || s.keyUses.With(r.Table.Version.Uses()).Metadata
	if r.Rebuilds() {
		delete(r.Session.Notes, ownTTLNote)
	} else {
		s.counts, s.newest = CountsOf(r.Session.Previous), numberIn(r.Session.Notes, newestNote)
		if err := s.recover(ctx); err != nil {
			return nil, err
		}
	}
	s.writeNotes()
	return s.step, s.openStates(ctx)
}

func (s *maintainer) step(ctx context.Context, in []*kgo.Record) ([]*kgo.Record, error) {
	if err := s.ensureStates(ctx, in); err != nil {
		return nil, err
	}
	// Kept for the next step, these would pin the last fetch for as long as the table is idle.
	s.in, s.rows = in, make([]kgo.Record, 0, len(in))
	defer func() {
		s.in, s.keys, s.rows, s.lookBack = nil, nil, nil, lookBack{}
		s.record.Reset(nil)
	}()
	closed := false
	for _, record := range in {
		err := s.apply(ctx, record)
		s.applied.Pass(record)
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
	evictAt := s.evict(now)
	if err := s.checkMemory(); err != nil {
		return nil, err
	}
	// Readers wait for a build to catch up, so that closes the window.
	justBuilt := s.session.CaughtUp() && s.run.MarkBuilt()
	// One that was closed early takes the rest of the step too, or the progress might never move.
	held := s.window.Holds(!justBuilt && !closed && s.conflated.bytes > 0, now)
	if s.session.Hold(held); !held {
		if err := s.closeWindow(ctx); err != nil {
			return nil, err
		}
	}
	if s.session.CaughtUp() {
		s.applied.ForgetEarlier()
	}
	s.writeNotes()
	s.session.WakeAt(s.window.NextStep(now, s.states.nextDeadline(), evictAt))
	return nil, nil
}

// flushUpTo writes the output so far, which has every change to the keys up to a hash.
func (s *maintainer) flushUpTo(ctx context.Context, upTo uint64) error {
	if err := s.reportTies(ctx, s.run.Out.AddError); err != nil {
		return err
	}
	return s.run.Out.Flush(ctx, func(last *kgo.Record) { s.applied.AppendMarks(last, upTo) })
}

func (s *maintainer) apply(ctx context.Context, record *kgo.Record) error {
	if s.isForAnother(record) {
		return nil
	}
	u, invalid, err := s.parse(ctx, record)
	if err != nil {
		return err
	}
	var state *keyState
	var partition int32
	rows, ties := len(s.rows), len(s.ties)
	row := &s.rows[:rows+1][rows] // the step has room for one a record
	if invalid == nil {
		if partition = s.run.Out.PartitionOf(u.key); s.applied.AppliedEarlier(record, u.key, partition) {
			return nil
		}
		if state, invalid, err = s.resolve(ctx, row, u); err != nil {
			return err
		}
	}
	switch {
	case invalid == nil:
		row.Topic, row.Partition = s.table.Name, partition
		err = s.write(ctx, row, state)
		s.applied.Take(record, partition)
	case errors.Is(invalid, errOutdated):
		s.count(&s.counts.Outdated, s.run.Metrics.Outdated)
		fallthrough
	case errors.Is(invalid, errChanged):
		s.applied.Take(record, partition)
	default:
		if s.ties = s.ties[:ties]; !s.applied.RejectedEarlier(u.Position) {
			s.addError(s.run.Out.Rejection(record, invalid))
		}
	}
	// A merged value that is not in the output would otherwise stay, unweighed, until the step ends.
	if invalid != nil || s.table.Conflate > 0 {
		*row = kgo.Record{}
	} else {
		s.rows = s.rows[:rows+1]
	}
	return err
}

func (s *maintainer) addError(rejection *kgo.Record) {
	if s.table.Conflate > 0 {
		s.conflated.addError(rejection)
	} else {
		s.run.Out.AddError(rejection)
	}
}

// expire deletes the rows that are overdue. A backlog may still hold a delta or a version for one that is so by the clock.
func (s *maintainer) expire(ctx context.Context) error {
	horizon := s.session.Horizon().UnixMilli()
	for range maxStepExpiries {
		due := s.states.expired(horizon)
		if due == nil {
			break
		}
		gone, row := due.afterExpiry(), s.run.Out.Address(rowheader.Tombstone([]byte(due.key), due.details.keySchema, rowheader.Expired))
		addVersion(row, gone.details.version)
		s.applied.AddOrigin(row, gone.Origin)
		if err := s.write(ctx, row, gone); err != nil {
			return err
		}
	}
	return nil
}

// write takes an addressed row, and its key's new state. The source record that gave it must not be noted as applied before.
func (s *maintainer) write(ctx context.Context, row *kgo.Record, state *keyState) error {
	if s.states.put(state, 0); s.table.Conflate > 0 {
		s.conflated.add(row)
		return nil
	}
	if !s.run.Out.HasRoom(row) {
		written := s.run.Out.Rows
		if err := s.flushUpTo(ctx, applied.AllKeys); err != nil {
			return err
		}
		for _, done := range written {
			*done = kgo.Record{} // s.rows would keep its merged value until the step ends
		}
	}
	s.run.Out.Add(row)
	return nil
}

// recover takes in what earlier runs wrote after their checkpoint, which its notes do not show.
func (s *maintainer) recover(ctx context.Context) error {
	return s.applied.Recover(ctx, s.run.Cluster, func(row *kgo.Record, origin applied.Origin) {
		if origin.Source != applied.UnknownSource {
			s.newest = max(s.newest, origin.Time)
		}
		if _, own := headers.Last(row.Headers, headers.TTL); own {
			s.session.Notes[ownTTLNote] = "yes"
		}
	}, func(rejected *kgo.Record) {
		if last := len(rejected.Headers) - 1; last >= 0 && rejected.Headers[last].Key == tieHeader {
			s.counts.Ties, _ = strconv.ParseInt(string(rejected.Headers[last].Value), 10, 64) // the maintainer wrote it
		}
	})
}
