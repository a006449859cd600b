package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"penstock/internal/wake"
)

// Edit applies the command that plan makes of the latest state, and asks plan
// again if another change came first. An empty command changes nothing. A proxy
// with no policy is a member for the while. Unless the error is plan's own, it
// wraps ErrUnavailable or ErrUnknownOutcome.
func (l *Log) Edit(ctx context.Context, plan func(self ProxyID, state *State) (Command, error)) error {
	l.setPolicy(func() { l.editors++ })
	defer l.setPolicy(func() { l.editors-- })
	for {
		state, err := l.Sync(ctx)
		if self, acting := l.Self(); err == nil && acting {
			command, refusal := plan(self, state)
			if refusal != nil || len(command.Put)+len(command.Delete) == 0 {
				return refusal
			}
			var result Result
			if result, err = l.Apply(ctx, command); result.Won {
				return nil
			} else if errors.Is(err, ErrUnknownOutcome) {
				return fmt.Errorf("the change may or may not have been made: %w; look before you try again", err)
			}
		}
		if !wake.Pause(ctx, 20*time.Millisecond) {
			return fmt.Errorf("the change was not made: %w", cmp.Or(l.Ready(), err, fmt.Errorf("%w: %w", ErrUnavailable, ctx.Err())))
		}
	}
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

// IsLeader reports whether this proxy is the one to do chores that any could do.
// For a moment two may think so, or none.
func (l *Log) IsLeader() bool {
	self, acting := l.Self()
	proxies := l.State().Proxies()
	return acting && len(proxies) > 0 && proxies[0].ID == self
}
