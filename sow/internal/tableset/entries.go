package tableset

import (
	"cmp"
	"context"
	"iter"
	"slices"

	"go.uber.org/zap"

	"penstock/internal/gate/copies"
	"penstock/internal/gate/filters"
	"penstock/internal/job"
	"penstock/sow/internal/catalog"
	"penstock/sow/internal/define"
	"penstock/sow/internal/fetch"
	"penstock/sow/internal/indexer"
	"penstock/sow/internal/maintain"
)

// Entry is one table.
type Entry struct {
	// Table is the definition that the rows follow. It is an earlier one than Wanted until a change has been made.
	Table, Wanted *define.Table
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
	running := s.compileRunning(tables)
	for i, wanted := range tables {
		t := cmp.Or(running[wanted.Name], wanted)
		e := Entry{Table: t, Wanted: wanted, Invalid: invalid[t.Name], AtRunTime: i >= len(s.config)}
		if e.Invalid == nil {
			e.Maintainer = s.newMaintainer(t, wanted)
			e.Indexer = s.indexerFor(t)
			e.notHeld = s.whyNotHeld(t)
		}
		entries[t.Name] = e
	}
	for name, cause := range invalid {
		if _, compiled := entries[name]; !compiled {
			def := s.catalog.Definitions[name]
			def.Name = name
			t := &define.Table{Name: name, Definition: def}
			entries[name] = Entry{Table: t, Wanted: t, AtRunTime: true, Invalid: cause}
		}
	}
	var owned, edited []string
	var defs []define.Definition
	filtered := map[string]filters.Table{}
	for name, e := range entries {
		filtered[name] = FilterTable(e.Table, s.host.Registry)
		// The rows are as closed as the sources of both.
		if defs = append(defs, e.Table.Definition); e.Table.Revision != e.Wanted.Revision {
			defs = append(defs, e.Wanted.Definition)
		}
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
	s.host.Filters.SetTables(filtered)
	s.entries = entries
	s.advertise(entries)
	s.snapshots.Serve(topics)
	s.host.Fetches.Register(owner, append(edited, owned...)...)
	s.host.Cluster.Own(owner, owned...)
	s.host.Jobs.Configure(owner, jobs)
	s.outdate()
	s.edition, s.outdate = context.WithCancel(context.Background())
	s.changed.Send()
}

// Copies lists the topics that hold records of others.
func Copies(defs iter.Seq[define.Definition]) (all []copies.Copy) {
	for def := range defs {
		all = append(all, copies.Of(def.Writes(), def.InputNames()...)...)
	}
	return all
}

// newMaintainer gives nil for a table that is indexed in place. It needs mu.
func (s *Set) newMaintainer(t, wanted *define.Table) *maintain.Maintainer {
	if !t.Maintained() {
		return nil
	}
	m := s.maintainerOf(t)
	m.Metrics = s.counters.of(t.Name)
	m.Current = func() bool {
		s.refresh(t.Name)
		now, found := s.Entries()[t.Name]
		return found && now.Table.Revision == t.Revision && now.Wanted.Revision == wanted.Revision
	}
	// One view becomes another by itself, once its inputs have changed.
	if t.Revision != wanted.Revision && (t.Kind == define.Sourced || wanted.Kind == define.Sourced) {
		m.Next, m.GiveUp = s.maintainerOf(wanted), func() { s.giveUp(wanted) }
		m.Next.Metrics = m.Metrics
	}
	return m
}

// maintainerOf needs mu.
func (s *Set) maintainerOf(t *define.Table) *maintain.Maintainer {
	return &maintain.Maintainer{Table: t, Cluster: s.host.Cluster, Jobs: s.host.Jobs, Registry: s.host.Registry, Budget: &s.Budget, Disk: s.disk}
}

// indexerFor keeps the table's indexer, and so its readers, unless the rows are now to be read in another way. It needs mu.
func (s *Set) indexerFor(t *define.Table) *indexer.Indexer {
	if s.whyNotHeld(t) != nil {
		return nil
	}
	settings := indexer.Settings{Limit: t.MaxMemoryBytes, Indexes: t.Indexes, OnDisk: t.OnDisk, Values: t.Values(s.host.Registry)}
	if before := s.entries[t.Name]; before.Indexer != nil && before.Table.IsReadLike(t) {
		before.Indexer.Configure(settings)
		return before.Indexer
	}
	config := indexer.Config{
		Name: t.Name, Settings: settings, Budget: &s.Budget, Cluster: s.host.Cluster, Logger: s.host.Logger.With(zap.String("table", t.Name)),
		Keys: t.StoredKeys(s.host.Registry), Disk: s.disk,
	}
	if t.Maintained() {
		config.AwaitMaintainer = s.withLatest(t, (*maintain.Maintainer).Await)
		config.AwaitBuilt = s.withLatest(t, (*maintain.Maintainer).AwaitBuilt)
	}
	return indexer.New(config)
}

// withLatest waits with the table's maintainer as it is at the time. The wait fails if the entries change meanwhile.
func (s *Set) withLatest(t *define.Table, await func(*maintain.Maintainer, context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		// The definition may just have been changed through another proxy.
		if _, err := s.host.Control.Sync(ctx); err != nil {
			return err
		}
		s.Entries()
		s.mu.Lock()
		e, edition := s.entries[t.Name], s.edition
		s.mu.Unlock()
		if e.Maintainer == nil || !e.Table.IsReadLike(t) {
			return indexer.ErrRebuilt
		}
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(edition, cancel)()
		return await(e.Maintainer, ctx)
	}
}
