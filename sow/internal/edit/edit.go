// Package edit defines, drops and rebuilds tables at run time. It checks each change against
// the other tables and the cluster, and stores it in the catalog. Any goroutine may use an Editor.
package edit

import (
	"context"
	"slices"

	"penstock/feature"
	"penstock/internal/control"
	"penstock/sow/internal/catalog"
	"penstock/sow/internal/define"
	"penstock/sow/internal/failure"
	"penstock/sow/internal/maintain"
	"penstock/sow/internal/tableset"
)

// Editor makes the changes of one caller.
type Editor struct {
	Host   *feature.Host
	Tables *tableset.Set
	// Allow refuses a definition that the caller may not make, change or know of.
	Allow func(define.Definition) error
	// AllowSource refuses a source that the maintainer would have to create, and the caller may not.
	AllowSource func(topic string) error
}

// entries is the tables by name.
type entries map[string]tableset.Entry

// edit stores the command that plan makes of the latest definitions, and asks it
// again if another change came first.
func (ed Editor) edit(ctx context.Context, plan func(*catalog.Catalog, entries) (control.Command, error)) error {
	var refusal error
	err := ed.Host.Control.Edit(ctx, func(control.ProxyID, *control.State) (command control.Command, _ error) {
		command, refusal = plan(ed.Tables.Catalog())
		return command, refusal
	})
	if err != nil && refusal == nil {
		return failure.Unavailablef("%w", err)
	}
	return err
}

// Define creates or changes a table on every proxy. Allow must accept both the
// new definition and the one that it replaces.
func (ed Editor) Define(ctx context.Context, def define.Definition) (created bool, _ error) {
	if err := ed.Allow(def); err != nil {
		return false, err
	}
	err := ed.edit(ctx, func(stored *catalog.Catalog, tables entries) (control.Command, error) {
		_, exists := tables[def.Name]
		created = !exists
		_, err := ed.admit(ctx, stored, tables, def)
		return stored.Define(def), err
	})
	return created, err
}

// admit compiles a definition that the caller may make.
func (ed Editor) admit(ctx context.Context, stored *catalog.Catalog, tables entries, def define.Definition) (*define.Table, error) {
	old, exists := tables[def.Name]
	if exists {
		if err := ed.Allow(old.Wanted.Definition); err != nil {
			return nil, err
		}
	}
	// Again, since an input may have proved to be a table, which is as closed as its own source.
	if err := ed.Allow(def); err != nil {
		return nil, err
	}
	t, err := ed.compile(stored, tables, def)
	if err == nil && t.NamedSource() != "" {
		err = ed.AllowSource(t.NamedSource())
	}
	if err == nil && t.Maintained() && old.Maintainer == nil {
		err = ed.checkTopicsUnused(ctx, t)
	}
	return t, err
}

// editTable is edit for a table that must exist, and that the caller may change.
func (ed Editor) editTable(ctx context.Context, name string, plan func(*catalog.Catalog, entries) (control.Command, error)) error {
	if _, err := ed.Tables.Find(ctx, name, tableset.Current); err != nil {
		return err
	}
	return ed.edit(ctx, func(stored *catalog.Catalog, tables entries) (control.Command, error) {
		if _, found := tables[name]; !found {
			return control.Command{}, failure.ErrUnknownTable
		} else if err := ed.Allow(tables[name].Wanted.Definition); err != nil {
			return control.Command{}, err
		}
		return plan(stored, tables)
	})
}

// Drop forgets a table that was defined at run time. Its topics stay.
func (ed Editor) Drop(ctx context.Context, name string) error {
	return ed.editTable(ctx, name, func(stored *catalog.Catalog, tables entries) (control.Command, error) {
		if !tables[name].AtRunTime {
			return control.Command{}, failure.Conflictf("the table %s is in the config file; remove it there", name)
		}
		for _, other := range tables {
			if slices.ContainsFunc(other.Wanted.Inputs(), func(input *define.Table) bool { return input.Name == name }) {
				return control.Command{}, failure.Conflictf("%s is made from %s; drop that first", ed.mention(other.Table.Name), name)
			}
		}
		return stored.Drop(name), nil
	})
}

// Rebuild has a table's rows made afresh, and the differences written.
func (ed Editor) Rebuild(ctx context.Context, name string, acceptLoss bool) error {
	// A change that is held for its loss would only be held again, unless the rows have changed since.
	if status, _ := ed.Tables.Status(name); !acceptLoss && status.Change != nil && status.Change.Lost > 0 {
		if counts, err := ed.PreviewRebuild(ctx, name); err != nil {
			return err
		} else if counts.Lost > 0 {
			return failure.Conflictf("%w; to go on all the same, use --accept-loss, or accept_loss in the API", &maintain.LossError{Counts: counts})
		}
	}
	return ed.editTable(ctx, name, func(stored *catalog.Catalog, tables entries) (control.Command, error) {
		if err := checkRebuildable(tables[name]); err != nil {
			return control.Command{}, err
		}
		return stored.Rebuild(tables[name].Wanted, acceptLoss), nil
	})
}

func checkRebuildable(e tableset.Entry) error {
	switch {
	case e.Invalid != nil:
		return &failure.Unreadable{Table: e.Table.Name, Err: e.Invalid}
	case e.Maintainer == nil:
		return failure.Conflictf("the table %s is indexed in place, so there is nothing to rebuild it from", e.Table.Name)
	}
	return nil
}
