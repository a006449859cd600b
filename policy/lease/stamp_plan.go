package lease

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/control"
	"penstock/internal/gate"
	"penstock/policy/lease/internal/ledger"
	"penstock/policy/lease/internal/stamp"
	"penstock/proxy"
	"penstock/wire"
)

// stampBytes is the stamps' share of a command, beside the leases' commandBytes.
const stampBytes = 96 << 10

// course is what becomes of a write's header.
type course int

const (
	// unstamped goes to the broker as it came.
	unstamped course = iota
	// penned is written under the partition's record as it stands.
	penned
	// opening has to change that record first.
	opening
	// traced is in the log already, and the proxy acknowledges it.
	traced
)

// plan is how a write gets its stamp. It is void once the record changes.
type plan struct {
	record   stamp.Record
	position int64
	course   course
	// doubted and burnt say that the broker turned down this connection's sequence,
	// or its epoch, in the record's own generation.
	doubted, burnt bool
	// prepared says that end is known, and that no earlier writer is left whom a
	// new epoch would not fence.
	prepared bool
	end      int64
}

func (v view) stamp(key string) (stamp.Record, int64, error) {
	entry, found := v.state.Get(key)
	if !found {
		return stamp.Unused(), 0, nil
	}
	record, err := stamp.Decode(entry.Value)
	return record, entry.Generation, err
}

// planStamps chooses each write's course. A pen has to see all its replies before
// it gives way, since they decide what comes next.
func (a *admission) planStamps(time.Time) (wait bool) {
	v, _ := a.view()
	for _, w := range a.writes {
		if w.rule == nil && w.flaw == nil && a.resumeStamps(w.Resource, w.header) {
			return true
		}
		p := a.pens.open[w.Resource]
		switch {
		case w.rule == nil:
			if w.plan = (plan{}); p != nil && p.suits(w.header, false) {
				w.plan.course, w.plan.record.Generation = penned, p.Generation
			}
		case w.seated && !a.seats[w.leased].admits(v, w.ProducerID):
			a.conn.Resume(nil) // the log has moved on since the lease was judged
			return true
		default:
			a.planStamp(v, w, p)
		}
		if p != nil && a.pens.unanswered > 0 && (!w.plan.keeps(p) || p.doubted) {
			wait = true
		}
	}
	return wait
}

func (p plan) keeps(old *pen) bool {
	if p.record.Transaction != nil {
		return p.course == penned && !old.HasWriter()
	}
	return p.course == penned && p.record.Generation == old.Generation
}

func (a *admission) planStamp(v view, w *write, p *pen) {
	record, position, err := v.stamp(stamp.Key(w.Resource))
	if err != nil {
		a.objections[w] = undecided(w.Resource, err)
		return
	}
	if position != w.plan.position {
		w.plan, w.history = plan{position: position}, history{}
	}
	mine := p != nil && p.HasWriter() && p.Generation == record.Generation
	w.plan.record, w.plan.doubted, w.plan.burnt = record, mine && p.doubted, mine && p.burnt

	var fits bool
	switch client := a.client(w); {
	case w.transactional:
		fits = record.Lists(a.pens.connection) && record.Transaction.ProducerID == w.ProducerID
	case w.idempotent():
		fits = record.Client == client && record.Covers(w.ProducerID, w.Epoch, w.Sequence) && !w.plan.burnt && !w.history.astray
		if client.Epoch = record.Client.Epoch; client == record.Client && w.Epoch < client.Epoch {
			// The broker would say so, had it seen the client's own epochs.
			a.objections[w] = objection{reasonInvalid, gate.Refusal{Code: kerr.InvalidProducerEpoch.Code}}
		}
	case w.header.Magic < 2 && w.rule.fences():
		message := "a batch from before Kafka 0.11 cannot be fenced; upgrade the client, or set fencing: false"
		a.objections[w] = objection{reasonInvalid, gate.Refusal{Code: kerr.InvalidRecord.Code, Message: message}}
	default:
		fits = record.Counter == a.counter && !mine || mine && p.suits(w.header, true)
	}
	switch {
	case w.history.traced:
		w.plan.course = traced
	case fits && (w.rule.fences() || record.Idempotent()):
		w.plan.course = penned
	case w.rule.fences() && !w.history.landed:
		w.plan.course = opening
	default:
		w.plan.course = unstamped
	}
}

func (a *admission) client(w *write) stamp.Client {
	producer := a.producer(w)
	return stamp.Client{Principal: producer.Principal, ProducerID: w.ProducerID, Epoch: w.Epoch, Claim: producer.Claim}
}

// addStamps adds the new generations to a command that takes the seats of leases.
// Each is conditional on the lease, so epochs rise in the order of the holders.
func (a *admission) addStamps(command *control.Command, leases []edit) (added int) {
	conditioned := make(map[string]bool, len(leases))
	for _, e := range leases {
		conditioned[e.resource.Key()] = true
	}
	size := 0
	for _, w := range a.writes {
		if w.plan.course != opening || !w.plan.prepared || size >= stampBytes {
			continue
		}
		if s := a.seats[w.leased]; !conditioned[s.key] {
			if !w.seated {
				continue
			}
			conditioned[s.key] = true
			command.If = append(command.If, control.Condition{Key: s.key, Generation: s.position})
		}
		key, value := stamp.Key(w.Resource), a.nextRecord(w).Encode()
		command.If = append(command.If, control.Condition{Key: key, Generation: w.plan.position})
		command.Put = append(command.Put, control.Put{Key: key, Value: value})
		size += 3*len(key) + len(value) + 64
		added++
	}
	return added
}

func (a *admission) nextRecord(w *write) stamp.Record {
	if w.transactional {
		return w.plan.record.Transact(a.transactionalID(), w.ProducerID, a.pens.connection, w.plan.end)
	}
	writer, freshID := stamp.Writer{Counter: a.counter}, int64(ledger.NoID)
	if w.idempotent() {
		writer = stamp.Writer{Client: a.client(w), Base: w.Sequence}
	}
	if w.needsProducerID() {
		freshID = *w.freshID
	}
	return w.plan.record.Next(writer, freshID, w.plan.end)
}

// stampWrites stamps an admitted request, and takes out the batches that are traced.
func (a *admission) stampWrites(r *proxy.Request) proxy.Verdict {
	defer a.dropStrokes()
	scan := wire.ScanProduce(r.Body(), r.Version())
	for _, w := range a.writes {
		if !scan.Next() || w.plan.course == opening {
			return r.Close(errors.New("an admitted write has no stamp"))
		}
		if w.plan.course == penned {
			a.pens.strokes = append(a.pens.strokes, stroke{a.penFor(w), scan.Records, w.header})
		} else if w.plan.course == unstamped || w.rule.fences() {
			delete(a.pens.open, w.Resource)
		}
	}
	found := a.selectWrites(func(w *write) bool { return w.plan.course == traced })
	if len(found) == len(a.writes) && len(found) > 0 {
		return r.Answer(acknowledge(kmsg.NewPtrProduceResponse(), found))
	}
	a.stamp(r)
	if len(found) > 0 {
		return liftOut(r, found)
	}
	return proxy.Forward
}

func (a *admission) penFor(w *write) *pen {
	p := a.pens.open[w.Resource]
	if p == nil || !w.plan.keeps(p) {
		p = &pen{Generation: w.plan.record.Generation, key: stamp.Key(w.Resource)}
		a.pens.open[w.Resource] = p
	}
	p.position, p.producerID = w.plan.position, w.ProducerID
	p.doubted, p.excused = false, p.excused || p.doubted
	return p
}

// liftOut forwards a request without some batches, and acknowledges those itself.
func liftOut(r *proxy.Request, found []*write) proxy.Verdict {
	lifted := make(map[replyKey]bool, len(found))
	for _, w := range found {
		lifted[w.address] = true
	}
	rest, err := without(r, lifted)
	if err != nil {
		return r.Close(err)
	}
	r.Replace(rest)
	r.OnReply(editReply(func(response *kmsg.ProduceResponse) { acknowledge(response, found) }))
	return proxy.Forward
}

func acknowledge(response *kmsg.ProduceResponse, found []*write) *kmsg.ProduceResponse {
	for _, w := range found {
		result := kmsg.NewProduceResponseTopicPartition()
		result.BaseOffset = w.history.offset
		addResult(response, w.address, result)
	}
	return response
}
