package define

import (
	"regexp"
	"slices"
	"strings"

	"penstock/internal/expr"
	"penstock/internal/format"
	"penstock/internal/setting"
)

// These read the revisions that setRevision writes.
var (
	revisionParts = regexp.MustCompile(`(?s)^v1 source=(\S+) (.*?)( rebuild=\w+)?$`)
	viewRevision  = regexp.MustCompile(`^key=\[\]( format=\w+)? (join=|filter=|group_by=|"|on=)`)
	ownKeys       = regexp.MustCompile(`^key=\[\]( format=\w+)?( version=|$)`)
)

// Change is how a table differs from an earlier revision. What a revision does not show counts as changed.
type Change struct {
	// Source is the earlier one.
	Source string
	// Key is about all that a row's key is made from, the formats too. Glob is set if only one of the sources is one.
	Key, Version, Glob bool
	// HadOwnKeys is set if the rows have their records' keys, byte for byte, and HadVersion if they have versions.
	HadOwnKeys, HadVersion bool
	// FromView is set if the earlier revision is a view's.
	FromView bool
}

// ChangeFrom accepts any text.
func (t *Table) ChangeFrom(previous string) Change {
	parts := revisionParts.FindStringSubmatch(previous)
	if parts == nil {
		return Change{Key: true, Version: true}
	}
	c := Change{
		Source: parts[1], Glob: setting.Pattern(parts[1]).IsGlob() != t.Source.IsGlob(),
		FromView: viewRevision.MatchString(parts[2]), HadOwnKeys: ownKeys.MatchString(parts[2]), HadVersion: strings.Contains(parts[2], " version=["),
	}
	if !t.HasBaseRevision(previous) {
		rest, same := strings.CutPrefix(parts[2], t.keyPart())
		c.Key = !same || rest != "" && !strings.HasPrefix(rest, " version=[")
		c.Version = c.Key || rest != t.versionPart()
	}
	return c
}

// NeedsOwnKey reports whether a row's key depends on its record's.
func (t *Table) NeedsOwnKey() bool {
	return len(t.Key) == 0 || slices.ContainsFunc(t.Key, func(part *expr.Expr) bool { return part.Uses().Metadata && strings.Contains(part.String(), "KEY()") })
}

// IsReadLike reports whether a reader of one table's topic would read it in the same way for the other.
func (t *Table) IsReadLike(other *Table) bool {
	if !t.Maintained() || !other.Maintained() {
		return t.Revision == other.Revision
	}
	return t.Format == other.Format && (t.Format == format.JSON || t.FirstTopic() == other.FirstTopic())
}

// WithSettingsOf replaces all that does not decide the rows.
func (d Definition) WithSettingsOf(other Definition) Definition {
	d.Name, d.TTL, d.Conflate, d.History = other.Name, other.TTL, other.Conflate, other.History
	d.Index, d.Storage, d.MaxMemoryBytes = other.Index, other.Storage, other.MaxMemoryBytes
	return d
}
