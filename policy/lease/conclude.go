package lease

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/internal/control"
	"penstock/internal/gate"
	"penstock/policy/lease/internal/ledger"
	"penstock/proxy"
)

// refusalLogInterval is the least time between one connection's log lines.
const refusalLogInterval = 10 * time.Second

// takeSeats asks the log for the seats and stamps that the request lacks. One
// command takes them all or none, unless they are many hundreds.
func (a *admission) takeSeats(time.Time) bool {
	var edits []edit
	for _, w := range oncePerLease(a.selectWrites((*write).needsSeat)) {
		w.edit.record.Number(a.seatFor(w).ticket.id)
		edits = append(edits, w.edit)
	}
	command, count := pack(edits)
	stamps := a.addStamps(&command, edits[:count])
	return count+stamps > 0 && a.send(command, edits[:count], stamps)
}

// submit sends edits to the log, and returns false if there are none.
func (a *admission) submit(edits []edit) bool {
	command, count := pack(edits)
	return count > 0 && a.send(command, edits[:count], 0)
}

func (a *admission) send(command control.Command, edits []edit, stamps int) bool {
	a.busy = true
	a.log.Submit(command, func(result control.Result, err error) {
		if err == nil && result.Won {
			a.fencing.changes.Add(float64(stamps))
			a.report.granted(edits, result.Generation)
		}
		a.conn.Resume(func() { a.seatsTaken(edits, result, err) })
	})
	return true
}

func (a *admission) seatFor(w *write) *seat {
	s := a.seatOn(w.leased, w.claim.Producer)
	s.ticket.use()
	if !s.listed {
		s.proven = false
		a.taken[s] = struct{}{}
	}
	return s
}

func (a *admission) seatsTaken(edits []edit, result control.Result, err error) {
	a.busy, a.failure = false, err
	if err == nil && !result.Won && time.Now().After(a.deadline) {
		a.failure = errors.New("its lease keeps changing")
	}
	for _, e := range edits {
		if s := a.seats[e.resource]; s != nil && result.Won && e.starts() {
			s.grant = result.Generation
		}
	}
}

// withdraw gives back the seats that were taken for this request.
func (a *admission) withdraw() {
	a.handler.withdraw(slices.Collect(maps.Keys(a.taken)))
	clear(a.taken)
}

func (a *admission) forward(r *proxy.Request) proxy.Verdict {
	unproven := make(map[replyKey]*seat)
	a.line.since = 0
	for _, w := range a.writes {
		a.gaps.Forget(w.Resource)
		if s := a.seats[w.leased]; w.rule != nil && w.seated {
			delete(a.taken, s)
			if s.proven = s.proven || !r.ExpectsReply() || w.plan.course == traced; !s.proven {
				unproven[w.address] = s
			}
		}
	}
	a.withdraw()
	if len(unproven) > 0 {
		a.watch(r, unproven)
	}
	return a.stampWrites(r)
}

// refuse answers every partition. Those with no objection are told to retry.
func (a *admission) refuse(r *proxy.Request, now time.Time) proxy.Verdict {
	a.withdraw()
	refusals := make(map[replyKey]gate.Refusal, len(a.objections))
	for _, w := range a.writes {
		objection, objected := a.objections[w]
		if objected {
			if len(refusals) == 0 {
				a.reportRefusal(w, objection, now)
			}
			refusals[w.address] = objection.Refusal
		}
		if w.transactional && objection.Code == kerr.PolicyViolation.Code {
			// The transaction has to abort, and librdkafka then carries on in
			// the same epoch without ever sending the refused sequence again.
			a.gaps.Forget(w.Resource)
		} else if w.Topic != "" && !a.gaps.Refused(w.Batch, now) {
			return r.Close(errors.New("too many partitions have refused batches outstanding"))
		}
	}
	response := gate.ProduceRefusal(a.request, func(topic string, id [16]byte, partition int32) gate.Refusal {
		return refusals[replyKey{topic, id, partition}]
	})
	putFinalErrorsFirst(response)
	a.refused = true
	return gate.AnswerProduce(r, response)
}

func (a *admission) reportRefusal(w *write, o objection, now time.Time) {
	a.report.refusals.WithLabelValues(string(o.reason)).Inc()
	if o.reason == reasonHeld {
		a.refusedAt = now
	}
	a.logRefusal(w.Resource, a.producer(w), w.lease, o, now)
}

func (h *handler) logRefusal(resource ledger.Resource, producer ledger.Producer, lease *ledger.Record, o objection, now time.Time) {
	var holder *ledger.Producer
	if lease != nil && !lease.Free && o.reason != reasonUnavailable && o.reason != reasonSequence {
		holder = &lease.Holder
	}
	if h.mayLog(o.reason, now) {
		h.report.refused(resource, producer, holder, o)
	}
}

// mayLog allows a connection one line for each run of one reason, and then one
// in a while.
func (h *handler) mayLog(why reason, now time.Time) bool {
	if why == h.loggedReason && now.Sub(h.loggedAt) < refusalLogInterval {
		return false
	}
	h.loggedAt, h.loggedReason = now, why
	return h.report.refusalLines.Allow()
}
