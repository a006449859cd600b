package rules

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/ruleset"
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

func (s *settings) newPlugin(name string, settings map[string]string) (_ ruleset.Plugin, err error) {
	at := slices.IndexFunc(s.plugins, func(p Plugin) bool { return p.Name == name })
	if at < 0 {
		return nil, setting.Invalid("name", "this binary has no plug-in %q; examples/plugin shows how to build one in", name)
	}
	defer recoverPanic(&err)
	action, err := s.plugins[at].New(settings)
	return copyingAction{action}, setting.Under(err, "settings")
}

// copyingAction gives an Action its own copy of each record.
type copyingAction struct{ action Action }

func (c copyingAction) Apply(ctx context.Context, shared *kgo.Record) error {
	own := &Record{Topic: shared.Topic, Partition: shared.Partition, Timestamp: shared.Timestamp, Key: slices.Clone(shared.Key), Value: slices.Clone(shared.Value)}
	for _, header := range shared.Headers {
		own.Headers = append(own.Headers, Header{strings.Clone(header.Key), slices.Clone(header.Value)})
	}
	if err := c.action.Apply(ctx, own); err != nil {
		return err
	}
	shared.Key, shared.Value, shared.Headers = own.Key, own.Value, make([]kgo.RecordHeader, len(own.Headers))
	for i, header := range own.Headers {
		shared.Headers[i] = kgo.RecordHeader(header)
	}
	return nil
}

func (c copyingAction) Close() (err error) {
	defer recoverPanic(&err)
	return c.action.Close()
}

func recoverPanic(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("the plug-in panicked: %v", cause)
	}
}
