package sow

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"penstock/sow/internal/define"
	"penstock/sow/internal/indexer"
	"penstock/sow/internal/maintain/sourced"
)

const notHeld indexer.State = "not_held"

var errNotHeld = errors.New("this proxy holds no tables; ask one that has tables among its cluster.roles")

// Status is how a table stands on this proxy.
type Status struct {
	Name   string   `json:"name"`
	Kind   string   `json:"kind,omitempty"`
	Source string   `json:"source,omitempty"`
	Key    []string `json:"key,omitempty"`
	// DefinedIn is "config" or "api".
	DefinedIn  string `json:"defined_in"`
	Definition *Rule  `json:"definition,omitempty"`
	State      string `json:"state"`
	// Reason says why the table is not ready, or why its maintainer is failing.
	Reason         string `json:"reason,omitempty"`
	Rows           int    `json:"rows"`
	MemoryBytes    int64  `json:"memory_bytes"`
	MaxMemoryBytes int64  `json:"max_memory_bytes"`
	// Counts is set for a table that is made from topics, on a proxy that holds it.
	*sourced.Counts
	// Origins lists the names and globs that the rows come from, through any
	// number of views. Reason may speak of each.
	Origins []string `json:"-"`
}

// List describes the tables in the order of their names.
func (m *Manager) List() []Status {
	entries := m.current()
	list := make([]Status, 0, len(entries))
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		list = append(list, m.status(entries, name))
	}
	return list
}

// Status describes one table.
func (m *Manager) Status(name string) (_ Status, found bool) {
	entries := m.current()
	if _, found = entries[name]; !found {
		return Status{}, false
	}
	return m.status(entries, name), true
}

func (m *Manager) status(entries map[string]entry, name string) Status {
	e := entries[name]
	status := Status{
		Name: name, Kind: string(e.Kind), Source: string(e.Rule.Source), Key: e.Rule.Key, DefinedIn: "config", Definition: &e.Rule,
		MaxMemoryBytes: e.MaxMemoryBytes, Origins: e.Rule.Names(),
	}
	for i := 0; i < len(status.Origins); i++ {
		if input, found := entries[status.Origins[i]]; found {
			known := func(origin string) bool { return slices.Contains(status.Origins, origin) }
			status.Origins = append(status.Origins, slices.DeleteFunc(input.Rule.Names(), known)...)
		}
	}
	if e.atRunTime {
		status.DefinedIn = "api"
	}
	if e.rows != nil {
		status.Rows, status.MemoryBytes = e.rows.Size()
	}
	if e.Kind == define.Sourced && e.rows != nil {
		status.Counts = new(sourced.CountsOf(m.deps.Jobs.Known(e.Job())))
	}
	state, reason := m.state(e)
	if status.State = string(state); reason != nil {
		status.Reason = reason.Error()
	}
	return status
}

func (m *Manager) state(e entry) (state indexer.State, reason error) {
	if e.misfit != nil {
		return indexer.Blocked, e.misfit
	}
	if state, reason = notHeld, errNotHeld; e.rows != nil {
		state, reason = e.rows.State()
	}
	switch stopped, failure := m.maintainerFailure(e); {
	case failure == nil || state == indexer.Stopped:
		return state, reason
	case stopped:
		return indexer.Stopped, failure
	case state == indexer.Loading:
		return indexer.Blocked, failure
	default:
		return state, failure
	}
}

// maintainerFailure says what keeps a table from following its source, if
// anything does, and whether that lasts until an operator acts.
func (m *Manager) maintainerFailure(e entry) (stopped bool, failure error) {
	if e.maintainer == nil {
		return false, nil
	}
	switch job := m.deps.Jobs.StatusOf(e.Job()); {
	case job.Stopped:
		return true, fmt.Errorf("%w: %s", indexer.ErrStopped, job.Error)
	case job.Error != "":
		return false, fmt.Errorf("its maintainer is failing: %s", job.Error)
	}
	for _, input := range e.Inputs() {
		if stopped, failure := m.maintainerFailure(m.current()[input.Name]); failure != nil {
			return stopped, fmt.Errorf("it is made from %s: %w", input.Name, failure)
		}
	}
	return false, nil
}
