package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"penstock/internal/backoff"
	"penstock/internal/control/internal/replay"
)

var (
	// ErrUnavailable means that a command did not and will not take effect.
	ErrUnavailable = errors.New("the control log is unavailable")
	// errUnknownOutcome means that a command may have taken effect, or may yet,
	// though not after any later record of this proxy. The state will show.
	errUnknownOutcome = errors.New("the control log did not confirm the command in time")
)

const (
	maxCommandBytes = 256 << 10
	maxEntries      = 1_000_000
	// maxPending bounds unconfirmed records. Commands leave reservedPending of
	// them to heartbeats, so that a flood cannot cost the proxy its membership.
	maxPending      = 32768
	reservedPending = 1024
)

// Command changes several keys at once, if all of its conditions hold. Deletes
// come before puts. Keys and values may hold any bytes.
type Command struct {
	If     []Condition
	Put    []Put
	Delete []string
}

// Condition holds if the key has that generation, which is 0 for an absent key.
type Condition struct {
	Key        string
	Generation int64
}

// Put sets a key.
type Put struct{ Key, Value string }

// Result is the log's decision on a command.
type Result struct {
	Won bool
	// Generation is that of the command's puts, if it won.
	Generation int64
	// State includes the command, or whatever beat it, and maybe later ones.
	State *State
}

func (c Command) record() replay.Record {
	var stored replay.Command
	for _, condition := range c.If {
		stored.If = append(stored.If, replay.Condition{Key: replay.Text(condition.Key), Generation: condition.Generation})
	}
	for _, key := range c.Delete {
		stored.Delete = append(stored.Delete, replay.Text(key))
	}
	for _, put := range c.Put {
		stored.Put = append(stored.Put, replay.Put{Key: replay.Text(put.Key), Value: replay.Text(put.Value)})
	}
	return replay.Record{Type: replay.TypeCommand, Command: &stored}
}

// Submit appends a command without waiting. Commands take effect in the order
// of submission, and at most once. done is called exactly once, on another
// goroutine, within the heartbeat timeout, and must not wait.
func (l *Log) Submit(command Command, done func(Result, error)) {
	began := time.Now()
	finish := func(result Result, err error) {
		l.metrics.countCommand(result, err, time.Since(began))
		done(result, err)
	}
	if err := l.submit(command, finish); err != nil {
		go finish(Result{}, err)
	}
}

func (l *Log) submit(command Command, done func(Result, error)) error {
	record := command.record()
	if size := len(record.Encode()); size > maxCommandBytes {
		return fmt.Errorf("%w to a command of %d bytes: the limit is %d", ErrUnavailable, size, maxCommandBytes)
	}
	if state := l.State(); state.Len() >= maxEntries {
		for _, put := range command.Put {
			if _, found := state.Get(put.Key); !found {
				return fmt.Errorf("%w: it holds its limit of %d entries", ErrUnavailable, maxEntries)
			}
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, ok := l.Self(); !ok {
		return fmt.Errorf("%w: %w", ErrUnavailable, l.whyNotMember())
	}
	if max(len(l.me.pending), len(l.outbox)) >= maxPending-reservedPending {
		return fmt.Errorf("%w: %d commands are waiting for it", ErrUnavailable, len(l.me.pending))
	}
	l.send(record, done)
	return nil
}

// Apply is Submit that waits.
func (l *Log) Apply(ctx context.Context, command Command) (Result, error) {
	decided := make(chan completion, 1)
	l.Submit(command, func(result Result, err error) { decided <- completion{result: result, err: err} })
	select {
	case c := <-decided:
		return c.result, c.err
	case <-ctx.Done():
		return Result{}, fmt.Errorf("%w: %w", errUnknownOutcome, ctx.Err())
	}
}

// And joins two commands, so that both take effect or neither.
func (c Command) And(other Command) Command {
	return Command{If: slices.Concat(c.If, other.If), Put: slices.Concat(c.Put, other.Put), Delete: slices.Concat(c.Delete, other.Delete)}
}

// Set is the command that gives a key a value if it is still as the state has
// it. The empty value deletes the key. Where there is nothing to change, the
// command is empty.
func Set(state *State, key, value string) Command {
	entry, _ := state.Get(key)
	command := Command{If: []Condition{{Key: key, Generation: entry.Generation}}}
	switch value {
	case entry.Value:
		return Command{}
	case "":
		command.Delete = []string{key}
	default:
		command.Put = []Put{{Key: key, Value: value}}
	}
	return command
}

// Edit applies the command that plan makes of the latest state, and asks plan
// again if another change came first. An empty command changes nothing. A proxy
// with no policy is a member for the while. Unless the error is plan's own, it
// wraps ErrUnavailable, or says that the outcome is unknown.
func (l *Log) Edit(ctx context.Context, plan func(self ProxyID, state *State) (Command, error)) error {
	l.setPolicy(func() { l.editors++ })
	defer l.setPolicy(func() { l.editors-- })
	var err error
	for range backoff.Constant(20 * time.Millisecond).Attempts(ctx) {
		var state *State
		state, err = l.Sync(ctx)
		if self, acting := l.Self(); err == nil && acting {
			command, refusal := plan(self, state)
			if refusal != nil || len(command.Put)+len(command.Delete) == 0 {
				return refusal
			}
			var result Result
			if result, err = l.Apply(ctx, command); result.Won {
				return nil
			} else if errors.Is(err, errUnknownOutcome) {
				return fmt.Errorf("the change may or may not have been made: %w; look before you try again", err)
			}
		}
	}
	return fmt.Errorf("the change was not made: %w", cmp.Or(l.Ready(), err, fmt.Errorf("%w: %w", ErrUnavailable, ctx.Err())))
}
