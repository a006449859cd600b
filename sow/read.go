package sow

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"penstock/internal/format"
	"penstock/sow/internal/define"
	"penstock/sow/internal/index"
	"penstock/sow/internal/indexer"
	"penstock/sow/internal/query"
)

// catalogWait is how long a name that is not known is given to come up in the control log.
const catalogWait = 2 * time.Second

// Consistency says which writes a read must include.
type Consistency string

const (
	// Current includes every committed write that was visible before the read.
	Current Consistency = "current"
	// Local takes what this proxy has indexed, without asking the brokers.
	Local Consistency = "local"
)

// Refresh takes in the tables that have just been defined through other proxies.
func (m *Manager) Refresh(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, catalogWait)
	defer cancel()
	_, _ = m.deps.Control.Sync(ctx) // there may be no log at all
}

func (m *Manager) find(ctx context.Context, name string, consistency Consistency) (entry, error) {
	e, found := m.current()[name]
	if !found && consistency == Current {
		m.Refresh(ctx)
		e, found = m.current()[name]
	}
	if !found {
		return entry{}, ErrUnknownTable
	}
	return e, nil
}

// reach gives tables whose indexes hold what the consistency asks for.
func (m *Manager) reach(ctx context.Context, names []string, consistency Consistency) ([]entry, error) {
	ctx, cancel := context.WithTimeout(ctx, indexer.SyncTimeout)
	defer cancel()
	entries := make([]entry, len(names))
	group, ctx := errgroup.WithContext(ctx)
	for i, name := range names {
		group.Go(func() (err error) {
			entries[i], err = m.reachOne(ctx, name, consistency)
			return err
		})
	}
	return entries, group.Wait()
}

func (m *Manager) reachOne(ctx context.Context, name string, consistency Consistency) (entry, error) {
	for {
		e, err := m.find(ctx, name, consistency)
		if err != nil {
			return entry{}, err
		}
		switch state, reason := m.state(e); {
		case e.rows == nil || state == indexer.Stopped:
			return entry{}, &TableError{Table: name, Err: reason}
		case consistency == Local:
			return e, nil
		}
		if err = e.rows.Sync(ctx); err == nil {
			return e, nil
		}
		if ctx.Err() == nil && m.current()[name].rows != e.rows {
			continue // its definition changed meanwhile
		}
		if errors.Is(err, context.DeadlineExceeded) {
			var state indexer.State
			if state, err = e.rows.State(); state == indexer.Ready {
				err = errBehind(err)
			}
		}
		return entry{}, m.unreadable(e, err)
	}
}

// errBehind takes the reason, if one is known.
func errBehind(reason error) error {
	const late, fix = "it did not catch up with earlier writes in time", "try again, or use consistency=local for what this proxy has"
	if reason == nil {
		return errors.New(late + "; " + fix)
	}
	return fmt.Errorf("%s (%w); %s", late, reason, fix)
}

func (m *Manager) unreadable(e entry, cause error) error {
	if _, failure := m.maintainerFailure(e); failure != nil {
		cause = fmt.Errorf("%w; %w", cause, failure)
	}
	return &TableError{Table: e.Name, Err: cause}
}

// snapshot never gives the rows of a table that is still loading.
func (m *Manager) snapshot(e entry) (index.Snapshot, error) {
	snapshot, err := e.rows.Snapshot()
	if err != nil {
		return index.Snapshot{}, m.unreadable(e, err)
	}
	return snapshot, nil
}

func (m *Manager) keysOf(t *define.Table) format.Decoder {
	return format.Decoder{Format: t.StoredKeyFormat(), Registry: m.deps.Registry}
}

func (m *Manager) readable(e entry) query.Table {
	return query.Table{Name: e.Name, FirstTopic: e.FirstTopic(), Decoder: format.Decoder{Format: e.Format, Registry: m.deps.Registry}}
}
