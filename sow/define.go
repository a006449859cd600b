package sow

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/internal/control"
	"penstock/internal/kafka"
	"penstock/internal/setting"
	"penstock/sow/internal/catalog"
	"penstock/sow/internal/define"
	"penstock/sow/internal/failure"
	"penstock/sow/internal/maintain"
)

// maxRunTimeTables bounds the catalog, which every proxy holds and compiles.
const maxRunTimeTables = 256

// ParseRule reads a definition from a JSON object with the keys of the config file.
func ParseRule(text []byte) (Rule, error) { return define.Parse("the definition", text) }

// edition is the definitions at one moment.
type edition struct {
	config  Config
	catalog *catalog.Catalog
	entries map[string]entry
}

// edit stores the command that plan makes of the latest definitions, and asks it
// again if another change came first.
func (m *Manager) edit(ctx context.Context, plan func(edition) (control.Command, error)) error {
	var refusal error
	err := m.deps.Control.Edit(ctx, func(control.ProxyID, *control.State) (command control.Command, _ error) {
		command, refusal = plan(m.edition())
		return command, refusal
	})
	if err != nil && refusal == nil {
		return failure.Unavailablef("%w", err)
	}
	return err
}

func (m *Manager) edition() edition {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.refresh()
	return edition{m.config, m.catalog, m.entries}
}

// Define creates or changes a table on every proxy. allow has the last word on
// the new rule, and on the one that it replaces.
func (m *Manager) Define(ctx context.Context, rule Rule, allow func(Rule) error) (created bool, _ error) {
	if err := allow(rule); err != nil {
		return false, err
	}
	err := m.edit(ctx, func(now edition) (control.Command, error) {
		old, exists := now.entries[rule.Name]
		if created = !exists; exists {
			if err := allow(old.Rule); err != nil {
				return control.Command{}, err
			}
		}
		t, err := m.fit(now, rule, allow)
		if err == nil && t.Maintained() && old.maintainer == nil {
			err = m.checkUnclaimed(ctx, t)
		}
		return now.catalog.Define(rule), err
	})
	return created, err
}

// fit compiles a rule among the other tables.
func (m *Manager) fit(now edition, rule Rule, allow func(Rule) error) (*define.Table, error) {
	if now.config.defines(rule.Name) {
		return nil, failure.Conflictf("the table %s is in the config file; change it there", rule.Name)
	}
	if _, exists := now.catalog.Rules[rule.Name]; !exists && len(now.catalog.Rules) >= maxRunTimeTables {
		return nil, failure.Conflictf("%d tables have been defined at run time, which is the most; drop one", maxRunTimeTables)
	}
	rules := []Rule{rule}
	for _, name := range slices.Sorted(maps.Keys(now.entries)) {
		if e := now.entries[name]; name != rule.Name && e.misfit == nil {
			rules = append(rules, e.Rule)
		}
	}
	tables, err := define.Compile(rules, nil)
	if err != nil {
		return nil, &ParameterError{Parameter: "the definition", Err: explainMistake(err, rules, allow)}
	}
	for _, other := range tables[1:] {
		if other.Kind != now.entries[other.Name].Kind {
			return nil, failure.Conflictf("%s reads %s as it is now; drop that first, or choose another name", mention(other.Name, allow), rule.Name)
		}
	}
	if err := (Config{tables[0].Rule}).CheckFormats(); err != nil && !m.deps.Registry.Configured() {
		return nil, &ParameterError{Parameter: "the definition", Err: catalog.Explain(err, rules, rule.Name)}
	}
	return tables[0], nil
}

// mention names a table only to a caller who may know of it.
func mention(name string, allow func(Rule) error) string {
	if allow(Rule{Name: name}) != nil {
		return "another table"
	}
	return "the table " + name
}

// explainMistake words an error of compiling rules, the first of which is the
// caller's, without the tables that the caller may not know of.
func explainMistake(err error, rules []Rule, allow func(Rule) error) error {
	known := slices.DeleteFunc(slices.Clone(rules), func(rule Rule) bool { return allow(Rule{Name: rule.Name}) != nil })
	if len(known) < len(rules) {
		_, err = define.Compile(known, nil)
		if mistake, ok := errors.AsType[*setting.Error](err); !ok || mistake.Path[0] != 0 {
			return errors.New("it does not fit in with the other tables; a token for all topics is told why")
		}
	}
	return catalog.Explain(err, known, rules[0].Name)
}

// checkUnclaimed keeps a definition from shutting producers out of a topic of theirs.
func (m *Manager) checkUnclaimed(ctx context.Context, t *define.Table) error {
	for _, name := range t.Rule.Writes() {
		if m.deps.Cluster.Owns(name) && m.current()[t.Name].misfit == nil {
			return failure.Conflictf("the topic %s belongs to Penstock already; name the table differently", name)
		}
		topic, err := m.deps.Cluster.Describe(ctx, name)
		if errors.Is(err, kerr.UnknownTopicOrPartition) {
			continue
		}
		var ends []int64
		if err == nil {
			ends, err = m.deps.Cluster.Offsets(ctx, topic, kafka.HighWatermark)
		}
		var configs map[string]string
		if err == nil {
			configs, err = m.deps.Cluster.Configs(ctx, name)
		}
		if err != nil {
			return failure.Unavailablef("cannot tell whether the topic %s is in use: %w", name, err)
		}
		if slices.Max(ends) == 0 && (name == t.Errors || configs["cleanup.policy"] == "compact") {
			continue
		}
		progress, err := m.deps.Jobs.Progress(ctx, t.Job())
		if err != nil {
			return failure.Unavailablef("cannot tell whether the topic %s is in use: %w", name, err)
		}
		if !progress.Wrote(topic) && (name == t.Name || progress.Format == 0) {
			return failure.Conflictf("the topic %s exists, and was not made for this table; name the table differently, or leave out source to index a topic in place", name)
		}
	}
	return nil
}

// Drop forgets a table that was defined at run time. Its topics stay.
func (m *Manager) Drop(ctx context.Context, name string, allow func(Rule) error) error {
	if _, err := m.find(ctx, name, Current); err != nil {
		return err
	}
	return m.edit(ctx, func(now edition) (control.Command, error) {
		switch e, found := now.entries[name]; {
		case !found:
			return control.Command{}, ErrUnknownTable
		case allow(e.Rule) != nil:
			return control.Command{}, allow(e.Rule)
		case !e.atRunTime:
			return control.Command{}, failure.Conflictf("the table %s is in the config file; remove it there", name)
		}
		for _, other := range now.entries {
			if slices.ContainsFunc(other.Inputs(), func(input *define.Table) bool { return input.Name == name }) {
				return control.Command{}, failure.Conflictf("%s is made from %s; drop that first", mention(other.Name, allow), name)
			}
		}
		return now.catalog.Drop(name), nil
	})
}

// Rebuild has a table's rows made afresh from its source, and then those of its views.
func (m *Manager) Rebuild(ctx context.Context, name string, acceptLoss bool, allow func(Rule) error) error {
	if _, err := m.find(ctx, name, Current); err != nil {
		return err
	}
	return m.edit(ctx, func(now edition) (control.Command, error) {
		e, found := now.entries[name]
		switch {
		case !found:
			return control.Command{}, ErrUnknownTable
		case allow(e.Rule) != nil:
			return control.Command{}, allow(e.Rule)
		case e.misfit != nil:
			return control.Command{}, &TableError{Table: name, Err: e.misfit}
		case e.maintainer == nil:
			return control.Command{}, failure.Conflictf("the table %s is indexed in place, so there is nothing to rebuild it from", name)
		case acceptLoss:
			return now.catalog.Rebuild(e.Table, true), nil
		}
		return now.catalog.Rebuild(e.Table, false), m.checkLoss(ctx, e)
	})
}

func (m *Manager) checkLoss(ctx context.Context, e entry) error {
	sources, err := m.deps.Jobs.Sources(ctx, e.maintainer.Spec())
	if err != nil {
		return &TableError{Table: e.Name, Err: err}
	}
	progress, err := m.deps.Jobs.Progress(ctx, e.Job())
	if err == nil {
		err = e.maintainer.CheckLoss(ctx, sources, progress)
	}
	if _, lossy := errors.AsType[*maintain.LossError](err); lossy {
		return failure.Conflictf("%w; to go on all the same, use --accept-loss, or accept_loss in the API", err)
	} else if err != nil {
		return &TableError{Table: e.Name, Err: err}
	}
	return nil
}
