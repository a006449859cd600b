package expr

// valuer and tester are a compiled node, as a value and as a condition.
type (
	valuer func(*Record) Value
	tester func(*Record) truth
)

// builder turns nodes into closures.
type builder struct {
	// slots maps canonical text to the place of its value in Record.slots.
	slots map[string]int
}

func (b builder) slot(n *node) (int, bool) {
	if len(b.slots) == 0 {
		return 0, false
	}
	slot, ok := b.slots[n.String()]
	return slot, ok
}

func (b builder) values(nodes []*node) []valuer {
	built := make([]valuer, len(nodes))
	for i, n := range nodes {
		built[i] = b.value(n)
	}
	return built
}

func (b builder) value(n *node) valuer {
	if slot, ok := b.slot(n); ok {
		return func(r *Record) Value { return r.slots[slot] }
	}
	switch n.form {
	case literalForm:
		constant := n.literal
		return func(*Record) Value { return constant }
	case pathForm:
		return n.path.build()
	case callForm:
		return withWork(n.function.build(b.values(n.args)))
	case minusForm:
		return numeric(negate)(b.values(n.args))
	case sumForm, productForm:
		return arithmetic(n.name, b.value(n.args[0]), b.value(n.args[1]))
	}
	test := b.test(n)
	return func(r *Record) Value {
		if result := test(r); result != unknown {
			return boolean(result == yes)
		}
		return Value{}
	}
}

// withWork counts the work for a call's result, as has been done for its arguments.
func withWork(call valuer) valuer {
	return func(r *Record) Value {
		if v := call(r); r.work(stepWork + len(v.text)) {
			return v
		}
		return Value{}
	}
}

func arithmetic(sign string, left, right valuer) valuer {
	apply := map[string]operator{"+": add, "-": subtract, "*": multiply, "/": divide, "%": remainder}[sign]
	return func(r *Record) Value {
		a, b := left(r).AsNumber(), right(r).AsNumber()
		if a.kind == Null || b.kind == Null || !r.work(stepWork) {
			return Value{}
		}
		return apply(a, b)
	}
}

func (b builder) test(n *node) tester {
	if _, isSlot := b.slot(n); isSlot || n.form < comparisonForm {
		value := b.value(n)
		return func(r *Record) truth { return value(r).truth() }
	}
	switch n.form {
	case notForm:
		return negated(b.test(n.args[0]))
	case andForm:
		return both(b.test(n.args[0]), b.test(n.args[1]))
	case orForm:
		return either(b.test(n.args[0]), b.test(n.args[1]))
	}
	if n.negated {
		return negated(b.predicate(n))
	}
	return b.predicate(n)
}

func (v Value) truth() truth {
	if v.kind != Bool {
		return unknown
	}
	return truthOf(v.coefficient == 1)
}

func negated(test tester) tester { return func(r *Record) truth { return test(r).not() } }

func both(left, right tester) tester {
	return func(r *Record) truth {
		if first := left(r); first != no {
			return min(first, right(r))
		}
		return no
	}
}

func either(left, right tester) tester {
	return func(r *Record) truth {
		if first := left(r); first != yes {
			return max(first, right(r))
		}
		return yes
	}
}

func (b builder) predicate(n *node) tester {
	subject := b.value(n.args[0])
	switch n.form {
	case isNullForm:
		return func(r *Record) truth { return truthOf(subject(r).kind == Null) }
	case inForm:
		return b.in(subject, n.args[1:])
	case betweenForm:
		return between(subject, b.value(n.args[1]), b.value(n.args[2]))
	case likeForm:
		return b.like(subject, n.args[1:])
	case matchesForm:
		matches := n.pattern.matches
		return func(r *Record) truth { return anyText(r, subject(r), matches) }
	}
	rel := map[string]relation{"=": equal, "!=": less | greater, "<": less, "<=": less | equal, ">": greater, ">=": greater | equal}[n.name]
	if n.args[1].form == literalForm {
		constant := n.args[1].literal
		return func(r *Record) truth { return rel.test(r, subject(r), constant) }
	}
	other := b.value(n.args[1])
	return func(r *Record) truth { return rel.test(r, subject(r), other(r)) }
}

func (b builder) in(subject valuer, list []*node) tester {
	items := b.values(list)
	texts, integers := map[string]bool{}, map[int64]bool{}
	for _, item := range list {
		if item.literal.kind == String {
			texts[item.literal.text] = true
		} else if integer, ok := item.literal.Int64(); ok {
			integers[integer] = true
		}
	}
	return func(r *Record) truth {
		return anyElement(r, subject(r), func(v Value) truth {
			// A list of distinct constants, all of the subject's own kind, needs one look-up.
			switch {
			case v.kind == String && len(texts) == len(items):
				return truthOf(texts[v.text])
			case v.kind == Number && v.exponent == 0 && len(integers) == len(items):
				return truthOf(integers[v.coefficient])
			}
			result := no
			for i := 0; i < len(items) && result != yes && r.work(stepWork+len(v.text)); i++ {
				result = max(result, equal.test(r, v, items[i](r)))
			}
			return result
		})
	}
}

// between asks one and the same element of an array to lie within both bounds.
func between(subject, lower, upper valuer) tester {
	return func(r *Record) truth {
		v, low, high := subject(r), lower(r), upper(r)
		if v.kind == Array && (!r.canCompare(v, low) || !r.canCompare(v, high)) {
			return unknown
		}
		return anyElement(r, v, func(v Value) truth {
			return min((greater|equal).test(r, v, low), (less|equal).test(r, v, high))
		})
	}
}

func anyText(r *Record, v Value, test func(*Record, string) bool) truth {
	return anyElement(r, v, func(v Value) truth {
		if text, ok := v.Text(); ok {
			return truthOf(test(r, text))
		}
		return unknown
	})
}
