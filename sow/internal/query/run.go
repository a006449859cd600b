package query

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"

	"penstock/sow/internal/index"
)

// turnRows is the most rows that a scan looks at in one turn.
const turnRows = 1024

var (
	errLimitReached = errors.New("the limit has been reached")
	errEndTurn      = errors.New("the rows so far should be shown first")
)

// run is one execution of a plan.
type run struct {
	plan      *Plan
	limits    *Limits
	sortBytes int
	visit     func(Record) error
	turns     *Turns
	evaluator *Evaluator
	unmasked  *Evaluator // for isRepeat
	emitted   int        // matching rows that were skipped or shown
	// place and position are those of the last row that needed them.
	place    Cursor
	position []byte
}

// Run shows the result to visit, which may take its time: it holds up no other
// query. The sources are in the order of their names.
func (p *Pin) Run(ctx context.Context, plan *Plan, sources []Source, visit func(Record) error) error {
	if plan.Limit == 0 {
		return nil
	}
	e := p.limits.borrow(ctx)
	defer p.limits.giveBack(e)
	e.turns.pin = p
	r := &run{plan: plan, limits: p.limits, sortBytes: p.sortBytes(), visit: visit, turns: e.turns, evaluator: e}
	sources = slices.Clone(sources)
	for i := range sources {
		if sources[i].snapshot != nil {
			sources[i].access = planner{plan, &sources[i], r.sortBytes}.choose()
		} else if len(plan.Order) == 0 {
			sources[i].access.arrival = inOrder
		}
	}
	if err := r.all(ctx, sources); err != nil && !errors.Is(err, errLimitReached) {
		return err
	}
	for i := range sources {
		if err := sources[i].err(); err != nil {
			return err
		}
	}
	return r.turns.Yield()
}

// Count counts the rows that match. The plan has RowsOnly.
func (p *Pin) Count(ctx context.Context, plan *Plan, sources []Source) (count int, _ error) {
	if len(sources) == 1 && sources[0].snapshot != nil && sources[0].Restriction == nil && plan.Filter == nil {
		return sources[0].snapshot.Len(), nil
	}
	err := p.Run(ctx, plan, sources, func(Record) error {
		count++
		return nil
	})
	return count, err
}

func (r *run) all(ctx context.Context, sources []Source) (err error) {
	if len(r.plan.Order) > 0 && len(sources) > 1 {
		return r.sorted(ctx, sources)
	}
	for i := 0; i < len(sources) && err == nil; i++ {
		switch after := r.plan.After; {
		case len(r.plan.Order) == 0 && after != nil && sources[i].Name < after.Table:
		case sources[i].access.arrival == inOrder:
			err = r.stream(ctx, &sources[i])
		default:
			err = r.sorted(ctx, sources[i:i+1])
		}
	}
	return err
}

// stream is for a source that gives its rows in the result's order.
func (r *run) stream(ctx context.Context, source *Source) error {
	var matches []index.Row
	var after []byte
	if r.plan.After != nil {
		after = r.plan.After.appendPosition(nil)
	}
	if source.access.whole && source.Restriction == nil && r.plan.Filter == nil && after == nil {
		source.skip = min(max(r.plan.Offset-r.emitted, 0), source.access.entries)
		r.emitted += source.skip
	}
	size := 0
	flush := func() error {
		if err := source.err(); err != nil {
			return err
		}
		for _, row := range matches {
			if err := r.emit(ctx, source, row); err != nil {
				return err
			}
		}
		matches, size = matches[:0], 0
		return r.turns.Yield()
	}
	return r.scan(ctx, source, r.plan.After, func(row index.Row) error {
		if after != nil && bytes.Compare(r.positionOf(source, row), after) <= 0 {
			return r.evaluator.check("order_by", nil)
		}
		if after, matches, size = nil, append(matches, row), size+len(row); r.emitted+len(matches) == r.plan.end() || size > lightBytes {
			return errEndTurn
		}
		return nil
	}, flush)
}

// positionOf is for the row that was last tested, and is good until the next call.
func (r *run) positionOf(source *Source, row index.Row) []byte {
	r.place.moveTo(r.plan.Order, source.Name, row, &r.evaluator.record)
	r.position = r.place.appendPosition(r.position[:0])
	return r.position
}

// emit skips or shows the result's next row.
func (r *run) emit(ctx context.Context, source *Source, row index.Row) error {
	if r.emitted++; r.emitted <= r.plan.Offset {
		return nil
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	err := r.turns.pin.checkAge()
	if err != nil {
		return err
	}
	record := Record{Table: source.Name, Row: row}
	if !r.plan.RowsOnly {
		record, err = r.evaluator.Project(&source.Table, row, r.plan.Select)
	}
	switch {
	case err != nil:
	case !r.turns.MustDefer():
		err = r.visit(record)
	default:
		if r.turns.SendLater(record, r.visit); r.turns.MustYield() {
			err = r.turns.Yield()
		}
	}
	if err == nil && r.emitted == r.plan.end() {
		return errLimitReached
	}
	return err
}

// match gives a stored row as the result has it, or "" if that lacks it. It leaves it loaded, if the plan has
// a filter or an order. w is the walk that led to the row, if one did.
func (r *run) match(source *Source, w *walk, stored index.Row) (row index.Row, err error) {
	if row, err = r.evaluator.Show(&source.Table, source.Restriction, stored); row == "" {
		return "", err
	}
	if r.plan.Filter != nil || len(r.plan.Order) > 0 {
		if matches, err := r.evaluator.Matches(&source.Table, row, r.plan.Filter); err != nil || !matches {
			return "", err
		}
	}
	if w != nil && mayRepeat(w.key) {
		if repeat, err := r.isRepeat(source, w, stored); err != nil || repeat {
			return "", err
		}
	}
	if r.plan.RowsOnly {
		return stored, nil
	}
	return row, nil
}

// isRepeat goes by the stored row, as the index does. With no restriction, the filter that chose the index has loaded that.
func (r *run) isRepeat(source *Source, w *walk, stored index.Row) (bool, error) {
	if source.Restriction == nil {
		return w.isRepeat(w.key, &r.evaluator.record), nil
	}
	if r.unmasked == nil {
		r.unmasked = r.turns.NewEvaluator()
	}
	if err := r.unmasked.Load(r.turns.ctx, &source.Table, stored); err != nil {
		return false, err
	}
	repeat := w.isRepeat(w.key, &r.unmasked.record)
	return repeat, r.unmasked.check("filter", nil)
}

// scan calls found, which must not wait, once for each row that matches. It may leave out rows up to after.
// After each turn it calls between, which may wait. found may end a turn with errEndTurn.
func (r *run) scan(ctx context.Context, source *Source, after *Cursor, found func(index.Row) error, between func() error) error {
	if source.snapshot != nil {
		w := newWalk(source.access, r.plan, source.Name, after)
		if source.skip > 0 {
			w.skip(source.skip)
		}
		return cmp.Or(r.scanPage(source, w, w.rows, found, between), source.err())
	}
	keep := func(row index.Row) (bool, error) {
		defer r.turns.Release() // the source may wait for its next row
		row, err := r.match(source, nil, row)
		return row != "", err
	}
	for rows, err := range source.Pages(ctx, keep) {
		if err == nil {
			err = r.scanPage(source, nil, rows, found, between)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *run) scanPage(source *Source, w *walk, rows iter.Seq[index.Row], found func(index.Row) error, between func() error) error {
	seen := 0 // more than zero while the turn is held
	endTurn := func() {
		r.turns.Release()
		r.limits.scanned.Add(float64(seen))
		seen = 0
	}
	r.turns.selectScheduler(&source.Table)
	for row := range rows {
		if seen == 0 {
			if err := r.turns.acquire(); err != nil {
				return err
			}
		}
		seen++
		row, err := r.match(source, w, row)
		if err == nil && row != "" {
			err = found(row)
		}
		if err != nil || seen == turnRows || r.turns.MustYield() {
			if endTurn(); err == nil || errors.Is(err, errEndTurn) {
				err = between()
			}
		}
		if err != nil {
			return err
		}
	}
	endTurn()
	return between()
}
