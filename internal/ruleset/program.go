package ruleset

import (
	"cmp"
	"context"
	"errors"
	"strconv"

	"penstock/internal/headers"
	"penstock/internal/ruleset/internal/action"
	"penstock/internal/setting"
)

const (
	ruleHeader           = "penstock-rule"
	resultHeader         = "penstock-rc"
	originalResultHeader = "penstock-original-rc"
)

// Options say how a Program treats a record.
type Options struct {
	// FromHeader has the rulesets that a record may ask for, in place of the Program's own.
	FromHeader []setting.Pattern
	// ResultHeader puts the result's code in a header.
	ResultHeader               bool
	SkipTombstones, SkipDeltas bool
}

// A Program is a list of rulesets, with the options for running it. It is good while its Catalog is open.
type Program struct {
	catalog *Catalog
	options Options
	list    list
	light   bool
	// needsRegistry is true if an action that it may run does.
	needsRegistry bool
}

// Program reports a mistake under the key ruleset or from_header. With a nil config,
// only the rulesets that a record asks for are run.
func (c *Catalog) Program(config *ListConfig, options Options) (_ *Program, err error) {
	p := &Program{catalog: c, options: options}
	if config != nil {
		if p.list, err = c.compileList(*config); err != nil {
			return nil, setting.Under(err, "ruleset")
		}
	}
	for at, pattern := range options.FromHeader {
		if len(c.matching(pattern)) == 0 {
			return nil, setting.Under(errors.New("no ruleset has such a name"), "from_header", at)
		}
	}
	p.light = len(options.FromHeader) == 0 && p.list.light()
	p.needsRegistry = needsRegistry(p.list.rulesets) || needsRegistry(c.matching(options.FromHeader...))
	return p, nil
}

// ParseProgram takes a list as a header spells it.
func (c *Catalog) ParseProgram(text string) (*Program, error) {
	list, err := c.parseList(text, nil)
	return &Program{catalog: c, list: list, light: list.light(), needsRegistry: needsRegistry(list.rulesets)}, err
}

// Light reports whether the Program is only expressions, and so may run on an event loop for a small record.
func (p *Program) Light() bool { return p.light }

// NeedsRegistry reports whether the Program may wait for the schema registry, whatever the record's format.
func (p *Program) NeedsRegistry() bool { return p.needsRegistry }

// BodySetter names a ruleset that the Program may run and that writes the body, if there is one.
func (p *Program) BodySetter() string {
	return cmp.Or(bodySetter(p.list.rulesets), bodySetter(p.catalog.matching(p.options.FromHeader...)))
}

func (p *Program) run(ctx context.Context, w *action.Work) Result {
	result := p.runList(ctx, w)
	if !p.options.ResultHeader {
		return result
	}
	// The writer's own result must not pass for this one, even in a record that gets none.
	if former, found := headers.Last(w.Headers, resultHeader); found {
		w.DropHeader(resultHeader)
		w.SetHeader(originalResultHeader, former)
	}
	if result.Ran {
		w.SetHeader(resultHeader, strconv.AppendInt(nil, int64(result.Code), 10))
	}
	return result
}

func (p *Program) runList(ctx context.Context, w *action.Work) Result {
	if w.Value == nil && p.options.SkipTombstones {
		return Result{}
	}
	if p.options.SkipDeltas {
		if operation, _ := headers.Last(w.Headers, headers.Op); string(operation) == "merge" || string(operation) == "delete" {
			return Result{}
		}
	}
	list := p.list
	if len(p.options.FromHeader) > 0 {
		if asked, found := w.Header(ruleHeader); found {
			err := w.Ambiguity()
			if err == nil {
				list, err = p.catalog.parseList(string(asked), p.options.FromHeader)
			}
			if err != nil {
				return Result{Ran: true, Code: Failure, err: err}
			}
		}
	}
	if len(list.rulesets) == 0 {
		return Result{}
	}
	return list.run(ctx, w)
}
