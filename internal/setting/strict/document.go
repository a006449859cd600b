// Package strict reads a YAML document into a struct and refuses whatever it
// does not understand, with the line and the likely fix. It never repeats a
// secret. A Document belongs to one goroutine.
//
// The YAML library only parses. Its own decoder reads 010 as 8, takes a blank
// value or list entry for none, and quotes values in errors that have no key path.
package strict

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"penstock/internal/setting"
)

// Document is a parsed file, and where each of its values came from.
type Document struct {
	name      string
	root      *yaml.Node
	flags     map[*yaml.Node]string // values that a flag replaced
	locations map[string]string     // by path: "file:line", or a flag
}

// New returns a document with no settings, for flags alone.
func New(name string) *Document {
	return &Document{name: name, root: &yaml.Node{Kind: yaml.MappingNode}, flags: map[*yaml.Node]string{}, locations: map[string]string{}}
}

// Parse reads one YAML document. name stands for it in errors.
func Parse(name string, text []byte) (*Document, error) {
	d := New(name)
	var documents []yaml.Node
	if err := yaml.Load(text, &documents, yaml.WithAllDocuments()); err != nil {
		return nil, d.errorAt(explainSyntax(err, text))
	}
	documents = slices.DeleteFunc(documents, func(n yaml.Node) bool { return len(n.Content) == 0 || isNull(n.Content[0]) })
	switch {
	case len(documents) == 0:
		return nil, d.errorAt(1, "the file has no settings; start with 'upstream: {brokers: [HOST:PORT]}'")
	case len(documents) > 1:
		return nil, d.errorAt(documents[1].Line, "a second document starts here; remove the '---' and keep all settings in one")
	}
	d.root = documents[0].Content[0]
	return d, nil
}

func (d *Document) errorAt(line int, problem string) error {
	return fmt.Errorf("%s:%d: %s", d.name, line, problem)
}

// Override replaces the value at a dotted key with a flag's, taken literally.
func (d *Document) Override(flag, key, value string) {
	node := d.root
	for name := range strings.SplitSeq(key, ".") {
		if isNull(node) {
			*node = yaml.Node{Kind: yaml.MappingNode, Line: node.Line}
		}
		if node.Kind != yaml.MappingNode {
			return // Decode reports the file's mistake
		}
		at := 0
		for at < len(node.Content) && node.Content[at].Value != name {
			at += 2
		}
		if at == len(node.Content) {
			node.Content = append(node.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: name}, &yaml.Node{Kind: yaml.MappingNode})
		}
		// Change a copy, since an alias elsewhere may share the original.
		child := *resolve(node.Content[at+1])
		child.Content = slices.Clone(child.Content)
		node.Content[at+1], node = &child, &child
	}
	*node = yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Style: yaml.DoubleQuotedStyle, Value: strings.ReplaceAll(value, "${", "$${")}
	d.flags[node] = flag
}

// Locate puts in front of a setting error the place of its field or, if the
// field is absent, of the nearest section around it.
func (d *Document) Locate(err error) error {
	if err == nil {
		return nil
	}
	if mistake, ok := errors.AsType[*setting.Error](err); ok {
		for depth := len(mistake.Path); depth >= 0; depth-- {
			if location, known := d.locations[pathKey(mistake.Path[:depth])]; known {
				return fmt.Errorf("%s: %w", location, err)
			}
		}
	}
	if d.name == "" {
		return err
	}
	return fmt.Errorf("%s: %w", d.name, err)
}

func pathKey(path []any) string {
	steps := make([]string, len(path))
	for i, step := range path {
		steps[i] = fmt.Sprint(step)
	}
	return strings.Join(steps, ".")
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.Tag == "!!null" }
