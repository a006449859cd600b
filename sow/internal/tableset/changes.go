package tableset

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"penstock/internal/job"
	"penstock/internal/setting"
	"penstock/internal/wake"
	"penstock/sow/internal/define"
	"penstock/sow/internal/failure"
	"penstock/sow/internal/maintain"
	"penstock/sow/internal/maintain/draft"
)

// The states of a Change.
const (
	// CatchingUp is for a new definition that is being read in.
	CatchingUp = "catching_up"
	// Waiting is for a view that is on a table which has yet to change.
	Waiting = "waiting"
	// Held is for a change that needs an operator.
	Held = "held"
)

// changePause is how often the progress is looked at while a table has yet to change.
const changePause = time.Second

// Change is one of a table's definition that has not been made yet.
type Change struct {
	State string `json:"state"`
	// Lost is how many rows it would lose, if it is held for that.
	Lost int `json:"lost,omitempty"`
}

// inputNames lists what either of the entry's definitions reads.
func (e Entry) inputNames() []string {
	return slices.Compact(slices.Sorted(slices.Values(append(e.Table.Definition.InputNames(), e.Wanted.Definition.InputNames()...))))
}

func (s *Set) progressOf(t *define.Table) job.Progress {
	progress := s.host.Jobs.Known(t.Job())
	if progress.Format == 0 {
		progress, _ = s.host.Jobs.Remembered(t.Job()) // damaged progress is the job's failure
	}
	return progress
}

// earlierOf gives the definition that a table's rows follow, with its revision, if that is known and is not the wanted one.
func (s *Set) earlierOf(wanted *define.Table) (_ maintain.Running, revision string) {
	if !wanted.Maintained() {
		return maintain.Running{}, ""
	}
	if progress := s.progressOf(wanted); progress.Revision != wanted.Revision {
		if running, found := maintain.RunningOf(progress); found {
			return running, progress.Revision
		}
	}
	return maintain.Running{}, ""
}

// compileRunning gives the tables as they are to run at present, or nil if all run as they are wanted. A view
// keeps its earlier definition only while a table beneath it does, since its new one may need that table's. It needs mu.
func (s *Set) compileRunning(wanted []*define.Table) map[string]*define.Table {
	s.earlier = map[string]string{}
	stored := map[string]maintain.Running{}
	for _, t := range wanted {
		if running, revision := s.earlierOf(t); revision != "" {
			s.earlier[t.Name], stored[t.Name] = revision, running
		}
	}
	maps.DeleteFunc(s.givenUp, func(name, _ string) bool { return s.earlier[name] == "" })
	lagging := map[*define.Table]bool{}
	var lags func(*define.Table) bool
	lags = func(t *define.Table) bool {
		if _, known := lagging[t]; !known {
			needsDraft := s.earlier[t.Name] != "" && (t.Kind == define.Sourced || !t.ChangeFrom(s.earlier[t.Name]).FromView)
			lagging[t] = needsDraft && s.givenUp[t.Name] != t.Revision || slices.ContainsFunc(t.Inputs(), lags)
		}
		return lagging[t]
	}
	for _, t := range wanted {
		if !lags(t) || s.givenUp[t.Name] == t.Revision {
			delete(stored, t.Name)
		}
	}
	for wanted = slices.Clone(wanted); len(stored) > 0; {
		running, misfit := s.compileWith(wanted, stored)
		if misfit < 0 {
			return running
		}
		// It gets the definition that is wanted. If that does not fit either, it waits for its inputs to change.
		if _, replaced := stored[wanted[misfit].Name]; replaced {
			delete(stored, wanted[misfit].Name)
		} else {
			wanted = slices.Delete(wanted, misfit, misfit+1)
		}
	}
	return nil
}

// compileWith gives the position of a table that does not fit in, or -1.
func (s *Set) compileWith(wanted []*define.Table, stored map[string]maintain.Running) (running map[string]*define.Table, misfit int) {
	defs, rebuilds := make([]define.Definition, len(wanted)), s.catalog.Rebuilds()
	for i, t := range wanted {
		defs[i] = t.Definition
		if earlier, found := stored[t.Name]; found {
			defs[i], rebuilds[t.Name] = earlier.Rule.WithSettingsOf(t.Definition), define.Rebuild{ID: earlier.Rebuild}
		}
	}
	tables, err := define.Compile(defs, rebuilds)
	if mistake, failed := errors.AsType[*setting.Error](err); failed {
		misfit, _ = mistake.Path[0].(int)
		return nil, misfit
	}
	running = map[string]*define.Table{}
	for i, t := range tables {
		_, replaced := stored[t.Name]
		wasView := t.ChangeFrom(s.earlier[t.Name]).FromView
		if replaced && t.Revision != s.earlier[t.Name] && (!wasView || t.Kind != define.View) || !replaced && t.Kind != wanted[i].Kind {
			return nil, i
		}
		running[t.Name] = t
	}
	return running, -1
}

// refresh makes the entries again if the progress of any of some tables calls for that.
func (s *Set) refresh(names ...string) {
	entries := s.Entries()
	for _, name := range names {
		e, found := entries[name]
		if !found {
			continue
		}
		_, revision := s.earlierOf(e.Wanted)
		s.mu.Lock()
		stale := s.earlier[name] != revision
		if stale {
			s.update()
		}
		if s.mu.Unlock(); stale {
			return
		}
	}
}

func (s *Set) giveUp(wanted *define.Table) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.givenUp[wanted.Name] = wanted.Revision
	s.update()
}

// followChanges keeps the entries in step with the definitions that the maintainers run, wherever those are.
func (s *Set) followChanges(ctx context.Context) {
	for {
		began, entries := time.Now(), s.Entries()
		s.refresh(slices.Collect(maps.Keys(entries))...)
		// A table may become whole, and so fit to go on, under a revision that stays.
		var again <-chan time.Time
		for _, e := range entries {
			if s.isChanging(e) {
				again = time.After(changePause)
				break
			}
		}
		// Thousands of jobs that start together each call for a pass.
		wake.Pause(ctx, 4*time.Since(began))
		select {
		case <-ctx.Done():
			return
		case <-s.host.Jobs.Revised():
		case <-again:
		}
	}
}

func (s *Set) isChanging(e Entry) bool {
	if e.Maintainer == nil {
		return false
	}
	progress := s.progressOf(e.Wanted)
	return e.Table.Revision != e.Wanted.Revision || progress.Format != 0 && progress.Revision != e.Wanted.Revision
}

// changeOf gives nil if the table's rows follow the definition that is wanted.
func (s *Set) changeOf(entries map[string]Entry, e Entry) (_ *Change, reason error) {
	if !s.isChanging(e) {
		return nil, nil
	}
	const goesOn = "its earlier definition is still in force"
	switch obstacle, found := maintain.ObstacleTo(e.Wanted, s.progressOf(e.Wanted)); {
	case found && obstacle.Held:
		return &Change{State: Held, Lost: obstacle.Lost}, fmt.Errorf("%s: %s", goesOn, obstacle.Reason)
	case found:
		return &Change{State: CatchingUp}, fmt.Errorf("%s, and the new one was held up: %s", goesOn, obstacle.Reason)
	}
	for _, input := range e.Wanted.Inputs() {
		if s.isChanging(entries[input.Name]) {
			return &Change{State: Waiting}, fmt.Errorf("a change of the table %s is under way", input.Name)
		}
	}
	return &Change{State: CatchingUp}, errors.New("a change of definition, or a rebuild, is under way")
}

// Preview counts what giving a table this definition would do. It holds the new rows meanwhile, so one runs at a time.
func (s *Set) Preview(ctx context.Context, t *define.Table) (draft.Counts, error) {
	if !s.previewing.TryLock() {
		return draft.Counts{}, failure.Unavailablef("another dry run is under way on this proxy; try again when it has ended")
	}
	defer s.previewing.Unlock()
	s.mu.Lock()
	m := s.maintainerOf(t)
	s.mu.Unlock()
	counts, err := m.Preview(ctx)
	if err != nil {
		return counts, &failure.Unreadable{Table: t.Name, Err: fmt.Errorf("the dry run failed: %w", err)}
	}
	return counts, nil
}
