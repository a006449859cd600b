package groups

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate"
	"penstock/proxy"
)

const standInTimeout = 3 * time.Second

// Wants asks for OffsetFetch while any group is kept.
func (m *Manager) Wants(key kmsg.Key) proxy.Interest {
	if key == kmsg.OffsetFetch && m.anyKept.Load() {
		return proxy.Whole
	}
	return proxy.Ignore
}

// Open starts a connection's handler.
func (m *Manager) Open(conn *proxy.Conn) proxy.Handler {
	return &standIn{m: m, conn: conn, access: gate.NewAccess(m.deps.Cluster, conn)}
}

// standIn answers with a binding's offset where Kafka has none, so that a
// consumer that comes before the offsets are restored keeps its place too.
type standIn struct {
	m      *Manager
	conn   *proxy.Conn
	access *gate.Access
}

func (*standIn) Close() {}

func (h *standIn) Request(r *proxy.Request) proxy.Verdict {
	bindings := map[string]map[string]binding{}
	fetch, verdict, ok := ReadOffsetFetch(r, h.m.deps.Cluster, h.access, func(group string) bool {
		if stored, _ := keptGroups().Get(h.m.deps.Control.State(), group); stored != nil {
			bindings[group] = stored.Bindings
		}
		return len(bindings[group]) > 0
	})
	if !ok {
		return verdict
	}
	var looking bool
	var found map[string]Offsets // by group
	var failure error
	r.OnReply(func(reply *proxy.Reply) proxy.Verdict {
		if looking {
			return proxy.Park
		}
		decoded, err := reply.Decode()
		if err != nil {
			return reply.Close(err)
		}
		response, lacking := decoded.(*kmsg.OffsetFetchResponse), false
		fetch.Steer(response, func(answered Answered) int64 {
			if _, bound := bindings[answered.Group][answered.Topic]; !bound || answered.Offset >= 0 {
				return answered.Offset
			}
			lacking = true
			if offset, known := found[answered.Group][answered.Topic][answered.Partition]; known {
				return offset
			}
			return answered.Offset
		})
		switch {
		case !lacking:
			return proxy.Forward
		case failure != nil:
			fetch.Defer(response)
		case found == nil:
			// The binding's offsets hold only if the topic is still the same one.
			looking = true
			go func() {
				offsets, err := h.look(fetch.Groups)
				h.conn.Resume(func() { looking, found, failure = false, offsets, err })
			}()
			return proxy.Park
		}
		reply.Replace(response)
		return proxy.Forward
	})
	return proxy.Forward
}

func (h *standIn) look(groups []string) (_ map[string]Offsets, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), standInTimeout)
	defer cancel()
	found := map[string]Offsets{}
	for _, group := range groups {
		if found[group], err = h.m.Offsets(ctx, group); err != nil {
			return nil, err
		}
	}
	return found, nil
}
