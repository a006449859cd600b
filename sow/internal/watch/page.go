package watch

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"slices"
	"strings"
	"sync/atomic"

	"penstock/sow/internal/failure"
	"penstock/sow/internal/index"
	"penstock/sow/internal/query"
)

const (
	// maxPageRows bounds a page's limit, and maxPageEnd that with its offset.
	maxPageRows, maxPageEnd = 1000, 10_000
	// minSpareRows is the least that a page keeps beyond its end, so that most rows that leave need no query.
	minSpareRows = 32
	// maxPageBytes is for what one page keeps, and maxPagesBytes for all together.
	maxPageBytes, maxPagesBytes = 32 << 20, 256 << 20
	// keptRowBytes is what a kept row takes beside its text.
	keptRowBytes = 128
)

var errPageFull = errors.New("the page keeps no more rows")

// keptRow never changes. A key that is written gets another.
type keptRow struct {
	sub *subscriber
	row index.Row
	// place sorts as the query's answer does.
	place string
}

func (r *keptRow) id() rowID   { return rowID{r.sub, r.row.Key()} }
func (r *keptRow) size() int64 { return int64(len(r.row) + len(r.place) + keptRowBytes) }

// appendTieBreak makes a place of a sort key.
func appendTieBreak(sortKey []byte, sub *subscriber, row index.Row) []byte {
	return append(binary.BigEndian.AppendUint32(sortKey, uint32(sub.number)), row.Key()...)
}

// page keeps the beginning of a query's answer: the rows before the page, on it, and some beyond.
// It belongs to the watcher's reader, but for last.
type page struct {
	w *Watcher
	// last is the place up to which every row that matches is kept, or nil if all are.
	// Fanouts pass on no change that lies wholly beyond it.
	last atomic.Pointer[string]

	rows []*keptRow
	byID map[rowID]*keptRow
	// filledAt has the Seq of each table's snapshot, when the rows were last read from those.
	filledAt       []uint64
	bytes, charged int64
	scratch        []byte

	// shown is what the reader has. left has the removals of those rows that no longer match.
	shown     []*keptRow
	shownByID map[rowID]*keptRow
	left      map[*keptRow]Change
}

// IsPage reports whether the watch's changes have positions.
func (w *Watcher) IsPage() bool { return w.page != nil }

// PageRows is how many rows the reader of a page has.
func (w *Watcher) PageRows() int { return len(w.page.shown) }

func (p *page) end() int { return p.w.options.Plan.Offset + p.w.options.Plan.Limit }

func (p *page) capacity() int { return p.end() + max(p.w.options.Plan.Limit, minSpareRows) }

// plan is the query for the rows to keep.
func (p *page) plan() *query.Plan {
	return &query.Plan{Filter: p.w.options.Plan.Filter, Order: p.w.options.Plan.Order, Limit: p.capacity()}
}

func (p *page) visible() []*keptRow {
	return p.rows[min(p.w.options.Plan.Offset, len(p.rows)):min(p.end(), len(p.rows))]
}

// digest tells one page of a request from another.
func (p *page) digest() []byte {
	text := make([]byte, 0, 16*len(p.shown))
	for _, r := range p.shown {
		text = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(text, uint32(r.sub.number)), uint32(r.row.Partition()))
		text = binary.BigEndian.AppendUint64(text, uint64(r.row.Offset()))
	}
	sum := sha256.Sum256(text)
	return sum[:digestBytes]
}

// fill reads the rows from the watcher's snapshots, before which last must have been nil.
func (p *page) fill() error {
	w := p.w
	subs := map[string]*subscriber{}
	p.rows, p.byID, p.filledAt, p.bytes = nil, map[rowID]*keptRow{}, nil, 0
	for i, sub := range w.subscribers {
		subs[sub.fanout.table.Name], p.filledAt = sub, append(p.filledAt, w.snapshots[i].Seq())
	}
	var rows, read int
	err := w.pin.Run(w.ctx, p.plan(), w.sources(), func(record query.Record) error {
		// A row is in two partitions while it moves.
		if kept := (&keptRow{sub: subs[record.Table], row: record.Row.Clone()}); p.byID[kept.id()] == nil {
			p.rows, p.byID[kept.id()] = append(p.rows, kept), kept
		}
		if rows, read = rows+1, read+len(record.Row); read > maxPageBytes || rows == p.capacity() {
			return errPageFull
		}
		return nil
	})
	full := errors.Is(err, errPageFull)
	if err != nil && !full {
		return err
	}
	// The places come second, since a reader that has a turn must not wait for the query's.
	for i, r := range p.rows {
		if r.place, err = p.placeOf(r.sub, r.row); err != nil {
			return err
		}
		if p.bytes += r.size(); p.bytes > maxPageBytes {
			for _, beyond := range p.rows[i+1:] {
				delete(p.byID, beyond.id())
			}
			p.rows, full = slices.Delete(p.rows, i+1, len(p.rows)), true
			break
		}
	}
	if full {
		p.last.Store(new(p.rows[len(p.rows)-1].place))
	}
	return p.trim()
}

func (p *page) placeOf(sub *subscriber, row index.Row) (_ string, err error) {
	p.scratch, err = p.w.after.AppendSortKey(p.scratch[:0], &sub.fanout.table.Table, row, p.w.options.Plan.Order)
	p.scratch = appendTieBreak(p.scratch, sub, row)
	return string(p.scratch), cmp.Or(err, p.w.yieldIfDue())
}

func (p *page) search(place string) int {
	at, _ := slices.BinarySearchFunc(p.rows, place, func(r *keptRow, place string) int { return strings.Compare(r.place, place) })
	return at
}

func (p *page) remove(at int) {
	delete(p.byID, p.rows[at].id())
	p.bytes -= p.rows[at].size()
	p.rows = slices.Delete(p.rows, at, at+1)
}

// trim gives up the spare rows that do not fit, and fails if the rest do not.
func (p *page) trim() error {
	for len(p.rows) > p.capacity() || len(p.rows) > p.end() && p.bytes > maxPageBytes {
		p.remove(len(p.rows) - 1)
		p.last.Store(new(p.rows[len(p.rows)-1].place))
	}
	grown := p.bytes - p.charged
	total := p.w.service.pagesBytes.Add(grown)
	switch p.charged = p.bytes; {
	case p.bytes > maxPageBytes:
		return failure.Parameterf("limit", "the rows up to the page's end take over %d MiB; lower limit or offset", maxPageBytes>>20)
	case total > maxPagesBytes && grown > 0:
		return failure.Unavailablef("this proxy's live pages keep over %d MiB of rows; lower limit or offset, or use another proxy", maxPagesBytes>>20)
	}
	return nil
}

// apply takes a change into the kept rows.
func (p *page) apply(change pending) error {
	sub := change.sub
	if change.seq <= p.filledAt[sub.number] {
		return nil
	}
	row, has, err := p.w.test(change.has, sub, change.row)
	if err != nil {
		return err
	}
	if old := p.byID[rowID{sub, change.row.row.Key()}]; old != nil {
		p.remove(p.search(old.place))
	}
	if p.noteLeft(change, !has); !has {
		return nil
	}
	place, err := p.placeOf(sub, row)
	if last := p.last.Load(); err != nil || last != nil && place > *last {
		return err
	}
	kept := &keptRow{sub, row.Clone(), place}
	p.rows, p.byID[kept.id()] = slices.Insert(p.rows, p.search(place), kept), kept
	p.bytes += kept.size()
	return p.trim()
}

// refill reads the rows from new snapshots.
func (p *page) refill() (err error) {
	w := p.w
	w.turns.Release()
	if w.pin, err = w.service.limits.Pin(w.ctx, w.tables, p.plan().Heavy()); err != nil {
		return err
	}
	defer w.releaseSnapshots()
	// In this order, each change is in a snapshot or is passed on.
	p.last.Store(nil)
	w.backlog.stopSkipping()
	for _, sub := range w.subscribers {
		snapshot, err := sub.fanout.snapshot()
		if err != nil {
			return &failure.Unreadable{Table: sub.fanout.table.Name, Err: err}
		}
		w.snapshots = append(w.snapshots, snapshot)
	}
	if err := p.fill(); err != nil {
		return err
	}
	return p.explainLeft()
}

// advance applies the backlog's batch.
func (p *page) advance() error {
	for change, found := p.w.backlog.take(); found; change, found = p.w.backlog.take() {
		if err := cmp.Or(p.apply(change), p.w.yieldIfDue()); err != nil {
			return err
		}
	}
	if p.w.backlog.stopSkipping() || len(p.rows) < p.end() && p.last.Load() != nil {
		return p.refill()
	}
	return nil
}
