package jsondoc

import (
	"slices"
	"strings"

	"github.com/theory/jsonpath"
	"github.com/theory/jsonpath/spec"
)

// Repeated finds a member whose name its object has twice, at any depth.
func (n *Node) Repeated() (name string, found bool) {
	return n.findRepeated(true, func(*Node) bool { return true })
}

func (n *Node) findRepeated(deep bool, counts func(*Node) bool) (name string, found bool) {
	for _, child := range n.children {
		if child.repeated && counts(child) {
			return child.name, true
		} else if deep {
			if name, found = child.findRepeated(deep, counts); found {
				return name, true
			}
		}
	}
	return "", false
}

// RepeatedOn is Repeated for the members that decide what a path finds. A filter
// counts as reading all that it is given, or with $ the whole document.
func (n *Node) RepeatedOn(path *jsonpath.Path) (name string, found bool) {
	if _, anywhere := n.Repeated(); !anywhere {
		return "", false
	}
	segments := path.Query().Segments()
	for at, segment := range segments {
		from := n.Select(jsonpath.New(spec.Query(true, segments[:at]...)))
		filters := false
		for _, selector := range segment.Selectors() {
			if filter, is := selector.(*spec.FilterSelector); is {
				if filters = true; strings.Contains(filter.String(), "$") {
					return n.Repeated()
				}
			}
		}
		read := func(member *Node) bool {
			return filters || segment.IsDescendant() && member.kind != 0 || slices.ContainsFunc(segment.Selectors(), func(s spec.Selector) bool {
				_, all := s.(spec.WildcardSelector)
				return all || s == spec.Name(member.name)
			})
		}
		for _, node := range from {
			if name, found = node.findRepeated(filters || segment.IsDescendant(), read); found {
				return name, true
			}
		}
	}
	return "", false
}
