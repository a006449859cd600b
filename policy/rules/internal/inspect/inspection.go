// Package inspect runs rulesets on the records of produced batches, and decides which
// batches are refused or changed. All of it is safe for any goroutine.
package inspect

import (
	"cmp"
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/format"
	"penstock/internal/ruleset"
	"penstock/internal/setting"
)

// Config applies rulesets to what is written to the topics that it matches.
type Config struct {
	Topic   setting.Pattern     `yaml:"topic"`
	Ruleset *ruleset.ListConfig `yaml:"ruleset"`
	// FromHeader has the rulesets that a record may ask for, in place of Ruleset.
	FromHeader   []setting.Pattern `yaml:"from_header"`
	ResultHeader bool              `yaml:"result_header"`
	OnMiss       string            `yaml:"on_miss"`
	OnError      string            `yaml:"on_error"`
	Tombstones   string            `yaml:"tombstones"`
	Deltas       string            `yaml:"deltas"`
	Format       format.Format     `yaml:"format"`
	// Enforce is true unless set. False only logs and counts.
	Enforce *bool `yaml:"enforce"`
}

const reject, pass, inspect = "reject", "pass", "inspect"

// Inspection is a compiled Config. It is good while its catalog is open.
type Inspection struct {
	Topic   setting.Pattern
	Enforce bool

	catalog                     *ruleset.Catalog
	program                     *ruleset.Program
	format                      format.Format
	rejectsMiss, rejectsFailure bool
}

// List is the inspections in the order of the config.
type List []*Inspection

// Compile fills in defaults, and reports the first mistake under its index.
func Compile(configs []Config, catalog *ruleset.Catalog, hasRegistry bool) (list List, _ error) {
	for at := range configs {
		i, err := configs[at].compile(list, catalog, hasRegistry)
		if err != nil {
			return nil, setting.Under(err, at)
		}
		list = append(list, i)
	}
	return list, nil
}

func (c *Config) compile(earlier List, catalog *ruleset.Catalog, hasRegistry bool) (*Inspection, error) {
	if err := setting.CheckTopicPattern("topic", c.Topic); err != nil {
		return nil, err
	}
	for _, other := range earlier {
		if other.Topic == c.Topic || other.Topic == "*" || !c.Topic.IsGlob() && other.Topic.Match(string(c.Topic)) {
			return nil, setting.Invalid("topic", "%q is never reached, because the entry for %q comes first; move it up, or list several rulesets in one entry", c.Topic, other.Topic)
		}
	}
	c.Enforce = cmp.Or(c.Enforce, new(true))
	err := cmp.Or(
		setting.Choose("on_miss", &c.OnMiss, reject, pass), setting.Choose("on_error", &c.OnError, reject, pass),
		setting.Choose("tombstones", &c.Tombstones, pass, inspect), setting.Choose("deltas", &c.Deltas, inspect, pass),
		setting.Choose("format", &c.Format, format.Formats...),
	)
	i := &Inspection{
		Topic: c.Topic, Enforce: *c.Enforce, catalog: catalog, format: c.Format,
		rejectsMiss: c.OnMiss == reject, rejectsFailure: c.OnError == reject,
	}
	switch {
	case err != nil:
		return nil, err
	case c.Ruleset == nil && len(c.FromHeader) == 0:
		return nil, setting.Invalid("ruleset", "name a ruleset, or list in from_header those that records may ask for")
	}
	if err := c.Format.CheckRegistry("format", hasRegistry); err != nil {
		return nil, err
	}
	options := ruleset.Options{FromHeader: c.FromHeader, ResultHeader: c.ResultHeader, SkipTombstones: c.Tombstones == pass, SkipDeltas: c.Deltas == pass}
	if i.program, err = catalog.Program(c.Ruleset, options); err != nil {
		return nil, err
	}
	if setter := i.program.BodySetter(); i.format.NeedsRegistry() && setter != "" {
		return nil, setting.Invalid("format", "the ruleset %s sets the body, which would then no longer be %s; it may only match, and set headers", setter, c.Format)
	}
	return i, nil
}

// For gives nil for a topic that has no inspection. It does not allocate.
func (l List) For(topic string) *Inspection {
	for _, i := range l {
		if i.Topic.Match(topic) {
			return i
		}
	}
	return nil
}

func (i *Inspection) needsRegistry() bool {
	return i.format.NeedsRegistry() || i.program.NeedsRegistry()
}

func (i *Inspection) rejects(result ruleset.Result) bool {
	// An ambiguous record may be a miss as well, and must not pass where a miss would not.
	return result.Code == ruleset.Miss && i.rejectsMiss ||
		result.Code == ruleset.Failure && (i.rejectsFailure || i.rejectsMiss && result.Ambiguous())
}

// CheckRecord says why a write of the record would be refused, or returns nil. It overwrites the Runner.
func (i *Inspection) CheckRecord(ctx context.Context, scratch *ruleset.Runner, record *kgo.Record, registry *format.Registry) error {
	scratch.Prepare(i.catalog, format.Decoder{Format: i.format, Registry: registry})
	scratch.Begin(record)
	if err := scratch.FetchSchema(ctx, i.program); err != nil {
		return err
	}
	if result := scratch.RunInTime(ctx, i.program); i.rejects(result) {
		return errors.New("the topic " + record.Topic + " is inspected, and the record " + result.Explain())
	}
	return nil
}

// Evaluator takes records as writes to a topic. Its verdict is accept, reject or would_reject.
func (i *Inspection) Evaluator(topic string, registry *format.Registry) ruleset.Evaluator {
	return func(ctx context.Context, record *kgo.Record) (ruleset.Evaluation, error) {
		record.Topic = topic
		e, result, err := i.program.Evaluate(ctx, record, format.Decoder{Format: i.format, Registry: registry})
		if !i.Enforce {
			e.Record = record
		}
		switch {
		case !i.rejects(result) && !result.TimedOut:
			e.Verdict = "accept"
		case i.Enforce:
			e.Verdict = "reject"
		default:
			e.Verdict = "would_reject"
		}
		return e, err
	}
}
