package admission

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate"
	"penstock/policy/lease/internal/fencing"
	"penstock/policy/lease/internal/leasing"
	"penstock/policy/lease/internal/produce"
	"penstock/policy/lease/internal/sequence"
	"penstock/policy/lease/internal/stored"
	"penstock/proxy"
)

// admission decides one Produce request as a whole: it is forwarded with the lease of
// each leased partition, or refused with none taken. Forwarding a part would lose
// records, since KafkaJS rewinds every partition of a failed request.
type admission struct {
	request *kmsg.ProduceRequest // without its records
	writes  []*leasing.Write
	leases  *leasing.Acquisition
	stamps  *fencing.Request
	gaps    *sequence.Gaps
}

func (h *Handler) beginAdmission(request *kmsg.ProduceRequest, clientID string) *admission {
	a := &admission{request: request, leases: h.Leases.Acquire(request, clientID), gaps: &h.gaps}
	a.stamps = h.stamps.Begin(request, a.leases.Hold)
	for _, topic := range request.Topics {
		for i, partition := range topic.Partitions {
			w := &leasing.Write{Batch: produce.ReadBatch(topic, partition)}
			a.stamps.Add(w, partition.Records)
			a.writes, topic.Partitions[i].Records = append(a.writes, w), nil
		}
	}
	return a
}

// advance runs the state machine for one offer of the request. A refusal with acks=0
// can be over and yet park the request, which then gets another admission.
func (a *admission) advance(r *proxy.Request, now time.Time) (verdict proxy.Verdict, over bool) {
	if a.leases.Hold.Busy() {
		return proxy.Park, false
	}
	a.leases.Hold.BeginRound(now)
	var f facts
	for s := next(parked, passed, f); ; {
		switch s {
		case parked:
			return proxy.Park, false
		case refused:
			return a.refuse(r, now), true
		case forwarded:
			return a.forward(r), true
		}
		e := passed
		switch {
		case a.run(s, f, now):
			e = mustWait
		case leasing.AnyRefused(a.writes):
			e = mustRefuse
		case s == planningStamps:
			f = a.facts(now)
		}
		s = next(s, e, f)
	}
}

func (a *admission) facts(now time.Time) facts {
	f := facts{justRefused: a.leases.JustRefused(now)}
	for _, w := range leasing.Select(a.writes, (*leasing.Write).NeedsLease) {
		f.fences = f.fences || w.Outcome == stored.Fence
		f.lockedOut = f.lockedOut || w.Outcome == stored.LockedOut
		f.held = f.held || w.Outcome == stored.Refuse
		f.queued = f.queued || w.Outcome == stored.Queue
		f.inGrace = f.inGrace || w.Outcome == stored.Wait
		f.unconfirmed = f.unconfirmed || a.leases.Unconfirmed(w)
		f.lookalike = f.lookalike || len(w.Lookalikes()) > 0
	}
	return f
}

// run does the work of a state, which may set writes' refusals.
//
// A batch is looked up before it is failed or fences anyone, since it may be the retry of
// one that landed. Failing that would let a client reuse its sequences. And a request
// withdraws before it waits for another producer, so that two never wait for each other.
func (a *admission) run(s state, f facts, now time.Time) (wait bool) {
	switch s {
	case checkingRights:
		return a.leases.CheckRights(a.writes)
	case readingLeases:
		return a.leases.ReadLeases(a.writes, now)
	case planningStamps:
		return a.stamps.Plan()

	case checkingFence:
		return a.stamps.LookUp(a.with(stored.Fence))
	case confirmingTransaction:
		return a.leases.Confirm()
	case probing:
		if f.held { // clients do not retry the refusal that would follow
			a.leases.Withdraw()
			return a.leases.Probe(a.with(stored.Refuse), now)
		}
		// A producer that is locked out may reconnect before the log has its close, and pass for a newcomer.
		return a.leases.Probe(leasing.Select(a.writes, (*leasing.Write).NeedsLease), now)
	case checkingOrder:
		if !f.lookalike {
			a.leases.EndProbe()
		}
		return a.checkOrder(now)

	case lockedOut:
		if a.stamps.LookUp(a.with(stored.Fence, stored.LockedOut)) {
			return true
		}
		a.leases.Withdraw()
		// It is listed first, so that its lockout does not begin while it is still trying.
		return a.leases.Enlist(a.stop(stored.LockedOut))
	case leasedToAnother:
		a.leases.Withdraw()
		return a.stamps.LookUp(a.stop(stored.Refuse))
	case inLine:
		if a.stamps.LookUp(a.with(stored.Queue)) {
			return true
		}
		a.leases.Withdraw()
		return a.leases.WaitInLine(a.stop(stored.Queue), a.with(stored.Grant), now)
	case inGrace:
		a.leases.Withdraw()
		a.stop(stored.Wait)
		return a.leases.AwaitChange(now)

	case preparingStamps:
		return a.stamps.Prepare()
	case takingLeases:
		change := a.leases.Take(a.writes)
		a.stamps.AddTo(change)
		return a.leases.Submit(change)
	case awaitingEvictions:
		return a.leases.AwaitEvictions(a.writes, now)
	}
	return false
}

// with returns the writes that need a lease and have one of the outcomes.
func (a *admission) with(outcomes ...stored.Outcome) []*leasing.Write {
	return leasing.Select(a.writes, func(w *leasing.Write) bool { return w.NeedsLease() && slices.Contains(outcomes, w.Outcome) })
}

// stop gives the writes that have an outcome its refusal, and returns them.
func (a *admission) stop(outcome stored.Outcome) []*leasing.Write {
	writes := a.with(outcome)
	for _, w := range writes {
		w.Refusal = w.Explain()
	}
	return writes
}

// checkOrder keeps a batch from jumping over a refused one. This connection's
// gaps know its own refusals. One made elsewhere shows as a producer that starts
// in mid-sequence and is unknown to the broker. That is told to retry, and
// whatever it sends back is its oldest batch.
func (a *admission) checkOrder(now time.Time) (wait bool) {
	var midway, unsure []*leasing.Write
	for _, w := range a.writes {
		order := a.gaps.Check(w.Batch.Batch, now)
		if order == sequence.Ahead {
			w.Refusal = produce.OutOfOrder(w.Resource)
		}
		if order == sequence.Unrelated && a.stamps.StartsMidway(w) {
			midway = append(midway, w)
		} else if a.stamps.NeedsHistory(w) {
			unsure = append(unsure, w)
		}
	}
	if !leasing.AnyRefused(a.writes) && a.stamps.LookUp(append(unsure, midway...)) {
		return true
	}
	for _, w := range midway {
		if !a.stamps.InOrder(w) {
			w.Refusal = produce.OutOfOrder(w.Resource)
		}
	}
	return false
}

func (a *admission) forward(r *proxy.Request) proxy.Verdict {
	for _, w := range a.writes {
		a.gaps.Forget(w.Resource)
	}
	a.leases.Forwarded(r, a.writes, a.stamps.Acknowledges)
	return a.stamps.Forward(r)
}

// refuse answers every partition. Those with no refusal of their own are told to retry.
func (a *admission) refuse(r *proxy.Request, now time.Time) proxy.Verdict {
	a.leases.Withdraw()
	refusals := make(map[produce.Address]gate.Refusal)
	for _, w := range a.writes {
		if w.Refusal != nil {
			if len(refusals) == 0 {
				a.leases.ReportRefusal(w, now)
			}
			refusals[w.Address] = w.Refusal.Refusal
		}
		if w.Transactional && w.Refusal != nil && w.Refusal.Code == kerr.PolicyViolation.Code {
			// The transaction has to abort, and librdkafka then carries on in
			// the same epoch without ever sending the refused sequence again.
			a.gaps.Forget(w.Resource)
		} else if w.Topic != "" && !a.gaps.Refused(w.Batch.Batch, now) {
			return r.Close(sequence.ErrFull)
		}
	}
	response := gate.ProduceRefusal(a.request, func(topic string, id [16]byte, partition int32) gate.Refusal {
		return refusals[produce.At(topic, id, partition)]
	})
	produce.PutFinalErrorsFirst(response)
	return gate.AnswerProduce(r, response)
}
