// Package define compiles table definitions, as users write them, into
// tables. It does no I/O, and what it returns is never changed, so any
// goroutine may use it.
package define

import (
	"cmp"
	"strings"
	"time"

	"penstock/internal/format"
	"penstock/internal/kafka"
	"penstock/internal/setting"
)

const (
	// defaultMaxMemoryBytes is a table's limit unless its definition has one.
	defaultMaxMemoryBytes = 1 << 30

	// ErrorsSuffix makes the name of the topic for the records that a table cannot use.
	ErrorsSuffix = ".errors"
	// textKeys is the key_format that leaves a key's bytes as they are.
	textKeys    format.Format = "text"
	maxDuration               = 100 * 365 * 24 * time.Hour
	maxConflate               = time.Hour
	maxJoins                  = 8
)

// Definition defines one table. docs/configuration.md describes the keys.
type Definition struct {
	Name           string          `yaml:"name"`
	Source         setting.Pattern `yaml:"source"`
	Format         format.Format   `yaml:"format"`
	Key            []string        `yaml:"key"`
	KeyFormat      format.Format   `yaml:"key_format"`
	Version        string          `yaml:"version"`
	Joins          JoinDefinitions `yaml:"join"`
	Filter         string          `yaml:"filter"`
	GroupBy        []string        `yaml:"group_by"`
	Select         setting.Pairs   `yaml:"select"`
	TTL            time.Duration   `yaml:"ttl"`
	Conflate       time.Duration   `yaml:"conflate"`
	History        time.Duration   `yaml:"history"`
	Index          []string        `yaml:"index"`
	Storage        Storage         `yaml:"storage"`
	MaxMemoryBytes int64           `yaml:"max_memory_bytes"`
}

// Storage is where a proxy keeps a table.
type Storage string

// The default stays unwritten in a compiled definition.
const (
	Memory Storage = "memory"
	Disk   Storage = "disk"
)

// JoinDefinitions are applied in order.
type JoinDefinitions []JoinDefinition

// OneOrMore lets a single join be written without a list.
func (JoinDefinitions) OneOrMore() {}

// path names one of them in an error.
func (j JoinDefinitions) path(position int) []any {
	if len(j) == 1 {
		return []any{"join"}
	}
	return []any{"join", position}
}

// JoinDefinition adds to each row the row of another table that has a computed key.
type JoinDefinition struct {
	Table string   `yaml:"table" json:"table"`
	Key   []string `yaml:"key" json:"key"`
	As    string   `yaml:"as" json:"as"`
}

// Writes lists the topics that the definition's maintainer writes, if it has one.
func (d Definition) Writes() []string {
	if d.Source == "" {
		return nil
	}
	return []string{d.Name, d.Name + ErrorsSuffix}
}

// InputNames lists the names that the definition reads rows from: its source, which may be
// a glob, and the tables that it joins.
func (d Definition) InputNames() []string {
	names := []string{string(cmp.Or(d.Source, setting.Pattern(d.Name)))}
	for _, join := range d.Joins {
		names = append(names, join.Table)
	}
	return names
}

// CheckRegistry reports a format that needs a schema registry, where there is none.
func (d Definition) CheckRegistry(hasRegistry bool) error {
	return cmp.Or(d.KeyFormat.CheckRegistry("key_format", hasRegistry), d.Format.CheckRegistry("format", hasRegistry))
}

// use is one key of a definition, and whether the definition has it.
type use struct {
	key string
	set bool
}

func firstSet(uses ...use) string {
	for _, u := range uses {
		if u.set {
			return u.key
		}
	}
	return ""
}

// viewKey is the first key that only a view may have, if there is one.
func (d Definition) viewKey() string {
	return firstSet(use{"join", len(d.Joins) > 0}, use{"filter", d.Filter != ""}, use{"group_by", len(d.GroupBy) > 0}, use{"select", len(d.Select) > 0})
}

// sourcedKey is the first key that only a table on a topic may have.
func (d Definition) sourcedKey() string {
	return firstSet(use{"key", len(d.Key) > 0}, use{"version", d.Version != ""}, use{"key_format", d.KeyFormat != ""})
}

// check finds the mistakes that show without the other definitions.
func (d Definition) check() error {
	if err := cmp.Or(
		setting.CheckTopic("name", d.Name), checkNotOwn("name", d.Name),
		checkDuration("ttl", d.TTL, maxDuration), checkDuration("history", d.History, maxDuration), checkDuration("conflate", d.Conflate, maxConflate),
	); err != nil {
		return err
	}
	switch {
	case d.MaxMemoryBytes < 0:
		return setting.Invalid("max_memory_bytes", "must be more than zero")
	case d.Source == "":
		return d.checkInPlace()
	case string(d.Source) == d.Name:
		return setting.Invalid("source", "a table cannot be its own source; leave source out to index a compacted topic in place")
	case len(d.Name+ErrorsSuffix) > setting.MaxTopicLength:
		return setting.Invalid("name", "is too long for the topic NAME%s to be made", ErrorsSuffix)
	case len(d.Joins) > maxJoins:
		return setting.Invalid("join", "a view has at most %d joins; put the others in a view on this one", maxJoins)
	case d.Select != nil && len(d.Select) == 0:
		return setting.Invalid("select", "has no columns; add some, such as {id: /id}, or remove the key to keep rows whole")
	}
	return cmp.Or(setting.CheckTopicPattern("source", d.Source), checkNotOwn("source", string(d.Source)))
}

func (d Definition) checkInPlace() error {
	const fix = "add a source, and name the table differently from it"
	if len(d.Key) > 0 {
		return setting.Invalid("key", "a table indexed in place uses each record's own key; "+fix)
	}
	timed := firstSet(use{"ttl", d.TTL != 0}, use{"conflate", d.Conflate != 0})
	if key := cmp.Or(firstSet(use{"version", d.Version != ""}), d.viewKey(), timed); key != "" {
		return setting.Invalid(key, "a table indexed in place is its topic as producers wrote it; "+fix)
	}
	return nil
}

func checkNotOwn(field, name string) error {
	if strings.HasPrefix(name, kafka.InternalPrefix) {
		return setting.Invalid(field, "names that begin with %s are the proxy's own", kafka.InternalPrefix)
	}
	return nil
}

func checkDuration(field string, value, most time.Duration) error {
	switch {
	case value < 0:
		return setting.Invalid(field, "must not be negative; leave it out for none")
	case value > 0 && value < time.Millisecond:
		return setting.Invalid(field, "Kafka counts time in milliseconds; use 1ms or more")
	case value > most:
		return setting.Invalid(field, "use at most %s", formatDuration(most))
	}
	return nil
}

// formatDuration leaves out the zeros that Duration.String ends in.
func formatDuration(d time.Duration) string {
	if d == 0 {
		return ""
	}
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}
