package action

import (
	"bytes"
	"errors"
	"reflect"
	"strings"

	"penstock/internal/setting"
)

// Config is one action. Exactly one of its fields is set.
type Config struct {
	Format       *Format       `yaml:"format"`
	Template     *Template     `yaml:"template"`
	Parse        *Parse        `yaml:"parse"`
	Extract      *Extract      `yaml:"extract"`
	JSON         *JSON         `yaml:"json"`
	JSONTemplate *JSONTemplate `yaml:"json_template"`
	XMLMerge     *XMLMerge     `yaml:"xml_merge"`
	XMLCut       *XMLCut       `yaml:"xml_cut"`
	XSLT         *XSLT         `yaml:"xslt"`
	TimeWindow   *TimeWindow   `yaml:"time_window"`
	Lookup       *Lookup       `yaml:"lookup"`
	Plugin       *Plugin       `yaml:"plugin"`
}

// Tools is what compiling needs from outside.
type Tools struct {
	ReadFile func(path string) ([]byte, error)
	// NewPlugin builds a plug-in's action. What it makes is closed with the rulesets.
	NewPlugin func(name string, settings map[string]string) (Action, error)
	// AtClose has something else freed with them.
	AtClose func(func() error)
}

// Compiled is an action, and what is known of it.
type Compiled struct {
	Run Action
	// Kind is its key in the config.
	Kind string
	// SetsBody is true if it writes the body whenever it succeeds.
	SetsBody bool
}

type compiler interface {
	compile(Tools) (run Action, setsBody bool, err error)
}

// Compile reads the action's files, and reports the first mistake.
func (c Config) Compile(tools Tools) (compiled Compiled, err error) {
	var kinds []string
	for field, value := range reflect.ValueOf(c).Fields() {
		kind := field.Tag.Get("yaml")
		if kinds = append(kinds, kind); value.IsNil() {
			continue
		}
		if compiled.Kind != "" {
			return compiled, setting.Invalid(kind, "is in one entry with %s; start each action with '- '", compiled.Kind)
		}
		compiled.Kind = kind
		if compiled.Run, compiled.SetsBody, err = value.Interface().(compiler).compile(tools); err != nil {
			return compiled, setting.Under(err, kind)
		}
	}
	if compiled.Kind == "" {
		return compiled, errors.New("name an action: " + strings.Join(kinds, ", "))
	}
	return compiled, nil
}

// read leaves out a byte-order mark, which an editor may have put there unasked.
func (t Tools) read(path string) ([]byte, error) {
	if path == "" {
		return nil, setting.Invalid("file", "a file is required")
	}
	content, err := t.ReadFile(path)
	return bytes.TrimPrefix(content, []byte("\uFEFF")), setting.Under(err, "file")
}

// Plugin runs a Go type that was built into the binary.
type Plugin struct {
	Name     string            `yaml:"name,short"`
	Settings map[string]string `yaml:"settings"`
}

func (p *Plugin) compile(tools Tools) (Action, bool, error) {
	run, err := tools.NewPlugin(p.Name, p.Settings)
	return run, false, err
}
