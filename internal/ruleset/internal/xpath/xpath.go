// Package xpath is XPath 1.0, less variables and id(). Without variables every
// expression's type is known, so all mistakes are found when a path is compiled.
// A Path is safe for any goroutine. The tests compare it with libxml2.
package xpath

import (
	"context"
	"fmt"

	"penstock/internal/ruleset/internal/xmldoc"
)

// maxSet bounds a set of nodes, which on the namespace axis can be far larger than its document.
const maxSet = 1 << 20

var errTooMany = fmt.Errorf("the path finds more than %d nodes", maxSet)

// Path is a compiled expression.
type Path struct{ expression }

// Compile takes the URIs that the text's prefixes stand for.
func Compile(text string, namespaces map[string]string) (*Path, error) {
	compiled, err := parse(text, namespaces)
	if err != nil {
		return nil, fmt.Errorf("%.200q is not an XPath that can be used: %w", text, err)
	}
	return &Path{compiled}, nil
}

// CompileNodes is Compile for a path that must give nodes.
func CompileNodes(text string, namespaces map[string]string) (*Path, error) {
	path, err := Compile(text, namespaces)
	if err == nil && path.kind != nodeSet {
		return nil, fmt.Errorf("%.200q gives a %s; write a path that finds nodes", text, path.kind)
	}
	return path, err
}

// Text gives the result's string value, and false for a set with no nodes.
func (p *Path) Text(ctx context.Context, document *xmldoc.Document) (text string, found bool, err error) {
	f := begin(ctx, document)
	if p.kind != nodeSet {
		text, found = p.text(f), true
	} else if nodes := p.nodes(f); len(nodes) > 0 {
		text, found = f.value(nodes[0]), true
	}
	return text, found, f.err
}

// Nodes gives them in the document's order. The path comes from CompileNodes.
func (p *Path) Nodes(ctx context.Context, document *xmldoc.Document) ([]*xmldoc.Node, error) {
	f := begin(ctx, document)
	nodes := p.nodes(f)
	return nodes, f.err
}

// AllNodes is Nodes where to overlook one does harm. A name with no prefix finds
// no element of a default namespace, so it fails if that has kept a node out.
func (p *Path) AllNodes(ctx context.Context, document *xmldoc.Document) ([]*xmldoc.Node, error) {
	f := begin(ctx, document)
	nodes := p.nodes(f)
	if f.passedOver != nil {
		f.anyDefault = true
		if len(union(nodes, p.nodes(f))) > len(nodes) && f.err == nil {
			return nil, fmt.Errorf("the path overlooks the element %.100s, which is in the namespace %.200q; give that a prefix in namespaces, and use it in the path", f.passedOver.Local, f.passedOver.URI)
		}
	}
	return nodes, f.err
}

// evaluation is one use of a Path. Once err is set no further nodes are found, and the result is void.
type evaluation struct {
	ctx   context.Context
	root  *xmldoc.Node
	err   error
	spent int
	// passedOver is an element that a name would have found, but for its default namespace.
	passedOver *xmldoc.Node
	// anyDefault makes names find such elements.
	anyDefault bool
}

// focus is XPath's context.
type focus struct {
	*evaluation
	node           *xmldoc.Node
	position, size int
}

func begin(ctx context.Context, document *xmldoc.Document) focus {
	return focus{&evaluation{ctx: ctx, root: document.Root}, document.Root, 1, 1}
}

// spend counts nodes that are visited and bytes that are read, and reports whether to go on.
func (e *evaluation) spend(work int) bool {
	const betweenChecks = 4096
	if e.spent += work; e.spent > betweenChecks && e.err == nil {
		e.spent, e.err = 0, context.Cause(e.ctx)
	}
	return e.err == nil
}
