package testkit

import (
	"penstock/internal/gate"
	"penstock/proxy"
)

// Serve starts a proxy with both guards and then the given interceptors, and
// returns its bootstrap address.
func (n *Node) Serve(interceptors ...proxy.Interceptor) string {
	n.t.Helper()
	n.Start()
	server, err := proxy.Start(proxy.Config{
		Listen: "127.0.0.1:0", Advertise: "127.0.0.1", Upstream: n.brokers, Logger: n.Logger, TopicName: n.Cluster.TopicName,
		Interceptors: append([]proxy.Interceptor{gate.Guard(n.Cluster), n.Control.Guard()}, interceptors...),
	})
	if err != nil {
		n.t.Fatalf("start a proxy: %v", err)
	}
	n.stops = append(n.stops, func() { server.Close() })
	Eventually(n.t, "the proxy to be ready", func() bool { return server.Ready() == nil })
	return server.Addr()
}
