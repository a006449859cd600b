// Package view keeps a view's rows in step with its sources, one change at a
// time. It keeps its state in a store, and reads no clock. The rows depend only on what the
// sources hold, never on the order in which they came to hold it, so a new
// Engine that is fed a snapshot agrees with one that saw every change.
//
// An Engine belongs to one goroutine.
package view

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/expr"
	"penstock/internal/headers"
	"penstock/sow/internal/define"
	"penstock/sow/internal/index"
	"penstock/sow/internal/keys"
	"penstock/sow/internal/maintain/state"
	"penstock/sow/internal/rowheader"
	"penstock/wire/records"
)

// headerCost is what a header counts towards the size of a row, beside its bytes.
const headerCost = 50

// ErrFull means that the state has outgrown its limit. The Engine must be dropped.
var ErrFull = errors.New("the view's state is full")

// ReadsValues reports whether a view needs its source's values decoded.
func ReadsValues(view *define.Table) bool {
	return view.Select != nil || view.Grouping != nil || len(view.Joins) > 0 || view.Filter != nil && view.Filter.Uses().Value
}

// Input is a committed record of a source. The Engine keeps none of its memory.
type Input struct {
	*kgo.Record
	// JSON is the decoded value, or else DecodeErr says why there is none.
	JSON      []byte
	DecodeErr error
	// Reason goes with a tombstone.
	Reason string
	// Decoded is set if the table's keys are decoded. The record's key is then its text.
	Decoded keys.Key
}

// Engine holds one view's state.
type Engine struct {
	view        *define.Table
	maxRowBytes int
	readsValues bool
	reject      func(*kgo.Record, error)
	store       state.Store

	source  *side
	loaded  bool
	ages    *state.Timeline // the source's rows; nil without a TTL
	joins   []*joiner
	groups  *groups // nil without aggregates
	outputs outputs

	// filterReads are the filter's paths, and resultReads those that only a row which passes it needs.
	filterReads, resultReads expr.Reads

	record  expr.Record
	scratch []byte
}

// New starts from a store that is empty, or that an Engine of the same view left with nothing
// Pending. It passes to reject each row that it cannot use, and treats that row as if it failed
// the filter. The row of a group has no Topic. The record is valid until the Engine's next call.
func New(view *define.Table, maxRowBytes int, store state.Store, reject func(*kgo.Record, error)) *Engine {
	e := &Engine{view: view, maxRowBytes: maxRowBytes, readsValues: ReadsValues(view), reject: reject, store: store, source: openSide(store, 0)}
	e.outputs = outputs{store: store, maxRecentBytes: min(maxRecentBytes, view.MaxMemoryBytes/4)}
	e.filterReads, e.resultReads = expr.ReadsOf(view.Filter), append(expr.ReadsOf(view.GroupBy...), view.Select.Reads()...)
	if view.TTL > 0 {
		e.ages = state.NewTimeline(store, agesSpace)
	}
	for i, join := range view.Joins {
		e.joins = append(e.joins, newJoiner(openSide(store, i+1), join))
	}
	if view.Grouping != nil {
		for _, call := range view.Grouping.Calls() {
			e.resultReads = append(e.resultReads, expr.ReadsOf(call.Arg)...)
		}
		e.groups = newGroups(store, view.GroupBy, view.Grouping)
		if len(view.GroupBy) == 0 {
			e.outputs.markDirty(totalKey, true, rowheader.Deleted)
		}
	}
	return e
}

// Bytes is the memory that the state takes.
func (e *Engine) Bytes() int64 { return e.store.Bytes() + e.outputs.recentBytes }

// Err is ErrFull, or the failure of the store. After either, the Engine must be dropped with all that it has rejected.
func (e *Engine) Err() error {
	if err := e.store.Err(); err != nil {
		return err
	}
	if e.Bytes() > e.view.MaxMemoryBytes {
		return ErrFull
	}
	return nil
}

// StopWhen has costly expressions ask stopped as they go, and give up once it says so.
func (e *Engine) StopWhen(stopped func() bool) {
	e.record.Pace(expr.WorkPerPause, func() bool { return !stopped() })
}

// Stopped reports whether one has. What the Engine gave since is wrong, and it must be dropped.
func (e *Engine) Stopped() bool { return e.record.Abandoned() }

// LoadOutput takes a record that the view's topic already holds, so that only the
// differences from it are written. It comes before any record of a source.
func (e *Engine) LoadOutput(record *kgo.Record) error {
	key := string(record.Key)
	e.outputs.publish(&Change{Key: key, Value: record.Value, Headers: record.Headers})
	e.outputs.markDirty(key, record.Value != nil || e.hasRow(record.Key), rowheader.Deleted)
	return e.Err()
}

func (e *Engine) hasRow(key []byte) bool {
	if e.groups != nil {
		return e.groups.load(key)
	}
	return e.source.peek(key).output.value != nil
}

// Apply takes the source's next record.
func (e *Engine) Apply(in Input) error {
	switch {
	case in.Key == nil: // compaction discards it, so it is no row
	case in.Value == nil:
		e.setRow(in.Key, in.Partition, newRow(in.Record), in.Reason)
		for key, partition := range e.source.evictable(e.tombstoneLimit()) {
			e.setRow(key, partition, nil, rowheader.Deleted)
		}
	default:
		e.setRow(in.Key, in.Partition, e.evaluate(in), rowheader.Match)
	}
	return e.Err()
}

// Loaded says that the engine has been given all that its sources held at some time.
func (e *Engine) Loaded() { e.loaded = true }

// tombstoneLimit is for each side.
func (e *Engine) tombstoneLimit() int64 {
	if e.view.OnDisk && !e.loaded {
		return math.MaxInt64
	}
	return index.TombstoneLimit(e.view.MaxMemoryBytes/int64(max(1+len(e.joins), 2)), e.loaded)
}

// evaluate works out what a new row gives to the view. The row is valid until the next evaluation.
func (e *Engine) evaluate(in Input) *row {
	r, err := newRow(in.Record), in.DecodeErr
	if e.record.ResetKafka(in.Record, in.JSON); err == nil && e.readsValues {
		err = e.record.Err()
	}
	switch {
	case err != nil:
	case len(e.joins) == 0:
		r.contribution, err = e.derive(in.Record, nil)
	case !bytes.HasPrefix(bytes.TrimSpace(in.JSON), []byte("{")):
		err = errNoObject
	default:
		r.input = payload{in.JSON, in.Headers}
		r.contribution, err = e.deriveJoined(in.Record, in.JSON)
	}
	if err != nil {
		e.reject(in.Record, err)
	}
	return r
}

// derive evaluates e.record, which is origin with the given joined value, if any.
func (e *Engine) derive(origin *kgo.Record, joined []byte) (s contribution, err error) {
	if err := e.filterReads.Check(&e.record, "the filter"); err != nil {
		return contribution{}, err
	}
	if !e.view.Filter.Match(&e.record) {
		if err := e.record.Overrun(); err != nil {
			return contribution{}, fmt.Errorf("the filter %w", err)
		}
		return contribution{}, nil
	}
	if err := e.resultReads.Check(&e.record, "select or group_by"); err != nil {
		return contribution{}, err
	}
	out := payload{value: joined, headers: rowheader.KeySchemaOf(origin.Headers).Headers()}
	switch {
	case e.groups != nil:
		s.member, err = e.groups.member(&e.record)
		if err == nil {
			err = e.checkRow(len(s.member.groupKey()))
		}
		if err != nil {
			return contribution{}, err
		}
		return s, nil
	case e.view.Select != nil:
		if out.value, err = e.view.Select.Append(e.scratch[:0], &e.record); err != nil {
			return contribution{}, err
		}
		e.scratch = out.value
	case joined == nil:
		out = payload{value: origin.Value, headers: origin.Headers}
	}
	if err := e.checkRow(len(origin.Key) + len(out.value) + records.HeadersSize(out.headers, headerCost)); err != nil {
		return contribution{}, err
	}
	return contribution{output: out}, nil
}

func (e *Engine) checkRow(size int) error {
	if size > e.maxRowBytes {
		return fmt.Errorf("the view's row has %d bytes, and the most is %d", size, e.maxRowBytes)
	}
	return nil
}

// first is the row that counts among a key's, or an empty one.
func first(rows []*row) row {
	if len(rows) == 0 {
		return row{}
	}
	return *rows[0]
}

// setRow makes r, which may be nil, the row that a partition has for a key.
func (e *Engine) setRow(key []byte, partition int32, r *row, reason string) {
	// A maintained table has no other row of the key for an empty one to hide.
	if r.isBelow(e.source.starts) || r != nil && r.isEmpty() && e.view.From.Maintained() {
		r = nil
	}
	rows := e.source.rows(key)
	before, hadRows := first(rows), len(rows) > 0
	rows, old := e.source.replace(key, rows, partition, r)
	if e.ages != nil && old != nil {
		e.ages.Remove(old.timestamp, old.id(key))
	}
	if e.ages != nil && r != nil {
		e.ages.Add(r.timestamp, r.id(key))
	}
	// A row that is hidden does not follow the rows that it joins.
	for i, other := range rows {
		switch {
		case other.input.value == nil:
		case i > 0:
			other.contribution = contribution{}
		case other != r && other.partition != before.partition:
			e.rejoin(key, other)
		}
	}
	if hadRows || r != nil {
		e.source.put(key, rows)
	}
	e.replaceContribution(key, before.contribution, first(rows).contribution, reason)
}

// replaceContribution replaces what a key gives to the view.
func (e *Engine) replaceContribution(key []byte, before, after contribution, reason string) {
	if e.replaceTargets(key, before.targets, after.targets); e.groups == nil {
		e.outputs.markDirty(string(key), after.output.value != nil, reason)
		return
	}
	e.groups.move(before.member, after.member, func(group []byte, exists bool) { e.outputs.markDirty(string(group), exists, reason) })
}

// Trim forgets the source's rows that lie below their partition's log start.
func (e *Engine) Trim(starts []int64) error {
	for key, partition := range e.source.below(starts) {
		e.setRow(key, partition, nil, rowheader.Deleted)
	}
	return e.Err()
}

// Expire removes the source's rows whose time is up, and says when the next
// one's is. That is the zero time if there is none.
func (e *Engine) Expire(now time.Time) time.Time {
	for e.ages != nil {
		at, id, found := e.ages.First()
		if !found {
			break
		}
		if due := time.UnixMilli(at).Add(e.view.TTL); due.After(now) {
			return due
		}
		key, partition := parseID(id)
		e.setRow(key, partition, nil, rowheader.Expired)
	}
	return time.Time{}
}

// Pending reports whether Changes may have anything to give.
func (e *Engine) Pending() bool { return len(e.outputs.recent) > 0 || e.outputs.spilled }

// Changes yields what must be written for the view's topic to be right, at most once for each
// key, and takes it as written. It ends if the store fails. A caller that stops early must drop the Engine.
func (e *Engine) Changes() iter.Seq[Change] {
	return func(yield func(Change) bool) {
		for key, reason := range e.outputs.drain() {
			change := e.current(key)
			if change.Value == nil {
				change.Reason = reason
			}
			if alters := e.outputs.publish(&change); e.store.Err() != nil || alters && !yield(change) {
				return
			}
		}
	}
}

func (e *Engine) current(key string) Change {
	change := Change{Key: key}
	if e.groups == nil {
		if r := e.source.peek([]byte(key)); r.output.value != nil {
			change.Value, change.Headers, change.Timestamp = bytes.Clone(r.output.value), headers.Clone(r.output.headers), time.UnixMilli(r.timestamp)
		}
		return change
	}
	value, err := e.groups.row([]byte(key))
	if err == nil {
		err = e.checkRow(len(key) + len(value))
	}
	if err != nil {
		e.reject(&kgo.Record{Key: []byte(key), Partition: -1, Offset: -1}, err)
		return change
	}
	change.Value = value
	return change
}
