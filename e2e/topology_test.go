//go:build kafka

package e2e

import (
	"net/http"
	"testing"

	"penstock/e2e/client"
	"penstock/e2e/harness"
	"penstock/e2e/internal/kraft"
)

func TestAProxyWaitsForAClusterThatIsDown(t *testing.T) {
	s, cluster := suite.BeginAlone(t, kraft.Config{})
	topic := s.Topic("events", 1)
	node := cluster.Nodes()[0]
	harness.Must(t, node.Stop())

	p := s.NewProxy()
	p.Configure("")
	p.Launch()
	p.AwaitStatus("/healthz", http.StatusOK)
	p.AwaitLog("the cluster is not reachable")
	p.AwaitStatus("/readyz", http.StatusServiceUnavailable)
	early := startRoundTrip(t, s, suite.Client(t, client.Librdkafka), p.Conn(), topic, 1)

	harness.Must(t, node.Start())
	p.AwaitStatus("/readyz", http.StatusOK)
	early.check(t, "once the cluster is up")
}
