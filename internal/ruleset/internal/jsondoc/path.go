package jsondoc

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/theory/jsonpath"
	"github.com/theory/jsonpath/spec"
)

// selection is some nodes, as a tree of the steps that lead to them.
type selection struct {
	chosen bool
	steps  map[spec.NormalSelector]*selection
}

// Select gives the nodes that a path finds, once each and in the document's order.
func (n *Node) Select(path *jsonpath.Path) (found []*Node) {
	var root selection
	for _, located := range path.SelectLocated(n.plain()) {
		at := &root
		for _, step := range located.Path {
			if at.steps == nil {
				at.steps = map[spec.NormalSelector]*selection{}
			}
			if at.steps[step] == nil {
				at.steps[step] = &selection{}
			}
			at = at.steps[step]
		}
		at.chosen = true
	}
	n.collect(&root, &found)
	return found
}

// plain is the document as the JSONPath library wants it.
func (n *Node) plain() any {
	switch n.kind {
	case '{':
		members := make(map[string]any, len(n.children))
		for _, child := range n.children {
			members[child.name] = child.plain()
		}
		return members
	case '[':
		elements := make([]any, len(n.children))
		for i, child := range n.children {
			elements[i] = child.plain()
		}
		return elements
	}
	switch n.Type() {
	case "string":
		return n.Text()
	case "number":
		return json.Number(n.text)
	case "boolean":
		return n.text == "true"
	}
	return nil
}

func (n *Node) collect(s *selection, found *[]*Node) {
	if s.chosen {
		*found = append(*found, n)
	}
	for i, child := range n.children {
		var step spec.NormalSelector = spec.Index(i)
		if n.kind == '{' {
			step = spec.Name(child.name)
		}
		if next := s.steps[step]; next != nil {
			child.collect(next, found)
		}
	}
}

// Remove takes nodes out of the document.
func (n *Node) Remove(nodes []*Node) {
	gone := map[*Node]bool{}
	for _, node := range nodes {
		gone[node] = true
	}
	n.prune(gone)
}

func (n *Node) prune(gone map[*Node]bool) {
	n.children = slices.DeleteFunc(n.children, func(child *Node) bool { return gone[child] })
	for _, child := range n.children {
		child.prune(gone)
	}
}

// Make finds the one node that a path of names and indexes leads to, and adds
// the members that are missing on the way. It gives nil for any other path.
func (n *Node) Make(path *jsonpath.Path) (*Node, error) {
	if path.Query().Singular() == nil {
		return nil, nil
	}
	for _, segment := range path.Query().Segments() {
		switch step := segment.Selectors()[0].(type) {
		case spec.Name:
			if n.kind != '{' {
				return nil, fmt.Errorf("%s leads through a value that is not an object", path)
			}
			at := slices.IndexFunc(n.children, func(child *Node) bool { return child.name == string(step) })
			if at < 0 {
				at, n.children = len(n.children), append(n.children, &Node{kind: '{', name: string(step)})
			}
			n = n.children[at]
		case spec.Index:
			if step < 0 {
				step += spec.Index(len(n.children))
			}
			if n.kind != '[' || step < 0 || int(step) >= len(n.children) {
				return nil, fmt.Errorf("%s names an element that is not there", path)
			}
			n = n.children[step]
		default:
			return nil, errors.New("the path has a step that is neither a name nor an index")
		}
	}
	return n, nil
}
