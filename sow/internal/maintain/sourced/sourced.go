// Package sourced maintains a table that is made from topics. It turns each source record
// into a row: by its key, its version and its time, with deltas, expiry and conflation.
// Its state belongs to the job's goroutine.
package sourced

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"sync"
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

	store    *worker.State
	states   *keyStates
	eviction eviction
	newest   int64
	counts   Counts

	// in is the step's input. keys and rows are what its output is cut from, and ties are yet to be reported.
	in        []*kgo.Record
	keys      []byte
	rows      []kgo.Record
	ties      []tie
	lookBack  lookBack
	spareRows sync.Pool

	window    worker.Window
	conflated conflation
	// draft is set in a Draft, whose rows may already stand for some records.
	draft *Draft
}

// Open takes up where the last run ended.
func Open(ctx context.Context, r *worker.Run) (job.Worker, error) {
	m, err := open(ctx, r)
	return m.step, err
}

func open(ctx context.Context, r *worker.Run) (*maintainer, error) {
	m := &maintainer{run: r, table: r.Table, session: r.Session, applied: applied.New(r.Session, r.Rebuilds()), window: worker.Window{Length: r.Table.Conflate}}
	m.studyKey()
	if r.Rebuilds() {
		delete(r.Session.Notes, ownTTLNote)
	} else {
		m.counts, m.newest = CountsOf(r.Session.Previous), numberIn(r.Session.Notes, newestNote)
		if err := m.recover(ctx); err != nil {
			return nil, err
		}
	}
	m.writeNotes()
	return m, m.openStates(ctx)
}

func (m *maintainer) studyKey() {
	for _, part := range m.table.Key {
		m.keyUses = m.keyUses.With(part.Uses())
	}
	m.reads = append(expr.ReadsOf(m.table.Key...), expr.ReadsOf(m.table.Version)...)
	m.readsOwnKey = len(m.table.Key) == 0 || m.keyUses.With(m.table.Version.Uses()).Metadata
}

func (m *maintainer) step(ctx context.Context, in []*kgo.Record) ([]*kgo.Record, error) {
	if err := m.ensureStates(ctx, in); err != nil {
		return nil, err
	}
	// Kept for the next step, these would pin the last fetch for as long as the table is idle.
	m.in, m.rows = in, m.takeRows(len(in))
	defer func() {
		clear(m.rows)
		m.spareRows.Put(new(m.rows[:0]))
		m.in, m.keys, m.rows, m.lookBack = nil, nil, nil, lookBack{}
		m.record.Reset(nil)
	}()
	closed := false
	for _, record := range in {
		err := m.apply(ctx, record)
		m.applied.Pass(record)
		// A small delta gives a whole row, so the input does not bound the window.
		if err == nil && m.conflated.isFull() {
			closed, err = true, m.closeWindow(ctx)
		}
		if err != nil {
			return nil, err
		}
	}
	if err := cmp.Or(m.reportTies(ctx, m.addError), m.expire(ctx)); err != nil {
		return nil, err
	}
	now := time.Now()
	evictAt := m.evict(now)
	if err := m.checkMemory(); err != nil {
		return nil, err
	}
	// Readers wait for a build to catch up, so that closes the window.
	justBuilt := m.session.CaughtUp() && m.run.MarkBuilt()
	// One that was closed early takes the rest of the step too, or the progress might never move.
	held := m.window.Holds(!justBuilt && !closed && m.conflated.bytes > 0, now)
	if m.session.Hold(held); !held {
		if err := m.closeWindow(ctx); err != nil {
			return nil, err
		}
	}
	if m.session.CaughtUp() {
		m.applied.ForgetEarlier()
	}
	m.writeNotes()
	m.session.WakeAt(m.window.NextStep(now, m.states.nextDeadline(), evictAt))
	return nil, m.saveStates()
}

// takeRows uses the last step's room again, since fresh memory is slow to write to. The collector takes it from an idle table.
func (m *maintainer) takeRows(room int) []kgo.Record {
	if spare, _ := m.spareRows.Get().(*[]kgo.Record); spare != nil && cap(*spare) >= room {
		return *spare
	}
	return make([]kgo.Record, 0, room+room/8)
}

// flushUpTo writes the output so far, which has every change to the keys up to a hash.
func (m *maintainer) flushUpTo(ctx context.Context, upTo uint64) error {
	if err := m.reportTies(ctx, m.run.Out.AddError); err != nil {
		return err
	}
	return m.run.Out.Flush(ctx, func(last *kgo.Record) { m.applied.AppendMarks(last, upTo) })
}

func (m *maintainer) apply(ctx context.Context, record *kgo.Record) error {
	if m.isForAnother(record) {
		return nil
	}
	u, invalid, err := m.parse(ctx, record)
	if err != nil {
		return err
	}
	var state *keyState
	var partition int32
	rows, ties := len(m.rows), len(m.ties)
	row := &m.rows[:rows+1][rows] // the step has room for one a record
	if invalid == nil {
		if partition = m.run.Out.PartitionOf(u.key); m.applied.AppliedEarlier(record, u.key, partition) || m.draft != nil && (m.draft.isCovered(u) || m.draft.wasDeleted(ctx, u)) {
			return nil
		}
		if state, invalid, err = m.resolve(ctx, row, u); err != nil {
			return err
		}
	}
	switch {
	case invalid == nil:
		row.Topic, row.Partition = m.table.Name, partition
		err = m.write(ctx, row, state)
		m.applied.Take(record, partition)
	case errors.Is(invalid, errOutdated):
		m.count(&m.counts.Outdated, m.run.Metrics.Outdated)
		fallthrough
	case errors.Is(invalid, errChanged):
		m.applied.Take(record, partition)
	default:
		if m.ties = m.ties[:ties]; !m.applied.RejectedEarlier(u.Position) {
			m.addError(m.run.Out.Rejection(record, invalid))
		}
	}
	// A merged value that is not in the output would otherwise stay, unweighed, until the step ends.
	if invalid != nil || m.table.Conflate > 0 {
		*row = kgo.Record{}
	} else {
		m.rows = m.rows[:rows+1]
	}
	return err
}

func (m *maintainer) addError(rejection *kgo.Record) {
	if m.table.Conflate > 0 {
		m.conflated.addError(rejection)
	} else {
		m.run.Out.AddError(rejection)
	}
}

// expire deletes the rows that are overdue. A backlog may still hold a delta or a version for one that is so by the clock.
func (m *maintainer) expire(ctx context.Context) error {
	horizon := m.session.Horizon().UnixMilli()
	for range maxStepExpiries {
		due := m.states.expired(horizon)
		if due == nil {
			break
		}
		gone, row := due.afterExpiry(), m.run.Out.Address(rowheader.Tombstone([]byte(due.key), due.details.keySchema, rowheader.Expired))
		addVersion(row, gone.details.version)
		m.applied.AddOrigin(row, gone.Origin)
		if err := m.write(ctx, row, gone); err != nil {
			return err
		}
	}
	return nil
}

// write takes an addressed row, and its key's new state. The source record that gave it must not be noted as applied before.
func (m *maintainer) write(ctx context.Context, row *kgo.Record, state *keyState) error {
	if m.states.put(state, 0); m.table.Conflate > 0 {
		m.conflated.add(row)
		return nil
	}
	if !m.run.Out.HasRoom(row) {
		written := m.run.Out.Rows
		if err := m.flushUpTo(ctx, applied.AllKeys); err != nil {
			return err
		}
		for _, done := range written {
			*done = kgo.Record{} // m.rows would keep its merged value until the step ends
		}
	}
	m.run.Out.Add(row)
	return nil
}

// recover takes in what earlier runs wrote after their checkpoint, which its notes do not show.
func (m *maintainer) recover(ctx context.Context) error {
	return m.applied.Recover(ctx, m.run.Cluster, func(row *kgo.Record, origin applied.Origin) {
		if origin.Source != applied.UnknownSource {
			m.newest = max(m.newest, origin.Time)
		}
		if _, own := headers.Last(row.Headers, headers.TTL); own {
			m.session.Notes[ownTTLNote] = "yes"
		}
	}, func(rejected *kgo.Record) {
		if last := len(rejected.Headers) - 1; last >= 0 && rejected.Headers[last].Key == tieHeader {
			m.counts.Ties, _ = strconv.ParseInt(string(rejected.Headers[last].Value), 10, 64) // the maintainer wrote it
		}
	})
}
