package gate

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/kafka"
	"penstock/proxy"
	"penstock/wire"
)

// RoutePrincipal opens the principal of a route, which writes through the proxy so
// that leases and inspections apply to it.
const RoutePrincipal = "Route:"

// routeHandler lets a route use its job's transactional id. What it writes to
// owned topics comes in requests of its own, which a policy's glob must not catch.
type routeHandler struct{ client *kafka.Client }

func (h routeHandler) Request(r *proxy.Request) proxy.Verdict {
	if r.Key() != kmsg.Produce {
		return proxy.Forward
	}
	scan := wire.ScanProduce(r.Body(), r.Version())
	if !scan.Next() && errors.Is(scan.Err(), wire.ErrShort) {
		return proxy.NeedWhole
	}
	name, known := h.client.TopicName(scan.TopicID)
	if !known {
		name = view(scan.Topic)
	}
	if h.client.Owns(name) {
		return proxy.Bypass
	}
	return proxy.Forward
}

func (routeHandler) Close() {}
