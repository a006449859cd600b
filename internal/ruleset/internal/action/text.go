package action

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"penstock/internal/setting"
)

// Format sets a header, or the body, to some pieces joined together.
type Format struct {
	Header string  `yaml:"header"`
	Pieces []Piece `yaml:"pieces"`
}

// Piece is a template, changed by its substitutions and then its case. With no
// template it starts from the field that is being set.
type Piece struct {
	Template   *string        `yaml:"template"`
	Substitute []Substitution `yaml:"substitute"`
	Case       string         `yaml:"case"`
}

// Substitution replaces what a regular expression matches. With may hold ${1} and ${name}.
type Substitution struct {
	Pattern string `yaml:"pattern"`
	With    string `yaml:"with"`
	First   bool   `yaml:"first"`
}

func compileRegexp(pattern string) (*regexp.Regexp, error) {
	if pattern == "" {
		return nil, setting.Invalid("pattern", "a regular expression is required")
	}
	compiled, err := regexp.Compile(pattern)
	return compiled, setting.Under(err, "pattern")
}

type piece func(context.Context, *Work) ([]byte, error)

func (c *Format) compile(Env) (Action, bool, error) {
	if len(c.Pieces) == 0 {
		return nil, false, setting.Invalid("pieces", "give at least one piece")
	}
	pieces := make([]piece, len(c.Pieces))
	for i := range c.Pieces {
		var err error
		if pieces[i], err = c.Pieces[i].compile(c.Header); err != nil {
			return nil, false, setting.Under(err, "pieces", i)
		}
	}
	return func(ctx context.Context, w *Work) error {
		var out []byte
		for _, next := range pieces {
			text, err := next(ctx, w)
			if err = errors.Join(err, w.fits(len(out)+len(text))); err != nil {
				return err
			}
			out = append(out, text...)
		}
		return w.Set(c.Header, out)
	}, c.Header == "", nil
}

func (c *Piece) compile(header string) (piece, error) {
	start := func(ctx context.Context, w *Work) ([]byte, error) { return w.Get(ctx, header) }
	if c.Template != nil {
		t, err := parseTemplate(*c.Template)
		if err != nil {
			return nil, setting.Under(err, "template")
		}
		start = func(ctx context.Context, w *Work) ([]byte, error) { return t.expand(ctx, w, nil) }
	}
	patterns := make([]*regexp.Regexp, len(c.Substitute))
	for i, s := range c.Substitute {
		var err error
		if patterns[i], err = compileRegexp(s.Pattern); err != nil {
			return nil, setting.Under(err, "substitute", i)
		}
	}
	return func(ctx context.Context, w *Work) ([]byte, error) {
		text, err := start(ctx, w)
		for i := 0; i < len(patterns) && err == nil; i++ {
			text, err = c.Substitute[i].apply(ctx, patterns[i], text, w)
		}
		switch c.Case {
		case "upper":
			return bytes.ToUpper(text), err
		case "lower":
			return bytes.ToLower(text), err
		}
		return text, err
	}, setting.Choose("case", &c.Case, "keep", "upper", "lower")
}

// maxMatches bounds the list of one substitution's matches, which can be far larger than its text.
const maxMatches = 100_000

// find asks for more and more matches, since each may take a pass over all of the
// text and a search cannot be interrupted.
func (s Substitution) find(ctx context.Context, pattern *regexp.Regexp, text []byte) ([][]int, error) {
	if s.First {
		return pattern.FindAllSubmatchIndex(text, 1), nil
	}
	for limit := 16; ctx.Err() == nil; limit = min(4*limit, maxMatches+1) {
		if matches := pattern.FindAllSubmatchIndex(text, limit); len(matches) < limit {
			return matches, nil
		} else if limit > maxMatches {
			return nil, fmt.Errorf("%q matches more than %d times", s.Pattern, maxMatches)
		}
	}
	return nil, context.Cause(ctx)
}

func (s Substitution) apply(ctx context.Context, pattern *regexp.Regexp, text []byte, w *Work) (out []byte, _ error) {
	matches, err := s.find(ctx, pattern, text)
	if err != nil {
		return nil, err
	}
	from := 0
	for _, match := range matches {
		out, from = pattern.Expand(append(out, text[from:match[0]]...), []byte(s.With), text, match), match[1]
		if err := w.fits(len(out)); err != nil {
			return nil, err
		}
	}
	return append(out, text[from:]...), nil
}

// Parse sets a header for each named group of a regular expression, from the body.
type Parse struct {
	Pattern string `yaml:"pattern,short"`
}

func (c *Parse) compile(Env) (Action, bool, error) {
	pattern, err := compileRegexp(c.Pattern)
	if err == nil && !slices.ContainsFunc(pattern.SubexpNames(), func(name string) bool { return name != "" }) {
		err = setting.Invalid("pattern", "has no named group; write (?P<header>…) around what each header is to get")
	}
	return func(ctx context.Context, w *Work) error {
		body, err := w.Body(ctx)
		if err != nil {
			return err
		}
		groups := pattern.FindSubmatch(body)
		if groups == nil {
			return errors.New("the body does not match the pattern")
		}
		for i, name := range pattern.SubexpNames() {
			if name != "" && groups[i] != nil {
				w.SetHeader(name, groups[i])
			}
		}
		return nil
	}, false, err
}

// Lookup sets a header, or the body, from a map.
type Lookup struct {
	Key     string            `yaml:"key"`
	Map     map[string]string `yaml:"map"`
	Default *string           `yaml:"default"`
	Header  string            `yaml:"header"`
}

func (c *Lookup) compile(Env) (Action, bool, error) {
	key, err := parseTemplate(c.Key)
	switch {
	case err != nil:
		return nil, false, setting.Under(err, "key")
	case len(key.names) == 0:
		return nil, false, setting.Invalid("key", `give a template with a placeholder, in quotes, such as "##country##"`)
	case len(c.Map) == 0:
		return nil, false, setting.Invalid("map", "give at least one entry")
	}
	return func(ctx context.Context, w *Work) error {
		wanted, err := key.expand(ctx, w, nil)
		if err != nil {
			return err
		}
		value, found := c.Map[string(wanted)]
		if !found && c.Default == nil {
			return fmt.Errorf("the map has no key %.100q", wanted)
		} else if !found {
			value = *c.Default
		}
		return w.Set(c.Header, []byte(value))
	}, c.Header == "", nil
}
