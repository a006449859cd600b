package define

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
	"time"

	"penstock/internal/expr"
	"penstock/internal/format"
	"penstock/internal/setting"
)

// Kind says where a table's rows come from.
type Kind string

// The kinds of table.
const (
	InPlace Kind = "in_place" // an existing compacted topic
	Sourced Kind = "sourced"  // made from one or more topics
	View    Kind = "view"     // made from one or two tables
)

// Table is a compiled rule.
type Table struct {
	// Rule is the definition as it was written, with its defaults.
	Rule Rule
	Kind Kind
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
	Join   *Join
	Filter *expr.Expr
	// Select is nil if there is a Grouping, which may have no GroupBy.
	Select   *expr.Projection
	GroupBy  expr.Key
	Grouping *expr.Grouping

	TTL, History, Conflate time.Duration
	MaxMemoryBytes         int64

	// Revision changes whenever the rows must be made afresh. It is stored in
	// Kafka, so a release that spells it otherwise rebuilds every table.
	Revision string

	// shape is Revision without this table's own request for a rebuild.
	shape   string
	rebuild Rebuild
	written map[string]bool
}

// Join is a left outer join by the other table's key.
type Join struct {
	Table *Table
	Key   expr.Key
	As    string
}

// Rebuild is an operator's request to make a table's rows afresh.
type Rebuild struct {
	// ID is unique to the request.
	ID string `json:"id"`
	// LossAccepted is the Shape for which rows may be lost, if any.
	LossAccepted string `json:"loss_accepted,omitempty"`
}

// Maintained reports whether the proxy writes the table's topic.
func (t *Table) Maintained() bool { return t.Kind != InPlace }

// Job names the table's maintainer to the job runner.
func (t *Table) Job() string { return "sow/" + t.Name }

// Inputs lists the tables that a view reads.
func (t *Table) Inputs() []*Table {
	switch {
	case t.From == nil:
		return nil
	case t.Join == nil || t.Join.Table == t.From:
		return []*Table{t.From}
	}
	return []*Table{t.From, t.Join.Table}
}

// StoredKeyFormat is that of the keys in the table's own topic. A maintainer writes text.
func (t *Table) StoredKeyFormat() format.Format {
	if t.Maintained() {
		return ""
	}
	return t.KeyFormat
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
	return t.Source.Match(topic) && !t.written[topic] && !strings.HasPrefix(topic, ownPrefix) && !strings.HasPrefix(topic, "__")
}

// Shape stands for all that decides the rows, whatever rebuilds were asked for.
func (t *Table) Shape() string { return digest(t.shape) }

// AcceptsLoss reports whether an operator has agreed to lose rows in going from
// an earlier revision to this one. Consent is for one definition and one rebuild.
func (t *Table) AcceptsLoss(previous string) bool {
	return t.rebuild.LossAccepted == t.Shape() && !strings.HasSuffix(previous, t.rebuildSuffix())
}

// HasShapeOf reports whether an earlier revision differs from this one at most
// in a request for a rebuild.
func (t *Table) HasShapeOf(previous string) bool {
	rest, same := strings.CutPrefix(previous, t.shape)
	return same && (rest == "" || strings.HasPrefix(rest, " rebuild="))
}

func (t *Table) rebuildSuffix() string {
	if t.rebuild.ID == "" {
		return ""
	}
	return " rebuild=" + t.rebuild.ID
}

// revise sets the revision, which people read in errors too.
func (t *Table) revise(columns []expr.Column) {
	text := fmt.Appendf(nil, "v1 source=%s key=[%s]", t.Source, t.Key)
	if t.Format != format.JSON {
		text = fmt.Appendf(text, " format=%s", t.Format)
	}
	if t.KeyFormat != "" {
		text = fmt.Appendf(text, " key_format=%s", t.KeyFormat)
	}
	if t.Version != nil {
		text = fmt.Appendf(text, " version=[%s]", t.Version)
	}
	if t.Join != nil {
		text = fmt.Appendf(text, " join=%s[%s] as %q", t.Join.Table.Name, t.Join.Key, t.Join.As)
	}
	if t.Filter != nil {
		text = fmt.Appendf(text, " filter=[%s]", t.Filter)
	}
	if len(t.GroupBy) > 0 {
		text = fmt.Appendf(text, " group_by=[%s]", t.GroupBy)
	}
	for _, column := range columns {
		text = fmt.Appendf(text, " %q=[%s]", column.Name, column.Expr)
	}
	for _, input := range t.Inputs() {
		text = fmt.Appendf(text, " on=%s", digest(input.Revision))
	}
	// A job writes its revision with every transaction.
	const most = 400
	if t.shape = string(text); len(text) > most {
		t.shape = strings.ToValidUTF8(t.shape[:most], "") + "…" + digest(t.shape)
	}
	t.Revision = t.shape + t.rebuildSuffix()
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:12])
}
