// Package admission is the interceptor that puts Produce requests through leasing and
// fencing. handler.go passes a holder's writes. Every other write gets an admission,
// whose states and transitions are in machine.go.
//
// A Handler belongs to its connection's loop. Any goroutine may use the Interceptor.
package admission

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate"
	"penstock/internal/kafka"
	"penstock/policy/lease/internal/fencing"
	"penstock/policy/lease/internal/leasing"
	"penstock/policy/lease/internal/pool"
	"penstock/policy/lease/internal/produce"
	"penstock/policy/lease/internal/sequence"
	"penstock/policy/lease/internal/stored"
	"penstock/proxy"
	"penstock/wire"
)

// Interceptor enforces one proxy's lease rules.
type Interceptor struct {
	cluster *kafka.Client
	leases  *leasing.Manager
	fencing *fencing.Manager
	pools   pool.Set
	// unfinished counts the connections with a held request, an outstanding refusal
	// or a PartitionWriter. They have to be seen through even if the last rule goes.
	unfinished atomic.Int64
}

// New does no I/O.
func New(cluster *kafka.Client, leases *leasing.Manager, stamps *fencing.Manager) *Interceptor {
	return &Interceptor{cluster: cluster, leases: leases, fencing: stamps}
}

// Wants asks for Produce requests as soon as they begin, and for producers' starts.
func (i *Interceptor) Wants(key kmsg.Key) proxy.Interest {
	switch {
	case key == kmsg.Produce && (len(i.leases.Rules().All) > 0 || i.unfinished.Load() > 0 || i.fencing.MayResume()):
		return proxy.Early
	case key == kmsg.InitProducerID && len(i.leases.Rules().All) > 0:
		return proxy.Whole
	}
	return proxy.Ignore
}

// Open returns a *Handler.
func (i *Interceptor) Open(conn *proxy.Conn) proxy.Handler {
	access := gate.NewAccess(i.cluster, conn)
	leases := i.leases.Open(conn, access)
	return &Handler{Access: access, Leases: leases, interceptor: i, conn: conn, stamps: i.fencing.Open(conn), trial: leasing.NewTrial(leases)}
}

// Handler is one connection's side of the Interceptor.
type Handler struct {
	Access *gate.Access
	Leases *leasing.Conn
	// Pool is nil unless the client pools its connections.
	Pool *pool.Member

	interceptor *Interceptor
	conn        *proxy.Conn
	stamps      *fencing.Conn
	trial       *leasing.Trial
	gaps        sequence.Gaps
	// pending is the request that is being decided, if any.
	pending *admission
	// delivery is for a pool's writes with acks=0.
	delivery *Delivery
	counted  bool // in Interceptor.unfinished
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
		if !r.Complete() {
			return proxy.NeedWhole
		}
		request, err := produce.Decode[*kmsg.ProduceRequest](r)
		if err != nil {
			return r.Close(err)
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
	set := h.interceptor.leases.Rules()
	scan := wire.ScanProduce(r.Body(), r.Version())
	for scan.Next() {
		topic := unsafe.String(unsafe.SliceData(scan.Topic), len(scan.Topic)) // only looked up, never kept
		if r.Version() >= produce.FirstVersionWithTopicIDs {
			var answer gate.Answer
			if topic, answer = h.Access.TopicName(scan.TopicID); answer != gate.Granted {
				return proxy.Park, answer == gate.Pending
			}
		}
		partition := stored.Resource{Topic: topic, Partition: scan.Partition}
		rule := set.Enforced(topic)
		if h.gaps.Has(partition) {
			return verdict, false
		}
		header, err := wire.ParseBatchHeader(scan.Records)
		if err == nil && (rule == nil || rule.Shared()) && h.stamps.Resume(partition, &header) {
			return proxy.Park, true
		}
		writer := h.stamps.Writer(partition)
		if rule == nil && writer == nil {
			continue
		}
		if err != nil || rule != nil && !h.Leases.Holds(rule, partition, header.ProducerID) || !h.stamps.Queue(writer, scan.Records, &header, rule.Fences()) {
			return verdict, false
		}
	}
	switch err := scan.Err(); {
	case err == nil:
		h.stamps.Stamp(r)
		return proxy.Forward, true
	case errors.Is(err, wire.ErrShort) && !r.Complete():
		return proxy.NeedWhole, true
	default:
		return r.Close(fmt.Errorf("malformed Produce request: %w", err)), true
	}
}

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
