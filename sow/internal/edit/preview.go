package edit

import (
	"context"

	"penstock/sow/internal/define"
	"penstock/sow/internal/failure"
	"penstock/sow/internal/maintain/draft"
	"penstock/sow/internal/tableset"
)

// PreviewRebuild counts what Rebuild would do, with any change of definition that has yet to be made.
func (ed Editor) PreviewRebuild(ctx context.Context, name string) (draft.Counts, error) {
	ed.Tables.SyncCatalog(ctx)
	e, err := ed.Tables.Find(ctx, name, tableset.Local)
	if err == nil {
		err = ed.Allow(e.Wanted.Definition)
	}
	if err == nil {
		err = checkRebuildable(e)
	}
	if err != nil {
		return draft.Counts{}, err
	}
	return ed.Tables.Preview(ctx, e.Wanted)
}

// PreviewDefine counts what Define would do, and refuses what that would.
func (ed Editor) PreviewDefine(ctx context.Context, def define.Definition) (draft.Counts, error) {
	if err := ed.Allow(def); err != nil {
		return draft.Counts{}, err
	}
	ed.Tables.SyncCatalog(ctx)
	stored, tables := ed.Tables.Catalog()
	t, err := ed.admit(ctx, stored, tables, def)
	if err != nil {
		return draft.Counts{}, err
	} else if !t.Maintained() {
		return draft.Counts{}, failure.Conflictf("the table %s would be indexed in place, so no row would be written; leave out dry_run", t.Name)
	}
	counts, err := ed.Tables.Preview(ctx, t)
	// With only other settings there is no rebuild, though a shorter ttl removes rows.
	if old, exists := tables[t.Name]; exists && old.Maintainer != nil && old.Table.Kind == define.Sourced && t.HasBaseRevision(old.Table.Revision) {
		counts.Added, counts.Changed, counts.Rejected = 0, 0, 0
	}
	return counts, err
}
