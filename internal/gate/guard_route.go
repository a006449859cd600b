package gate

// RoutePrincipal opens the principal of a route, which writes through the proxy so
// that leases and inspections apply to it.
const RoutePrincipal = "Route:"
