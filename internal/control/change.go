package control

import (
	"context"
	"errors"
	"slices"
	"strings"

	"penstock/internal/kafka"
)

// Change says what differs from the state last reported.
type Change struct {
	State *State
	// Keys were put or deleted. One may be listed more than once.
	Keys []string
	// Proxies means that the live proxies, or the answer of Self, changed.
	Proxies bool
	// Reset means that the log was loaded afresh, so any key may differ.
	Reset bool
}

// OnChange has fn called after each change, and before the commands that made it
// are reported done. Calls come one at a time. fn must not wait, for the log
// least of all.
func (l *Log) OnChange(fn func(Change)) (stop func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.listeners = append(slices.Clip(l.listeners), &fn)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.listeners = slices.DeleteFunc(slices.Clone(l.listeners), func(other *func(Change)) bool { return other == &fn })
	}
}

// Changed is closed at the next Change. Take it before reading the state.
func (l *Log) Changed() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.changed
}

// update runs edit under the lock, and then reports what it did.
func (l *Log) update(edit func() (Change, []completion)) {
	l.notifying.Lock()
	defer l.notifying.Unlock()
	l.mu.Lock()
	change, completions := edit()
	if change.Proxies || change.Reset {
		l.compareWithPeers()
	}
	listeners := l.listeners
	l.mu.Unlock()

	change.State = l.State()
	id, ok := l.Self()
	if !ok {
		id = ""
	}
	if id != l.announced {
		l.logMembership(id)
		l.announced, change.Proxies = id, true
	}
	changed := change.Proxies || change.Reset || len(change.Keys) > 0
	if changed {
		for _, listener := range listeners {
			(*listener)(change)
		}
	}

	l.mu.Lock()
	if changed {
		close(l.changed)
		l.changed = make(chan struct{})
	}
	if l.reported != change.State {
		close(l.advanced)
		l.reported, l.advanced = change.State, make(chan struct{})
	}
	l.mu.Unlock()
	for _, c := range completions {
		c.done(c.result, c.err)
	}
}

// Sync gives a state that includes every command that had taken effect, through
// any proxy, when it was called.
func (l *Log) Sync(ctx context.Context) (*State, error) {
	l.mu.Lock()
	began := l.session
	l.mu.Unlock()
	if began == nil {
		return nil, l.unavailable()
	}
	ctx, cancel := context.WithTimeout(ctx, l.config.HeartbeatTimeout)
	defer cancel()
	ends, err := began.client.Offsets(ctx, began.topic, kafka.HighWatermark)
	for err == nil {
		l.mu.Lock()
		same, state, advanced := l.session == began, l.reported, l.advanced
		l.mu.Unlock()
		if !same {
			return nil, l.unavailable()
		}
		if state.Next() >= ends[0] {
			return state, nil
		}
		select {
		case <-advanced:
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return nil, errors.Join(ErrUnavailable, err)
}

// Touches reports whether a key with the prefix may have changed.
func (c Change) Touches(prefix string) bool {
	return c.Reset || slices.ContainsFunc(c.Keys, func(key string) bool { return strings.HasPrefix(key, prefix) })
}
