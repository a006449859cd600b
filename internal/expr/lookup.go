package expr

import (
	"bytes"
	"slices"
	"strings"
)

// Range is the index keys from From up to, and without, To. What follows a key does not move it into or out of one.
type Range struct {
	From, To []byte
	// Exact says that From is the only key in it.
	Exact bool
}

// Contains accepts a key with more after it.
func (r Range) Contains(key []byte) bool {
	return bytes.Compare(r.From, key) <= 0 && bytes.Compare(key, r.To) < 0
}

// Lookup says where an index on Subject has every record that matches a filter, among others that may not.
type Lookup struct {
	Subject *Expr
	// Ranges are in order, and do not overlap. A record may have keys in several.
	Ranges []Range
	// byNumber says that strings are found by the numbers that they spell, and byText that they are found as they are.
	byNumber, byText bool
}

// OwnKeysSuffice reports whether an index of plain strings needs no key but each one's own.
func (l Lookup) OwnKeysSuffice() bool { return !l.byNumber }

// Lookups gives one for each condition that a filter needs, and that compares an expression with constants: by =, <, <=, >,
// >=, IN, BETWEEN, IS NULL or a LIKE that begins with text, or by several of those with OR. It accepts nil.
func (e *Expr) Lookups() (lookups []Lookup) {
	if e == nil {
		return nil
	}
	for _, found := range lookupsOf(e.root) {
		found.Subject = newExpr(found.subject)
		anyLookup := Range{From: AppendSortKey([]byte{Unknown}, Value{}), To: []byte{Unknown + 1}, Exact: true}
		found.Ranges = append(found.Ranges, anyLookup)
		lookups = append(lookups, found.Lookup)
	}
	return lookups
}

type condition struct {
	subject *node
	name    string // the subject's text
	Lookup
}

func lookupsOf(n *node) []condition {
	switch n.form {
	case andForm:
		found := lookupsOf(n.args[0])
		for _, next := range lookupsOf(n.args[1]) {
			// Two conditions may hold of one string, one for its text and one for its number.
			at := slices.IndexFunc(found, func(c condition) bool {
				mixed := c.byNumber && next.byText || c.byText && next.byNumber
				return c.name == next.name && !mixed
			})
			if at < 0 {
				found = append(found, next)
			} else {
				found[at] = found[at].with(next, intersect(found[at].Ranges, next.Ranges))
			}
		}
		return found
	case orForm:
		var found []condition
		right := lookupsOf(n.args[1])
		for _, left := range lookupsOf(n.args[0]) {
			if at := slices.IndexFunc(right, func(c condition) bool { return c.name == left.name }); at >= 0 {
				found = append(found, left.with(right[at], union(slices.Concat(left.Ranges, right[at].Ranges))))
			}
		}
		return found
	case betweenForm:
		if !n.negated {
			return lookupsOf(operation(andForm, "AND", operation(comparisonForm, ">=", n.args[0], n.args[1]), operation(comparisonForm, "<=", n.args[0], n.args[2])))
		}
	}
	if c, usable := conditionOf(n); usable && !usesOf(c.subject).Now && usesOf(c.subject) != (Uses{}) {
		c.name, c.Ranges = c.subject.String(), union(c.Ranges)
		return []condition{c}
	}
	return nil
}

func (c condition) with(other condition, ranges []Range) condition {
	c.Ranges, c.byNumber, c.byText = ranges, c.byNumber || other.byNumber, c.byText || other.byText
	return c
}

func conditionOf(n *node) (c condition, usable bool) {
	if n.negated || n.form < comparisonForm || n.form >= matchesForm {
		return c, false
	}
	subject, constants, operator := n.args[0], n.args[1:], n.name
	if n.form == comparisonForm && subject.form == literalForm {
		subject, constants, operator = n.args[1], n.args[:1], strings.NewReplacer("<", ">", ">", "<").Replace(operator)
	}
	if operator == "!=" || slices.ContainsFunc(constants, func(arg *node) bool { return arg.form != literalForm }) {
		return c, false
	}
	switch c.subject = subject; n.form {
	case isNullForm:
		c.addComparison([]byte{Own}, "=", Value{})
	case likeForm:
		return c, c.addLike(constants)
	default:
		for _, constant := range constants {
			c.addConstant(strings.Replace(operator, "IN", "=", 1), constant.literal)
		}
	}
	return c, true
}

func (c *condition) addConstant(operator string, constant Value) {
	switch constant.kind {
	case Null:
	case Number:
		c.byNumber = true
		c.addComparison([]byte{Own, spelled, element, spelledElement}, operator, constant)
	default:
		c.byText = true
		c.addComparison([]byte{Own, element}, operator, constant)
		if number := constant.AsNumber(); number.kind == Number {
			c.addComparison([]byte{Own, element}, operator, number)
		}
	}
}

func (c *condition) addComparison(sections []byte, operator string, constant Value) {
	for _, section := range sections {
		key := AppendSortKey([]byte{section}, constant)
		r := Range{From: key, To: PrefixEnd(key), Exact: operator == "="}
		switch operator {
		case "<":
			r.To = key
		case ">":
			r.From = r.To
		}
		switch operator[0] {
		case '<':
			r.From = key[:2]
		case '>':
			r.To = PrefixEnd(key[:2])
		}
		c.Ranges = append(c.Ranges, r)
	}
}

// addLike reports false for a pattern that may begin with anything.
func (c *condition) addLike(args []*node) bool {
	source, _ := args[0].literal.Text()
	escape := ""
	if len(args) == 2 {
		escape = args[1].literal.text
	}
	beginning := compileLike(source, escape)[0][0]
	if beginning == "" {
		return false
	}
	prefixes := [][]byte{appendEscaped([]byte{byte(String)}, beginning)}
	// LIKE reads numbers and booleans as text.
	if strings.Trim(beginning, "-.e0123456789") == "" && beginning[0] != 'e' {
		prefixes = append(prefixes, []byte{byte(Number)})
	} else if slices.ContainsFunc([]string{"true", "false"}, func(word string) bool { return strings.HasPrefix(word, beginning) }) {
		prefixes = append(prefixes, []byte{byte(Bool)})
	}
	for _, prefix := range prefixes {
		for _, section := range []byte{Own, element} {
			from := append([]byte{section}, prefix...)
			c.Ranges = append(c.Ranges, Range{From: from, To: PrefixEnd(from)})
		}
	}
	c.byText = true
	return true
}

// union orders ranges, and joins those that overlap.
func union(ranges []Range) (joined []Range) {
	slices.SortFunc(ranges, func(a, b Range) int { return bytes.Compare(a.From, b.From) })
	for _, r := range ranges {
		if len(joined) == 0 || bytes.Compare(joined[len(joined)-1].To, r.From) <= 0 {
			joined = append(joined, r)
			continue
		}
		last := &joined[len(joined)-1]
		if last.Exact = last.Exact && r.Exact; bytes.Compare(last.To, r.To) < 0 {
			last.To = r.To
		}
	}
	return joined
}

// intersect keeps a's ranges of elements whole, since two conditions may hold of different elements of one array.
func intersect(a, b []Range) (common []Range) {
	for _, x := range a {
		if x.From[0] >= element {
			common = append(common, x)
			continue
		}
		for _, y := range b {
			both := Range{From: slices.MaxFunc([][]byte{x.From, y.From}, bytes.Compare), To: slices.MinFunc([][]byte{x.To, y.To}, bytes.Compare), Exact: x.Exact || y.Exact}
			if bytes.Compare(both.From, both.To) < 0 {
				common = append(common, both)
			}
		}
	}
	return common
}
