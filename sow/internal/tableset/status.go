package tableset

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"penstock/sow/internal/define"
	"penstock/sow/internal/index"
	"penstock/sow/internal/indexer"
	"penstock/sow/internal/maintain/sourced"
)

// NotHeld is the state of a table whose rows this proxy does not keep.
const NotHeld indexer.State = "not_held"

// Status describes a table on this proxy.
type Status struct {
	Name   string   `json:"name"`
	Kind   string   `json:"kind,omitempty"`
	Source string   `json:"source,omitempty"`
	Key    []string `json:"key,omitempty"`
	// DefinedIn is "config" or "api".
	DefinedIn  string             `json:"defined_in"`
	Definition *define.Definition `json:"definition,omitempty"`
	State      string             `json:"state"`
	// Reason says why the table is not ready, or why its maintainer is failing.
	Reason         string `json:"reason,omitempty"`
	Rows           int    `json:"rows"`
	MemoryBytes    int64  `json:"memory_bytes"`
	MaxMemoryBytes int64  `json:"max_memory_bytes"`
	// Storage is memory or disk.
	Storage   define.Storage `json:"storage"`
	DiskBytes int64          `json:"disk_bytes,omitempty"`
	Indexes   []index.Status `json:"indexes,omitempty"`
	// Change is set until the rows follow Definition. Reason then says more, unless something is wrong.
	Change *Change `json:"change,omitempty"`
	// HeldBy is set for a table that this proxy does not hold.
	HeldBy Holders `json:"held_by,omitempty"`
	// Counts is set for a table that is made from topics, on a proxy that holds it.
	*sourced.Counts
	// AllInputs lists the names and globs that the rows come from, through any
	// number of views. Reason may speak of each.
	AllInputs []string `json:"-"`
}

// List describes the tables in the order of their names.
func (s *Set) List() []Status {
	entries := s.Entries()
	list := make([]Status, 0, len(entries))
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		list = append(list, s.status(entries, name))
	}
	return list
}

// Status describes one table.
func (s *Set) Status(name string) (_ Status, found bool) {
	entries := s.Entries()
	if _, found = entries[name]; !found {
		return Status{}, false
	}
	return s.status(entries, name), true
}

func (s *Set) status(entries map[string]Entry, name string) Status {
	e := entries[name]
	def := &e.Wanted.Definition
	status := Status{
		Name: name, Kind: string(e.Wanted.Kind), Source: string(def.Source), Key: def.Key, DefinedIn: "config", Definition: def,
		MaxMemoryBytes: e.Table.MaxMemoryBytes, Storage: cmp.Or(def.Storage, define.Memory), AllInputs: e.inputNames(),
	}
	for i := 0; i < len(status.AllInputs); i++ {
		if input, found := entries[status.AllInputs[i]]; found {
			known := func(inputName string) bool { return slices.Contains(status.AllInputs, inputName) }
			status.AllInputs = append(status.AllInputs, slices.DeleteFunc(input.inputNames(), known)...)
		}
	}
	if e.AtRunTime {
		status.DefinedIn = "api"
	}
	if e.Indexer != nil {
		rows := e.Indexer.Index()
		status.Rows, status.MemoryBytes = rows.Size()
		if status.Indexes = rows.Indexes(); rows.Disk() != nil {
			status.DiskBytes = rows.Disk().Size()
		}
	}
	if e.notHeld != nil {
		status.HeldBy = s.holdersOf(name)
	}
	if e.Table.Kind == define.Sourced && e.Indexer != nil {
		status.Counts = new(sourced.CountsOf(s.host.Jobs.Known(e.Table.Job())))
	}
	state, reason := s.state(e)
	if change, why := s.changeOf(entries, e); change != nil {
		status.Change, reason = change, cmp.Or(reason, why)
	}
	if status.State = string(state); reason != nil {
		status.Reason = reason.Error()
	}
	return status
}

func (s *Set) state(e Entry) (state indexer.State, reason error) {
	if e.Invalid != nil {
		return indexer.Blocked, e.Invalid
	}
	if e.Indexer != nil {
		state, reason = e.Indexer.State()
	} else {
		state, reason = NotHeld, fmt.Errorf("%w; %s", e.notHeld, s.holdersOf(e.Table.Name))
	}
	switch stopped, cause := s.maintainerFailure(e); {
	case cause == nil || state == indexer.Stopped:
		return state, reason
	case stopped:
		return indexer.Stopped, cause
	case state == NotHeld:
		return state, fmt.Errorf("%w; %w", reason, cause)
	case state == indexer.Loading:
		return indexer.Blocked, cause
	default:
		return state, cause
	}
}

// maintainerFailure says what keeps a table from following its source, if
// anything does, and whether that lasts until an operator acts.
func (s *Set) maintainerFailure(e Entry) (stopped bool, cause error) {
	if e.Maintainer == nil {
		return false, nil
	}
	switch job := s.host.Jobs.StatusOf(e.Table.Job()); {
	case job.Stopped:
		return true, fmt.Errorf("%w: %s", indexer.ErrStopped, job.Error)
	case job.Error != "":
		return false, fmt.Errorf("its maintainer is failing: %s", job.Error)
	}
	for _, input := range e.Table.Inputs() {
		if stopped, cause := s.maintainerFailure(s.Entries()[input.Name]); cause != nil {
			return stopped, fmt.Errorf("it is made from %s: %w", input.Name, cause)
		}
	}
	return false, nil
}
