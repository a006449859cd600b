// Package view keeps a view's rows in step with its sources, one change at a
// time. It does no I/O and reads no clock. The rows depend only on what the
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
	"time"

	"github.com/tidwall/btree"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/expr"
	"penstock/internal/headers"
	"penstock/sow/internal/define"
	"penstock/sow/internal/index"
	"penstock/sow/internal/keys"
	"penstock/sow/internal/rowheader"
	"penstock/wire/records"
)

// ErrFull means that the state has outgrown its limit. The Engine must be dropped.
var ErrFull = errors.New("the view's state is full")

// ReadsValues reports whether a view needs its source's values decoded.
func ReadsValues(view *define.Table) bool {
	return view.Select != nil || view.Grouping != nil || view.Join != nil || view.Filter != nil && view.Filter.Uses().Value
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
	used        byteCount

	source     sourceRows
	tombstones tombstones
	loaded     bool
	ages       *btree.BTreeG[*row] // the source's rows by timestamp; nil without a TTL
	join       *joiner             // nil without a join
	groups     *groups             // nil without aggregates
	outputs    outputs

	// filterReads are the filter's paths, and resultReads those that only a row which passes it needs.
	filterReads, resultReads expr.Reads

	record  expr.Record
	scratch []byte
}

// byteCount counts bytes of state.
type byteCount struct{ bytes int64 }

func (m *byteCount) add(n int) { m.bytes += int64(n) }

// New starts with empty sources and an empty view. It passes to reject each row
// that it cannot use, and treats that row as if it failed the filter. The row
// of a group has no Topic. The record is valid until the Engine's next call.
func New(view *define.Table, maxRowBytes int, reject func(*kgo.Record, error)) *Engine {
	e := &Engine{view: view, maxRowBytes: maxRowBytes, readsValues: ReadsValues(view), reject: reject, source: sourceRows{}, tombstones: tombstones{byAge: newTree(byAge)}}
	e.outputs = newOutputs(&e.used)
	e.filterReads, e.resultReads = expr.ReadsOf(view.Filter), append(expr.ReadsOf(view.GroupBy...), view.Select.Reads()...)
	if view.TTL > 0 {
		e.ages = newTree(byAge)
	}
	if view.Join != nil {
		e.join = newJoiner(view.Join)
	}
	if view.Grouping != nil {
		for _, call := range view.Grouping.Calls() {
			e.resultReads = append(e.resultReads, expr.ReadsOf(call.Arg)...)
		}
		e.groups = newGroups(view.GroupBy, view.Grouping, &e.used)
		if len(view.GroupBy) == 0 {
			e.outputs.markDirty(totalKey, true, rowheader.Deleted)
		}
	}
	return e
}

// Bytes is the memory that the state takes.
func (e *Engine) Bytes() int64 { return e.used.bytes }

func (e *Engine) checkSize() error {
	if e.used.bytes > e.view.MaxMemoryBytes {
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
	e.outputs.publish(Change{Key: key, Value: record.Value, Headers: record.Headers})
	e.outputs.markDirty(key, e.groups != nil && e.groups.has(key), rowheader.Deleted)
	return e.checkSize()
}

// Apply takes the source's next record.
func (e *Engine) Apply(in Input) error {
	switch {
	case in.Key == nil: // compaction discards it, so it is no row
	case in.Value == nil:
		e.setRow(string(in.Key), in.Partition, newRow(in.Record), in.Reason)
		for r := e.tombstones.evictable(e.tombstoneLimit()); r != nil; r = e.tombstones.evictable(e.tombstoneLimit()) {
			e.setRow(r.key, r.partition, nil, rowheader.Deleted)
		}
	default:
		r := newRow(in.Record)
		e.evaluate(r, in)
		e.setRow(r.key, r.partition, r, rowheader.Match)
	}
	return e.checkSize()
}

// Loaded says that the engine has been given all that its sources held at some time.
func (e *Engine) Loaded() { e.loaded = true }

// tombstoneLimit is for each side of a join.
func (e *Engine) tombstoneLimit() int64 {
	return index.TombstoneLimit(e.view.MaxMemoryBytes/2, e.loaded)
}

// evaluate works out what a new row gives to the view.
func (e *Engine) evaluate(r *row, in Input) {
	err := in.DecodeErr
	if e.record.ResetKafka(in.Record, in.JSON); err == nil && e.readsValues {
		err = e.record.Err()
	}
	switch {
	case err != nil:
	case e.join == nil:
		r.contribution, err = e.derive(in.Record, nil)
	default:
		if r.joinInput, err = e.join.inputOf(&e.record, in); err == nil {
			r.contribution, err = e.deriveJoined(r, in.Record)
		}
	}
	if err != nil {
		e.reject(in.Record, err)
	}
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
	out := output{value: joined, headers: rowheader.KeySchemaOf(origin.Headers).Headers()}
	switch {
	case e.groups != nil:
		s.member, err = e.groups.member(&e.record)
		if err == nil {
			err = e.checkRow(len(s.member.group.key))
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
		out = output{value: origin.Value, headers: origin.Headers}
	}
	if err := e.checkRow(len(origin.Key) + len(out.value) + records.HeadersSize(out.headers, headerCost)); err != nil {
		return contribution{}, err
	}
	return contribution{output: &output{value: bytes.Clone(out.value), headers: headers.Clone(out.headers)}}, nil
}

func (e *Engine) checkRow(size int) error {
	if size > e.maxRowBytes {
		return fmt.Errorf("the view's row has %d bytes, and the most is %d", size, e.maxRowBytes)
	}
	return nil
}

// setRow makes r, which may be nil, the row that a partition has for a key.
func (e *Engine) setRow(key string, partition int32, r *row, reason string) {
	if r != nil && r.contribution == (contribution{}) && r.joinInput == nil && e.view.From.Maintained() {
		r = nil // it gives nothing, and a maintained table has no other row of the key to hide
	}
	before := e.source[key].contributed()
	old := e.source.replace(key, partition, r)
	if e.tombstones.replace(old, r); old != nil {
		e.used.add(-e.cost(old))
		if e.ages != nil {
			e.ages.Delete(old)
		}
		if old.joinInput != nil {
			e.join.byTarget.Delete(old)
		}
	}
	if r != nil {
		e.used.add(e.cost(r))
		if e.ages != nil {
			e.ages.Set(r)
		}
		if r.joinInput != nil {
			e.join.byTarget.Set(r)
		}
	}
	e.replaceContribution(key, before, e.source[key].contributed(), reason)
}

func (e *Engine) cost(r *row) int {
	if e.ages != nil {
		return r.cost() + treeEntryCost
	}
	return r.cost()
}

// replaceContribution replaces what a key gives to the view.
func (e *Engine) replaceContribution(key string, before, after contribution, reason string) {
	if e.groups == nil {
		e.outputs.markDirty(key, after.output != nil, reason)
		return
	}
	// Adding first spares a group of one from being dropped and made again.
	if after.member != nil {
		e.groups.add(after.member)
	}
	if before.member != nil {
		e.groups.remove(before.member)
		left := before.member.group.key
		e.outputs.markDirty(left, e.groups.has(left), reason)
	}
	if after.member != nil {
		e.outputs.markDirty(after.member.group.key, true, reason)
	}
}

// Trim forgets the source's rows that lie below their partition's log start.
func (e *Engine) Trim(starts []int64) error {
	for _, r := range e.source.below(starts) {
		e.setRow(r.key, r.partition, nil, rowheader.Deleted)
	}
	return e.checkSize()
}

// Expire removes the source's rows whose time is up, and says when the next
// one's is. That is the zero time if there is none.
func (e *Engine) Expire(now time.Time) time.Time {
	for e.ages != nil && e.ages.Len() > 0 {
		oldest, _ := e.ages.Min()
		if due := time.UnixMilli(oldest.timestamp).Add(e.view.TTL); due.After(now) {
			return due
		}
		e.setRow(oldest.key, oldest.partition, nil, rowheader.Expired)
	}
	return time.Time{}
}

// Pending reports whether Changes may have anything to give.
func (e *Engine) Pending() bool { return len(e.outputs.dirty) > 0 }

// Changes yields what must be written for the view's topic to be right, at most
// once for each key, and takes it as written. A caller that stops early must
// drop the Engine.
func (e *Engine) Changes() iter.Seq[Change] {
	return func(yield func(Change) bool) {
		for _, due := range e.outputs.drain() {
			change := e.current(due.key)
			if change.Value == nil {
				change.Reason, change.KeySchema = due.reason, e.outputs.schemas[due.key]
			}
			if e.outputs.publish(change) && !yield(change) {
				return
			}
		}
	}
}

func (e *Engine) current(key string) Change {
	change := Change{Key: key}
	if e.groups == nil {
		if r := e.source[key]; r != nil && r.output != nil {
			change.Value, change.Headers, change.Timestamp = r.output.value, r.output.headers, time.UnixMilli(r.timestamp)
		}
		return change
	}
	value, err := e.groups.row(key)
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
