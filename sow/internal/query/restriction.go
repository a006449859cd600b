package query

import (
	"cmp"
	"context"
	"slices"

	"penstock/internal/expr"
	"penstock/internal/gate/filters"
	"penstock/sow/internal/failure"
	"penstock/sow/internal/index"
)

// Restriction is what the config's filters show one reader of one table. A nil one shows every row as it is stored.
// Only the reader's goroutine may show rows with it.
type Restriction struct {
	filter *filters.Filter
	judge  *filters.Judge
}

// Restrictions has a reader's by table, and none for a table that it sees whole.
type Restrictions map[string]*Restriction

// Restrict opens filters, which are by table. Close the result.
func Restrict(byTable map[string]*filters.Filter) (Restrictions, error) {
	if len(byTable) == 0 {
		return nil, nil
	}
	all := Restrictions{}
	for table, filter := range byTable {
		judge, err := filter.Open()
		if err != nil {
			all.Close()
			return nil, failure.Unavailablef("the filter on %s has just changed; try again", table)
		}
		all[table] = &Restriction{filter, judge}
	}
	return all, nil
}

// Close frees what the filters hold.
func (all Restrictions) Close() {
	for _, r := range all {
		r.judge.Close()
	}
}

// ID is equal for restrictions that show the same, and empty for nil.
func (r *Restriction) ID() string {
	if r == nil {
		return ""
	}
	return r.filter.ID()
}

// Masks reports whether a row that is shown may differ from the stored one. Its key never does.
func (r *Restriction) Masks() bool { return r != nil && r.filter.Masks() }

// Conditions lists what is true of the stored form of each row that is shown and then matches own, which may be nil.
func (r *Restriction) Conditions(own *expr.Expr) (conditions []*expr.Expr) {
	if r != nil {
		conditions = slices.Clip(r.filter.Conditions())
	}
	if own != nil && !r.Masks() {
		conditions = append(conditions, own)
	}
	return conditions
}

// lookups has those of Conditions, and those of own that no mask can mislead.
func (r *Restriction) lookups(own *expr.Expr) (lookups []expr.Lookup) {
	if r == nil {
		return own.Lookups()
	}
	for _, condition := range r.Conditions(own) {
		lookups = append(lookups, condition.Lookups()...)
	}
	if r.Masks() {
		lookups = append(lookups, slices.DeleteFunc(own.Lookups(), func(l expr.Lookup) bool { return l.Subject.String() != index.KeyExpression })...)
	}
	return lookups
}

// Show gives a stored row as the reader is shown it, or "" if it is hidden. Nothing of the reader's own may be
// evaluated on a row that has not come this way. A restriction takes a turn, since its ruleset may be costly.
func (e *Evaluator) Show(table *Table, r *Restriction, row index.Row) (index.Row, error) {
	if r == nil {
		return row, nil
	}
	e.turns.selectScheduler(table)
	if err := e.turns.acquire(); err != nil {
		return "", err
	}
	stored := row.Record()
	stored.Topic = table.Name
	switch shown, err := r.judge.Show(e.turns.ctx, stored); {
	case err != nil: // its text may be about a hidden row
		return "", cmp.Or(context.Cause(e.turns.ctx), failure.Unavailablef("the rows of %s cannot be filtered just now, since the schema registry is unavailable", table.Name))
	case shown == nil:
		return "", nil
	case shown != stored:
		return index.NewDecodedRow(shown, row.KeyBytes()), nil
	}
	return row, nil
}

// Show is Evaluator.Show for the few rows of one key, and leaves out those that are hidden.
func (l *Limits) Show(ctx context.Context, table *Table, r *Restriction, rows []index.Row) (shown []index.Row, _ error) {
	e := l.borrow(ctx)
	defer l.giveBack(e)
	for _, stored := range rows {
		if row, err := e.Show(table, r, stored); err != nil {
			return nil, err
		} else if row != "" {
			shown = append(shown, row)
		}
	}
	return shown, nil
}
