package lease

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate"
	"penstock/policy/lease/internal/ledger"
	"penstock/policy/lease/internal/sequence"
	"penstock/proxy"
)

const (
	// A request is held for three quarters of its own timeout, within these.
	minHold, maxHold = 2 * time.Second, 20 * time.Second
	// blindHold rides out a start or a blip of the control log, which some
	// clients' few retries would not. A connection pays it once for each outage.
	blindHold = 3 * time.Second

	maxSeatsPerConnection = 1 << 17
)

// admission decides one Produce request as a whole: it is forwarded with a
// seat for each leased partition, or refused with none taken. Forwarding a part
// would lose records, since KafkaJS rewinds every partition of a failed request.
type admission struct {
	*handler
	request  *kmsg.ProduceRequest
	writes   []*write
	clientID string
	deadline time.Time
	// via is the claim topic for which a partition is being chosen, if any.
	via string
	// newcomer says that no former holder which looks like the producer is to be taken for it.
	newcomer bool

	ctx    context.Context // ends the background steps with the request
	cancel context.CancelFunc
	busy   bool // a background step is running
	// changed is closed once the log differs from what was last judged.
	changed <-chan struct{}

	objections map[*write]objection
	taken      map[*seat]struct{}
	doubt      doubt
	voucher    voucher
	idCheck    idCheck
	// counter names the request in the generations that it starts for a plain producer.
	counter uint64
	// queuedAt is when it first had to wait its turn. impatient says not to.
	queuedAt  time.Time
	impatient bool
	// failure is why a background step could not be done.
	failure error
	// refused says that it is over, even if the request stays parked for another.
	refused bool
}

func (h *handler) beginAdmission(request *kmsg.ProduceRequest, clientID string) *admission {
	a := &admission{
		handler: h, request: request, writes: readWrites(request), clientID: clientID,
		deadline: time.Now().Add(holdFor(request)), objections: make(map[*write]objection), taken: make(map[*seat]struct{}),
	}
	a.counter = newToken()
	a.ctx, a.cancel = context.WithCancel(context.Background())
	h.report.pending.Inc()
	return a
}

func holdFor(request *kmsg.ProduceRequest) time.Duration {
	if request.Acks == 0 {
		return maxHold
	}
	return min(max(time.Duration(request.TimeoutMillis)*time.Millisecond*3/4, minHold), maxHold)
}

func (a *admission) end() {
	a.cancel()
	a.report.pending.Dec()
}

// advance judges the request from the start, on the present rules and state.
// Each step may start something to wait for, or raise objections.
func (a *admission) advance(r *proxy.Request, now time.Time) proxy.Verdict {
	if a.busy {
		return proxy.Park
	}
	a.beginRound(now)
	for _, step := range []func(time.Time) (wait bool){
		a.checkRights, a.readLeases, a.planStamps, a.checkBars, a.checkRivals, a.checkOrder, a.awaitTurn, a.awaitGrace,
		a.prepareStamps, a.takeSeats, a.awaitOusted,
	} {
		if step(now) {
			clear(a.objections)
			return proxy.Park
		}
		if len(a.objections) > 0 {
			return a.refuse(r, now)
		}
	}
	return a.forward(r)
}

// beginRound precedes each look at the request. Any step may send it round again,
// so this is what bounds them all. It leaves time for a question after a full hold.
func (a *admission) beginRound(now time.Time) {
	a.changed = a.log.Changed()
	if a.failure == nil && now.After(a.deadline.Add(questionTimeout)) {
		a.failure = errors.New("the request could not be decided in time")
	}
}

// checkRights comes first, so that a client learns nothing of a lease, and
// leaves nothing in the log, unless it may write to a partition that exists.
func (a *admission) checkRights(time.Time) bool {
	index := a.rules.Load()
	seen, writers := make(map[ledger.Resource]bool), make(map[ledger.Resource]int64)
	for _, w := range a.writes {
		answer := gate.Granted
		if a.request.Version >= firstVersionWithTopicIDs {
			w.Topic, answer = a.access.TopicName(w.address.id)
		}
		if w.rule = index.find(w.Topic); answer == gate.Granted && w.rule != nil {
			answer = a.access.Partition(w.Topic, w.Partition)
		}
		switch {
		case answer == gate.Pending:
			return true
		case answer != gate.Granted:
			a.objections[w] = objection{reasonInvalid, gate.Refusal{Code: answer.Code()}}
		case w.rule == nil:
		case w.flaw != nil:
			a.objections[w] = objection{reasonInvalid, gate.Refusal{Code: kerr.InvalidRecord.Code, Message: "cannot read the batch: " + w.flaw.Error()}}
		case seen[w.Resource]:
			a.objections[w] = objection{reasonInvalid, gate.Refusal{Code: kerr.InvalidRequest.Code, Message: fmt.Sprintf("the request names %s twice", w.Resource)}}
		default:
			a.applyRule(w, writers)
		}
		seen[w.Resource] = true
	}
	return false
}

// applyRule finds the lease that a write needs, if its producer may have one.
func (a *admission) applyRule(w *write, writers map[ledger.Resource]int64) {
	w.leased = w.rule.leased(w.Resource)
	if o, refused := w.rule.objectionTo(w.Topic, a.conn.Principal(), w.ProducerID); refused {
		a.objections[w] = o
		if s := a.seats[w.leased]; s != nil && (o.reason == reasonPrincipal || s.producerID == w.ProducerID) {
			a.vacate(s) // the rule has changed under a holder
		}
	} else if w.rule.shared() {
		w.rule = nil
	} else if writer, seen := writers[w.leased]; seen && writer != w.ProducerID {
		a.objections[w] = objection{reasonInvalid, gate.Refusal{Code: kerr.InvalidRequest.Code, Message: fmt.Sprintf("the request has two producers for %s", w.leased)}}
	}
	writers[w.leased] = w.ProducerID
}

// readLeases finds what each write would earn, or fails closed.
func (a *admission) readLeases(now time.Time) bool {
	governed := a.selectWrites(func(w *write) bool { return w.rule != nil })
	if len(governed) == 0 {
		return false
	}
	v, ok := a.view()
	switch {
	case a.leaving.Load():
		a.failure = errors.New("the proxy is shutting down")
	case ok:
		a.blindSince = time.Time{}
	case a.failure == nil:
		if a.blindSince.IsZero() {
			a.blindSince = now
		}
		if a.holdUntil(a.blindSince.Add(blindHold), now) {
			return true
		}
		if a.failure = a.log.Ready(); a.failure == nil {
			a.failure = errors.New("the control log is not available")
		}
	}
	for _, w := range governed {
		err := a.failure
		if err == nil {
			err = a.judge(v, w, now)
		}
		if err != nil {
			a.objections[w] = undecided(w.Resource, err)
		}
	}
	return false
}

func (a *admission) producer(w *write) ledger.Producer {
	p := a.identify(a.clientID, w.ProducerID)
	if p.Claim = cmp.Or(a.via, a.claimed[w.Resource]); p.Claim != "" && p.Pools {
		p.Pools = a.member.writesElsewhere()
	}
	// The broker checks the right to a transactional id only for such batches.
	if w.transactional && a.request.TransactionID != nil {
		p.TransactionalID = ledger.Clip(*a.request.TransactionID)
	}
	return p
}

// checkOrder keeps a batch from jumping over a refused one. This connection's
// gaps know its own refusals. One made elsewhere shows as a producer that starts
// in mid-sequence and is unknown to the broker. That is told to retry, and
// whatever it sends back is its oldest batch.
func (a *admission) checkOrder(now time.Time) bool {
	var unexplained, unsure []*write
	for _, w := range a.writes {
		standing := a.gaps.Check(w.Batch, now)
		if standing == sequence.Ahead {
			a.objections[w] = outOfOrder(w.Resource)
		}
		if standing == sequence.Unrelated && w.startsMidway() {
			unexplained = append(unexplained, w)
		} else if a.needsHistory(w) {
			unsure = append(unsure, w)
		}
	}
	if len(a.objections) == 0 && a.askHistory(append(unsure, unexplained...)) {
		return true
	}
	for _, w := range unexplained {
		if !w.history.known {
			a.objections[w] = outOfOrder(w.Resource)
		}
	}
	return false
}

func (a *admission) selectWrites(keep func(*write) bool) []*write {
	return slices.DeleteFunc(slices.Clone(a.writes), func(w *write) bool { return !keep(w) })
}

func (a *admission) selectOutcome(outcome ledger.Outcome) []*write {
	return a.selectWrites(func(w *write) bool { return w.needsSeat() && w.outcome == outcome })
}
