package lease

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/policy/lease/internal/ledger"
	"penstock/proxy"
)

// watchRestart makes a newcomer of a transactional producer that starts afresh. Its
// transactional id gives it the producer id of its last run, and it would be fenced
// in that one's place. A running producer that recovers names its id in the request.
func (h *handler) watchRestart(r *proxy.Request) proxy.Verdict {
	request, err := decodeAs[*kmsg.InitProducerIDRequest](r)
	if err != nil {
		return r.Close(err)
	}
	if request.TransactionalID == nil || request.ProducerID != ledger.NoID || h.conn.InProcess() {
		return proxy.Forward
	}
	var began, done bool
	r.OnReply(func(reply *proxy.Reply) proxy.Verdict {
		if !began {
			decoded, _ := reply.Decode()
			response, ok := decoded.(*kmsg.InitProducerIDResponse)
			if !ok || response.ErrorCode != 0 {
				return proxy.Forward
			}
			began = true
			restarted := h.identify("", response.ProducerID)
			go func() {
				h.forgetFormerHolder(restarted)
				h.conn.Resume(func() { done = true })
			}()
		}
		if !done {
			return proxy.Park
		}
		return proxy.Forward
	})
	return proxy.Forward
}

// forgetFormerHolder gives up if the log is not usable. The producer is then refused
// once, which is safe.
func (m *Manager) forgetFormerHolder(p ledger.Producer) {
	ctx, cancel := context.WithTimeout(context.Background(), questionTimeout)
	defer cancel()
	for v, ok := m.view(); ok; v, ok = m.view() {
		edits := v.forgetting(m.rules.Load(), p)
		if len(edits) == 0 {
			return
		}
		command, _ := pack(edits)
		if _, err := m.log.Apply(ctx, command); err != nil {
			return
		}
	}
}

func (v view) forgetting(index *rules, p ledger.Producer) (edits []edit) {
	for key := range v.state.Range(ledger.Prefix) {
		resource, known := ledger.ParseKey(key)
		rule := index.keeping(resource)
		if !known || rule == nil {
			continue
		}
		claimant := p
		claimant.Claim = rule.ClaimTopic
		if lease, position, _ := v.lease(key); lease.Remembers(p) || lease.Remembers(claimant) {
			lease.Forget(p)
			lease.Forget(claimant)
			edits = append(edits, edit{resource: resource, position: position, record: *lease})
		}
	}
	return edits
}
