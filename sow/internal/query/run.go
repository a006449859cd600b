package query

import (
	"context"
	"errors"
	"iter"
	"time"

	"penstock/sow/internal/index"
)

// turnRows is the most rows that a scan looks at in one turn.
const turnRows = 1024

var errLimitReached = errors.New("the limit has been reached")

// Source is one table's rows at one moment. It gives the same rows each time.
type Source struct {
	Table
	// Pages yields runs of rows in the order of their keys. It may leave out those
	// that keep rejects, which is worth its while only if it must copy the rest.
	Pages  func(ctx context.Context, keep func(index.Row) (bool, error)) iter.Seq2[iter.Seq[index.Row], error]
	Copies bool
}

// InMemory is the source for rows that are at hand.
func InMemory(table Table, rows iter.Seq[index.Row]) Source {
	return Source{Table: table, Pages: func(context.Context, func(index.Row) (bool, error)) iter.Seq2[iter.Seq[index.Row], error] {
		return func(yield func(iter.Seq[index.Row], error) bool) { yield(rows, nil) }
	}}
}

// Stored is the source for a snapshot, whose indexes a run may use.
func Stored(table Table, snapshot index.Snapshot) Source { return InMemory(table, snapshot.Rows(0)) }

// run is one execution of a plan.
type run struct {
	plan      *Plan
	limits    *Limits
	sources   []Source
	visit     func(Record) error
	turns     *Turns
	evaluator *Evaluator
	emitted   int // matching rows that were skipped or shown
}

// Run shows the result to visit, which may take its time: it holds up no other
// query. The pin must be heavy if the plan is.
func (p *Pin) Run(ctx context.Context, plan *Plan, sources []Source, visit func(Record) error) error {
	if plan.Limit == 0 {
		return nil
	}
	ctx, cancel := p.WithDeadline(ctx)
	defer cancel()
	r := &run{plan: plan, limits: p.limits, sources: sources, visit: visit, turns: p.limits.NewTurns(ctx)}
	defer r.turns.Release()
	r.evaluator = r.turns.NewEvaluator()
	r.evaluator.record.Now = time.Now().UnixMilli()
	work := r.inKeyOrder
	if len(plan.Order) > 0 {
		work = r.sorted
	}
	if err := work(ctx); err != nil && !errors.Is(err, errLimitReached) {
		return err
	}
	return r.turns.Yield()
}

func (r *run) inKeyOrder(ctx context.Context) error {
	var matches []index.Row
	collect := func(row index.Row) error {
		matches = append(matches, row)
		return nil
	}
	for i := range r.sources {
		source := &r.sources[i]
		err := r.scan(ctx, source, collect, func() error {
			for _, row := range matches {
				if err := r.emit(ctx, source, row); err != nil {
					return err
				}
			}
			matches = matches[:0]
			return r.turns.Yield()
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// emit skips or shows the result's next row.
func (r *run) emit(ctx context.Context, source *Source, row index.Row) error {
	if r.emitted++; r.emitted <= r.plan.Offset {
		return nil
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	record, err := r.evaluator.Project(&source.Table, row, r.plan.Select)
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

// matches leaves the row loaded, if the plan has a filter or an order.
func (r *run) matches(source *Source, row index.Row) (bool, error) {
	if r.plan.Filter == nil && len(r.plan.Order) == 0 {
		return true, nil
	}
	return r.evaluator.Matches(&source.Table, row, r.plan.Filter)
}

// scan calls found, which must not wait, for each row that matches. After each
// turn it calls between, which may.
func (r *run) scan(ctx context.Context, source *Source, found func(index.Row) error, between func() error) error {
	keep := func(row index.Row) (bool, error) {
		defer r.turns.Release() // the source may wait for its next row
		return r.matches(source, row)
	}
	for rows, err := range source.Pages(ctx, keep) {
		if err == nil {
			err = r.scanPage(source, rows, found, between)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *run) scanPage(source *Source, rows iter.Seq[index.Row], found func(index.Row) error, between func() error) error {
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
		matches, err := r.matches(source, row)
		if err == nil && matches {
			err = found(row)
		}
		if err != nil || seen == turnRows || r.turns.MustYield() {
			if endTurn(); err == nil {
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
