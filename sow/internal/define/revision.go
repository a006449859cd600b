package define

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"

	"penstock/internal/expr"
	"penstock/internal/format"
)

// Rebuild is an operator's request to make a table's rows afresh.
type Rebuild struct {
	// ID is unique to the request.
	ID string `json:"id"`
	// LossAccepted is the BaseDigest for which rows may be lost, if any.
	LossAccepted string `json:"loss_accepted,omitempty"`
}

// BaseDigest stands for all that decides the rows, whatever rebuilds were asked for.
func (t *Table) BaseDigest() string { return digest(t.baseRevision) }

// AcceptsLoss reports whether an operator has agreed to lose rows in going from
// an earlier revision to this one. Consent is for one definition and one rebuild.
func (t *Table) AcceptsLoss(previous string) bool {
	return t.rebuild.LossAccepted == t.BaseDigest() && !strings.HasSuffix(previous, t.rebuildSuffix())
}

// RebuildID is that of the last request for a rebuild, if there was one.
func (t *Table) RebuildID() string { return t.rebuild.ID }

// HasBaseRevision reports whether an earlier revision differs from this one at most
// in a request for a rebuild.
func (t *Table) HasBaseRevision(previous string) bool {
	rest, same := strings.CutPrefix(previous, t.baseRevision)
	return same && (rest == "" || strings.HasPrefix(rest, " rebuild="))
}

func (t *Table) rebuildSuffix() string {
	if t.rebuild.ID == "" {
		return ""
	}
	return " rebuild=" + t.rebuild.ID
}

// setRevision sets the revision, which people read in errors too.
func (t *Table) setRevision(columns []expr.Column) {
	text := fmt.Appendf(nil, "v1 source=%s %s%s", t.Source, t.keyPart(), t.versionPart())
	for _, join := range t.Joins {
		text = fmt.Appendf(text, " join=%s[%s] as %q", join.Table.Name, join.Key, join.As)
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
	if t.baseRevision = string(text); len(text) > most {
		t.baseRevision = strings.ToValidUTF8(t.baseRevision[:most], "") + "…" + digest(t.baseRevision)
	}
	t.Revision = t.baseRevision + t.rebuildSuffix()
}

func (t *Table) keyPart() string {
	text := fmt.Sprintf("key=[%s]", t.Key)
	if t.Format != format.JSON {
		text += " format=" + string(t.Format)
	}
	if t.KeyFormat != "" {
		text += " key_format=" + string(t.KeyFormat)
	}
	return text
}

func (t *Table) versionPart() string {
	if t.Version == nil {
		return ""
	}
	return fmt.Sprintf(" version=[%s]", t.Version)
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:12])
}
