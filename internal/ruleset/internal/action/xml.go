package action

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"penstock/internal/ruleset/internal/xmldoc"
	"penstock/internal/ruleset/internal/xpath"
	"penstock/internal/ruleset/internal/xslt"
	"penstock/internal/setting"
)

// XMLMerge adds the children of the document in a header to an element of the body.
type XMLMerge struct {
	Header     string            `yaml:"header,short"`
	Into       string            `yaml:"into"`
	Namespaces map[string]string `yaml:"namespaces"`
}

func (c *XMLMerge) compile(Env) (Action, bool, error) {
	if c.Header == "" {
		return nil, false, setting.Invalid("header", "name the header that has the XML to add")
	}
	into, err := xpath.CompileNodes(cmp.Or(c.Into, "/*"), c.Namespaces)
	return func(ctx context.Context, w *Work) error {
		document, bodyErr := w.xml(ctx, "")
		addition, headerErr := w.xml(ctx, c.Header)
		if err := cmp.Or(bodyErr, headerErr); err != nil {
			return err
		}
		targets, err := into.Nodes(ctx, document)
		if err != nil {
			return err
		} else if len(targets) == 0 || targets[0].Kind != xmldoc.Element {
			return fmt.Errorf("%s finds no element", cmp.Or(c.Into, "/*"))
		}
		size := 0
		for _, child := range addition.Element.Children {
			size += targets[0].Adopt(child)
			if err := cmp.Or(ctx.Err(), w.fits(size)); err != nil {
				return err
			}
		}
		return w.Set("", document.Append(nil))
	}, true, setting.Under(err, "into")
}

// xml reads a header, or with no name the body.
func (w *Work) xml(ctx context.Context, header string) (document *xmldoc.Document, _ error) {
	text, err := w.Get(ctx, header)
	if err == nil {
		document, err = xmldoc.Parse(text, w.MaxDepth, maxNodes)
	}
	if _, repeats := errors.AsType[*xmldoc.RepeatError](err); repeats {
		err = fmt.Errorf("%w: %w", ErrAmbiguous, err)
	}
	if err != nil && header != "" {
		return nil, fmt.Errorf("the header %s: %w", header, err)
	}
	return document, err
}

// XMLCut removes what an XPath finds.
type XMLCut struct {
	Path       string            `yaml:"path,short"`
	Namespaces map[string]string `yaml:"namespaces"`
}

func (c *XMLCut) compile(Env) (Action, bool, error) {
	path, err := xpath.CompileNodes(c.Path, c.Namespaces)
	return func(ctx context.Context, w *Work) error {
		document, err := w.xml(ctx, "")
		if err != nil {
			return err
		}
		nodes, err := path.AllNodes(ctx, document)
		if err != nil || len(nodes) == 0 {
			return err
		}
		if slices.ContainsFunc(nodes, func(n *xmldoc.Node) bool {
			return n == document.Root || n == document.Element || n.Kind == xmldoc.Namespace
		}) {
			return errors.New("the path finds the root element or a namespace, which cannot be cut")
		}
		xmldoc.Remove(nodes)
		return w.Set("", document.Append(nil))
	}, true, setting.Under(err, "path")
}

// XSLT transforms the body. Each parameter is a name and the header that gives its value.
type XSLT struct {
	File       string        `yaml:"file,short"`
	Parameters setting.Pairs `yaml:"parameters"`
}

func (c *XSLT) compile(env Env) (Action, bool, error) {
	content, err := env.read(c.File)
	if err != nil {
		return nil, false, err
	}
	sheet, err := xslt.Compile(content)
	if err != nil {
		return nil, false, setting.Under(err, "file")
	}
	env.AtClose(sheet.Close)
	return func(ctx context.Context, w *Work) error {
		// libxml2 gets only what has passed the limits, and has no DOCTYPE.
		document, err := w.xml(ctx, "")
		if err != nil {
			return err
		}
		var parameters []string
		for _, pair := range c.Parameters {
			if value, found := w.Header(pair.Value); found {
				if !utf8.Valid(value) || bytes.IndexByte(value, 0) >= 0 {
					return fmt.Errorf("the header %s is not text", pair.Value)
				}
				parameters = append(parameters, pair.Key, string(value))
			}
		}
		text, err := sheet.Transform(ctx, document.Append(nil), parameters)
		if err != nil {
			return err
		}
		return w.Set("", text)
	}, true, nil
}
