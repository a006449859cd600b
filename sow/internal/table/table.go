// Package table keeps one table's index in step with its topic, and knows how
// current the index is. Run's goroutines write; any goroutine may read, and the
// methods that take no context suit an event loop unless they say otherwise.
package table

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"penstock/internal/format"
	"penstock/internal/kafka"
	"penstock/internal/wake"
	"penstock/sow/internal/index"
)

const (
	// ReasonRebuild marks the tombstones that clear a changed definition's rows.
	ReasonRebuild = "rebuild"

	retryInterval = 250 * time.Millisecond
)

var errLoading = errors.New("it is still loading")

// Why a feed ends, beside index.ErrBehind.
var (
	ErrRebuilt  = errors.New("the table is being rebuilt")
	ErrDropped  = errors.New("the table is no longer held by this proxy")
	ErrStopped  = errors.New("the table has stopped")
	errReloaded = errors.New("the table is being loaded afresh")
)

// State is what a table can do at present.
type State string

// A table answers queries only when it is Ready. One that is Blocked goes on by
// itself once the cause is removed; one that has Stopped needs more memory.
const (
	Loading State = "loading"
	Ready   State = "ready"
	Blocked State = "blocked"
	Stopped State = "stopped"
)

// Config describes a table to its index.
type Config struct {
	Name    string
	Limit   int64
	Budget  *index.Budget
	Cluster *kafka.Client
	Logger  *zap.Logger
	// Keys has a format if the topic's keys are to be decoded.
	Keys format.Decoder
	// AwaitMaintainer returns once the table's topic holds all that its source
	// held at the call. It is nil for a table that is indexed in place.
	AwaitMaintainer func(context.Context) error
	// AwaitBuilt is set with it, and returns once the topic's present build has
	// caught up at any time. Changes may have been kept back since.
	AwaitBuilt func(context.Context) error
}

// Table is one table on this proxy.
type Table struct {
	config    Config
	limit     atomic.Int64
	replica   atomic.Pointer[replica] // nil while there is no index
	obstacles obstacles
	// silence is how long a reader may be cut off before compaction may have removed a tombstone that it has not seen.
	silence atomic.Int64
	// nudges has the topic looked at, and unloaded has the replica brought to Ready.
	nudges, unloaded wake.Signal
	barrier          barrier
}

// replica is the index of one incarnation of the topic.
type replica struct {
	*index.Index
	id      string
	topicID [16]byte
	// life ends when the replica is dropped.
	life context.Context
	drop context.CancelCauseFunc
	// A replica is loaded once it has caught up, and until it meets a rebuild:
	// that is, while checked is one more than the count of rebuilds.
	rebuilds, checked atomic.Int64
}

func (r *replica) loaded() bool { return r.checked.Load() == r.rebuilds.Load()+1 }

// check notes that the replica has caught up since it met so many rebuilds. Two
// rounds may end in either order.
func (r *replica) check(rebuilds int64) (isNews bool) {
	for {
		if before := r.checked.Load(); before > rebuilds || r.checked.CompareAndSwap(before, rebuilds+1) {
			return before <= rebuilds
		}
	}
}

// unfitError is an obstacle that trying again at once would not remove.
type unfitError struct{ error }

func (e unfitError) Unwrap() error { return e.error }

// New does no I/O.
func New(config Config) *Table {
	t := &Table{config: config, nudges: wake.New(), unloaded: wake.New(), barrier: barrier{wanted: wake.New()}}
	t.limit.Store(config.Limit)
	return t
}

// SetLimit changes how much memory the rows may take. Call it too when the
// budget's limit has changed.
func (t *Table) SetLimit(limit int64) {
	t.limit.Store(limit)
	t.nudges.Send()
}

// State also gives the reason for any state but Ready, and for a Ready table
// whose rows have fallen behind.
func (t *Table) State() (State, error) {
	o := t.obstacles.first()
	if o != nil && o.state != Loading {
		return o.state, o.err
	}
	r := t.replica.Load()
	switch loaded := r != nil && r.loaded(); {
	case loaded && o == nil:
		return Ready, nil
	case loaded:
		return Ready, fmt.Errorf("it has fallen behind: %w", o.err)
	case o == nil:
		return Loading, errLoading
	}
	return Loading, fmt.Errorf("%w: %w", errLoading, o.err)
}

// Span is index.Index.Span, or zeros while there is no index.
func (t *Table) Span(partition int32) (start, end int64) {
	if r := t.replica.Load(); r != nil {
		return r.Span(partition)
	}
	return 0, 0
}

// Tail is index.Index.Tail.
func (t *Table) Tail(partition int32) (from, to int64) {
	if r := t.replica.Load(); r != nil {
		return r.Tail(partition)
	}
	return 0, 0
}

// Size is index.Index.Size. It may wait for the writer.
func (t *Table) Size() (rows int, bytes int64) {
	if r := t.replica.Load(); r != nil {
		return r.Size()
	}
	return 0, 0
}

// Hidden is index.Index.Hidden. It may wait for the writer.
func (t *Table) Hidden(key string) []index.Row {
	if r := t.replica.Load(); r != nil {
		return r.Hidden(key)
	}
	return nil
}

// Snapshot gives the rows of a table that is Ready. It may wait for the writer.
func (t *Table) Snapshot() (index.Snapshot, error) {
	if r := t.replica.Load(); r != nil {
		// A rebuild is counted before it is applied.
		if checked, snapshot := r.checked.Load(), r.Snapshot(); checked == r.rebuilds.Load()+1 {
			return snapshot, nil
		}
	}
	return index.Snapshot{}, t.whyNotReady()
}

// Follow is Snapshot with a feed of every later change, which the caller must
// close. See index.Index.Follow.
func (t *Table) Follow(maxBytes int64) (index.Snapshot, *index.Feed, error) {
	if r := t.replica.Load(); r != nil {
		// A rebuild is counted before it ends the feeds.
		checked := r.checked.Load()
		snapshot, feed := r.Follow(maxBytes)
		if checked == r.rebuilds.Load()+1 {
			return snapshot, feed, nil
		}
		feed.Close()
	}
	return index.Snapshot{}, nil, t.whyNotReady()
}

func (t *Table) whyNotReady() error {
	_, err := t.State()
	return cmp.Or(err, errLoading)
}

// Log is a snapshot of one partition.
type Log struct {
	*index.Log
	// Replica is unique to the index that the log came from.
	Replica string
	life    context.Context
}

// Stale reports whether the index that the log came from has been dropped. The
// topic of that name may then be another.
func (l *Log) Stale() bool { return l.life.Err() != nil }

// Log returns nil unless the table is Ready and has the partition. It may wait
// for the writer.
func (t *Table) Log(partition int32) *Log {
	r := t.replica.Load()
	if r == nil || !r.loaded() {
		return nil
	}
	log := r.Log(partition)
	if log == nil {
		return nil
	}
	return &Log{Log: log, Replica: r.id, life: r.life}
}
