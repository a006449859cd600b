package expr

import (
	"fmt"
	"slices"
	"sync"
)

// Func names an aggregate.
type Func string

// The aggregates.
const (
	Count Func = "COUNT"
	Sum   Func = "SUM"
	Avg   Func = "AVG"
	Min   Func = "MIN"
	Max   Func = "MAX"
)

// Call is one use of an aggregate. Whoever keeps the groups computes it.
type Call struct {
	Func Func
	// Arg is evaluated on each member of the group. It is nil for COUNT(*).
	Arg *Expr
}

// Grouping makes a group's row from what its members share and from the results
// of its aggregates.
type Grouping struct {
	calls   []Call
	row     *Projection
	records sync.Pool
}

// NewGrouping takes columns from CompileAggregate. Outside an aggregate, a column
// may use only constants and the expressions of groupBy.
func NewGrouping(groupBy Key, columns []Column) (_ *Grouping, err error) {
	g := &Grouping{records: sync.Pool{New: func() any { return new(Record) }}}
	b := builder{slots: map[string]int{}}
	for i, part := range groupBy {
		b.slots[part.String()] = i
	}
	columns = slices.Clone(columns)
	for i, column := range columns {
		root := column.Expr.root
		if ungrouped := g.collect(b, root, len(groupBy)); ungrouped != nil {
			return nil, fmt.Errorf("the field %q uses %s, which may differ within a group; add it to group_by, or use an aggregate such as MAX(%[2]s)", column.Name, ungrouped)
		}
		columns[i].Expr = &Expr{root: root, value: b.value(root)}
	}
	if g.row, err = NewProjection(columns); err != nil {
		return nil, err
	}
	return g, nil
}

// collect gives each new aggregate a slot, after those of group_by. It returns
// the first node that a group has no one value for.
func (g *Grouping) collect(b builder, n *node, firstSlot int) (ungrouped *node) {
	if _, known := b.slot(n); known {
		return nil
	}
	if n.function.uses.Aggregates {
		call := Call{Func: Func(n.name)}
		if len(n.args) > 0 {
			call.Arg = newExpr(n.args[0])
		}
		b.slots[n.String()] = firstSlot + len(g.calls)
		g.calls = append(g.calls, call)
		return nil
	}
	if n.form == pathForm || n.function.uses != (Uses{}) {
		return n
	}
	for _, arg := range n.args {
		if ungrouped := g.collect(b, arg, firstSlot); ungrouped != nil {
			return ungrouped
		}
	}
	return nil
}

// Calls are the distinct aggregates of all columns. Do not change them.
func (g *Grouping) Calls() []Call { return g.calls }

// Append adds a group's row. group has a value for each expression of group_by,
// and results one for each of Calls. It fails only at a limit on size.
func (g *Grouping) Append(dst []byte, group, results []Value) ([]byte, error) {
	r := g.records.Get().(*Record)
	defer g.records.Put(r)
	r.slots, r.slotBytes = append(append(r.slots[:0], group...), results...), 0
	for _, v := range r.slots {
		r.slotBytes += len(v.text)
	}
	return g.row.Append(dst, r)
}
