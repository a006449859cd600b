package sow

import (
	"cmp"
	"slices"

	"penstock/internal/format"
	"penstock/internal/setting"
	"penstock/sow/internal/define"
)

const defaultTotalMemoryBytes = 4 << 30

// Config is the sow section of the config file.
type Config []Rule

// Rule defines one table.
type Rule = define.Definition

// JoinRule is the join of a Rule.
type JoinRule = define.JoinDefinition

// Limits is the sow_limits section.
type Limits struct {
	MaxMemoryBytes int64 `yaml:"max_memory_bytes"`
}

// Validate fills in defaults and reports the first mistake.
func (l *Limits) Validate() error {
	if l.MaxMemoryBytes = cmp.Or(l.MaxMemoryBytes, defaultTotalMemoryBytes); l.MaxMemoryBytes < 0 {
		return setting.Invalid("max_memory_bytes", "must be more than zero")
	}
	return nil
}

// Validate fills in defaults and reports the first mistake.
func (c Config) Validate() error {
	tables, err := define.Compile(c, nil)
	for i, t := range tables {
		c[i] = t.Rule
	}
	return err
}

// CheckFormats reports a table whose format needs a schema registry.
func (c Config) CheckFormats() error {
	for i, rule := range c {
		field, used := "format", rule.Format
		if (format.Decoder{Format: rule.KeyFormat}).Remote() {
			field, used = "key_format", rule.KeyFormat
		}
		if (format.Decoder{Format: used}).Remote() {
			return setting.Under(setting.Invalid(field, "%s needs the schemas; add schema_registry, with its url, to the config", used), i)
		}
	}
	return nil
}

func (c Config) defines(name string) bool {
	return slices.ContainsFunc(c, func(rule Rule) bool { return rule.Name == name })
}
