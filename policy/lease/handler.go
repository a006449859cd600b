package lease

import (
	"errors"
	"fmt"
	"time"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate"
	"penstock/policy/lease/internal/ledger"
	"penstock/policy/lease/internal/sequence"
	"penstock/proxy"
	"penstock/wire"
)

// handler is one connection's side of its leases.
type handler struct {
	*Manager
	conn   *proxy.Conn
	access *gate.Access
	seats  map[ledger.Resource]*seat
	gaps   sequence.Gaps
	pens   pens
	line   waiting
	// member is set if the client pools its connections.
	member *poolMember
	// claimed names the claim topic behind each partition that is written through one.
	claimed map[ledger.Resource]string
	// pending is the request that is being decided, if any.
	pending *admission
	counted bool // in Manager.unfinished

	refusedAt, loggedAt time.Time
	loggedReason        reason
	// blindSince is when this connection first found the control log unusable.
	blindSince time.Time
}

// Request decides a Produce request.
func (h *handler) Request(r *proxy.Request) (verdict proxy.Verdict) {
	if h.member != nil {
		verdict = h.decideInTurn(r)
	} else {
		verdict = h.decideProduce(r)
	}
	h.countUnfinished(verdict == proxy.Park || !h.gaps.Empty() || len(h.pens.open) > 0)
	return verdict
}

// decideProduce forwards a request, or hands it to an admission.
func (h *handler) decideProduce(r *proxy.Request) proxy.Verdict {
	if h.pending == nil {
		if verdict, decided := h.pass(r); decided {
			return verdict
		}
		if !r.Complete() {
			return proxy.NeedWhole
		}
		request, err := decodeAs[*kmsg.ProduceRequest](r)
		if err != nil {
			return r.Close(err)
		}
		h.pending = h.beginAdmission(request, string(r.ClientID()))
	}
	verdict := h.pending.advance(r, time.Now())
	if verdict != proxy.Park || h.pending.refused {
		h.pending.end()
		h.pending = nil
	}
	return verdict
}

// pass is the steady state: every partition is ungoverned or has a seat. It
// takes no lock and allocates nothing, and it lets a large request stream.
func (h *handler) pass(r *proxy.Request) (verdict proxy.Verdict, decided bool) {
	defer h.dropStrokes()
	index := h.rules.Load()
	scan := wire.ScanProduce(r.Body(), r.Version())
	for scan.Next() {
		topic := unsafe.String(unsafe.SliceData(scan.Topic), len(scan.Topic)) // only looked up, never kept
		if r.Version() >= firstVersionWithTopicIDs {
			var answer gate.Answer
			if topic, answer = h.access.TopicName(scan.TopicID); answer != gate.Granted {
				return proxy.Park, answer == gate.Pending
			}
		}
		resource := ledger.Resource{Topic: topic, Partition: scan.Partition}
		rule := index.find(topic)
		if h.gaps.Has(resource) {
			return verdict, false
		}
		batch, err := wire.ParseBatchHeader(scan.Records)
		if err == nil && (rule == nil || rule.shared()) && h.resumeStamps(resource, batch) {
			return proxy.Park, true
		}
		p := h.pens.open[resource]
		if rule == nil && p == nil {
			continue
		}
		if err != nil || rule != nil && !h.holds(rule, resource, batch.ProducerID) || !h.canStamp(stroke{p, scan.Records, batch}, rule.fences()) {
			return verdict, false
		}
	}
	switch err := scan.Err(); {
	case err == nil:
		h.stamp(r)
		return proxy.Forward, true
	case errors.Is(err, wire.ErrShort) && !r.Complete():
		return proxy.NeedWhole, true
	default:
		return r.Close(fmt.Errorf("malformed Produce request: %w", err)), true
	}
}

func (h *handler) holds(rule *Rule, resource ledger.Resource, producerID int64) bool {
	if !rule.admits(h.conn.Principal(), producerID) {
		return false
	}
	if rule.shared() {
		return true
	}
	s := h.seats[rule.leased(resource)]
	if s == nil || !s.proven || h.leaving.Load() {
		return false
	}
	if v, ok := h.view(); !ok || !s.admits(v, producerID) {
		return false
	}
	h.blindSince = time.Time{}
	return true
}

// Close gives up the connection's seats.
func (h *handler) Close() {
	h.leavePool()
	h.releasePens()
	if h.pending != nil {
		h.pending.end()
		h.pending.withdraw()
	}
	for _, s := range h.seats {
		h.endSeat(s, h.conn.EndedBy())
	}
	h.countUnfinished(false)
}

func (h *handler) countUnfinished(unfinished bool) {
	switch {
	case unfinished && !h.counted:
		h.unfinished.Add(1)
	case !unfinished && h.counted:
		h.unfinished.Add(-1)
	}
	h.counted = unfinished
}
