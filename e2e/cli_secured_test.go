//go:build kafka

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"penstock/e2e/harness"
)

func TestCLICheckNamesTheWrongSideOnASecuredCluster(t *testing.T) {
	s := suite.BeginSecured(t)
	login, mutual, trust := s.Brokers(harness.LoginListener), s.Brokers(harness.MutualListener), "tls: {ca: "+s.CA+"}"
	presenting := func(pair string) string { return fmt.Sprintf("tls: {ca: %s, cert: %s, key: %[2]s}", s.CA, pair) }
	scram, oauth := s.User("scram", "SCRAM-SHA-512"), s.User("oauth", "OAUTHBEARER")
	asScram := func(password string) string {
		return fmt.Sprintf("%s, identity: {sasl: {mechanism: SCRAM-SHA-512, username: %s, password: %s}}", trust, scram.Username, password)
	}
	p := s.NewProxy()
	for _, c := range []struct {
		brokers, upstream string
		code              int
		want              string
	}{
		{s.Direct.Bootstrap, trust, 1, "the proxy speaks TLS and the broker does not"},
		{s.Direct.Bootstrap, "identity: {sasl: {mechanism: PLAIN, username: a, password: b}}", 1, "this listener takes none"},
		{login, "", 1, "the broker speaks TLS and the proxy does not"},
		{login, "tls: {}", 1, "set upstream.tls.ca"},
		{login, trust, 0, "clients' own SASL passes through"},
		{login, asScram(scram.Password + "x"), 1, "the broker refused the proxy's login"},
		{login, asScram(scram.Password), 0, "logged in with SCRAM-SHA-512"},
		{login, fmt.Sprintf("%s, identity: {sasl: {mechanism: OAUTHBEARER, token: %s}}", trust, oauth.Password), 0, "logged in with OAUTHBEARER"},
		{mutual, trust, 1, "the broker asks for a client certificate and the proxy has none"},
		{mutual, presenting(harness.NewAuthority(t, t.TempDir()).Server), 1, "does not accept the proxy's client certificate"},
		{mutual, presenting(s.Issue(t, s.Name("proxy"))), 1, "set upstream.login.mode to shared"},
		{mutual, presenting(s.Issue(t, s.Name("proxy"))) + ", login: {mode: shared}", 0, "needs no ACLs"},
	} {
		p.WriteConfig(fmt.Sprintf("upstream: {brokers: [%s], %s}", c.brokers, c.upstream))
		outcome := s.Penstock("check", "--connect", "--config", p.ConfigFile)
		if expectOutcome(t, outcome, c.code, c.want, ""); strings.Contains(outcome.Stdout+outcome.Stderr, scram.Password) {
			t.Errorf("a password was printed: %+v", outcome)
		}
	}
}
