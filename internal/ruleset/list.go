package ruleset

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"penstock/internal/ruleset/internal/action"
	"penstock/internal/setting"
)

// maxListed bounds a list, which a record's header may spell.
const maxListed = 32

// A list's kind is its separator.
const (
	all   = ","
	first = "|"
	each  = ":"
)

// ListConfig names a ruleset, or several in one of three ways.
type ListConfig struct {
	Name  string   `yaml:"name,short"`
	All   []string `yaml:"all"`
	First []string `yaml:"first"`
	Each  []string `yaml:"each"`
}

// list is rulesets that are run together.
type list struct {
	kind     string
	rulesets []*ruleset
}

func (c *Catalog) compileList(config ListConfig) (list, error) {
	given := map[string][]string{all: config.All, first: config.First, each: config.Each}
	if config.Name != "" {
		given[""] = []string{config.Name}
	}
	maps.DeleteFunc(given, func(_ string, names []string) bool { return len(names) == 0 })
	for kind, names := range given {
		if len(given) == 1 {
			return c.resolve(kind, names, nil)
		}
	}
	return list{}, errors.New("give a ruleset's name, or one list: all, first or each")
}

// parseList reads a list as a header spells it. With allowed set, a name must match
// one of those patterns.
func (c *Catalog) parseList(text string, allowed []setting.Pattern) (list, error) {
	kinds := slices.DeleteFunc([]string{all, first, each}, func(kind string) bool { return !strings.Contains(text, kind) })
	if len(kinds) > 1 {
		return list{}, fmt.Errorf("%.100q mixes kinds of list; use only one of ',' '|' and ':'", text)
	}
	kind := append(kinds, all)[0]
	names := strings.SplitN(text, kind, maxListed+1)
	for i := range names {
		names[i] = strings.TrimSpace(names[i])
	}
	return c.resolve(kind, names, allowed)
}

func (c *Catalog) resolve(kind string, names []string, allowed []setting.Pattern) (list, error) {
	l := list{kind: kind}
	if len(names) > maxListed {
		return l, fmt.Errorf("a list has at most %d rulesets", maxListed)
	}
	for _, name := range names {
		switch {
		case allowed != nil && (c.rulesets[name] == nil || !matchesAny(allowed, name)):
			return l, fmt.Errorf("there is no ruleset %.100q that a record may ask for", name)
		case c.rulesets[name] == nil:
			if near := setting.Nearest(name[:min(len(name), 128)], slices.Sorted(maps.Keys(c.rulesets))); near != "" {
				return l, fmt.Errorf("there is no ruleset %.100q; did you mean %q?", name, near)
			}
			return l, fmt.Errorf("there is no ruleset %.100q; define it under rulesets", name)
		}
		l.rulesets = append(l.rulesets, c.rulesets[name])
	}
	return l, nil
}

func matchesAny(patterns []setting.Pattern, name string) bool {
	return slices.ContainsFunc(patterns, func(p setting.Pattern) bool { return p.Match(name) })
}

// matching gives the rulesets in the order of their names.
func (c *Catalog) matching(patterns ...setting.Pattern) (found []*ruleset) {
	for _, name := range slices.Sorted(maps.Keys(c.rulesets)) {
		if matchesAny(patterns, name) {
			found = append(found, c.rulesets[name])
		}
	}
	return found
}

func bodySetter(rulesets []*ruleset) string {
	for _, r := range rulesets {
		if slices.ContainsFunc(r.actions, func(a action.Compiled) bool { return a.SetsBody }) {
			return r.name
		}
	}
	return ""
}

func needsRegistry(rulesets []*ruleset) bool {
	return slices.ContainsFunc(rulesets, func(r *ruleset) bool {
		return slices.ContainsFunc(r.actions, func(a action.Compiled) bool { return a.NeedsRegistry })
	})
}

func (l list) light() bool {
	return !slices.ContainsFunc(l.rulesets, func(r *ruleset) bool { return !r.light })
}

// String spells the list as a header does.
func (l list) String() string {
	names := make([]string, len(l.rulesets))
	for i, r := range l.rulesets {
		names[i] = r.name
	}
	return strings.Join(names, l.kind)
}

// run leaves the record unchanged unless the result is Hit.
func (l list) run(ctx context.Context, w *action.Work) Result {
	result := Result{Ran: true, Code: Miss, list: l}
	original, changed := action.Draft{}, false
	for i, r := range l.rulesets {
		var before action.Draft
		if len(r.actions) > 0 {
			if before = w.Draft; !changed {
				original, changed = before, true
			}
		}
		code, err := r.run(ctx, w)
		switch {
		case code == Hit:
			if result.Code, result.hits = Hit, result.hits|1<<i; l.kind == first {
				return result
			}
		case code == Failure || l.kind != first && l.kind != each:
			if changed {
				w.Draft = original
			}
			return Result{Ran: true, Code: code, cause: r, err: err}
		case len(r.actions) > 0:
			w.Draft = before
		}
	}
	return result
}
