package disk

import (
	"errors"
	"io"
	"iter"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
)

const (
	// identityKey is above every key of a user.
	identityKey = "\xff\xffidentity"
	// flushInterval bounds what a restart after a crash reads again.
	flushInterval = 10 * time.Second
	// maxOverlap is how many files of the first level a read may have to look at, before writes wait.
	maxOverlap   = 20
	overlapPause = 20 * time.Millisecond
)

// Store is ordered keys, none of which may begin with two bytes of 0xff. Its reads see its own writes, which
// stay in memory until Commit. A read or write that fails does nothing but set Err.
type Store struct {
	dir   *Dir
	path  string
	lock  io.Closer
	db    *pebble.DB
	batch *pebble.Batch

	unflushed int
	flushing  <-chan struct{}
	flushSoon *time.Timer
	flushDue  atomic.Bool

	err    atomic.Pointer[error]
	failed chan struct{}

	// users is held for reading by whoever else uses db.
	users       sync.RWMutex
	closed      bool
	snapshotsMu sync.Mutex
	snapshots   map[*pebble.Snapshot]struct{}
}

// claim marks an empty store with an identity, and refuses one that has another.
func (s *Store) claim(identity string) error {
	stored, found := s.Get([]byte(identityKey))
	for range s.Range(nil, nil) {
		found = true
		break
	}
	if found && string(stored) != identity {
		return errors.New("they are of another topic, definition or format")
	}
	s.Set([]byte(identityKey), []byte(identity))
	return s.Commit()
}

// Get gives a copy of a key's value.
func (s *Store) Get(key []byte) (value []byte, found bool) { return s.get(s.batch, key) }

// Range yields the entries from one key up to, and without, another, which is nil for no end.
// Writes made meanwhile may or may not show.
func (s *Store) Range(from, to []byte) iter.Seq2[[]byte, []byte] {
	return inPages(from, to, false, func(r *reading) { s.read(s.batch, r) })
}

// Backward is Range from its last entry to its first.
func (s *Store) Backward(from, to []byte) iter.Seq2[[]byte, []byte] {
	return inPages(from, to, true, func(r *reading) { s.read(s.batch, r) })
}

// Set copies a key and its value.
func (s *Store) Set(key, value []byte) { s.fail(s.batch.Set(key, value, nil)) }

// Delete accepts a key that the store lacks.
func (s *Store) Delete(key []byte) { s.fail(s.batch.Delete(key, nil)) }

// DeleteRange deletes what Range yields, however much that is. It needs an end.
func (s *Store) DeleteRange(from, to []byte) { s.fail(s.batch.DeleteRange(from, to, nil)) }

// Uncommitted is the memory that the writes since the last Commit take.
func (s *Store) Uncommitted() int { return s.batch.Len() }

// Size is the bytes of the store's files. Any goroutine may call it.
func (s *Store) Size() (bytes int64) {
	s.whileOpen(func() { bytes = int64(s.db.Metrics().DiskSpaceUsage()) })
	return bytes
}

// Commit has the writes so far outlast a crash together, or not at all. It waits if the disk has fallen behind.
func (s *Store) Commit() error {
	if s.batch.Empty() || s.Err() != nil {
		return s.Err()
	}
	s.unflushed += s.batch.Len()
	s.fail(s.batch.Commit(pebble.NoSync))
	_ = s.batch.Close()
	s.batch = s.db.NewIndexedBatch()
	if s.unflushed >= bufferBytes/2 {
		s.awaitDisk()
		s.flushing, s.unflushed = s.flush(), 0
	} else if !s.flushDue.Swap(true) {
		s.flushSoon = time.AfterFunc(flushInterval, func() {
			s.flushDue.Store(false)
			s.flush()
		})
	}
	return s.Err()
}

// flush begins to write out what is in memory. Any goroutine may call it.
func (s *Store) flush() (done <-chan struct{}) {
	s.whileOpen(func() {
		var err error
		done, err = s.db.AsyncFlush()
		s.fail(err)
	})
	return done
}

func (s *Store) awaitFlush() {
	if s.flushing != nil {
		select {
		case <-s.flushing:
		case <-s.failed:
		}
	}
}

func (s *Store) awaitDisk() {
	s.awaitFlush()
	for s.Err() == nil && s.db.Metrics().Levels[0].Sublevels > maxOverlap {
		time.Sleep(overlapPause)
	}
}

func (s *Store) whileOpen(use func()) (open bool) {
	s.users.RLock()
	defer s.users.RUnlock()
	if !s.closed {
		use()
	}
	return !s.closed
}

// Close keeps what has been committed, unless the store has failed. It or Discard is called once.
func (s *Store) Close() {
	s.flushing = s.flush()
	s.awaitFlush()
	s.close(false)
}

// Discard closes the store and deletes it.
func (s *Store) Discard() { s.close(true) }

func (s *Store) close(discard bool) {
	if s.closeDB(); discard || s.Err() != nil {
		_ = os.RemoveAll(s.path) // what stays is either sound, or fails again
	}
	_ = s.lock.Close()
}

func (s *Store) closeDB() {
	s.users.Lock()
	defer s.users.Unlock()
	if s.closed = true; s.flushSoon != nil {
		s.flushSoon.Stop()
	}
	_ = s.batch.Close()
	for snapshot := range s.snapshots {
		_ = snapshot.Close()
	}
	s.fail(s.db.Close())
	s.dir.useCache(-1)
}
