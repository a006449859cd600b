package edit

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/internal/kafka"
	"penstock/internal/setting"
	"penstock/sow/internal/catalog"
	"penstock/sow/internal/define"
	"penstock/sow/internal/failure"
)

// maxRunTimeTables bounds the catalog, which every proxy holds and compiles.
const maxRunTimeTables = 256

// compile compiles a definition among the other tables.
func (ed Editor) compile(stored *catalog.Catalog, tables entries, def define.Definition) (*define.Table, error) {
	if old, exists := tables[def.Name]; exists && !old.AtRunTime {
		return nil, failure.Conflictf("the table %s is in the config file; change it there", def.Name)
	}
	if _, exists := stored.Definitions[def.Name]; !exists && len(stored.Definitions) >= maxRunTimeTables {
		return nil, failure.Conflictf("%d tables have been defined at run time, which is the most; drop one", maxRunTimeTables)
	}
	defs := []define.Definition{def}
	for _, name := range slices.Sorted(maps.Keys(tables)) {
		if e := tables[name]; name != def.Name && e.Invalid == nil {
			defs = append(defs, e.Wanted.Definition)
		}
	}
	compiled, err := define.Compile(defs, nil)
	if err != nil {
		return nil, &failure.Parameter{Parameter: "the definition", Err: ed.explainMistake(err, defs)}
	}
	for _, other := range compiled[1:] {
		if other.Kind != tables[other.Name].Wanted.Kind {
			return nil, failure.Conflictf("%s reads %s as it is now; drop that first, or choose another name", ed.mention(other.Name), def.Name)
		}
	}
	if err := compiled[0].Definition.CheckRegistry(ed.Host.Registry.Configured()); err != nil {
		return nil, &failure.Parameter{Parameter: "the definition", Err: err}
	}
	return compiled[0], nil
}

// mention names a table only to a caller who may know of it.
func (ed Editor) mention(name string) string {
	if ed.Allow(define.Definition{Name: name}) != nil {
		return "another table"
	}
	return "the table " + name
}

// explainMistake words an error of compiling definitions, the first of which is the
// caller's, without the tables that the caller may not know of.
func (ed Editor) explainMistake(err error, defs []define.Definition) error {
	known := slices.DeleteFunc(slices.Clone(defs), func(def define.Definition) bool { return ed.Allow(define.Definition{Name: def.Name}) != nil })
	if len(known) < len(defs) {
		_, err = define.Compile(known, nil)
		if mistake, ok := errors.AsType[*setting.Error](err); !ok || mistake.Path[0] != 0 {
			return errors.New("it does not fit in with the other tables; a token for all topics is told why")
		}
	}
	return catalog.Explain(err, known, defs[0].Name)
}

// checkTopicsUnused keeps a definition from shutting producers out of a topic of theirs.
func (ed Editor) checkTopicsUnused(ctx context.Context, t *define.Table) error {
	for _, name := range t.Definition.Writes() {
		if ed.Host.Cluster.Owns(name) && ed.Tables.Entries()[t.Name].Invalid == nil {
			return failure.Conflictf("the topic %s belongs to Penstock already; name the table differently", name)
		}
		topic, err := ed.Host.Cluster.Describe(ctx, name)
		if errors.Is(err, kerr.UnknownTopicOrPartition) {
			continue
		}
		var ends []int64
		if err == nil {
			ends, err = ed.Host.Cluster.Offsets(ctx, topic, kafka.HighWatermark)
		}
		var configs map[string]string
		if err == nil {
			configs, err = ed.Host.Cluster.Configs(ctx, name)
		}
		if err != nil {
			return failure.Unavailablef("cannot tell whether the topic %s is in use: %w", name, err)
		}
		if slices.Max(ends) == 0 && (name == t.Errors || configs["cleanup.policy"] == "compact") {
			continue
		}
		progress, err := ed.Host.Jobs.Progress(ctx, t.Job())
		if err != nil {
			return failure.Unavailablef("cannot tell whether the topic %s is in use: %w", name, err)
		}
		if !progress.Wrote(topic) && (name == t.Name || progress.Format == 0) {
			return failure.Conflictf("the topic %s exists, and was not made for this table; name the table differently, or leave out source to index a topic in place", name)
		}
	}
	return nil
}
