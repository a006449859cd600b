package action

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/theory/jsonpath"

	"penstock/internal/mergepatch"
	"penstock/internal/ruleset/internal/jsondoc"
	"penstock/internal/setting"
)

// JSON edits the body, step by step.
type JSON struct {
	Steps []Step `yaml:"steps"`
}

// Step is one edit. get, select, first and last make their result the document,
// or put it in Header. set and merge take Value, which is a template.
type Step struct {
	Op       string  `yaml:"op"`
	Selector string  `yaml:"selector"`
	Type     string  `yaml:"type"`
	Value    *string `yaml:"value"`
	Header   string  `yaml:"header"`
}

type step struct {
	Step
	path  *jsonpath.Path
	value template
	// escape keeps what a record holds from adding members to a JSON value.
	escape func(int, []byte) []byte
}

func (c *Step) compile() (s step, err error) {
	if c.Op == "" {
		return s, setting.Invalid("op", "give one of get, set, remove, select, first, last and merge")
	}
	err = setting.Choose("op", &c.Op, "get", "set", "remove", "select", "first", "last", "merge")
	if c.Type != "" {
		err = cmp.Or(err, setting.Choose("type", &c.Type, "string", "number", "boolean", "json"))
	}
	writes := c.Op == "set" || c.Op == "merge"
	switch s.Step = *c; {
	case err != nil:
		return s, err
	case writes != (c.Value != nil):
		return s, setting.Invalid("value", "is for set and merge, which need it")
	case c.Header != "" && (writes || c.Op == "remove"):
		return s, setting.Invalid("header", "is for get, select, first and last")
	case writes:
		if s.value, err = parseTemplate(*c.Value); err != nil {
			return s, setting.Under(err, "value")
		}
		if s.Type = cmp.Or(c.Type, map[string]string{"set": "string", "merge": "json"}[c.Op]); len(s.value.names) == 0 {
			if _, err := convert(*c.Value, s.Type, maxConfigDepth); err != nil {
				return s, setting.Under(err, "value")
			}
		} else if alone := len(s.value.names) == 1 && strings.TrimSpace(strings.Join(s.value.texts, "")) == ""; s.Type == "json" && !alone {
			if s.escape, err = s.value.jsonEscape(); err != nil {
				return s, setting.Under(err, "value")
			}
		}
	}
	s.path, err = jsonpath.Parse(cmp.Or(c.Selector, "$"))
	if err == nil && c.Op == "remove" && len(s.path.Query().Segments()) == 0 {
		err = errors.New("name what to remove; the whole document cannot be")
	}
	return s, setting.Under(err, "selector")
}

const maxConfigDepth = 64

// convert reads text as a value of a type.
func convert(text, kind string, maxDepth int) (*jsondoc.Node, error) {
	if kind == "string" {
		return jsondoc.String(text), nil
	}
	node, err := jsondoc.Parse(text, maxDepth, maxNodes)
	if kind != "json" && (err != nil || node.Type() != kind) {
		return nil, fmt.Errorf("%.100q is not a %s", text, kind)
	}
	return node, err
}

func (c *JSON) compile(Env) (Action, bool, error) {
	if len(c.Steps) == 0 {
		return nil, false, setting.Invalid("steps", "give at least one step")
	}
	steps, setsBody := make([]step, len(c.Steps)), false
	for i := range c.Steps {
		var err error
		if steps[i], err = c.Steps[i].compile(); err != nil {
			return nil, false, setting.Under(err, "steps", i)
		}
		setsBody = setsBody || steps[i].Header == ""
	}
	return func(ctx context.Context, w *Work) error {
		document, err := w.json(ctx)
		for i := 0; i < len(steps) && err == nil; i++ {
			if err = cmp.Or(ctx.Err(), steps[i].apply(ctx, w, document)); err != nil {
				return fmt.Errorf("step %d, %s: %w", i+1, steps[i].Op, err)
			}
		}
		if err != nil || !setsBody {
			return err
		}
		return w.Set("", document.Append(nil))
	}, setsBody, nil
}

func (w *Work) json(ctx context.Context) (*jsondoc.Node, error) {
	body, err := w.Body(ctx)
	if err != nil {
		return nil, err
	}
	return jsondoc.Parse(string(body), w.MaxDepth, maxNodes)
}

func (s step) apply(ctx context.Context, w *Work, document *jsondoc.Node) error {
	if name, found := document.RepeatedOn(s.path); found {
		return repeatsName(name)
	}
	switch s.Op {
	case "remove":
		document.Remove(document.Select(s.path))
		return nil
	case "set", "merge":
		return s.write(ctx, w, document)
	}
	result, err := s.read(w, document.Select(s.path))
	if err == nil && s.Type != "" {
		result, err = convert(result.Text(), s.Type, w.MaxDepth)
	}
	if err != nil {
		return err
	} else if s.Header != "" {
		return w.Set(s.Header, []byte(result.Text()))
	}
	document.Replace(result)
	return nil
}

func (s step) read(w *Work, found []*jsondoc.Node) (*jsondoc.Node, error) {
	if s.Op == "select" {
		return gather(w, found)
	}
	if s.Op != "get" && len(found) == 1 && s.path.Query().Singular() != nil {
		if elements, isArray := found[0].Elements(); isArray {
			found = elements
		}
	}
	switch {
	case len(found) == 0:
		return nil, fmt.Errorf("%s finds nothing", s.path)
	case s.Op == "last":
		return found[len(found)-1], nil
	case s.Op == "get" && len(found) > 1:
		return nil, fmt.Errorf("%s finds %d values; use select, first or last", s.path, len(found))
	}
	return found[0], nil
}

// gather makes an array of nodes, which may hold one another.
func gather(w *Work, nodes []*jsondoc.Node) (*jsondoc.Node, error) {
	size := 0
	for _, node := range nodes {
		if size += node.Size(); w.fits(size) != nil {
			return nil, w.fits(size)
		}
	}
	return jsondoc.Array(nodes), nil
}

func (s step) write(ctx context.Context, w *Work, document *jsondoc.Node) error {
	text, err := s.value.expand(ctx, w, s.escape)
	if err != nil {
		return err
	}
	value, err := convert(string(text), s.Type, w.MaxDepth)
	if err != nil {
		return err
	}
	one, err := document.Make(s.path)
	targets := []*jsondoc.Node{one}
	if one == nil {
		targets = document.Select(s.path)
	}
	if err = cmp.Or(err, w.fits(document.Size()+len(targets)*value.Size())); err != nil {
		return err
	}
	// The innermost go first, so that none is lost with what held it.
	for _, target := range slices.Backward(targets) {
		next := value
		if s.Op == "merge" {
			if next, err = merge(target, value, w.MaxDepth); err != nil {
				return err
			}
		}
		target.Replace(next)
	}
	return nil
}

// merge reads all of both sides, since it keeps only the first member of a name.
func merge(target, patch *jsondoc.Node, maxDepth int) (*jsondoc.Node, error) {
	for _, side := range []*jsondoc.Node{target, patch} {
		if name, found := side.Repeated(); found {
			return nil, repeatsName(name)
		}
	}
	merged, err := mergepatch.Apply(nil, target.Append(nil), patch.Append(nil))
	if err != nil {
		return nil, err
	}
	return jsondoc.Parse(string(merged), maxDepth, maxNodes)
}
