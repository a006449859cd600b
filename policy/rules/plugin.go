// Package rules matches and transforms single records by rulesets, and applies
// them inside Produce requests. Other programs use only Plugin, Action, Record and
// Header, to give cmd.Main actions of their own. The other exports are for
// Penstock's own wiring, and may change in any release.
//
// Beneath it, ruleset and action compile the config, and batch reads and rewrites
// record batches. A Book and an Inspector are safe for any goroutine, and a
// handler belongs to its connection's loop.
package rules

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/ruleset/action"
	"penstock/internal/setting"
)

// A Plugin is a kind of action that a config can name.
type Plugin struct {
	Name string
	// New is called for each use of the plug-in in a config, each time that the
	// config is loaded. Its error is a mistake in the config.
	New func(settings map[string]string) (Action, error)
}

// An Action is one use of a Plugin.
type Action interface {
	// Apply may change the record's key, value and headers. An error or a panic
	// makes the ruleset's result -1, and undoes the changes. It is called from
	// several goroutines at once, and should return when ctx ends.
	Apply(ctx context.Context, record *Record) error
	// Close comes after the last Apply, at a reload or at shutdown.
	Close() error
}

// Record is an Action's own copy of a record.
type Record struct {
	Topic     string
	Partition int32
	Timestamp time.Time
	// Value is nil in a tombstone. It has no Schema Registry frame, and Avro and
	// Protobuf are shown as JSON.
	Key, Value []byte
	Headers    []Header
}

// Header is a record header. Its value may be nil.
type Header struct {
	Key   string
	Value []byte
}

func (b *Book) newPlugin(plugins []Plugin, name string, settings map[string]string) (_ action.Action, err error) {
	at := slices.IndexFunc(plugins, func(p Plugin) bool { return p.Name == name })
	if at < 0 {
		return nil, setting.Invalid("name", "this binary has no plug-in %q; examples/plugin shows how to build one in", name)
	}
	defer guard(&err)
	own, err := plugins[at].New(settings)
	if err != nil {
		return nil, setting.Under(err, "settings")
	}
	b.closers = append(b.closers, func() (err error) {
		defer guard(&err)
		return own.Close()
	})
	return func(ctx context.Context, w *action.Work) error {
		body, err := w.Body(ctx)
		if err != nil {
			return err
		}
		record := &Record{Topic: w.Topic, Partition: w.Partition, Timestamp: w.Timestamp, Key: slices.Clone(w.Key), Value: slices.Clone(body)}
		for _, header := range w.Headers {
			record.Headers = append(record.Headers, Header{strings.Clone(header.Key), slices.Clone(header.Value)})
		}
		if err := own.Apply(ctx, record); err != nil {
			return err
		}
		headers := make([]kgo.RecordHeader, len(record.Headers))
		for i, header := range record.Headers {
			headers[i] = kgo.RecordHeader(header)
		}
		return w.Replace(record.Key, record.Value, headers)
	}, nil
}

func guard(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("the plug-in panicked: %v", cause)
	}
}
