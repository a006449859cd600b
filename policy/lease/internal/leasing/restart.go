package leasing

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/policy/lease/internal/hold"
	"penstock/policy/lease/internal/rules"
	"penstock/policy/lease/internal/stored"
	"penstock/proxy"
)

// WatchRestart makes a newcomer of a transactional producer that starts afresh. Its
// transactional id gives it the producer id of its last run, and it would be fenced
// in that one's place. A running producer that recovers names its id in the request.
func (c *Conn) WatchRestart(r *proxy.Request) proxy.Verdict {
	request, verdict := proxy.DecodeRequest[*kmsg.InitProducerIDRequest](r)
	if request == nil {
		return verdict
	}
	if request.TransactionalID == nil || request.ProducerID != stored.NoID || c.conn.InProcess() {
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
			restarted := c.Identify("", response.ProducerID)
			go func() {
				c.manager.forgetFormerHolder(restarted)
				c.conn.Resume(func() { done = true })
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
func (m *Manager) forgetFormerHolder(p stored.Producer) {
	ctx, cancel := context.WithTimeout(context.Background(), hold.QuestionTimeout)
	defer cancel()
	for v, ok := m.View(); ok; v, ok = m.View() {
		edits := v.forgetting(m.Rules(), p)
		if len(edits) == 0 {
			return
		}
		command, _ := pack(edits)
		if _, err := m.log.Apply(ctx, command); err != nil {
			return
		}
	}
}

func (v View) forgetting(set *rules.Set, p stored.Producer) (edits []edit) {
	for key := range v.State.Range(stored.Prefix) {
		resource, known := stored.ParseKey(key)
		rule := set.Making(resource)
		if !known || rule == nil {
			continue
		}
		claiming := p
		claiming.ClaimTopic = rule.ClaimTopic
		if lease, position, _ := v.lease(key); lease.Remembers(p) || lease.Remembers(claiming) {
			lease.Forget(p)
			lease.Forget(claiming)
			edits = append(edits, edit{resource: resource, position: position, lease: *lease})
		}
	}
	return edits
}
