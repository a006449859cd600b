package fencing

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/internal/control"
	"penstock/policy/lease/internal/leasing"
	"penstock/policy/lease/internal/produce"
	"penstock/policy/lease/internal/stamp"
	"penstock/policy/lease/internal/stored"
)

// stampBytes is the stamps' share of a command, beside leasing.CommandBytes.
const stampBytes = 96 << 10

// action is what becomes of a write.
type action int

const (
	// leaveUnstamped sends it to the broker as it came.
	leaveUnstamped action = iota
	// useState writes it under the partition's state as that stands.
	useState
	// changeState has to store a new state first.
	changeState
	// acknowledge answers for it, since it is in the partition already.
	acknowledge
)

// plan is how a write gets its stamp. It is void once the partition's state changes.
type plan struct {
	state    stamp.State
	position int64
	action   action
	// What the broker has turned down of this connection's, in the state's own generation.
	sequenceRejected, epochRejected bool
	// prepared says that end is known, and that no earlier writer is left whom a
	// new epoch would not fence.
	prepared bool
	end      int64
}

// Plan chooses each write's action. A PartitionWriter has to see all its replies before
// it gives way, since they decide what comes next.
func (q *Request) Plan() (wait bool) {
	c := q.stamps
	v, _ := q.manager.leases.View()
	for _, w := range q.writes {
		if w.Rule == nil && w.Err == nil && c.Resume(w.Resource, &w.Header) {
			return true
		}
		p := c.Writer(w.Resource)
		switch {
		case w.Rule == nil:
			if w.plan = (plan{}); p != nil && p.suits(&w.Header, false) {
				w.plan.action, w.plan.state.Generation = useState, p.generation
			}
		case w.Outdated(v):
			c.conn.Resume(nil) // the log has moved on since the lease was judged
			return true
		default:
			q.planLeased(v.State, w, p)
		}
		if p != nil && c.unanswered > 0 && (!w.plan.keeps(p) || p.sequenceRejected) {
			wait, c.awaited = true, true
		}
	}
	return wait
}

func (p plan) keeps(old *PartitionWriter) bool {
	if p.state.Transaction != nil {
		return p.action == useState && !old.generation.HasWriter()
	}
	return p.action == useState && p.state.Generation == old.generation
}

func (q *Request) planLeased(log *control.State, w *write, p *PartitionWriter) {
	state, position, err := readState(log, stamp.Key(w.Resource))
	if err != nil {
		w.Refusal = produce.Undecided(w.Resource, err)
		return
	}
	if position != w.plan.position {
		w.plan, w.history, w.Landed = plan{position: position}, history{}, false
	}
	mine := p != nil && p.generation.HasWriter() && p.generation == state.Generation
	w.plan.state, w.plan.sequenceRejected, w.plan.epochRejected = state, mine && p.sequenceRejected, mine && p.epochRejected

	var fits bool
	switch client := w.client(); {
	case w.Transactional:
		fits = state.Lists(q.stamps.id) && state.Transaction.ProducerID == w.ProducerID
	case w.Idempotent():
		fits = state.Client == client && state.Covers(w.ProducerID, w.Epoch, w.Sequence) && !w.plan.epochRejected && !w.history.skips
		if client.Epoch = state.Client.Epoch; client == state.Client && w.Epoch < client.Epoch {
			// The broker would say so, had it seen the client's own epochs.
			w.Refusal = produce.Invalid(kerr.InvalidProducerEpoch.Code, "")
		}
	case w.Header.Magic < 2 && w.Rule.Fences():
		w.Refusal = produce.Invalid(kerr.InvalidRecord.Code, "a batch from before Kafka 0.11 cannot be fenced; upgrade the client, or set fencing: false")
	default:
		fits = state.Counter == q.counter && !mine || mine && p.suits(&w.Header, true)
	}
	switch {
	case w.history.traced:
		w.plan.action = acknowledge
	case fits && (w.Rule.Fences() || state.Idempotent()):
		w.plan.action = useState
	case w.Rule.Fences() && !w.Landed:
		w.plan.action = changeState
	default:
		w.plan.action = leaveUnstamped
	}
}

// AddTo adds the new generations to the change that takes the request's leases.
// Each is conditional on its lease, so epochs rise in the order of the holders.
func (q *Request) AddTo(change *leasing.Change) {
	command, size, added := &change.Command, 0, 0
	for _, w := range q.writes {
		if w.plan.action != changeState || !w.plan.prepared || size >= stampBytes || !change.DependOn(w.Write) {
			continue
		}
		key, value := stamp.Key(w.Resource), q.nextState(w).Encode()
		command.If = append(command.If, control.Condition{Key: key, Generation: w.plan.position})
		command.Put = append(command.Put, control.Put{Key: key, Value: value})
		size += 3*len(key) + len(value) + 64
		added++
	}
	change.OnWon = func() { q.manager.report.changes.Add(float64(added)) }
}

func (q *Request) nextState(w *write) stamp.State {
	if w.Transactional {
		return w.plan.state.Transact(q.transactionalID, w.ProducerID, q.stamps.id, w.plan.end)
	}
	writer, freshID := stamp.Writer{Counter: q.counter}, int64(stored.NoID)
	if w.Idempotent() {
		writer = stamp.Writer{Client: w.client(), Base: w.Sequence}
	}
	if w.needsProducerID() {
		freshID = *w.freshID
	}
	return w.plan.state.Next(writer, freshID, w.plan.end)
}
