// Package query filters, orders and projects snapshots of tables, and bounds what
// readers may take of the proxy. A Plan and Limits are safe for any goroutine;
// each run works on the goroutine of its caller.
package query

import (
	"math"
	"strings"

	"penstock/internal/expr"
	"penstock/sow/internal/failure"
)

// Plan is a compiled query. Each of the first three may be nil.
type Plan struct {
	Filter *expr.Expr
	Order  expr.Order
	Select *expr.Projection

	// After, unless it is nil, leaves out the rows up to it. Offset counts from there.
	After         *Cursor
	Offset, Limit int
	// RowsOnly takes the rows in any order, and leaves out their values. It gives them as they are stored, with no mask.
	RowsOnly bool
}

// Compile makes a plan with no limit. An empty text leaves its part out.
func Compile(filter, orderBy, selection string) (plan Plan, err error) {
	plan.Limit = math.MaxInt
	if plan.Filter, err = compile("filter", filter, expr.Compile); err != nil {
		return Plan{}, err
	}
	if plan.Order, err = compile("order_by", orderBy, expr.CompileOrder); err != nil {
		return Plan{}, err
	}
	plan.Select, err = compile("select", selection, expr.CompileProjection)
	return plan, err
}

func compile[T any](parameter, text string, parse func(string) (T, error)) (compiled T, err error) {
	if strings.TrimSpace(text) == "" {
		return compiled, nil
	}
	if compiled, err = parse(text); err != nil {
		err = &failure.Parameter{Parameter: parameter, Err: err}
	}
	return compiled, err
}

// end is how many matching rows reach to the last one that is wanted.
func (p *Plan) end() int { return p.Offset + min(p.Limit, math.MaxInt-p.Offset) }
