package tableset

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"penstock/sow/internal/failure"
	"penstock/sow/internal/index"
	"penstock/sow/internal/indexer"
)

// catalogWait is how long a name that is not known is given to come up in the control log.
const catalogWait = 2 * time.Second

// Consistency says which writes a read must include.
type Consistency string

// The values of the parameter consistency.
const (
	// Current includes every committed write that was visible before the read.
	Current Consistency = "current"
	// Local takes what this proxy has indexed, without asking the brokers.
	Local Consistency = "local"
)

// SyncCatalog takes in the tables that have just been defined through other proxies.
func (s *Set) SyncCatalog(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, catalogWait)
	defer cancel()
	_, _ = s.host.Control.Sync(ctx) // there may be no log at all
}

// Find gives a table whatever its state.
func (s *Set) Find(ctx context.Context, name string, consistency Consistency) (Entry, error) {
	e, found := s.Entries()[name]
	if !found && consistency == Current {
		s.SyncCatalog(ctx)
		e, found = s.Entries()[name]
	}
	if !found {
		return Entry{}, failure.ErrUnknownTable
	}
	return e, nil
}

// Await gives tables whose indexes hold what the consistency asks for.
func (s *Set) Await(ctx context.Context, names []string, consistency Consistency) ([]Entry, error) {
	if consistency == Current {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, indexer.SyncTimeout)
		defer cancel()
	}
	if len(names) == 1 { // every look-up comes this way
		e, err := s.awaitOne(ctx, names[0], consistency)
		return []Entry{e}, err
	}
	entries := make([]Entry, len(names))
	group, ctx := errgroup.WithContext(ctx)
	for i, name := range names {
		group.Go(func() (err error) {
			entries[i], err = s.awaitOne(ctx, name, consistency)
			return err
		})
	}
	return entries, group.Wait()
}

func (s *Set) awaitOne(ctx context.Context, name string, consistency Consistency) (Entry, error) {
	for {
		e, err := s.Find(ctx, name, consistency)
		if err != nil {
			return Entry{}, err
		}
		switch state, reason := s.state(e); {
		case e.Indexer == nil || state == indexer.Stopped:
			return Entry{}, &failure.Unreadable{Table: name, Err: reason}
		case consistency == Local:
			return e, nil
		}
		if err = e.Indexer.Sync(ctx); err == nil {
			return e, nil
		}
		if ctx.Err() == nil && s.Entries()[name].Indexer != e.Indexer {
			continue // its definition changed meanwhile
		}
		if errors.Is(err, context.DeadlineExceeded) {
			var state indexer.State
			if state, err = e.Indexer.State(); state == indexer.Ready {
				err = errBehind(err)
			}
		}
		return Entry{}, s.Unreadable(e, err)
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

// Unreadable adds to the cause what keeps the table's maintainer from working, if anything does.
func (s *Set) Unreadable(e Entry, cause error) error {
	if _, err := s.maintainerFailure(e); err != nil {
		cause = fmt.Errorf("%w; %w", cause, err)
	}
	return &failure.Unreadable{Table: e.Table.Name, Err: cause}
}

// Snapshot never gives the rows of a table that is still loading, or of a part of a change of definition.
func (s *Set) Snapshot(e Entry) (index.Snapshot, error) {
	snapshot, err := e.Indexer.WholeSnapshot()
	if err != nil {
		return index.Snapshot{}, s.Unreadable(e, err)
	}
	return snapshot, nil
}
