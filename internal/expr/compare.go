package expr

import (
	"cmp"
	"slices"
	"strings"

	"penstock/internal/rawjson"
)

// Comparing an array with another value takes the product of their sizes. So
// that product is limited, unless one of the two is small.
const (
	maxSizeProduct = 1 << 26
	smallSize      = 64
)

// truth is ordered so that AND is min and OR is max.
type truth uint8

const (
	no truth = iota
	unknown
	yes
)

func truthOf(holds bool) truth {
	if holds {
		return yes
	}
	return no
}

func (t truth) not() truth { return yes - t }

// relation is the outcomes for which a comparison holds.
type relation uint8

const (
	less relation = 1 << iota
	equal
	greater
)

func (rel relation) holds(order int) truth { return truthOf(rel&(1<<uint(order+1)) != 0) }

// Compare puts all values in one order: null, false, true, numbers, strings by
// their bytes, arrays, objects. Unlike the operators, it reads no string as a number.
func Compare(a, b Value) int { return compareAt(a, b, 0) }

func compareAt(a, b Value, depth int) int {
	switch {
	case a.kind != b.kind:
		return cmp.Compare(a.kind, b.kind)
	case a.kind <= Number:
		return compareNumbers(a, b)
	case a.kind == String || depth == maxDepth:
		return strings.Compare(a.text, b.text)
	}
	return slices.CompareFunc(a.parts(), b.parts(), func(x, y part) int {
		if x.name != y.name {
			return strings.Compare(x.name, y.name)
		}
		return compareAt(fromRaw(x.raw), fromRaw(y.raw), depth+1)
	})
}

// test applies a comparison operator.
func (rel relation) test(r *Record, a, b Value) truth {
	switch {
	case a.kind == Number && b.kind == Number:
		return rel.holds(compareNumbers(a, b))
	case a.kind == String && b.kind == String && rel == equal:
		return truthOf(a.text == b.text)
	case a.kind == Null || b.kind == Null:
		return unknown
	case a.kind == Array || b.kind == Array:
		return rel.testElements(r, a, b)
	case a.kind == Object && rel != equal && rel != less|greater:
		return unknown
	case !r.work(len(a.text) + len(b.text)):
		return unknown
	case a.kind == b.kind:
		return rel.holds(Compare(a, b))
	}
	if a, b = a.AsNumber(), b.AsNumber(); a.kind == Null || b.kind == Null {
		return unknown
	}
	return rel.holds(compareNumbers(a, b))
}

func (rel relation) testElements(r *Record, a, b Value) truth {
	if !r.canCompare(a, b) {
		return unknown
	}
	if a.kind == Array {
		return anyElement(r, a, func(element Value) truth { return rel.test(r, element, b) })
	}
	return anyElement(r, b, func(element Value) truth { return rel.test(r, a, element) })
}

// canCompare makes the evaluation null if testing each element would take too long.
func (r *Record) canCompare(a, b Value) bool {
	if min(len(a.text), len(b.text)) > smallSize && len(a.text)*len(b.text) > maxSizeProduct {
		r.exhaustBudget()
		return false
	}
	return true
}

// anyElement is the OR of test over an array's elements, at any depth. Any
// other value is tested itself.
func anyElement(r *Record, v Value, test func(Value) truth) truth {
	if v.kind != Array {
		return test(v)
	}
	result := no
	for leaf, rest := rawjson.NextLeaf(v.text); leaf != "" && result != yes; leaf, rest = rawjson.NextLeaf(rest) {
		if !r.work(stepWork + len(leaf)) {
			return unknown
		}
		result = max(result, test(fromRaw(leaf)))
	}
	return result
}
