package index

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"penstock/internal/expr"
	"penstock/internal/format"
)

// buildRows is how many rows are added to a new index while the writer waits.
const buildRows = 1024

// secondary is an index on one expression. It follows every change from its beginning on, and is
// ready once Build has added the rows that were there before.
type secondary struct {
	// expr is nil for one that was found on disk, until SetIndexes has asked for it.
	expr      *expr.Expr
	table     Table
	signature string
	tree      treeNumber

	// The index's lock guards these. builtTo is the entry in byKey at which Build goes on.
	ready   bool
	builtTo []byte
}

// Status describes an index on an expression.
type Status struct {
	Expression string `json:"expression"`
	// State is "ready" or "building".
	State string `json:"state"`
	// Bytes is its memory.
	Bytes int64 `json:"bytes"`
}

// indexList is never changed.
func (x *Index) indexList() []*secondary { return slices.Clip(*x.indexes.Load()) }

func (x *Index) setIndexes(list []*secondary) {
	x.indexes.Store(&list)
	x.current = nil
}

// SetIndexes keeps an index on each expression, and drops the others. In a table that has rows, a new one awaits Build.
func (x *Index) SetIndexes(table Table, exprs []*expr.Expr) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.closed != nil {
		return x.closed
	}
	var list []*secondary
	old := x.indexList()
	for _, e := range exprs {
		signature := fmt.Sprint(table.Decoder.Format, " ", table.FirstTopic, " ", e)
		var index *secondary
		if at := slices.IndexFunc(old, func(other *secondary) bool { return other.signature == signature }); at >= 0 {
			index = old[at]
		} else {
			x.nextTree++
			index = &secondary{signature: signature, tree: x.nextTree, ready: x.rows == 0 && !x.suspended.Load()}
		}
		if list = append(list, index); index.expr == nil {
			index.expr, index.table = e, table
		}
	}
	if slices.Equal(list, old) {
		return nil
	}
	x.replaceIndexes(list)
	return x.commit()
}

func (x *Index) replaceIndexes(list []*secondary) {
	for _, index := range x.indexList() {
		if !slices.Contains(list, index) {
			x.store.dropTree(index.tree)
		}
	}
	x.setIndexes(list)
	x.needsBuild.Send()
}

// NeedsBuild is sent when Build may have something to do.
func (x *Index) NeedsBuild() <-chan struct{} { return x.needsBuild }

// Indexes describes the indexes on expressions.
func (x *Index) Indexes() (all []Status) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, index := range x.indexList() {
		status := Status{Expression: index.expr.String(), State: "building", Bytes: x.store.treeBytes(index.tree)}
		if index.ready {
			status.State = "ready"
		}
		all = append(all, status)
	}
	return all
}

// keyMaker finds rows' index keys. It belongs to one goroutine at a time.
type keyMaker struct {
	record  expr.Record
	row     Row
	decoded []byte
	scratch [][]byte

	// keys has those of one row after another, and for each row by index.
	keys []indexKey
	text []byte
}

type indexKey struct {
	tree     treeNumber
	from, to int
}

// reset lets go of what the last rows have left, which may be large.
func (m *keyMaker) reset() {
	m.record.Reset(nil)
	m.row, m.keys, m.text = "", m.keys[:0], m.text[:0]
}

// add appends a row's keys, and says why its value could not be decoded.
func (m *keyMaker) add(ctx context.Context, indexes []*secondary, row Row) (undecoded error) {
	if len(indexes) == 0 {
		return nil
	}
	m.row = row
	table := &indexes[0].table
	// Its schema may yet be registered.
	if _, undecoded = table.Load(ctx, &m.record, &m.row, &m.decoded); !table.Decoder.Format.NeedsRegistry() {
		undecoded = nil
	}
	m.record.Pace(expr.WorkPerPause, func() bool { return ctx.Err() == nil })
	for _, index := range indexes {
		if undecoded != nil && index.expr.Uses().Value {
			m.scratch = expr.UnknownKeys(m.scratch[:0])
		} else {
			m.scratch = index.expr.IndexKeys(m.scratch[:0], &m.record)
		}
		for _, key := range m.scratch {
			m.keys, m.text = append(m.keys, indexKey{index.tree, len(m.text), len(m.text) + len(key)}), append(m.text, key...)
		}
	}
	if m.record.Abandoned() || undecoded != nil && ctx.Err() != nil {
		return errCutShort
	}
	return undecoded
}

var errCutShort = errors.New("the evaluation was cut short")

// isPassing reports whether an error of add says nothing about the row, so that its keys must not be used.
func isPassing(err error) bool {
	return err != nil && (errors.Is(err, format.ErrUnavailable) || errors.Is(err, errCutShort))
}

// entryFor is good until the next call.
func (x *Index) entryFor(key []byte, row Row) []byte {
	x.entry = appendID(append(x.entry[:0], key...), row, x.superseded != nil)
	return x.entry
}

func (x *Index) addEntries(row Row, keys []indexKey, text []byte) {
	for _, key := range keys {
		x.store.addEntry(key.tree, x.entryFor(text[key.from:key.to], row), key.to-key.from, row)
	}
}

// reindex follows a change. While the schema registry is away there are no indexes, and the rows go on without them.
func (x *Index) reindex(ctx context.Context, old, now Row) {
	indexes, m := x.indexList(), &x.keyMaker
	if len(indexes) == 0 || x.suspended.Load() {
		return
	}
	defer m.reset()
	sound := old == "" || x.removeEntries(ctx, indexes, old)
	switch ready := x.prepared; {
	case now == "" || !sound:
	case ready.row == now && slices.Equal(ready.batch.indexes, indexes):
		x.addEntries(now, ready.keys, ready.batch.text)
	default:
		m.reset()
		sound = !isPassing(m.add(ctx, indexes, now))
		x.addEntries(now, m.keys, m.text)
	}
	if !sound {
		x.suspend()
	}
}

// removeEntries reports false if it cannot tell which a row has.
func (x *Index) removeEntries(ctx context.Context, indexes []*secondary, row Row) (sound bool) {
	m := &x.keyMaker
	undecoded := m.add(ctx, indexes, row)
	if isPassing(undecoded) {
		return false
	}
	if indexes[0].table.Decoder.Format.NeedsRegistry() {
		// Whether the value can be decoded may have changed since the row was added.
		unknown := expr.UnknownKeys(nil)[0]
		for _, index := range indexes {
			added := index.ready || bytes.Compare(x.keyOf(row), index.builtTo) < 0
			if undecoded != nil && index.expr.Uses().Value && added && !x.store.hasEntry(index.tree, x.entryFor(unknown, row)) {
				return false
			}
			x.store.removeEntry(index.tree, x.entryFor(unknown, row))
		}
	}
	for _, key := range m.keys {
		x.store.removeEntry(key.tree, x.entryFor(m.text[key.from:key.to], row))
	}
	return true
}

// suspend empties the indexes, until Build starts on them again.
func (x *Index) suspend() {
	var list []*secondary
	for _, index := range x.indexList() {
		x.nextTree++
		list = append(list, &secondary{expr: index.expr, table: index.table, signature: index.signature, tree: x.nextTree})
	}
	x.replaceIndexes(list)
	x.suspended.Store(true)
}

// Build adds some rows to an index that is not ready, and reports whether there is more to do. One goroutine calls it.
// After format.ErrUnavailable it may be called again, and after any other error the index must be closed.
func (x *Index) Build(ctx context.Context) (more bool, _ error) {
	x.mu.Lock()
	indexes := x.indexList()
	at := slices.IndexFunc(indexes, func(index *secondary) bool { return !index.ready })
	if at < 0 || x.closed != nil {
		x.suspended.Store(false)
		x.mu.Unlock()
		return false, nil
	}
	index, snapshot := indexes[at], x.snapshot()
	next, wasSuspended := index.builtTo, x.suspended.Load()
	x.mu.Unlock()

	b, size := batch{indexes: indexes[at : at+1]}, 0
	for e := range snapshot.ByKey().Entries(next, nil, false) {
		if more = len(b.rows) == buildRows || size > blockBytes; more {
			next = bytes.Clone(e.Whole)
			break
		}
		b.rows = append(b.rows, preparedRow{row: e.Row()})
		size += len(b.rows[len(b.rows)-1].row)
	}
	if err := errors.Join(b.findKeys(ctx), snapshot.Err()); err != nil {
		return true, err
	}

	x.mu.Lock()
	defer x.mu.Unlock()
	// The changes since the snapshot were not followed if it was suspended.
	if x.closed != nil || wasSuspended || !slices.Contains(x.indexList(), index) {
		x.suspended.CompareAndSwap(wasSuspended, false)
		return true, nil
	}
	for _, r := range b.rows {
		if x.store.find(x.keyOf(r.row)) == r.row {
			x.addEntries(r.row, r.keys, b.text)
		}
	}
	index.builtTo, index.ready, x.current = next, !more, nil
	return true, x.commit()
}
