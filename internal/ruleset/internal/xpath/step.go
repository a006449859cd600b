package xpath

import (
	"cmp"
	"slices"
	"strings"

	"penstock/internal/ruleset/internal/xmldoc"
)

// An axis gives visit the nodes on it, the nearest first, and stops with false when visit does.
type axis func(from *xmldoc.Node, visit visitor) bool

type visitor func(*xmldoc.Node) bool

var axes = map[string]axis{
	"self": self, "child": children, "descendant": descendants, "descendant-or-self": selfAnd(descendants),
	"parent": parent, "ancestor": ancestors, "ancestor-or-self": selfAnd(ancestors),
	"following-sibling": followingSiblings, "preceding-sibling": precedingSiblings, "following": following, "preceding": preceding,
	"attribute": attributes, "namespace": namespaces,
}

func self(from *xmldoc.Node, visit visitor) bool { return visit(from) }

func selfAnd(others axis) axis {
	return func(from *xmldoc.Node, visit visitor) bool { return visit(from) && others(from, visit) }
}

func forward(nodes []*xmldoc.Node, visit visitor) bool {
	for _, node := range nodes {
		if !visit(node) {
			return false
		}
	}
	return true
}

func backward(nodes []*xmldoc.Node, visit visitor) bool {
	for _, node := range slices.Backward(nodes) {
		if !visit(node) {
			return false
		}
	}
	return true
}

func children(from *xmldoc.Node, visit visitor) bool { return forward(from.Children, visit) }

func descendants(from *xmldoc.Node, visit visitor) bool {
	return forward(from.Children, func(child *xmldoc.Node) bool { return visit(child) && descendants(child, visit) })
}

func parent(from *xmldoc.Node, visit visitor) bool { return from.Parent == nil || visit(from.Parent) }

func ancestors(from *xmldoc.Node, visit visitor) bool {
	return from.Parent == nil || visit(from.Parent) && ancestors(from.Parent, visit)
}

func isInTag(node *xmldoc.Node) bool {
	return node.Kind == xmldoc.Attribute || node.Kind == xmldoc.Namespace
}

func siblings(of *xmldoc.Node) (before, after []*xmldoc.Node) {
	if of.Parent == nil || isInTag(of) {
		return nil, nil
	}
	at, _ := slices.BinarySearchFunc(of.Parent.Children, of, compareOrder)
	return of.Parent.Children[:at], of.Parent.Children[at+1:]
}

func followingSiblings(from *xmldoc.Node, visit visitor) bool {
	_, after := siblings(from)
	return forward(after, visit)
}

func precedingSiblings(from *xmldoc.Node, visit visitor) bool {
	before, _ := siblings(from)
	return backward(before, visit)
}

func following(from *xmldoc.Node, visit visitor) bool {
	if isInTag(from) && !descendants(from.Parent, visit) {
		return false
	}
	return followingSiblings(from, func(n *xmldoc.Node) bool { return visit(n) && descendants(n, visit) }) &&
		(from.Parent == nil || following(from.Parent, visit))
}

func preceding(from *xmldoc.Node, visit visitor) bool {
	var lastFirst visitor
	lastFirst = func(n *xmldoc.Node) bool { return backward(n.Children, lastFirst) && visit(n) }
	return precedingSiblings(from, lastFirst) && (from.Parent == nil || preceding(from.Parent, visit))
}

func attributes(from *xmldoc.Node, visit visitor) bool {
	return forward(from.Attributes, func(n *xmldoc.Node) bool { return n.Kind != xmldoc.Attribute || visit(n) })
}

// namespaces makes an element's own node for each prefix that is in scope there.
func namespaces(from *xmldoc.Node, visit visitor) bool {
	if from.Kind != xmldoc.Element {
		return true
	}
	uris := map[string]string{"xml": xmldoc.XMLNamespace}
	for element := from; element != nil; element = element.Parent {
		for _, n := range element.Attributes {
			if _, hidden := uris[n.Local]; n.Kind == xmldoc.Namespace && !hidden {
				uris[n.Local] = n.Value
			}
		}
	}
	var nodes []*xmldoc.Node
	for prefix, uri := range uris {
		if uri != "" {
			nodes = append(nodes, &xmldoc.Node{Kind: xmldoc.Namespace, Local: prefix, Value: uri, Parent: from, Order: from.Order})
		}
	}
	return forward(inOrder(nodes), visit)
}

// compareOrder puts namespaces, which share their element's Order, after it and by prefix.
func compareOrder(a, b *xmldoc.Node) int {
	if a.Order != b.Order {
		return a.Order - b.Order
	}
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), strings.Compare(a.Local, b.Local))
}

func inOrder(nodes []*xmldoc.Node) []*xmldoc.Node {
	slices.SortFunc(nodes, compareOrder)
	return slices.CompactFunc(nodes, func(a, b *xmldoc.Node) bool { return compareOrder(a, b) == 0 })
}

func union(some, others []*xmldoc.Node) []*xmldoc.Node { return inOrder(slices.Concat(some, others)) }

type nodeTest func(*evaluation, *xmldoc.Node) bool

func anyNode(*evaluation, *xmldoc.Node) bool { return true }

func isKind(want xmldoc.Kind) nodeTest {
	return func(_ *evaluation, n *xmldoc.Node) bool { return n.Kind == want }
}

// hasName takes * for any local name.
func hasName(want xmldoc.Kind, uri, local string) nodeTest {
	return func(e *evaluation, n *xmldoc.Node) bool {
		if n.Kind != want || n.Local != local && local != "*" {
			return false
		} else if uri == "" && n.URI != "" && n.Prefix == "" {
			e.passedOver = cmp.Or(e.passedOver, n)
			return e.anyDefault
		}
		return n.URI == uri
	}
}

type step struct {
	axis       axis
	test       nodeTest
	predicates []expression
}

// after gives the nodes that the step leads to from those of start.
func (s step) after(start expression) expression {
	// With a first predicate such as [1], the rest of the axis need not be walked.
	enough := 0.0
	if len(s.predicates) > 0 {
		enough = s.predicates[0].constant
	}
	return ofNodes(func(f focus) (found []*xmldoc.Node) {
		var near []*xmldoc.Node
		visit := func(n *xmldoc.Node) bool {
			if s.test(f.evaluation, n) {
				near = append(near, n)
			}
			return f.spend(1) && (enough == 0 || float64(len(near)) < enough)
		}
		distinct := 0
		for _, from := range start.nodes(f) {
			if near = near[:0]; !f.spend(1 + len(from.Attributes)) {
				return nil
			}
			s.axis(from, visit)
			// Many nodes may lead to the same ones, so copies are dropped on the way.
			if found = append(found, f.filter(near, s.predicates)...); len(found) > 2*distinct+1024 {
				found = inOrder(found)
				if distinct = len(found); distinct > maxSet {
					f.err = errTooMany
				}
			}
		}
		return inOrder(found)
	})
}

// filter counts positions in the order of nodes, which it overwrites.
func (e *evaluation) filter(nodes []*xmldoc.Node, predicates []expression) []*xmldoc.Node {
	for _, predicate := range predicates {
		kept := nodes[:0]
		for at, node := range nodes {
			if !e.spend(1) {
				return nil
			}
			f := focus{e, node, at + 1, len(nodes)}
			if predicate.kind == number && predicate.number(f) == float64(f.position) || predicate.kind != number && predicate.truth(f) {
				kept = append(kept, node)
			}
		}
		nodes = kept
	}
	return nodes
}
