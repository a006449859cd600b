//go:build kafka && long

package e2e

import (
	"errors"
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/e2e/client"
	"penstock/e2e/harness"
	"penstock/e2e/internal/kraft"
)

func TestEveryClientOutlivesSessions(t *testing.T) {
	t.Parallel()
	for _, how := range proofs {
		for _, c := range suite.Clients(client.Any) {
			if how == byToken && c.Name == client.KafkaGo {
				continue // It never logs in again.
			}
			t.Run(fmt.Sprint(how, "/", c.Name), func(t *testing.T) {
				r := newLoginRig(t, suite.BeginSecured(t), delegate.brief())
				if how == byToken {
					r.config.Login["lifetime"] = "10s"
				}
				outliveSessions(t, r, how, c)
			})
		}
	}
}

// Under delegate the listener here sets no limit, so a session ends with its token.
func TestConnectionsOutliveSessionsInEveryMode(t *testing.T) {
	modes := []loginMode{reissue, delegate, mapPlain.brief(), mapSCRAM.brief(), mapBearer.brief(), sharedSCRAM.brief()}
	eachMode(t, modes, func(t *testing.T, r *loginRig) {
		if r.mode == "reissue" || r.mode == "delegate" {
			r.config.Login["lifetime"] = "10s"
		}
		outliveSessions(t, r, byToken, suite.Client(t, client.FranzGo))
	})
}

func TestAThousandConnectionsShareOneCredential(t *testing.T) {
	for _, mode := range []loginMode{reissue, delegate} {
		t.Run(mode.name, func(t *testing.T) {
			s, _ := suite.BeginSecuredAlone(t, func(*kraft.Config) {})
			connectAtOnce(t, newLoginRig(t, s, mode), 1000)
		})
	}
}

// An authentication error would be final for most clients.
func TestClientsOutliveABrokersRestartUnderDelegate(t *testing.T) {
	s, cluster := suite.BeginSecuredAlone(t, func(*kraft.Config) {})
	r := newLoginRig(t, s, delegate)
	r.config.Login["lifetime"] = "20s"
	people := map[proof]person{byCertificate: r.trusted("ann", byCertificate), byToken: r.trusted("bob", byToken)}
	newcomer := r.trusted("eve", byToken)
	r.start()
	var trips []*roundTrip
	for i, c := range suite.Clients(client.Any) {
		trips = append(trips, startRoundTrip(t, s.Scenario, c, people[proofs[(i+1)%2]].proxied, s.Topic(c.Name, 1), 1))
		trips[i].check(t, "at first")
	}

	broker := cluster.Nodes()[0]
	harness.Must(t, broker.Stop())
	for _, p := range []person{people[byToken], newcomer} { // One has a delegation token, and one needs it made.
		err := r.logIn(r.DialWith(p.proxied, r.proxy.Addr), p.proxied.SASL)
		if _, answered := errors.AsType[*kerr.Error](err); err == nil || answered {
			t.Errorf("while the broker is down, %s gets %v", p.principal, err)
		}
	}
	harness.Must(t, broker.Start())

	for _, trip := range trips {
		trip.check(t, "after the restart")
	}
	startRoundTrip(t, s.Scenario, suite.Client(t, client.FranzGo), newcomer.proxied, s.Topic("late", 1), 1).check(t, "as a newcomer")
	if refused := r.proxy.Metric("penstock_logins_total", `result="refused"`) + r.proxy.Metric("penstock_connections_closed_total", `reason="login_refused"`); refused > 0 {
		t.Errorf("%v logins were refused", refused)
	}
}
