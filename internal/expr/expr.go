// Package expr owns the expression language: an expression is compiled once and
// evaluated on a record's raw JSON, without decoding the rest of it. What is
// compiled is immutable, and so safe for any goroutine. A Record and a Total
// belong to one goroutine at a time.
//
// The parser turns text into nodes, which give the canonical text and what an
// expression uses. The builder turns nodes into closures, which evaluate.
package expr

import "fmt"

const (
	// maxLength is the most bytes that an expression, or a list of them, may have.
	maxLength = 4096
	// maxDepth is the most steps in a path, and the deepest nesting in an expression or a key.
	maxDepth = 32
)

// Expr is a compiled expression.
type Expr struct {
	root  *node
	uses  Uses
	value valuer
	test  tester
	// needsJSON says that a value that is not JSON cannot match.
	needsJSON bool
}

// SyntaxError is a mistake in an expression's text.
type SyntaxError struct {
	// Column counts characters from 1.
	Column  int
	Problem string
}

func (e *SyntaxError) Error() string { return fmt.Sprintf("column %d: %s", e.Column, e.Problem) }

// Compile parses source, which may not call an aggregate. Any error is a *SyntaxError.
func Compile(source string) (*Expr, error) { return compile(newParser(source)) }

// CompileFor is Compile for one reader, whose name PRINCIPAL() gives. That becomes a constant, which an index can look up.
func CompileFor(principal, source string) (*Expr, error) {
	p := newParser(source)
	p.principal = new(Text(principal))
	return compile(p)
}

// CompileAggregate is Compile for a column of a Grouping, which may call aggregates.
func CompileAggregate(source string) (*Expr, error) {
	p := newParser(source)
	p.aggregates = aggregatesAllowed
	return compile(p)
}

func compile(p *parser) (*Expr, error) {
	root := p.expression()
	if err := p.end("an operator or the end of the expression"); err != nil {
		return nil, err
	}
	return newExpr(root), nil
}

func newExpr(root *node) *Expr {
	var b builder
	e := &Expr{root: root, uses: usesOf(root), value: b.value(root), test: b.test(root)}
	if !e.uses.Metadata && !e.uses.Now {
		var empty Record
		e.needsJSON = e.test(&empty) != yes && !empty.overBudget()
	}
	return e
}

// Eval computes the expression. The result may refer to the record's bytes.
func (e *Expr) Eval(r *Record) Value {
	if e.uses.Value {
		r.validate()
	}
	r.spent = 0
	if value := e.value(r); !r.overBudget() {
		return value
	}
	return Value{}
}

// Match reports whether the expression is true. A nil Expr matches every record.
func (e *Expr) Match(r *Record) bool {
	if e == nil {
		return true
	}
	r.spent = 0
	if e.needsJSON {
		// A miss is a miss whatever follows the fields that were read, so the rest stays unread.
		return e.test(r) == yes && !r.overBudget() && r.json.Valid()
	}
	if e.uses.Value {
		r.validate()
	}
	return e.test(r) == yes && !r.overBudget()
}

// Uses says what the expression depends on. A nil Expr uses nothing.
func (e *Expr) Uses() Uses {
	if e == nil {
		return Uses{}
	}
	return e.uses
}

// String is the expression's canonical text, which means the same. It is empty for a nil Expr.
func (e *Expr) String() string {
	if e == nil {
		return ""
	}
	return e.root.String()
}
