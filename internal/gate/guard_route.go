package gate

import "penstock/proxy"

// RoutePrincipal opens the principal of a route, which writes through the proxy so
// that leases and inspections apply to it.
const RoutePrincipal = "Route:"

// routeHandler lets a route use the jobs' transactional ids.
type routeHandler struct{}

func (routeHandler) Request(*proxy.Request) proxy.Verdict { return proxy.Forward }

func (routeHandler) Close() {}
