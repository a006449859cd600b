// Package disk keeps ordered keys and values under data_dir, in Pebble. All of it is a cache of Kafka: a
// store that is missing, damaged or of something else opens empty, and one that fails is deleted.
// A Dir and a Snapshot are safe for any goroutine. One goroutine at a time may use a Store.
package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/vfs"
	"go.uber.org/zap"
)

const (
	// cacheBytes is for the blocks that all stores have read, and for what they have yet to write out.
	cacheBytes = 64 << 20
	// Each store has two buffers for writes at most, which begin small.
	bufferBytes = 16 << 20
	neverStall  = 1 << 20
)

// ErrNoDir is for a proxy that has been given none.
var ErrNoDir = errors.New("storage: disk needs data_dir in this proxy's config")

// Dir is a proxy's data_dir. A nil one opens nothing.
type Dir struct {
	// FS is replaced only by tests.
	FS     vfs.FS
	path   string
	logger *zap.Logger

	mu    sync.Mutex
	cache *pebble.Cache // nil while no store is open
	open  int
}

// NewDir does no I/O. It gives nil for an empty path.
func NewDir(path string, logger *zap.Logger) *Dir {
	if path == "" {
		return nil
	}
	return &Dir{FS: vfs.Default, path: filepath.Join(path, "tables"), logger: logger}
}

// Open opens one part of what a table keeps. It is empty unless it was last opened with the same
// identity, which must name its format and all that its contents were made from.
func (d *Dir) Open(table, part, identity string) (*Store, error) {
	if d == nil {
		return nil, ErrNoDir
	}
	path := filepath.Join(d.path, table, part)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, fmt.Errorf("cannot use data_dir: %w", explain(path, err))
	}
	// Pebble's own lock is inside the folder, and would not keep that from being deleted.
	lock, err := d.FS.Lock(path + ".lock")
	if _, unopened := errors.AsType[*fs.PathError](err); unopened {
		return nil, fmt.Errorf("cannot use data_dir: %w", explain(path, err))
	} else if err != nil {
		return nil, fmt.Errorf("cannot lock %s; no two proxies may share a data_dir: %w", path, err)
	}
	s, err := d.openStore(path, identity)
	if err != nil {
		d.logger.Warn("discarding a table's files", zap.String("path", path), zap.Error(err))
		if err = os.RemoveAll(path); err == nil {
			s, err = d.openStore(path, identity)
		}
	}
	if err != nil {
		_ = lock.Close()
		return nil, explain(path, err)
	}
	s.lock = lock
	return s, nil
}

func (d *Dir) openStore(path, identity string) (_ *Store, err error) {
	s := &Store{dir: d, path: path, snapshots: map[*pebble.Snapshot]struct{}{}, failed: make(chan struct{})}
	options := &pebble.Options{
		FS: d.FS, Cache: d.useCache(1), Logger: failureLog{s}, FormatMajorVersion: pebble.FormatNewest,
		// Kafka is the log. A crash leaves the commits up to some earlier one.
		DisableWAL:   true,
		MemTableSize: bufferBytes, L0CompactionThreshold: 4, MaxOpenFiles: 256,
		// Pebble would wait for ever on a full disk, so Commit does the waiting.
		MemTableStopWritesThreshold: neverStall, L0StopWritesThreshold: neverStall,
		EventListener: &pebble.EventListener{
			BackgroundError: s.fail,
			DataCorruption:  func(info pebble.DataCorruptionInfo) { s.fail(info.Details) },
		},
	}
	options.Levels[0].FilterPolicy, options.Levels[0].BlockSize = bloom.FilterPolicy(10), 8<<10
	if s.db, err = pebble.Open(path, options); err != nil {
		d.useCache(-1)
		return nil, err
	}
	s.batch = s.db.NewIndexedBatch()
	if err = s.claim(identity); err != nil {
		s.closeDB()
		return nil, err
	}
	return s, nil
}

// useCache counts the open stores, since the cache must be freed by hand.
func (d *Dir) useCache(more int) *pebble.Cache {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.open == 0 {
		d.cache = pebble.NewCache(cacheBytes)
	}
	if d.open += more; d.open == 0 {
		d.cache.Unref()
		d.cache = nil
	}
	return d.cache
}

// Free is the room on the disk, or 0 if that cannot be told.
func (d *Dir) Free() int64 {
	usage, _ := d.FS.GetDiskUsage(d.path)
	return int64(usage.AvailBytes)
}

// Sweep deletes the stores of the tables that are not to be kept, unless they are open.
func (d *Dir) Sweep(keep func(table string) bool) {
	if d == nil {
		return
	}
	tables, _ := os.ReadDir(d.path) // there may be none
	for _, table := range tables {
		if keep(table.Name()) {
			continue
		}
		folder := filepath.Join(d.path, table.Name())
		parts, _ := os.ReadDir(folder)
		for _, part := range parts {
			if !part.IsDir() {
				continue
			}
			path := filepath.Join(folder, part.Name())
			if lock, err := d.FS.Lock(path + ".lock"); err == nil {
				d.logger.Info("deleting the files of a table that is no longer on this disk", zap.String("path", path), zap.Error(os.RemoveAll(path)))
				_ = lock.Close()
			}
		}
	}
}
