package ruleset

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"penstock/internal/ruleset/action"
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

// List is rulesets that are run together.
type List struct {
	kind     string
	rulesets []*Ruleset
}

// List compiles a config.
func (b Book) List(config ListConfig) (list List, _ error) {
	given := map[string][]string{all: config.All, first: config.First, each: config.Each}
	if config.Name != "" {
		given[""] = []string{config.Name}
	}
	maps.DeleteFunc(given, func(_ string, names []string) bool { return len(names) == 0 })
	for kind, names := range given {
		if len(given) == 1 {
			return b.resolve(kind, names, nil)
		}
	}
	return list, errors.New("give a ruleset's name, or one list: all, first or each")
}

// Parse reads a list as a header spells it. With allowed set, a name must match
// one of those patterns.
func (b Book) Parse(text string, allowed []setting.Pattern) (List, error) {
	kinds := slices.DeleteFunc([]string{all, first, each}, func(kind string) bool { return !strings.Contains(text, kind) })
	if len(kinds) > 1 {
		return List{}, fmt.Errorf("%.100q mixes kinds of list; use only one of ',' '|' and ':'", text)
	}
	kind := append(kinds, all)[0]
	names := strings.SplitN(text, kind, maxListed+1)
	for i := range names {
		names[i] = strings.TrimSpace(names[i])
	}
	return b.resolve(kind, names, allowed)
}

func (b Book) resolve(kind string, names []string, allowed []setting.Pattern) (List, error) {
	list := List{kind: kind}
	if len(names) > maxListed {
		return list, fmt.Errorf("a list has at most %d rulesets", maxListed)
	}
	for _, name := range names {
		switch {
		case allowed != nil && (b[name] == nil || !slices.ContainsFunc(allowed, func(p setting.Pattern) bool { return p.Match(name) })):
			return list, fmt.Errorf("there is no ruleset %.100q that a record may ask for", name)
		case b[name] == nil:
			if near := setting.Nearest(name[:min(len(name), 128)], slices.Sorted(maps.Keys(b))); near != "" {
				return list, fmt.Errorf("there is no ruleset %.100q; did you mean %q?", name, near)
			}
			return list, fmt.Errorf("there is no ruleset %.100q; define it under rulesets", name)
		}
		list.rulesets = append(list.rulesets, b[name])
	}
	return list, nil
}

// Matching lists the rulesets whose names match any of the patterns.
func (b Book) Matching(patterns []setting.Pattern) (list List) {
	for _, name := range slices.Sorted(maps.Keys(b)) {
		if slices.ContainsFunc(patterns, func(p setting.Pattern) bool { return p.Match(name) }) {
			list.rulesets = append(list.rulesets, b[name])
		}
	}
	return list
}

// Empty is true for the zero List.
func (l List) Empty() bool { return len(l.rulesets) == 0 }

// Light reports whether the list may run on an event loop, for a small record.
func (l List) Light() bool {
	return !slices.ContainsFunc(l.rulesets, func(r *Ruleset) bool { return !r.light })
}

// BodySetter names a ruleset of the list that writes the body, if one does.
func (l List) BodySetter() string {
	for _, r := range l.rulesets {
		if slices.ContainsFunc(r.actions, func(a action.Compiled) bool { return a.SetsBody }) {
			return r.name
		}
	}
	return ""
}

// String spells the list as a header does.
func (l List) String() string {
	names := make([]string, len(l.rulesets))
	for i, r := range l.rulesets {
		names[i] = r.name
	}
	return strings.Join(names, l.kind)
}

// Outcome is what a list made of a record.
type Outcome struct {
	Code Code
	// hits has a bit for each place in the list whose ruleset took effect.
	hits uint32
	// Culprit is the ruleset that failed, or the one that had to hit and did not.
	// It is empty where any of several might have.
	Culprit string
	Err     error
}

// Hits names the rulesets that took effect in an outcome.
func (l List) Hits(outcome Outcome) []string {
	names := []string{}
	for i, r := range l.rulesets {
		if outcome.hits&(1<<i) != 0 {
			names = append(names, r.name)
		}
	}
	return names
}

// Run leaves the record unchanged unless the result is Hit.
func (l List) Run(ctx context.Context, w *action.Work) Outcome {
	outcome := Outcome{Code: Miss}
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
			if outcome.Code, outcome.hits = Hit, outcome.hits|1<<i; l.kind == first {
				return outcome
			}
		case code == Failure || l.kind != first && l.kind != each:
			if changed {
				w.Draft = original
			}
			return Outcome{Code: code, Culprit: r.name, Err: err}
		case len(r.actions) > 0:
			w.Draft = before
		}
	}
	return outcome
}
