package rules

import (
	"cmp"
	"time"

	"penstock/internal/control"
	"penstock/internal/format"
	"penstock/internal/ruleset"
	"penstock/internal/setting"
)

// Config is the sections of the config file that are about rules.
type Config struct {
	Rulesets []ruleset.Config `yaml:"rulesets" reload:"live" json:"rulesets,omitempty"`
	Inspect  []Inspection     `yaml:"inspect" reload:"live" json:"inspect,omitempty"`
	Limits   Limits           `yaml:"rule_limits" reload:"live" json:"-"`
}

// Inspection applies rulesets to what is written to the topics that it matches.
type Inspection struct {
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

// Limits bound the work that one record or batch may cause.
type Limits struct {
	MaxBatchBytes int64         `yaml:"max_batch_bytes"`
	MaxDepth      int           `yaml:"max_depth"`
	MaxRecordTime time.Duration `yaml:"max_record_time"`
}

func (l *Limits) validate() error {
	l.MaxBatchBytes, l.MaxDepth, l.MaxRecordTime = cmp.Or(l.MaxBatchBytes, 16<<20), cmp.Or(l.MaxDepth, 128), cmp.Or(l.MaxRecordTime, time.Second)
	switch {
	case l.MaxBatchBytes < 0 || l.MaxBatchBytes > 1<<30:
		return setting.Invalid("max_batch_bytes", "use more than zero, and at most 1 GiB")
	case l.MaxDepth < 0 || l.MaxDepth > 10_000:
		return setting.Invalid("max_depth", "use 1 to 10000")
	case l.MaxRecordTime < 0:
		return setting.Invalid("max_record_time", "must be more than zero")
	}
	return nil
}

func (i *Inspection) validate(earlier []Inspection, hasRegistry bool) error {
	if err := setting.CheckTopicPattern("topic", i.Topic); err != nil {
		return err
	}
	for _, other := range earlier {
		if other.Topic == i.Topic || other.Topic == "*" || !i.Topic.IsGlob() && other.Topic.Match(string(i.Topic)) {
			return setting.Invalid("topic", "%q is never reached, because the entry for %q comes first; move it up, or list several rulesets in one entry", i.Topic, other.Topic)
		}
	}
	i.Enforce = cmp.Or(i.Enforce, new(true))
	err := cmp.Or(
		setting.Choose("on_miss", &i.OnMiss, reject, pass), setting.Choose("on_error", &i.OnError, reject, pass),
		setting.Choose("tombstones", &i.Tombstones, pass, inspect), setting.Choose("deltas", &i.Deltas, inspect, pass),
		setting.Choose("format", &i.Format, format.Formats...),
	)
	switch {
	case err != nil:
		return err
	case i.Ruleset == nil && len(i.FromHeader) == 0:
		return setting.Invalid("ruleset", "name a ruleset, or list in from_header those that records may ask for")
	case !hasRegistry && (format.Decoder{Format: i.Format}).Remote():
		return setting.Invalid("format", "%s needs the schemas; add schema_registry, with its url, to the config", i.Format)
	}
	return nil
}

// Governs lists the topics that a proxy without these rules must not let clients write to.
func (c Config) Governs() (scopes []control.Scope) {
	for _, i := range c.Inspect {
		if *i.Enforce {
			scopes = append(scopes, control.Scope{Kind: control.InspectedTopic, Pattern: i.Topic})
		}
	}
	return scopes
}
