package expr

import (
	"errors"
	"strings"
	"unicode/utf8"
)

type aggregatePolicy uint8

const (
	aggregatesRefused aggregatePolicy = iota
	aggregatesAllowed
	insideAggregate
)

// parser reads by recursive descent, with a method for each rule:
//
//	expression  = conjunction { OR conjunction }
//	conjunction = negation { AND negation }
//	negation    = NOT negation | predicate
//	predicate   = sum [ comparator sum | IS [NOT] NULL | [NOT] condition ]
//	condition   = IN "(" list ")" | BETWEEN sum AND sum | LIKE sum [ESCAPE string] | MATCHES string
//	sum         = product { ( "+" | "-" ) product }
//	product     = factor { ( "*" | "/ " | "%" ) factor }
//	factor      = "-" factor | "(" expression ")" | path | number | string | word
//	word        = NULL | TRUE | FALSE | function "(" [ list | "*" ] ")"
//	path        = "/" ( name | index ) { "/" name | index }
type parser struct {
	lexer
	depth        int
	patternSteps int
	aggregates   aggregatePolicy
	// principal is what PRINCIPAL() stands for, where that may be called.
	principal *Value
}

func newParser(source string) *parser { return &parser{lexer: newLexer(source)} }

func operation(f form, name string, args ...*node) *node {
	return &node{form: f, name: name, args: args}
}

func literal(v Value) *node { return &node{literal: v} }

func (p *parser) nested(rule func() *node) *node {
	if p.depth == maxDepth {
		p.failAt(p.at, "an expression is nested at most %d deep", maxDepth)
		return literal(Value{})
	}
	p.depth++
	defer func() { p.depth-- }()
	return rule()
}

func (p *parser) expression() *node {
	n := p.conjunction()
	for p.keyword("OR") {
		n = operation(orForm, "OR", n, p.conjunction())
	}
	return n
}

func (p *parser) conjunction() *node {
	n := p.negation()
	for p.keyword("AND") {
		n = operation(andForm, "AND", n, p.negation())
	}
	return n
}

func (p *parser) negation() *node {
	if p.keyword("NOT") {
		return operation(notForm, "NOT", p.nested(p.negation))
	}
	return p.predicate()
}

func (p *parser) predicate() *node {
	subject := p.sum()
	if comparator := p.symbol("=", "!=", "<>", "<=", "<", ">=", ">"); comparator != "" {
		return operation(comparisonForm, strings.Replace(comparator, "<>", "!=", 1), subject, p.sum())
	}
	if p.keyword("IS") {
		n := operation(isNullForm, "IS", subject)
		if n.negated = p.keyword("NOT"); !p.keyword("NULL") {
			p.expected("NULL")
		}
		return n
	}
	negated := p.keyword("NOT")
	if n := p.condition(subject); n != nil {
		n.negated = negated
		return n
	}
	if negated {
		p.expected("IN, BETWEEN, LIKE or MATCHES")
	}
	return subject
}

func (p *parser) condition(subject *node) *node {
	switch {
	case p.keyword("IN"):
		if p.symbol("(") == "" {
			p.expected("( and a list of values")
		}
		return operation(inForm, "IN", append([]*node{subject}, p.list()...)...)
	case p.keyword("BETWEEN"):
		low := p.sum()
		if !p.keyword("AND") {
			p.expected("AND")
		}
		return operation(betweenForm, "BETWEEN", subject, low, p.sum())
	case p.keyword("LIKE"):
		return p.like(subject)
	case p.keyword("MATCHES"):
		return p.matches(subject)
	}
	return nil
}

// list reads on to the closing parenthesis.
func (p *parser) list() []*node {
	items := []*node{p.nested(p.expression)}
	for p.symbol(",") != "" {
		items = append(items, p.nested(p.expression))
	}
	if p.symbol(")") == "" {
		p.expected("a comma or )")
	}
	return items
}

func (p *parser) text(what string) (content string, at int) {
	if at = p.next(); !p.sees("'") {
		p.expected(what + " in single quotes")
	}
	return p.quoted("'"), at
}

func (p *parser) like(subject *node) *node {
	n := operation(likeForm, "LIKE", subject, p.sum())
	if p.keyword("ESCAPE") {
		escape, at := p.text("one character")
		if utf8.RuneCountInString(escape) != 1 {
			p.failAt(at, "expected one character after ESCAPE")
		}
		n.args = append(n.args, literal(Text(escape)))
	}
	return n
}

func (p *parser) matches(subject *node) *node {
	source, at := p.text("a regular expression")
	n := operation(matchesForm, "MATCHES", subject, literal(Text(source)))
	var err error
	n.pattern, err = compilePattern(source, maxPatternSteps-p.patternSteps)
	if p.patternSteps += n.pattern.steps; errors.Is(err, errRepeats) {
		p.failAt(at, "%v", err)
	} else if err != nil {
		p.failAt(at, "expected a regular expression in RE2's syntax: %q", strings.TrimPrefix(err.Error(), "error parsing regexp: "))
	}
	return n
}

func (p *parser) sum() *node {
	n := p.product()
	for sign := p.symbol("+", "-"); sign != ""; sign = p.symbol("+", "-") {
		n = operation(sumForm, sign, n, p.product())
	}
	return n
}

func (p *parser) product() *node {
	n := p.factor()
	for {
		if p.next(); p.sees("/") && !p.seesDivision() {
			p.expected("an operator (division needs a space after it)")
		}
		sign := p.symbol("*", "/", "%")
		if sign == "" {
			return n
		}
		n = operation(productForm, sign, n, p.factor())
	}
}

func (p *parser) factor() *node {
	at := p.next()
	switch {
	case p.take("/"):
		return &node{form: pathForm, path: p.path()}
	case p.sees("'"):
		return literal(Text(p.quoted("'")))
	case p.take("("):
		n := p.nested(p.expression)
		if p.symbol(")") == "" {
			p.expected("an operator or )")
		}
		return n
	case numberLength(p.rest()) > 0:
		return p.number(at)
	case p.take("-"):
		return operation(minusForm, "-", p.nested(p.factor)).folded()
	case p.sees(`"`):
		p.expected(`a value (a string has single quotes, as in 'open', and a path begins with /)`)
	}
	return p.word(at)
}

// folded makes a negative number one literal, however it was written.
func (n *node) folded() *node {
	if arg := n.args[0]; arg.form == literalForm && arg.literal.kind == Number {
		return literal(negate(arg.literal))
	}
	return n
}

func (p *parser) number(at int) *node {
	p.at += numberLength(p.rest())
	number := nullIfOutOfRange(Text(p.source[at:p.at]).AsNumber())
	if following, _ := utf8.DecodeRuneInString(p.rest()); isNameRune(following) {
		p.expected("a space or an operator after the number")
	} else if number.IsNull() {
		p.failAt(at, "the number is out of range: it may have %d digits, and lie as many places from the point", maxScale)
	}
	return literal(number.Canonical())
}

func (p *parser) word(at int) *node {
	name := strings.ToUpper(p.run(isNameRune))
	switch name {
	case "NULL":
		return literal(Value{})
	case "TRUE", "FALSE":
		return literal(boolean(name == "TRUE"))
	}
	called, known := functionNamed(name)
	isCall := name != "" && p.symbol("(") != ""
	switch {
	case name == "PRINCIPAL" && isCall:
		switch {
		case p.principal == nil:
			p.failAt(at, "PRINCIPAL() is only for an entry of filters, and a consumer's own filter")
		case p.symbol(")") == "":
			p.expected(")")
		default:
			return literal(*p.principal)
		}
	case known && isCall:
		return p.call(&node{form: callForm, name: name, function: called}, at)
	case isCall:
		p.at = at
		p.expected("a function that exists")
	case p.err == nil:
		p.at = at
		p.expected("a value, such as /id, 7, 'open' or NOW()")
	}
	return literal(Value{})
}

func (p *parser) call(n *node, at int) *node {
	if n.function.uses.Aggregates {
		switch p.aggregates {
		case aggregatesRefused:
			p.failAt(at, "%s is an aggregate, which only the select of a view with group_by can use", n.name)
		case insideAggregate:
			p.failAt(at, "%s cannot stand inside another aggregate", n.name)
		case aggregatesAllowed:
			p.aggregates = insideAggregate
			defer func() { p.aggregates = aggregatesAllowed }()
		}
	}
	if n.name == "COUNT" && p.symbol("*") != "" {
		if p.symbol(")") == "" {
			p.expected(")")
		}
		return n
	}
	if p.symbol(")") == "" {
		n.args = p.list()
	}
	if len(n.args) < n.function.minArgs || len(n.args) > n.function.maxArgs {
		p.failAt(at, "expected %s(%s), but found %d arguments", n.name, n.function.usage, len(n.args))
	}
	return n
}
