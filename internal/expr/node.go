package expr

// form is a construct of the language.
type form uint8

const (
	literalForm form = iota
	pathForm
	callForm
	minusForm
	productForm
	sumForm
	comparisonForm
	isNullForm
	inForm
	betweenForm
	likeForm
	matchesForm
	notForm
	andForm
	orForm
)

// node is an expression as it was parsed.
type node struct {
	form form
	// name is the operator or the function, as the canonical text spells it.
	name string
	args []*node
	// negated is the NOT of IS NOT NULL, NOT IN and their like.
	negated bool

	literal  Value
	path     path
	function function
	pattern  pattern
}

// precedence is lower for a form that binds more tightly.
func (f form) precedence() form {
	if f > comparisonForm && f < notForm {
		return comparisonForm
	}
	return f
}

// String is the one spelling that all equal nodes share. Revisions of tables are
// made from it, so a change to it rebuilds them.
func (n *node) String() string {
	switch n.form {
	case literalForm:
		return n.literalText()
	case pathForm:
		return n.path.String()
	case callForm:
		if n.function.uses.Aggregates && len(n.args) == 0 {
			return n.name + "(*)"
		}
		return n.name + "(" + join(n.args) + ")"
	case minusForm:
		return "-" + n.operand(0, true)
	case notForm:
		return "NOT " + n.operand(0, true)
	case productForm, sumForm, andForm, orForm:
		return n.operand(0, true) + " " + n.name + " " + n.operand(1, false)
	}
	return n.predicateText()
}

func (n *node) literalText() string {
	switch n.literal.kind {
	case Null:
		return "NULL"
	case Bool:
		return [...]string{"FALSE", "TRUE"}[n.literal.coefficient]
	case String:
		return quote(n.literal.text, "'")
	}
	return n.literal.String()
}

func (n *node) predicateText() string {
	subject, not := n.operand(0, false), " "
	if n.negated {
		not = " NOT "
	}
	switch {
	case n.form == isNullForm:
		return subject + " IS" + not + "NULL"
	case n.form == inForm:
		return subject + not + "IN (" + join(n.args[1:]) + ")"
	case n.form == betweenForm:
		return subject + not + "BETWEEN " + n.operand(1, false) + " AND " + n.operand(2, false)
	case n.form == likeForm && len(n.args) == 3:
		return subject + not + "LIKE " + n.operand(1, false) + " ESCAPE " + n.operand(2, false)
	}
	return subject + not + n.name + " " + n.operand(1, false)
}

// operand puts an argument in parentheses where it needs them. With chains, one
// that binds just as n does needs none.
func (n *node) operand(index int, chains bool) string {
	arg := n.args[index]
	if inner, outer := arg.form.precedence(), n.form.precedence(); inner > outer || inner == outer && !chains {
		return "(" + arg.String() + ")"
	}
	return arg.String()
}
