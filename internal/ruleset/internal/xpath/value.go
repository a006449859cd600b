package xpath

import (
	"hash/maphash"
	"math"
	"slices"
	"strconv"
	"strings"

	"penstock/internal/ruleset/internal/xmldoc"
)

type kind string

const (
	nodeSet kind = "node-set"
	boolean kind = "boolean"
	number  kind = "number"
	text    kind = "string"
)

// expression gives its result as each type that it converts to. Nodes come once
// each and in the document's order, and the caller may change the slice.
type expression struct {
	kind   kind
	nodes  func(focus) []*xmldoc.Node
	truth  func(focus) bool
	number func(focus) float64
	text   func(focus) string
	// constant is the value of a number that is written out.
	constant float64
}

func ofNodes(nodes func(focus) []*xmldoc.Node) expression {
	e := ofText(func(f focus) string {
		if found := nodes(f); len(found) > 0 {
			return f.value(found[0])
		}
		return ""
	})
	e.kind, e.nodes, e.truth = nodeSet, nodes, func(f focus) bool { return len(nodes(f)) > 0 }
	return e
}

func ofText(get func(focus) string) expression {
	return expression{
		kind: text, text: get,
		truth:  func(f focus) bool { return get(f) != "" },
		number: func(f focus) float64 { return parseNumber(get(f)) },
	}
}

func ofNumber(get func(focus) float64) expression {
	return expression{
		kind: number, number: get,
		truth: func(f focus) bool { return math.Abs(get(f)) > 0 },
		text:  func(f focus) string { return formatNumber(get(f)) },
	}
}

func ofTruth(get func(focus) bool) expression {
	return expression{
		kind: boolean, truth: get,
		text: func(f focus) string { return strconv.FormatBool(get(f)) },
		number: func(f focus) float64 {
			if get(f) {
				return 1
			}
			return 0
		},
	}
}

// value is a node's string value.
func (e *evaluation) value(node *xmldoc.Node) string {
	if node.Kind != xmldoc.Root && node.Kind != xmldoc.Element {
		if !e.spend(len(node.Value)) {
			return ""
		}
		return node.Value
	}
	var all strings.Builder
	descendants(node, func(n *xmldoc.Node) bool {
		if n.Kind == xmldoc.Text {
			all.WriteString(e.value(n))
		}
		return e.spend(1)
	})
	return all.String()
}

// parseNumber takes no plus sign and no exponent.
func parseNumber(spelled string) float64 {
	spelled = strings.Trim(spelled, xmldoc.Space)
	digits := strings.Replace(strings.TrimPrefix(spelled, "-"), ".", "", 1)
	if digits == "" || strings.Trim(digits, "0123456789") != "" {
		return math.NaN()
	}
	parsed, _ := strconv.ParseFloat(spelled, 64) // beyond the range it is infinite
	return parsed
}

func formatNumber(n float64) string {
	switch {
	case n == 0:
		return "0"
	case math.IsInf(n, 1):
		return "Infinity"
	case math.IsInf(n, -1):
		return "-Infinity"
	}
	return strconv.FormatFloat(n, 'f', -1, 64)
}

func arithmetic(operator string, left, right expression) expression {
	apply := map[string]func(a, b float64) float64{
		"+": func(a, b float64) float64 { return a + b }, "-": func(a, b float64) float64 { return a - b },
		"*": func(a, b float64) float64 { return a * b }, "div": func(a, b float64) float64 { return a / b }, "mod": math.Mod,
	}[operator]
	return ofNumber(func(f focus) float64 { return apply(left.number(f), right.number(f)) })
}

// comparison holds for a set if it does for any of its nodes, except against a boolean.
func comparison(operator string, left, right expression) expression {
	either := func(k kind) bool { return left.kind == k || right.kind == k }
	if either(boolean) && either(nodeSet) {
		left, right = ofTruth(left.truth), ofTruth(right.truth)
	}
	switch equal := operator == "="; {
	case operator[0] == '<':
		return ordering(operator == "<=", left, right)
	case operator[0] == '>':
		return ordering(operator == ">=", right, left)
	case either(boolean):
		return ofTruth(func(f focus) bool { return (left.truth(f) == right.truth(f)) == equal })
	case left.kind == nodeSet && right.kind == nodeSet && equal:
		return ofTruth(func(f focus) bool { return f.shareValue(left.nodes(f), right.nodes(f)) })
	case left.kind == nodeSet && right.kind == nodeSet:
		return ofTruth(func(f focus) bool { return f.differInValue(left.nodes(f), right.nodes(f)) })
	case right.kind == nodeSet:
		return comparison(operator, right, left)
	case either(number):
		return ofTruth(func(f focus) bool {
			other := right.number(f)
			return slices.ContainsFunc(left.numbers(f), func(n float64) bool { return (n == other) == equal })
		})
	case left.kind == nodeSet:
		return ofTruth(func(f focus) bool {
			other := right.text(f)
			return slices.ContainsFunc(left.nodes(f), func(n *xmldoc.Node) bool { return (f.value(n) == other) == equal })
		})
	default:
		return ofTruth(func(f focus) bool { return (left.text(f) == right.text(f)) == equal })
	}
}

// numbers has one for each node of a set, and else the expression's own.
func (e expression) numbers(f focus) (all []float64) {
	if e.kind != nodeSet {
		return []float64{e.number(f)}
	}
	for _, node := range e.nodes(f) {
		all = append(all, parseNumber(f.value(node)))
	}
	return all
}

func ordering(orEqual bool, lesser, greater expression) expression {
	return ofTruth(func(f focus) bool {
		lows, highs := slices.DeleteFunc(lesser.numbers(f), math.IsNaN), slices.DeleteFunc(greater.numbers(f), math.IsNaN)
		if len(lows) == 0 || len(highs) == 0 {
			return false
		}
		low, high := slices.Min(lows), slices.Max(highs)
		return low < high || orEqual && low == high
	})
}

// shareValue keeps hashes, since the values of nested elements are together far larger than their document.
func (e *evaluation) shareValue(some, others []*xmldoc.Node) bool {
	seed, byHash := maphash.MakeSeed(), map[uint64][]*xmldoc.Node{}
	for _, node := range some {
		hash := maphash.String(seed, e.value(node))
		byHash[hash] = append(byHash[hash], node)
	}
	return slices.ContainsFunc(others, func(other *xmldoc.Node) bool {
		value := e.value(other)
		return slices.ContainsFunc(byHash[maphash.String(seed, value)], func(n *xmldoc.Node) bool { return e.value(n) == value })
	})
}

func (e *evaluation) differInValue(some, others []*xmldoc.Node) bool {
	if len(some) == 0 || len(others) == 0 {
		return false
	}
	first := e.value(some[0])
	return slices.ContainsFunc(append(some[1:], others...), func(n *xmldoc.Node) bool { return e.value(n) != first })
}
