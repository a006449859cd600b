package define

import (
	"cmp"
	"slices"
	"time"

	"penstock/internal/expr"
	"penstock/internal/format"
	"penstock/internal/kafka"
	"penstock/internal/setting"
	"penstock/sow/internal/index"
)

// Kind says where a table's rows come from.
type Kind string

// The kinds of table.
const (
	InPlace Kind = "in_place" // an existing compacted topic
	Sourced Kind = "sourced"  // made from one or more topics
	View    Kind = "view"     // made from other tables
)

// Table is a compiled definition.
type Table struct {
	// Definition is the definition as it was written, with its defaults.
	Definition Definition
	Kind       Kind
	// Name is also the table's topic. Errors is empty for a table in place.
	Name, Errors string
	Source       setting.Pattern
	// Format is that of the table's own rows.
	Format format.Format
	// KeyFormat is that of the keys that producers write. It is empty for text, and in a view.
	KeyFormat format.Format

	// Key is empty if each record's own key is used.
	Key     expr.Key
	Version *expr.Expr

	// From is a view's source. Filter, Select and Grouping see the joined row.
	From   *Table
	Joins  []*Join
	Filter *expr.Expr
	// Select is nil if there is a Grouping, which may have no GroupBy.
	Select   *expr.Projection
	GroupBy  expr.Key
	Grouping *expr.Grouping

	TTL, History, Conflate time.Duration
	MaxMemoryBytes         int64
	Indexes                []*expr.Expr
	OnDisk                 bool

	// Revision changes whenever the rows must be made afresh. It is stored in
	// Kafka, so a release that spells it otherwise rebuilds every table.
	Revision string

	// baseRevision is Revision without this table's own request for a rebuild.
	baseRevision string
	rebuild      Rebuild
	written      map[string]bool
}

// Join is a left outer join by the other table's key.
type Join struct {
	Table *Table
	Key   expr.Key
	As    string
}

// Maintained reports whether the proxy writes the table's topic.
func (t *Table) Maintained() bool { return t.Kind != InPlace }

// Job names the table's maintainer to the job runner.
func (t *Table) Job() string { return JobOf(t.Name) }

// JobOf is Job for a table that may no longer be defined.
func JobOf(table string) string { return "sow/" + table }

// Inputs lists the tables that a view reads, once each, and its source first.
func (t *Table) Inputs() []*Table {
	if t.From == nil {
		return nil
	}
	inputs := []*Table{t.From}
	for _, join := range t.Joins {
		if !slices.Contains(inputs, join.Table) {
			inputs = append(inputs, join.Table)
		}
	}
	return inputs
}

// StoredKeys decodes the keys in the table's own topic. It has no format if they are text, as a maintainer writes them.
func (t *Table) StoredKeys(registry *format.Registry) format.Decoder {
	if t.Maintained() {
		return format.Decoder{}
	}
	return format.Decoder{Format: t.KeyFormat, Registry: registry}
}

// Values is what expressions need to read the table's rows.
func (t *Table) Values(registry *format.Registry) index.Table {
	return index.Table{Name: t.Name, FirstTopic: t.FirstTopic(), Decoder: format.Decoder{Format: t.Format, Registry: registry}}
}

// HasDecodedKeys reports whether the rows have their records' own keys, decoded.
func (t *Table) HasDecodedKeys() bool {
	if t.From != nil {
		return t.Grouping == nil && t.From.HasDecodedKeys()
	}
	return t.KeyFormat != "" && len(t.Key) == 0
}

// FirstTopic is where producers wrote the rows' values, by which the registry finds their schemas. It may be a glob.
func (t *Table) FirstTopic() setting.Pattern {
	if t.From != nil {
		return t.From.FirstTopic()
	}
	return cmp.Or(t.Source, setting.Pattern(t.Name))
}

// Reads reports whether a topic is a source of the table. A glob leaves out
// Kafka's and the proxy's own topics, and all that tables write, so that no
// table feeds on its own rows.
func (t *Table) Reads(topic string) bool {
	if !t.Source.IsGlob() {
		return t.Maintained() && string(t.Source) == topic
	}
	return t.Source.Match(topic) && !t.written[topic] && !kafka.IsReserved(topic)
}

// NamedSource is the topic that the maintainer creates if it is missing. It is empty for a glob, a view and a table in place.
func (t *Table) NamedSource() string {
	if t.Kind != Sourced || t.Source.IsGlob() {
		return ""
	}
	return string(t.Source)
}
