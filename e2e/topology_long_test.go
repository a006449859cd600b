//go:build kafka && long

package e2e

import (
	"fmt"
	"sync/atomic"
	"testing"

	"penstock/e2e/client"
	"penstock/e2e/harness"
	"penstock/e2e/internal/kraft"
)

// The brokers advertise relays. Only the proxy speaks TLS, so a connection that opens in plain text
// is a client that has learnt a real address.
func TestClientsFollowBrokersAndNeverReachOne(t *testing.T) {
	const (
		listener                = "WATCHED"
		tlsHandshake            = 0x16
		fixed, moving, visiting = 1001, 1009, 2_000_000
	)
	var strays atomic.Int32
	var watched string
	authority := harness.NewAuthority(t, t.TempDir())
	s, cluster := suite.BeginAlone(t, kraft.Config{
		Controllers: []int32{fixed}, Brokers: []int32{moving},
		Listeners: map[string]string{listener: "SSL"}, Properties: authority.BrokerProperties(),
		Advertise: func(addr string) string {
			watched = harness.Relay(t, "127.0.0.1:0", func(first byte) []string {
				if first != tlsHandshake {
					strays.Add(1)
				}
				return []string{addr}
			})
			return watched
		},
	})
	p := s.StartProxy(fmt.Sprintf(`
node_id_base: 1000
broker_ports: {%d: %d}
upstream: {brokers: [%q], tls: {ca: %q}}`, visiting, s.Ports(), cluster.Addrs(listener)[0], authority.CA))

	// KafkaJS gives up on a coordinator that is away for as long as a broker takes to start.
	s.Eventually("a coordinator", func() error { return s.Admin.FindGroupCoordinators(s.Context(), s.ID).Error() })
	s.AwaitTopic("__consumer_offsets")
	for partition := range int32(3) {
		s.Place("__consumer_offsets", partition, fixed)
	}
	topic := s.Topic("events", 2)
	s.Place(topic, 0, fixed, moving)
	s.Place(topic, 1, moving, fixed)
	var trips []*roundTrip
	for _, c := range suite.Clients(client.Any) {
		trips = append(trips, startRoundTrip(t, s, c, p.Conn(), topic, 2))
	}
	check := func(when string) {
		for _, trip := range trips {
			trip.check(t, when)
		}
	}
	check("at first")

	s.Place(topic, 0, moving, fixed)
	s.Place(topic, 1, fixed, moving)
	check("after the leaders changed places")

	visitor, err := cluster.Add(visiting)
	harness.Must(t, err)
	harness.Must(t, visitor.Start())
	s.Place(topic, 1, visiting)
	check("after a broker joined")

	mover := cluster.Nodes()[1]
	harness.Must(t, mover.Stop())
	harness.Must(t, mover.Move())
	harness.Must(t, mover.Start())
	s.Place(topic, 0, moving)
	check("after a broker moved")

	s.Place(topic, 1, fixed)
	harness.Must(t, visitor.Stop())
	check("after a broker left")

	if n := strays.Load(); n > 0 {
		t.Errorf("clients made %d connections to brokers", n)
	}
	harness.Must(t, s.Dial(watched).Send(noTopics()))
	s.Until("a stray connection made on purpose to be noticed", func() bool { return strays.Load() > 0 })
}
