package control

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"penstock/internal/control/internal/replay"
)

// pending is a record that has been sent and not yet read back.
type pending struct {
	sequence int64
	sent     time.Time
	done     func(Result, error)
}

// completion is a call of done that waits for the lock to be released.
type completion struct {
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
// a request. Only reading a record back decides its outcome, so a failed write is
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

// resolve ends the pending records up to one of this proxy's that was read back.
func (l *Log) resolve(sequence int64, result Result) []completion {
	completions := l.me.fail(fmt.Errorf("%w: the write was lost", ErrUnavailable), func(p pending) bool { return p.sequence < sequence })
	if len(l.me.pending) == 0 || l.me.pending[0].sequence != sequence {
		return completions
	}
	p := l.me.pending[0]
	l.me.pending = l.me.pending[1:]
	if l.me.acting && result.State.Alive(l.me.id) {
		l.membership.Store(&membership{id: l.me.id, until: p.sent.Add(l.validity())})
	}
	return append(completions, completion{done: p.done, result: result})
}

// fail ends the oldest pending records, for as long as they match.
func (me *incarnation) fail(err error, match func(pending) bool) []completion {
	var completions []completion
	for len(me.pending) > 0 && match(me.pending[0]) {
		completions = append(completions, completion{done: me.pending[0].done, err: err})
		me.pending = me.pending[1:]
	}
	return completions
}

// publish makes a replayed batch visible, and resolves this proxy's
// own records in it. The caller holds mu.
func (l *Log) publish(b batch) (Change, []completion) {
	l.readErr = nil
	l.session.start, l.session.covered = b.start, max(l.session.covered, b.covered)
	state := b.change.State
	if state == nil {
		return Change{}, nil
	}
	// The state goes first, so that whoever sees the membership that a record
	// extended sees that record too.
	l.state.Store(state)
	if l.me == nil {
		return b.change, nil
	}
	var completions []completion
	overtaken := false
	for _, s := range b.steps {
		switch {
		case s.record.Proxy != l.me.id:
		case s.outcome.Counted:
			l.me.joined = true
			result := Result{Won: s.outcome.Won, State: state}
			if result.Won {
				result.Generation = s.generation
			}
			completions = append(completions, l.resolve(s.record.Sequence, result)...)
		case s.record.Type == replay.TypeJoin && !l.me.joined:
			overtaken = true
		}
	}
	if overtaken || l.me.joined && !state.Alive(l.me.id) {
		if l.me.joined && l.me.acting {
			l.logger.Warn("this proxy was expired by a peer and has lost all that it held; joining again", zap.String("proxy", string(l.me.id)))
		}
		completions = append(completions, l.abandon(fmt.Errorf("%w: this proxy is no longer a member", ErrUnavailable))...)
		l.wakeMember.Send()
	}
	return b.change, completions
}
