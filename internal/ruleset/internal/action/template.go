package action

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"penstock/internal/ruleset/internal/jsondoc"
	"penstock/internal/setting"
)

// template is text with placeholders. They expand once, so what a record holds is
// never taken for one.
type template struct {
	// texts has one more than names, which stand between them.
	texts, names []string
}

func parseTemplate(text string) (t template, _ error) {
	from := 0
	for _, at := range regexp.MustCompile(`##([^#\s"]+)##`).FindAllStringSubmatchIndex(text, -1) {
		name := text[at[2]:at[3]]
		if name[0] == '$' && name != "$body" && name != "$key" && name != "$topic" {
			return t, errors.New("##" + name + "## is not known; use a header's name, $body, $key or $topic")
		}
		t.texts, t.names, from = append(t.texts, text[from:at[0]]), append(t.names, name), at[1]
	}
	t.texts = append(t.texts, text[from:])
	return t, nil
}

// expand passes each value, which is nil if the record lacks it, through escape.
func (t template) expand(ctx context.Context, w *Work, escape func(placeholder int, value []byte) []byte) ([]byte, error) {
	out := []byte(t.texts[0])
	for i, name := range t.names {
		var value []byte
		switch name {
		case "$body":
			var err error
			if value, err = w.Body(ctx); err != nil {
				return nil, err
			}
		case "$key":
			value = w.Key
		case "$topic":
			value = []byte(w.Topic)
		default:
			value, _ = w.Header(name)
		}
		if escape != nil {
			value = escape(i, value)
		}
		if err := w.fits(len(out) + len(value)); err != nil {
			return nil, err
		}
		out = append(append(out, value...), t.texts[i+1]...)
	}
	return out, nil
}

// Template makes the body from a file.
type Template struct {
	File        string `yaml:"file,short"`
	TrimNewline bool   `yaml:"trim_newline"`
}

func (c *Template) compile(env Env) (Action, bool, error) {
	content, err := env.read(c.File)
	if err != nil {
		return nil, false, err
	}
	if line, ended := bytes.CutSuffix(content, []byte("\n")); ended && c.TrimNewline {
		content = bytes.TrimSuffix(line, []byte("\r"))
	}
	t, err := parseTemplate(string(content))
	return t.toBody(nil), true, setting.Under(err, "file")
}

func (t template) toBody(escape func(int, []byte) []byte) Action {
	return func(ctx context.Context, w *Work) error {
		body, err := t.expand(ctx, w, escape)
		if err != nil {
			return err
		}
		return w.Set("", body)
	}
}

// JSONTemplate makes a body that is valid JSON, whatever the record holds.
type JSONTemplate struct {
	Template string `yaml:"template,short"`
	File     string `yaml:"file"`
}

func (c *JSONTemplate) compile(env Env) (Action, bool, error) {
	field, text := "template", c.Template
	if (c.Template == "") == (c.File == "") {
		return nil, false, setting.Invalid(field, "give either a template or a file")
	} else if c.File != "" {
		content, err := env.read(c.File)
		if field, text = "file", string(content); err != nil {
			return nil, false, err
		}
	}
	t, err := parseTemplate(strings.TrimSpace(text))
	if err != nil {
		return nil, false, setting.Under(err, field)
	}
	escape, err := t.jsonEscape()
	return t.toBody(escape), true, setting.Under(err, field)
}

// jsonEscape makes each value part of its string, or else a string or null of its own.
func (t template) jsonEscape() (func(int, []byte) []byte, error) {
	// With null for a whole value and a letter within a string, only a template
	// that stays valid under every value passes.
	quoted, sample := make([]bool, len(t.names)), t.texts[0]
	for i := range t.names {
		quoted[i] = endsInString(sample)
		sample += map[bool]string{true: "x", false: "null"}[quoted[i]] + t.texts[i+1]
	}
	if err := json.Unmarshal([]byte(sample), new(json.RawMessage)); err != nil {
		return nil, fmt.Errorf("is not JSON, with its placeholders filled in: %w", err)
	} else if !utf8.ValidString(sample) {
		return nil, errors.New("is not UTF-8")
	}
	return func(i int, value []byte) []byte {
		text := jsondoc.Quote(string(value))
		switch {
		case quoted[i]:
			return text[1 : len(text)-1]
		case value == nil:
			return []byte("null")
		}
		return text
	}, nil
}

func endsInString(text string) (inside bool) {
	for at := 0; at < len(text); at++ {
		switch text[at] {
		case '\\':
			at++
		case '"':
			inside = !inside
		}
	}
	return inside
}
