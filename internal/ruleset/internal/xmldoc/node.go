// Package xmldoc is an XML document as XPath 1.0 sees it, which can be edited and
// written out again with its own prefixes. A document belongs to one goroutine.
package xmldoc

import (
	"slices"
	"strings"
)

// Kind is what a node is.
type Kind uint8

// XPath's seven kinds of node.
const (
	Root Kind = iota
	Element
	Attribute
	Namespace
	Text
	Comment
	Instruction
)

// XMLNamespace is what the prefix xml always stands for.
const XMLNamespace = "http://www.w3.org/XML/1998/namespace"

// Node is a part of a document.
type Node struct {
	Kind Kind
	// Local is also an instruction's target, and the prefix that a Namespace declares.
	Prefix, Local, URI string
	// Value is empty in the root and in elements.
	Value    string
	Parent   *Node
	Children []*Node
	// Attributes also has an element's declarations of namespaces, where they were written.
	Attributes []*Node
	// Order ranks the nodes as they were read. An edit does not keep it up.
	Order int

	// lead is the white space before a child of the root, which is no node.
	lead string
}

// Name is the node's name as it was written.
func (n *Node) Name() string {
	if n.Prefix == "" {
		return n.Local
	}
	return n.Prefix + ":" + n.Local
}

// Document is a tree of nodes.
type Document struct {
	Root *Node
	// Element is the outermost.
	Element *Node

	declaration, trailingSpace string
}

// Remove takes nodes and attributes out of their parents.
func Remove(nodes []*Node) {
	parents := map[*Node]bool{}
	for _, node := range nodes {
		parents[node.Parent], node.Parent = true, nil
	}
	removed := func(n *Node) bool { return n.Parent == nil }
	for parent := range parents {
		parent.Children, parent.Attributes = slices.DeleteFunc(parent.Children, removed), slices.DeleteFunc(parent.Attributes, removed)
	}
}

// Adopt makes a child of another document's outermost element the last of n. It
// takes that element's declarations along, and says how long they are.
func (n *Node) Adopt(child *Node) (size int) {
	if own := child.Attributes; child.Kind == Element {
		for _, inherited := range child.Parent.Attributes {
			overrides := func(a *Node) bool { return a.Kind == Namespace && a.Local == inherited.Local }
			if inherited.Kind == Namespace && !slices.ContainsFunc(own, overrides) {
				child.Attributes = append(child.Attributes, inherited)
				size += len(` xmlns:=""`) + len(inherited.Local) + len(inherited.Value)
			}
		}
	}
	child.Parent, n.Children = n, append(n.Children, child)
	return size
}

var (
	textEscaper      = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "\r", "&#13;")
	attributeEscaper = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "\r", "&#13;", `"`, "&quot;", "\n", "&#10;", "\t", "&#9;")
)

// Append writes the document in UTF-8.
func (d *Document) Append(out []byte) []byte {
	out = append(out, declaredEncoding.ReplaceAllString(d.declaration, "${1}UTF-8")...)
	return append(appendChildren(out, d.Root), d.trailingSpace...)
}

func appendChildren(out []byte, parent *Node) []byte {
	for _, node := range parent.Children {
		switch out = append(out, node.lead...); node.Kind {
		case Text:
			out = append(out, textEscaper.Replace(node.Value)...)
		case Comment:
			out = append(out, "<!--"+node.Value+"-->"...)
		case Instruction:
			out = append(out, "<?"+node.Local+" "+node.Value+"?>"...)
		default:
			out = appendElement(out, node)
		}
	}
	return out
}

func appendElement(out []byte, element *Node) []byte {
	out = append(out, "<"+element.Name()...)
	for _, attribute := range element.Attributes {
		out = append(out, " "+attribute.spelling()+`="`+attributeEscaper.Replace(attribute.Value)+`"`...)
	}
	if len(element.Children) == 0 {
		return append(out, "/>"...)
	}
	return append(appendChildren(append(out, '>'), element), "</"+element.Name()+">"...)
}

// spelling is the name of an attribute or a declaration in its tag.
func (n *Node) spelling() string {
	if n.Kind == Namespace {
		return strings.TrimSuffix("xmlns:"+n.Local, ":")
	}
	return n.Name()
}
