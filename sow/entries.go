package sow

import (
	"context"

	"go.uber.org/zap"

	"penstock/internal/job"
	"penstock/sow/internal/catalog"
	"penstock/sow/internal/define"
	"penstock/sow/internal/fetch"
	"penstock/sow/internal/indexer"
	"penstock/sow/internal/maintain"
)

// entry is one table.
type entry struct {
	*define.Table
	atRunTime bool
	// misfit says why the definition cannot be used. Table then has little but a name.
	misfit     error
	maintainer *maintain.Maintainer // nil if indexed in place
	rows       *indexer.Indexer     // nil if this proxy holds no tables
}

// current gives the tables as of the control log's latest state.
func (m *Manager) current() map[string]entry {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.refresh()
	return m.entries
}

// refresh needs mu.
func (m *Manager) refresh() {
	if state := m.deps.Control.State(); !m.catalog.IsCurrent(state) {
		m.catalog = catalog.Read(state)
		m.arrange()
	}
}

// arrange needs mu.
func (m *Manager) arrange() {
	tables, misfits := m.catalog.Compile(m.config)
	entries, topics := map[string]entry{}, map[string]fetch.Topic{}
	var jobs []job.Spec
	for _, t := range tables {
		if misfits[t.Name] == nil {
			entries[t.Name] = m.newEntry(t)
		} else {
			entries[t.Name] = entry{Table: t, atRunTime: !m.config.defines(t.Name), misfit: misfits[t.Name]}
		}
	}
	for name, cause := range misfits {
		if _, compiled := entries[name]; !compiled {
			rule := m.catalog.Rules[name]
			rule.Name = name
			entries[name] = entry{Table: &define.Table{Name: name, Rule: rule}, atRunTime: true, misfit: cause}
		}
	}
	var owned, edited []string
	for name, e := range entries {
		owned, edited = append(owned, e.Rule.Writes()...), append(edited, name)
		if e.rows != nil {
			topics[name] = fetch.Topic{Table: e.rows, Maintained: e.maintainer != nil}
		}
		if e.maintainer != nil {
			jobs = append(jobs, e.maintainer.Spec())
		}
	}
	for name := range m.entries {
		if entries[name].maintainer == nil {
			m.metrics.forget(name)
		}
	}
	m.entries = entries
	m.snapshots.Serve(topics)
	m.deps.Fetches.Register(feature, append(edited, owned...)...)
	m.deps.Cluster.Own(feature, owned...)
	m.deps.Jobs.Configure(feature, jobs)
	m.changed.Send()
}

func (m *Manager) newEntry(t *define.Table) entry {
	e := entry{Table: t, atRunTime: !m.config.defines(t.Name)}
	config := indexer.Config{
		Name: t.Name, Limit: t.MaxMemoryBytes, Budget: &m.budget, Cluster: m.deps.Cluster, Logger: m.deps.Logger.With(zap.String("table", t.Name)),
		Keys: m.keysOf(t),
	}
	if t.Maintained() {
		current := func() bool {
			now, found := m.current()[t.Name]
			return found && now.Revision == t.Revision
		}
		e.maintainer = &maintain.Maintainer{
			Table: t, Cluster: m.deps.Cluster, Jobs: m.deps.Jobs, Registry: m.deps.Registry, Budget: &m.budget, Current: current,
			Metrics: m.metrics.of(t.Name),
		}
		ifCurrent := func(await func(context.Context) error) func(context.Context) error {
			return func(ctx context.Context) error {
				// The definition may just have been changed through another proxy.
				if _, err := m.deps.Control.Sync(ctx); err != nil {
					return err
				}
				if !current() {
					return indexer.ErrRebuilt
				}
				return await(ctx)
			}
		}
		config.AwaitMaintainer = ifCurrent(func(ctx context.Context) error { return m.deps.Jobs.Await(ctx, t.Job()) })
		config.AwaitBuilt = ifCurrent(e.maintainer.AwaitBuilt)
	}
	if before := m.entries[t.Name]; before.rows != nil && before.Revision == t.Revision {
		e.rows = before.rows
		e.rows.SetLimit(t.MaxMemoryBytes)
	} else if m.deps.HoldsTables {
		e.rows = indexer.New(config)
	}
	return e
}
