package expr

import (
	"errors"
	"fmt"
	"slices"
)

const (
	// maxColumns is the most columns in a Projection.
	maxColumns = 256
	// maxRowBytes is the most JSON that a Projection makes of one record.
	maxRowBytes = 16 << 20
)

// Column is one member of the object that a Projection makes.
type Column struct {
	Name string
	Expr *Expr
}

// Projection makes a JSON object of a record.
type Projection struct {
	columns []Column
	// labels are the names as JSON, each with the punctuation around it.
	labels []string
	uses   Uses
}

// NewProjection keeps the columns in the order given.
func NewProjection(columns []Column) (*Projection, error) {
	p := new(Projection)
	for _, column := range columns {
		if err := p.add(column); err != nil {
			return nil, err
		}
	}
	if len(columns) == 0 {
		return nil, errors.New("at least one field must be selected")
	}
	return p, nil
}

// CompileProjection parses a list such as "/id, /price * /qty AS total". Without
// AS, a path that ends in a name gives that name, and anything else its canonical
// text. Any error is a *SyntaxError.
func CompileProjection(source string) (*Projection, error) {
	p, projection := newParser(source), new(Projection)
	for more := true; more; more = p.symbol(",") != "" {
		at := p.next()
		root := p.expression()
		name := root.columnName()
		if p.keyword("AS") {
			at = p.next()
			name = p.name("a name")
		}
		if p.err != nil {
			break
		}
		if err := projection.add(Column{name, newExpr(root)}); err != nil {
			p.failAt(at, "%v", err)
		}
	}
	if err := p.end("an operator, AS, a comma or the end"); err != nil {
		return nil, err
	}
	return projection, nil
}

func (n *node) columnName() string {
	if n.form == pathForm && !n.path[len(n.path)-1].isIndex {
		return n.path[len(n.path)-1].name
	}
	return n.String()
}

func (p *Projection) add(column Column) error {
	if len(p.columns) == maxColumns {
		return fmt.Errorf("at most %d fields can be selected", maxColumns)
	}
	if slices.ContainsFunc(p.columns, func(c Column) bool { return c.Name == column.Name }) {
		return fmt.Errorf("two fields are named %q; give one another name", column.Name)
	}
	separator := ","
	if len(p.columns) == 0 {
		separator = "{"
	}
	p.columns, p.uses = append(p.columns, column), p.uses.With(column.Expr.uses)
	p.labels = append(p.labels, separator+Text(column.Name).String()+":")
	return nil
}

// Append adds the record's object, on one line. A missing field is null. It fails
// only at a limit on size.
func (p *Projection) Append(dst []byte, r *Record) ([]byte, error) {
	start := len(dst)
	for i, column := range p.columns {
		dst = column.Expr.Eval(r).AppendJSON(append(dst, p.labels[i]...))
		if r.overBudget() {
			return nil, fmt.Errorf("the field %q %w", column.Name, errOverBudget)
		}
		if len(dst)-start >= maxRowBytes {
			return nil, fmt.Errorf("the selected fields take more than %d MiB", maxRowBytes>>20)
		}
	}
	return append(dst, '}'), nil
}

// Uses says what the columns depend on. A nil Projection uses nothing.
func (p *Projection) Uses() Uses {
	if p == nil {
		return Uses{}
	}
	return p.uses
}
