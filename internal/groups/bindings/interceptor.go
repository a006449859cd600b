package bindings

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate"
	"penstock/internal/groups"
	"penstock/proxy"
)

const lookupTimeout = 3 * time.Second

// Wants asks for OffsetFetch while any group is stored.
func (s *Store) Wants(key kmsg.Key) proxy.Interest {
	if key == kmsg.OffsetFetch && s.anyStored.Load() {
		return proxy.Whole
	}
	return proxy.Ignore
}

// Open starts a connection's handler.
func (s *Store) Open(conn *proxy.Conn) proxy.Handler {
	return &handler{store: s, conn: conn, access: gate.AccessOf(s.cluster, conn)}
}

// handler answers with a binding's offset where Kafka has none, so that a
// consumer that comes before the offsets are restored keeps its position too.
type handler struct {
	store  *Store
	conn   *proxy.Conn
	access *gate.Access
}

func (*handler) Close() {}

func (h *handler) Request(r *proxy.Request) proxy.Verdict {
	bindings := map[string]map[string]binding{}
	fetch, verdict, ok := groups.ReadOffsetFetch(r, h.store.cluster, h.access, func(group string) bool {
		if stored, _ := entries().Get(h.store.log.State(), group); stored != nil {
			bindings[group] = stored.Bindings
		}
		return len(bindings[group]) > 0
	})
	if !ok {
		return verdict
	}
	fetch.Amend(r, func(group, topic string, offset int64) bool {
		_, bound := bindings[group][topic]
		return bound && offset < 0
	}, func(_ map[string]groups.Offsets, done func(map[string]groups.Offsets, error)) {
		// A binding's offsets hold only if the topic is still the same one, which takes a request.
		go func() {
			offsets, err := h.store.offsetsOf(fetch.Groups)
			h.conn.Resume(func() { done(offsets, err) })
		}()
	})
	return proxy.Forward
}

func (s *Store) offsetsOf(names []string) (_ map[string]groups.Offsets, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	found := map[string]groups.Offsets{}
	for _, group := range names {
		if found[group], err = s.Offsets(ctx, group); err != nil {
			return nil, err
		}
	}
	return found, nil
}
