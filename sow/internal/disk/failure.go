package disk

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
)

// ErrFull means that data_dir has no room, so that trying again at once would not help.
var ErrFull = errors.New("the disk of data_dir is full")

var errClosed = errors.New("the table's files were closed")

func explain(path string, err error) error {
	// Some causes reach the log only as text.
	if text := err.Error(); strings.Contains(text, syscall.ENOSPC.Error()) || strings.Contains(text, syscall.EDQUOT.Error()) {
		return fmt.Errorf("%w; make room in %s: %w", ErrFull, path, err)
	}
	return fmt.Errorf("its files in %s have failed: %w", path, err)
}

// fail accepts nil, from any goroutine.
func (s *Store) fail(err error) {
	if err != nil && s.err.CompareAndSwap(nil, new(explain(s.path, err))) {
		close(s.failed)
	}
}

// Err is the first failure of any read or write, after which nothing that the store gave can be
// trusted. Any goroutine may call it.
func (s *Store) Err() error {
	if err := s.err.Load(); err != nil {
		return *err
	}
	return nil
}

// Failed is closed once Err is set.
func (s *Store) Failed() <-chan struct{} { return s.failed }

// failureLog keeps Pebble from ending the process, which forwards for clients too.
type failureLog struct{ store *Store }

func (failureLog) Infof(string, ...any)  {}
func (failureLog) Errorf(string, ...any) {}

func (l failureLog) Fatalf(format string, args ...any) { l.store.fail(fmt.Errorf(format, args...)) }
