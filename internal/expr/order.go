package expr

// maxTerms is the most expressions in an Order.
const maxTerms = 16

// Order sorts records by one expression after another.
type Order []Term

// Term is one expression of an Order.
type Term struct {
	Expr       *Expr
	Descending bool
}

// CompileOrder parses a list such as "/price DESC, /id". Any error is a *SyntaxError.
func CompileOrder(source string) (order Order, _ error) {
	p := newParser(source)
	for more := true; more; more = p.symbol(",") != "" {
		if len(order) == maxTerms {
			p.failAt(p.next(), "an order has at most %d expressions", maxTerms)
		}
		root := p.expression()
		descending := !p.keyword("ASC") && p.keyword("DESC")
		if p.err == nil {
			order = append(order, Term{newExpr(root), descending})
		}
	}
	if err := p.end("an operator, ASC, DESC, a comma or the end"); err != nil {
		return nil, err
	}
	return order, nil
}

// AppendKey adds bytes that sort as the record does. More may follow them, to break ties.
func (o Order) AppendKey(dst []byte, r *Record) []byte {
	for _, term := range o {
		start := len(dst)
		if dst = AppendSortKey(dst, term.Expr.Eval(r)); term.Descending {
			Invert(dst[start:])
		}
	}
	return dst
}
