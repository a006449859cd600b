package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/control/internal/replay"
)

var (
	// ErrUnavailable means that a command did not and will not take effect.
	ErrUnavailable = errors.New("the control log is unavailable")
	// ErrUnknownOutcome means that a command may have taken effect, or may yet,
	// though not after any later record of this proxy. The state will show.
	ErrUnknownOutcome = errors.New("the control log did not confirm the command in time")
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
	decided := make(chan verdict, 1)
	l.Submit(command, func(result Result, err error) { decided <- verdict{result: result, err: err} })
	select {
	case v := <-decided:
		return v.result, v.err
	case <-ctx.Done():
		return Result{}, fmt.Errorf("%w: %w", ErrUnknownOutcome, ctx.Err())
	}
}

// pending is a record that has been sent and not yet read back.
type pending struct {
	sequence int64
	sent     time.Time
	done     func(Result, error)
}

// verdict is a call of done that waits for the lock to be released.
type verdict struct {
	done   func(Result, error)
	result Result
	err    error
}

type outgoing struct {
	session *session
	record  replay.Record
}

// send numbers a record and queues it. The caller holds mu, and l.me is set.
func (l *Log) send(record replay.Record, done func(Result, error)) {
	l.me.sequence++
	record.Proxy, record.Sequence = l.me.id, l.me.sequence
	l.me.pending = append(l.me.pending, pending{record.Sequence, time.Now(), done})
	select {
	case l.outbox <- outgoing{l.session, record}:
	default: // as good as lost on the way, which the next record will show
	}
}

// write hands records to the producer, which batches those that queue up behind
// a request. Only reading a record back decides its fate, so a failed write is
// merely noted.
func (l *Log) write(ctx context.Context) {
	note := func(_ *kgo.Record, err error) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.writeErr = err
	}
	for {
		select {
		case <-ctx.Done():
			return
		case out := <-l.outbox:
			out.session.client.Kafka().TryProduce(ctx, out.session.stored(out.record), note)
		}
	}
}

// settle decides the pending records up to one of this proxy's that was read back.
func (l *Log) settle(sequence int64, result Result) []verdict {
	verdicts := l.me.fail(fmt.Errorf("%w: the write was lost", ErrUnavailable), func(p pending) bool { return p.sequence < sequence })
	if len(l.me.pending) == 0 || l.me.pending[0].sequence != sequence {
		return verdicts
	}
	p := l.me.pending[0]
	l.me.pending = l.me.pending[1:]
	if l.me.acting && result.State.Alive(l.me.id) {
		l.standing.Store(&standing{id: l.me.id, until: p.sent.Add(l.validity())})
	}
	return append(verdicts, verdict{done: p.done, result: result})
}

// fail ends the oldest pending records, for as long as they match.
func (me *incarnation) fail(err error, match func(pending) bool) []verdict {
	var verdicts []verdict
	for len(me.pending) > 0 && match(me.pending[0]) {
		verdicts = append(verdicts, verdict{done: me.pending[0].done, err: err})
		me.pending = me.pending[1:]
	}
	return verdicts
}

// And joins two commands, so that both take effect or neither.
func (c Command) And(other Command) Command {
	return Command{If: slices.Concat(c.If, other.If), Put: slices.Concat(c.Put, other.Put), Delete: slices.Concat(c.Delete, other.Delete)}
}
