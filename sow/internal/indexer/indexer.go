// Package indexer keeps one table's index in step with its topic, and knows how
// current the index is. Run's goroutines write; any goroutine may read, and the
// methods that take no context suit an event loop unless they say otherwise.
package indexer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"penstock/internal/expr"
	"penstock/internal/format"
	"penstock/internal/kafka"
	"penstock/internal/wake"
	"penstock/sow/internal/disk"
	"penstock/sow/internal/index"
)

const retryInterval = 250 * time.Millisecond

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

// Settings are what may change while a table is indexed.
type Settings struct {
	// Limit is how much memory the rows may take.
	Limit   int64
	Indexes []*expr.Expr
	OnDisk  bool
	Values  index.Table
}

func (s *Settings) isSmallerThan(other *Settings) bool {
	return s.OnDisk && !other.OnDisk || len(s.Indexes) < len(other.Indexes)
}

// Config describes a table to its index.
type Config struct {
	Name string
	Settings
	Disk    *disk.Dir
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

// Indexer holds one table's rows on this proxy.
type Indexer struct {
	config   Config
	settings atomic.Pointer[Settings]
	current  atomic.Pointer[topicIndex] // nil while there is no index
	empty    *index.Index
	problems problems
	// maxOutage is how long a reader may be cut off before compaction may have removed a tombstone that it has not seen.
	maxOutage atomic.Int64
	// deletesRecords is false for a topic that is only compacted, whose log start passes no row.
	deletesRecords atomic.Bool
	// needsInspect has the topic looked at, and needsLoad has the index brought to Ready.
	needsInspect, needsLoad wake.Signal
	barrier                 barrier
}

// topicIndex is the index of one incarnation of the topic.
type topicIndex struct {
	rows    *index.Index
	id      string
	topicID [16]byte
	// ctx ends when the index is dropped.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// loaded is set once it has caught up.
	loaded     atomic.Bool
	switchover switchover
}

// blockedError is a problem that trying again at once would not remove.
type blockedError struct{ error }

func (e blockedError) Unwrap() error { return e.error }

// New does no I/O.
func New(config Config) *Indexer {
	ix := &Indexer{config: config, empty: index.New(nil, 0), needsInspect: wake.New(), needsLoad: wake.New(), barrier: barrier{wanted: wake.New()}}
	ix.settings.Store(&config.Settings)
	return ix
}

// Configure does no I/O. Call it too when the budget's limit has changed.
func (ix *Indexer) Configure(settings Settings) {
	ix.settings.Store(&settings)
	ix.needsInspect.Send()
}

// State also gives the reason for any state but Ready, and for a Ready table
// whose rows have fallen behind.
func (ix *Indexer) State() (State, error) {
	p := ix.problems.first()
	if p != nil && p.state != Loading {
		return p.state, p.err
	}
	x := ix.current.Load()
	switch loaded := x != nil && x.loaded.Load(); {
	case loaded && p == nil:
		return Ready, nil
	case loaded:
		return Ready, fmt.Errorf("it has fallen behind: %w", p.err)
	case p == nil:
		return Loading, errLoading
	}
	return Loading, fmt.Errorf("%w: %w", errLoading, p.err)
}

// Index gives the rows as they are, in any state. It is empty while the topic is not being read.
func (ix *Indexer) Index() *index.Index {
	if x := ix.current.Load(); x != nil {
		return x.rows
	}
	return ix.empty
}

// Snapshot gives the rows of a table that is Ready. It may wait for the writer.
func (ix *Indexer) Snapshot() (index.Snapshot, error) {
	if x := ix.current.Load(); x != nil && x.loaded.Load() {
		return x.rows.Snapshot(), nil
	}
	return index.Snapshot{}, ix.whyNotReady()
}

// Follow is Snapshot with a feed of every later change, which the caller must
// close. See index.Index.Follow.
func (ix *Indexer) Follow(maxBytes int64) (index.Snapshot, *index.Feed, error) {
	if x := ix.current.Load(); x != nil && x.loaded.Load() {
		snapshot, feed := x.rows.Follow(maxBytes)
		return snapshot, feed, nil
	}
	return index.Snapshot{}, nil, ix.whyNotReady()
}

func (ix *Indexer) whyNotReady() error {
	_, err := ix.State()
	return cmp.Or(err, errLoading)
}

// Log is a snapshot of one partition.
type Log struct {
	*index.Log
	// IndexID is unique to the index that the log came from.
	IndexID string
	ctx     context.Context
}

// Stale reports whether the index that the log came from has been dropped, or has failed. The
// topic of that name may then be another.
func (l *Log) Stale() bool { return l.ctx.Err() != nil || l.Err() != nil }

// Log returns nil unless the table is Ready and has the partition. It may wait
// for the writer. The look-ups are as for index.Index.Log.
func (ix *Indexer) Log(partition int32, lookups ...expr.Lookup) *Log {
	x := ix.current.Load()
	if x == nil || !x.loaded.Load() {
		return nil
	}
	log := x.rows.Log(partition, lookups...)
	if log == nil {
		return nil
	}
	return &Log{Log: log, IndexID: x.id, ctx: x.ctx}
}
