package admission

import (
	"time"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate"
	"penstock/policy/lease/internal/fencing"
	"penstock/policy/lease/internal/leasing"
	"penstock/policy/lease/internal/pool"
	"penstock/policy/lease/internal/rules"
	"penstock/policy/lease/internal/sequence"
	"penstock/policy/lease/internal/stored"
	"penstock/proxy"
	"penstock/wire"
)

// Handler is one connection's side of the Interceptor.
type Handler struct {
	Leases *leasing.Conn
	// Pool is nil unless the client pools its connections.
	Pool *pool.Member

	interceptor *Interceptor
	conn        *proxy.Conn
	access      *gate.Access
	stamps      *fencing.Conn
	trial       *leasing.Trial
	gaps        sequence.Gaps
	// pending is the request that is being decided, if any.
	pending *admission
	// delivery is for a pool's writes with acks=0.
	delivery *Delivery
	counted  bool // in Interceptor.unfinished
	// last is the last answer of enforcedRule.
	last struct {
		set   *rules.Set
		topic string
		rule  *rules.Rule
	}
}

// Request decides a request under the enforced rules, and tries the others on it if it goes on.
func (h *Handler) Request(r *proxy.Request) proxy.Verdict {
	if r.Key() == kmsg.InitProducerID {
		return h.Leases.WatchRestart(r)
	}
	h.JoinPool(r)
	set, verdict := h.interceptor.leases.Rules(), proxy.Forward
	var forwarded func()
	if set.Tries {
		forwarded = h.trial.Observe(set, r)
	}
	if set.Enforces || h.counted || h.interceptor.fencing.MayResume() {
		if h.Pool != nil {
			verdict = h.decideInTurn(r)
		} else {
			verdict = h.decide(r)
		}
		h.countUnfinished(verdict == proxy.Park || !h.gaps.Empty() || !h.stamps.Idle())
	}
	if forwarded != nil && verdict == proxy.Forward {
		forwarded()
	}
	return verdict
}

// decide forwards a Produce request, or hands it to an admission.
func (h *Handler) decide(r *proxy.Request) proxy.Verdict {
	if h.pending == nil {
		if verdict, decided := h.pass(r); decided {
			return verdict
		}
		request, verdict := proxy.DecodeRequest[*kmsg.ProduceRequest](r)
		if request == nil {
			return verdict
		}
		h.pending = h.beginAdmission(request, string(r.ClientID()))
	}
	verdict, over := h.pending.advance(r, time.Now())
	if over {
		h.pending.leases.End()
		h.pending = nil
	}
	return verdict
}

// pass is the steady state: every partition is ungoverned or held by this connection.
// It takes no lock and allocates nothing, and it lets a large request stream.
func (h *Handler) pass(r *proxy.Request) (verdict proxy.Verdict, decided bool) {
	defer h.stamps.ClearQueue()
	partitions := r.Produce().Partitions
	for i := range partitions {
		p := &partitions[i]
		if answer := h.access.NameTopic(r, p); answer != gate.Granted {
			return proxy.Park, answer == gate.Pending
		}
		partition, rule := stored.Resource{Topic: p.Topic, Partition: p.Partition}, h.enforcedRule(p.Topic)
		if h.gaps.Has(partition) {
			return verdict, false
		}
		header, err := wire.ParseBatchHeader(p.Records)
		if err == nil && (rule == nil || rule.Shared()) && h.stamps.Resume(partition, &header) {
			return proxy.Park, true
		}
		writer := h.stamps.Writer(partition)
		if rule == nil && writer == nil {
			continue
		}
		if err != nil || rule != nil && !h.holds(r, rule, partition, &header) || !h.stamps.Queue(writer, p.Records, &header, rule.Fences()) {
			return verdict, false
		}
	}
	if verdict = r.ForwardIfScanned(); verdict == proxy.Forward {
		h.stamps.Stamp(r)
	}
	return verdict, true
}

// holds looks at the transactional id each time, since a reload may have taken it off the rule's list.
func (h *Handler) holds(r *proxy.Request, rule *rules.Rule, partition stored.Resource, batch *wire.BatchHeader) bool {
	id := r.Produce().TransactionalID
	return h.Leases.Holds(rule, partition, batch.ProducerID) &&
		(!batch.Transactional() || h.Leases.MayTransact(rule, unsafe.String(unsafe.SliceData(id), len(id)))) // only matched, never kept
}

// enforcedRule needs no lookup while the connection keeps to one topic.
func (h *Handler) enforcedRule(topic string) *rules.Rule {
	if set := h.interceptor.leases.Rules(); set != h.last.set || topic != h.last.topic {
		h.last.set, h.last.topic, h.last.rule = set, topic, set.Enforced(topic)
	}
	return h.last.rule
}

// Idle reports that the connection has nothing which a write to an ungoverned topic concerns.
func (h *Handler) Idle() bool { return !h.counted && h.Pool == nil }

// Close gives up all that the connection has.
func (h *Handler) Close() {
	if h.Pool != nil {
		h.Pool.Leave()
	}
	h.stamps.Close()
	if h.pending != nil {
		h.pending.leases.End()
	}
	h.Leases.Close()
	h.countUnfinished(false)
}

func (h *Handler) countUnfinished(unfinished bool) {
	switch {
	case unfinished && !h.counted:
		h.interceptor.unfinished.Add(1)
	case !unfinished && h.counted:
		h.interceptor.unfinished.Add(-1)
	}
	h.counted = unfinished
}
