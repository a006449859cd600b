package ruleset

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"regexp"
	"slices"

	"penstock/internal/expr"
	"penstock/internal/ruleset/internal/action"
	"penstock/internal/setting"
)

// Match is an expression, or groups of patterns: any entry of Include, if it has
// any, and no entry of Exclude.
type Match struct {
	Expr    string  `yaml:"expr,short"`
	Include []Entry `yaml:"include"`
	Exclude []Entry `yaml:"exclude"`
}

// Entry holds if all of its patterns do.
type Entry struct {
	Headers map[string]string `yaml:"headers"`
	Body    string            `yaml:"body"`
}

type test func(context.Context, *action.Work) (bool, error)

func (m *Match) compile() (test, error) {
	if (m.Expr == "") == (len(m.Include)+len(m.Exclude) == 0) {
		return nil, setting.Invalid("expr", "give either an expression, or include and exclude")
	}
	if m.Expr != "" {
		return compileExpression(m.Expr)
	}
	included, err := compileEntries("include", m.Include)
	if err != nil {
		return nil, err
	}
	excluded, err := compileEntries("exclude", m.Exclude)
	return func(ctx context.Context, w *action.Work) (bool, error) {
		if in, err := included(ctx, w); err != nil || !in && len(m.Include) > 0 {
			return false, err
		}
		out, err := excluded(ctx, w)
		return !out && err == nil, err
	}, err
}

func compileExpression(text string) (test, error) {
	compiled, err := expr.Compile(text)
	if err != nil {
		return nil, err
	}
	reads := expr.ReadsOf(compiled)
	return func(ctx context.Context, w *action.Work) (bool, error) { return w.Matches(ctx, compiled, reads) }, nil
}

// condition is a pattern on a header, or with no name on the body.
type condition struct {
	header string
	holds  func([]byte) bool
}

func compileEntries(field string, entries []Entry) (test, error) {
	compiled := make([][]condition, len(entries))
	for i, entry := range entries {
		var err error
		if compiled[i], err = entry.compile(); err != nil {
			return nil, setting.Under(err, field, i)
		}
	}
	return func(ctx context.Context, w *action.Work) (_ bool, err error) {
		fails := func(c condition) bool {
			if _, found := w.Header(c.header); c.header != "" && !found {
				return true
			}
			text, failure := w.Get(ctx, c.header)
			if failure != nil {
				err = failure
			}
			return failure != nil || !c.holds(text)
		}
		return slices.ContainsFunc(compiled, func(all []condition) bool { return !slices.ContainsFunc(all, fails) }), err
	}, nil
}

func (e Entry) compile() (conditions []condition, _ error) {
	for _, name := range slices.Sorted(maps.Keys(e.Headers)) {
		holds, err := compilePattern(e.Headers[name])
		if err != nil || name == "" {
			return nil, setting.Under(cmp.Or(err, errors.New("a header needs a name")), "headers", name)
		}
		conditions = append(conditions, condition{name, holds})
	}
	if e.Body != "" {
		holds, err := compilePattern(e.Body)
		return append(conditions, condition{holds: holds}), setting.Under(err, "body")
	} else if conditions == nil {
		return nil, setting.Invalid("headers", "give a pattern for a header, or for the body")
	}
	return conditions, nil
}

// decimal is short enough for exact arithmetic to be cheap.
const decimal = `[-+]?\d{1,40}(?:\.\d{1,40})?(?:[eE][-+]?\d{1,3})?`

// compilePattern takes what looks like an interval for one, and all else for a
// regular expression. A bound that is left out is no bound.
func compilePattern(pattern string) (func([]byte) bool, error) {
	parts := regexp.MustCompile(`^([\[(]) *(` + decimal + `)? *, *(` + decimal + `)? *([\])])$`).FindStringSubmatch(pattern)
	if parts == nil {
		compiled, err := regexp.Compile(pattern)
		if err != nil {
			return nil, err
		}
		return compiled.Match, nil
	}
	low, _ := new(big.Rat).SetString(parts[2])
	high, _ := new(big.Rat).SetString(parts[3])
	if low != nil && high != nil && low.Cmp(high) > 0 {
		return nil, fmt.Errorf("the interval %s ends before it begins", pattern)
	}
	number := regexp.MustCompile(`^` + decimal + `$`)
	within := func(order int, bracket string) bool {
		return order > 0 || order == 0 && (bracket == "[" || bracket == "]")
	}
	return func(text []byte) bool {
		if text = bytes.TrimSpace(text); !number.Match(text) {
			return false
		}
		value, _ := new(big.Rat).SetString(string(text))
		return (low == nil || within(value.Cmp(low), parts[1])) && (high == nil || within(high.Cmp(value), parts[4]))
	}, nil
}
