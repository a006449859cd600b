// Package jsondoc is a JSON document that can be searched by JSONPath and edited.
// Unlike Go's maps it keeps the order of members and the spelling of numbers. A
// document belongs to one goroutine.
package jsondoc

import (
	"fmt"
	"strings"

	"penstock/internal/format"
	"penstock/internal/rawjson"
)

// Node is one value. It is an object, an array or else a scalar.
type Node struct {
	// text is a scalar's JSON.
	text     string
	kind     byte // '{' or '[' for those that have children
	children []*Node
	// name is set in a member of an object.
	name string
	// repeated says that the object has another member of that name.
	repeated bool
}

// Parse reads a document whose nesting is at most maxDepth, and that has at most about maxValues.
func Parse(text string, maxDepth, maxValues int) (*Node, error) {
	if depth, values := rawjson.Measure(text); depth > maxDepth {
		return nil, fmt.Errorf("the JSON is nested more than %d deep", maxDepth)
	} else if values > maxValues {
		return nil, fmt.Errorf("the JSON has more than %d values", maxValues)
	}
	text, err := rawjson.Parse("the value", text)
	if err != nil {
		return nil, err
	}
	return build(text), nil
}

// build keeps all members of one name, so that an edit elsewhere changes nothing for any parser.
func build(value string) *Node {
	if value[0] != '{' && value[0] != '[' {
		return &Node{text: value}
	}
	n, seen := &Node{kind: value[0]}, map[string]*Node{}
	for element := range rawjson.Elements(value) {
		n.children = append(n.children, build(element))
	}
	for name, member := range rawjson.Members(value) {
		child := build(member)
		if earlier := seen[name]; earlier != nil {
			earlier.repeated, child.repeated = true, true
		}
		child.name, seen[name], n.children = name, child, append(n.children, child)
	}
	return n
}

// String makes a JSON string.
func String(text string) *Node { return &Node{text: string(Quote(text))} }

// Quote writes text as a JSON string. Bytes that are not UTF-8 become U+FFFD.
func Quote(text string) []byte {
	if !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' || r == '"' || r == '\\' }) {
		return append(append(append(make([]byte, 0, len(text)+2), '"'), text...), '"')
	}
	quoted, _ := format.AppendJSON(nil, text) // a string always encodes
	return quoted
}

// Array makes an array of copies of nodes.
func Array(nodes []*Node) *Node {
	array := &Node{kind: '['}
	for _, n := range nodes {
		array.children = append(array.children, n.clone())
	}
	return array
}

// clone is a deep copy.
func (n *Node) clone() *Node {
	own := *n
	own.children = nil
	for _, child := range n.children {
		own.children = append(own.children, child.clone())
	}
	return &own
}

// Size is about the length of the node's JSON.
func (n *Node) Size() int {
	size := len(n.text) + len(n.name) + 1
	for _, child := range n.children {
		size += child.Size()
	}
	return size
}

// Type is "string", "number", "boolean" or "null" for a scalar, and otherwise empty.
func (n *Node) Type() string {
	if n.kind != 0 {
		return ""
	}
	switch n.text[0] {
	case '"':
		return "string"
	case 't', 'f':
		return "boolean"
	case 'n':
		return "null"
	}
	return "number"
}

// Elements gives an array's, and false for any other node.
func (n *Node) Elements() ([]*Node, bool) { return n.children, n.kind == '[' }

// Append writes the node on one line.
func (n *Node) Append(dst []byte) []byte {
	if n.kind == 0 {
		return append(dst, n.text...)
	}
	dst = append(dst, n.kind)
	for i, child := range n.children {
		if i > 0 {
			dst = append(dst, ',')
		}
		if n.kind == '{' {
			dst = append(append(dst, Quote(child.name)...), ':')
		}
		dst = child.Append(dst)
	}
	return append(dst, n.kind+2) // in ASCII, the closing bracket
}

// Text is a string's content, and any other node's JSON.
func (n *Node) Text() string {
	if n.Type() == "string" {
		return rawjson.Unquote(n.text)
	}
	return string(n.Append(nil))
}

// Replace gives the node another value.
func (n *Node) Replace(value *Node) {
	name := n.name
	*n = *value.clone()
	n.name = name
}
