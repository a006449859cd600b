package tableset

import (
	"context"
	"iter"
	"slices"

	"go.uber.org/zap"

	"penstock/internal/gate/copies"
	"penstock/internal/job"
	"penstock/sow/internal/catalog"
	"penstock/sow/internal/define"
	"penstock/sow/internal/fetch"
	"penstock/sow/internal/indexer"
	"penstock/sow/internal/maintain"
)

// Entry is one table.
type Entry struct {
	Table *define.Table
	// AtRunTime is false for a table of the config.
	AtRunTime bool
	// Invalid says why the definition cannot be used. Table then has little but a name.
	Invalid    error
	Maintainer *maintain.Maintainer // nil if indexed in place
	Indexer    *indexer.Indexer     // nil if this proxy does not hold the table
	notHeld    error
}

// Entries gives the tables as of the control log's latest state. The map is for reading only.
func (s *Set) Entries() map[string]Entry {
	_, entries := s.Catalog()
	return entries
}

// Catalog is Entries with the catalog that they were made from.
func (s *Set) Catalog() (*catalog.Catalog, map[string]Entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if state := s.host.Control.State(); !s.catalog.IsCurrent(state) {
		s.catalog = catalog.Read(state)
		s.update()
	}
	return s.catalog, s.entries
}

// update makes the entries from the config and the catalog. It needs mu.
func (s *Set) update() {
	tables, invalid := s.catalog.Compile(s.config)
	entries, topics := map[string]Entry{}, map[string]fetch.Topic{}
	var jobs []job.Spec
	for i, t := range tables {
		e := Entry{Table: t, Invalid: invalid[t.Name], AtRunTime: i >= len(s.config)}
		if e.Invalid == nil {
			e.Maintainer, e.Indexer = s.newWorkers(t)
			e.notHeld = s.whyNotHeld(t)
		}
		entries[t.Name] = e
	}
	for name, cause := range invalid {
		if _, compiled := entries[name]; !compiled {
			def := s.catalog.Definitions[name]
			def.Name = name
			entries[name] = Entry{Table: &define.Table{Name: name, Definition: def}, AtRunTime: true, Invalid: cause}
		}
	}
	var owned, edited []string
	var defs []define.Definition
	for name, e := range entries {
		defs = append(defs, e.Table.Definition)
		owned, edited = append(owned, e.Table.Definition.Writes()...), append(edited, name)
		if e.Indexer != nil {
			topics[name] = fetch.Topic{Table: e.Indexer, Maintained: e.Maintainer != nil}
		}
		if e.Maintainer != nil {
			spec := e.Maintainer.Spec()
			spec.Elsewhere = s.lacksDisk(e.Table)
			jobs = append(jobs, spec)
		}
	}
	for name := range s.entries {
		if entries[name].Maintainer == nil {
			s.counters.forget(name)
		}
	}
	// The log's state is ahead of its listeners, and whoever finds a table must find it guarded.
	s.host.Copies.Register(owner, Copies(slices.Values(defs)))
	s.entries = entries
	s.advertise(entries)
	s.snapshots.Serve(topics)
	s.host.Fetches.Register(owner, append(edited, owned...)...)
	s.host.Cluster.Own(owner, owned...)
	s.host.Jobs.Configure(owner, jobs)
	s.changed.Send()
}

// Copies lists the topics that hold records of others.
func Copies(defs iter.Seq[define.Definition]) (all []copies.Copy) {
	for def := range defs {
		all = append(all, copies.Of(def.Writes(), def.InputNames()...)...)
	}
	return all
}

// newWorkers makes a table's maintainer and indexer. It keeps the old indexer
// if the revision is the same. It needs mu.
func (s *Set) newWorkers(t *define.Table) (maintainer *maintain.Maintainer, _ *indexer.Indexer) {
	settings := indexer.Settings{Limit: t.MaxMemoryBytes, Indexes: t.Indexes, OnDisk: t.OnDisk, Values: t.Values(s.host.Registry)}
	config := indexer.Config{
		Name: t.Name, Settings: settings, Budget: &s.Budget, Cluster: s.host.Cluster, Logger: s.host.Logger.With(zap.String("table", t.Name)),
		Keys: t.StoredKeys(s.host.Registry), Disk: s.disk,
	}
	if t.Maintained() {
		current := func() bool {
			now, found := s.Entries()[t.Name]
			return found && now.Table.Revision == t.Revision
		}
		maintainer = &maintain.Maintainer{
			Table: t, Cluster: s.host.Cluster, Jobs: s.host.Jobs, Registry: s.host.Registry, Budget: &s.Budget, Current: current,
			Metrics: s.counters.of(t.Name), Disk: s.disk,
		}
		ifCurrent := func(await func(context.Context) error) func(context.Context) error {
			return func(ctx context.Context) error {
				// The definition may just have been changed through another proxy.
				if _, err := s.host.Control.Sync(ctx); err != nil {
					return err
				}
				if !current() {
					return indexer.ErrRebuilt
				}
				return await(ctx)
			}
		}
		config.AwaitMaintainer = ifCurrent(func(ctx context.Context) error { return s.host.Jobs.Await(ctx, t.Job()) })
		config.AwaitBuilt = ifCurrent(maintainer.AwaitBuilt)
	}
	if s.whyNotHeld(t) != nil {
		return maintainer, nil
	}
	if before := s.entries[t.Name]; before.Indexer != nil && before.Table.Revision == t.Revision {
		before.Indexer.Configure(settings)
		return maintainer, before.Indexer
	}
	return maintainer, indexer.New(config)
}
