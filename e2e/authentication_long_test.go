//go:build kafka && long

package e2e

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/e2e/client"
	"penstock/e2e/harness"
	"penstock/e2e/internal/kraft"
	"penstock/internal/testkit/issuer"
)

func TestATokenIsCheckedAndPassedOnToABrokerThatChecksItToo(t *testing.T) {
	tokens := issuer.Start(t)
	s, _ := suite.BeginSecuredAlone(t, func(c *kraft.Config) {
		const oauth = "org.apache.kafka.common.security.oauthbearer."
		c.Env = []string{"JAVA_TOOL_OPTIONS=-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls=" + tokens.KeysURL}
		c.Properties["sasl.oauthbearer.jwks.endpoint.url"] = tokens.KeysURL
		c.Properties["sasl.oauthbearer.expected.issuer"] = tokens.URL
		c.Properties["sasl.oauthbearer.expected.audience"] = issuer.Audience
		c.Properties["listener.name.login.oauthbearer.sasl.server.callback.handler.class"] = oauth + "OAuthBearerValidatorCallbackHandler"
	})
	config := s.Login("pass", harness.LoginListener)
	p := startTokenProxy(t, s, config, tokens, "leases: [{topic: 'ledger*-$ID'}]")
	for _, c := range suite.Clients(client.Transactions) {
		name, topic := s.Name(c.Name), s.Topic("ledger-"+c.Name, 1)
		s.GrantAll(name)
		producer := c.Producer(t, client.ProducerConfig{Conn: s.WithSASL(p.Addr, harness.TokenUser(tokens, name))})
		producer.MustSend(client.Record{Topic: topic, Value: "entry"})
		expectLeaseHolder(s, p.Proxy, topic, "User:"+name)
		producer.Close()
	}
	stranger := client.InProcess()[0].Producer(t, client.ProducerConfig{Conn: s.WithSASL(p.Addr, harness.TokenUser(tokens, "stranger")), Delivery: client.AcksAll})
	if err := stranger.Send(client.Record{Topic: s.Topic("events", 1)}).Err; err == nil || err.Code != kerr.TopicAuthorizationFailed.Code {
		t.Errorf("a holder with no ACL got %v", err)
	}
	if err := p.ping(tokens.Forged(s.Name("ann"))); !errors.Is(err, kerr.SaslAuthenticationFailed) {
		t.Errorf("a forged token got %v", err)
	}
	p.expectTokensToEndConnections(s.Name("ann"))
	p.expectNoTokens()

	// The HTTP side is tested here too, since no other broker takes the issuer's tokens.
	p.Stop()
	s.Topic("pay", 1)
	gateway, nobody := startForCallers(t, s, config, callerPolicies)
	holder := func(name string) httpCaller { return nobody.withToken(name, tokens.Token(name)) }
	twoCallersGetWhatTheirACLsAllow(t, s, gateway, "oidc", holder(s.Name("writer")), holder(s.Name("reader")))
	nobody.withToken("", tokens.Forged(s.Name("writer"))).expect(401, "signature", publishCard) // the proxy's reason, not the broker's
	nobody.as(s.User("ann", "PLAIN")).expect(200, `"kind":"password"`, "GET /v1/whoami")
}
