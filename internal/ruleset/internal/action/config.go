package action

import (
	"context"
	"errors"
	"reflect"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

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
	// Schema is left out when unset, so that a policy without one keeps its fingerprint.
	Schema *Schema `yaml:"schema" json:",omitempty"`
}

// Env is what compiling needs from outside.
type Env struct {
	ReadFile func(path string) ([]byte, error)
	// Digest makes a file's content part of the policy.
	Digest func(content []byte)
	// Folder is where relative paths start.
	Folder      string
	HasRegistry bool
	// NewPlugin gives a function that may replace a record's key, value and headers.
	NewPlugin func(name string, settings map[string]string) (func(context.Context, *kgo.Record) error, error)
	// AtClose has something freed with the rulesets.
	AtClose func(func() error)
}

// Compiled is an action, and what is known of it.
type Compiled struct {
	Run Action
	// Kind is its key in the config.
	Kind string
	// SetsBody is true if it writes the body whenever it succeeds.
	SetsBody bool
	// NeedsRegistry is true if Work.FetchRegistered should come first.
	NeedsRegistry bool
}

type compiler interface {
	compile(Env) (run Action, setsBody bool, err error)
}

// Compile reads the action's files, and reports the first mistake.
func (c Config) Compile(env Env) (compiled Compiled, err error) {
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
		if compiled.Run, compiled.SetsBody, err = value.Interface().(compiler).compile(env); err != nil {
			return compiled, setting.Under(err, kind)
		}
	}
	if compiled.Kind == "" {
		return compiled, errors.New("name an action: " + strings.Join(kinds, ", "))
	}
	compiled.NeedsRegistry = c.Schema != nil && c.Schema.Registry
	return compiled, nil
}

func (e Env) read(path string) ([]byte, error) {
	if path == "" {
		return nil, setting.Invalid("file", "a file is required")
	}
	content, err := e.ReadFile(path)
	e.Digest(content)
	return content, setting.Under(err, "file")
}

// Plugin runs a Go type that was built into the binary.
type Plugin struct {
	Name     string            `yaml:"name,short"`
	Settings map[string]string `yaml:"settings"`
}

func (p *Plugin) compile(env Env) (Action, bool, error) {
	apply, err := env.NewPlugin(p.Name, p.Settings)
	return func(ctx context.Context, w *Work) (err error) {
		record := w.Record
		if record.Value, err = w.Body(ctx); err != nil {
			return err
		} else if err := apply(ctx, &record); err != nil {
			return err
		}
		return w.replace(record.Key, record.Value, record.Headers)
	}, false, err
}
