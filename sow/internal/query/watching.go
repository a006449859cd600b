package query

import (
	"penstock/internal/expr"
	"penstock/sow/internal/index"
)

func stop() bool { return false }

// TryIndexKeys appends the loaded row's index keys if that is cheap, and otherwise those that every look-up finds.
func (e *Evaluator) TryIndexKeys(keys [][]byte, subject *expr.Expr) [][]byte {
	e.record.Pace(cheapWork(e.row), stop)
	return subject.IndexKeys(keys, &e.record)
}

// TryAppendSortKey appends the loaded row's sort key if that is cheap.
func (e *Evaluator) TryAppendSortKey(dst []byte, order expr.Order) (_ []byte, known bool) {
	e.record.Pace(cheapWork(e.row), stop)
	dst = order.AppendKey(dst, &e.record)
	return dst, !e.record.Abandoned() && e.record.Overrun() == nil
}

// AppendSortKey loads a row and appends its sort key, whatever that costs.
func (e *Evaluator) AppendSortKey(dst []byte, table *Table, row index.Row, order expr.Order) ([]byte, error) {
	if err := e.Load(e.turns.ctx, table, row); err != nil {
		return dst, err
	}
	dst = order.AppendKey(dst, &e.record)
	return dst, e.check("order_by", nil)
}
