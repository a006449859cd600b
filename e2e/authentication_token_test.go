//go:build kafka

package e2e

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/e2e/client"
	"penstock/e2e/harness"
	"penstock/internal/testkit/issuer"
)

// tokenProxy is a proxy that takes one issuer's tokens.
type tokenProxy struct {
	*harness.Proxy
	t      *testing.T
	s      *harness.Secured
	issuer *issuer.Issuer
}

func startTokenProxy(t *testing.T, s *harness.Secured, config *harness.LoginConfig, tokens *issuer.Issuer, rest ...string) tokenProxy {
	config.Trust(tokens)
	return tokenProxy{s.StartProxy(config.YAML(rest...)), t, s, tokens}
}

func (p tokenProxy) expectNoTokens() {
	var secrets []*client.SASL
	for _, token := range p.issuer.Issued() {
		for _, part := range strings.Split(token, ".") {
			secrets = append(secrets, &client.SASL{Username: "a token's holder", Password: part[:24]})
		}
	}
	expectNoSecrets(p.t, p.Proxy, secrets...)
}

func (p tokenProxy) ping(token string) error {
	franz := p.s.Franz(p.s.WithSASL(p.Addr, &client.SASL{Mechanism: "OAUTHBEARER", Password: token}))
	defer franz.Close()
	return franz.Ping(p.s.Context())
}

func (p tokenProxy) dial() *harness.Wire { return p.s.DialWith(p.s.WithSASL(p.Addr, nil), p.Addr) }

func offerToken(w *harness.Wire, token string) *kmsg.SASLAuthenticateResponse {
	w.Ask(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "OAUTHBEARER"})
	reply, _ := w.Ask(&kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: []byte("n,,\x01auth=Bearer " + token + "\x01\x01")})
	return reply.(*kmsg.SASLAuthenticateResponse)
}

func expectHangUp(t *testing.T, w *harness.Wire) {
	t.Helper()
	if frame, err := w.Receive(kmsg.NewPtrMetadataResponse()); frame != nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("the connection is still open (%v)", err)
	}
}

func TestABadTokenIsRefusedWithAReason(t *testing.T) {
	for mode, listener := range map[string]string{"reissue": harness.MappedListener, "pass": harness.LoginListener} {
		t.Run(mode, func(t *testing.T) {
			s := suite.BeginSecured(t)
			tokens, name := issuer.Start(t), s.Name("ann")
			p := startTokenProxy(t, s, s.Login(mode, listener), tokens)
			defer p.expectNoTokens()
			for reason, token := range map[string]string{
				"the token has expired":             tokens.Token(name, issuer.Claims{"exp": time.Now().Unix() - 1}),
				"the token is not valid yet":        tokens.Token(name, issuer.Claims{"nbf": time.Now().Unix() + 600}),
				"the token's issuer is not":         tokens.Token(name, issuer.Claims{"iss": "https://other.example.com"}),
				"the token's audience does not":     tokens.Token(name, issuer.Claims{"aud": "mail"}),
				"the token's signature is wrong":    tokens.Forged(name),
				"a key that the issuer does not":    issuer.Start(t).Token(name, issuer.Claims{"iss": tokens.URL}),
				"the token is not signed with an R": client.UnsecuredToken(name), // the brokers would take this one
			} {
				if err := p.ping(token); !errors.Is(err, kerr.SaslAuthenticationFailed) || !strings.Contains(err.Error(), reason) {
					t.Errorf("got %v, want a refusal that says %q", err, reason)
				}
				p.AwaitLog(reason)
			}
			w := p.dial()
			harness.Must(t, w.Send(kmsg.NewPtrMetadataRequest()))
			expectHangUp(t, w)
			p.AwaitLog("has no certificate and has not logged in")
			if refused, ok := p.Metric("penstock_logins_total", `result="refused"`), p.Metric("penstock_logins_total", `result="ok"`); refused < 7 || ok > 0 {
				t.Errorf("%v logins were refused, and %v were not", refused, ok)
			}
		})
	}
}

// The consumers of franz-go and kafka-python keep trying, and do not tell the application why.
func TestAClientIsToldWhyItsTokenIsRefused(t *testing.T) {
	silent := func(c client.Client) bool { return c.Name == client.FranzGo || c.Name == client.KafkaPython }
	eachSecuredClient(t, slices.DeleteFunc(slices.Clone(suite.Sample(t, client.Any)), silent), func(t *testing.T, s *harness.Secured, c client.Client) {
		tokens, config := issuer.Start(t), s.Login("reissue", harness.MappedListener)
		config.Trust(tokens)
		config.Authentication["oidc"].(harness.Section)["audience"] = "mail"
		p := s.StartProxy(config.YAML())
		consumer := c.Consumer(t, client.ConsumerConfig{
			Conn: s.WithSASL(p.Addr, harness.TokenUser(tokens, s.Name("ann"))), Group: s.Name("readers"), Topics: []string{s.Name("events")},
		})
		reason := "the token's audience does not include"
		p.AwaitLog(reason)
		if c.Name == client.KafkaGo {
			reason = "SASL Authentication Failed" // it keeps only the code
		}
		s.Eventually("the client to give the reason", func() error {
			if !slices.ContainsFunc(consumer.Errors(), func(e *client.Error) bool { return strings.Contains(e.Text, reason) }) {
				return fmt.Errorf("it says %v", consumer.Errors())
			}
			return nil
		})
	})
}

func TestKeysRotateAndOutlastTheirIssuersOutage(t *testing.T) {
	s := suite.BeginSecured(t)
	tokens, name := issuer.Start(t), s.Name("ann")
	tokens.SetDown(true)
	config := s.Login("delegate", harness.LoginListener)
	p := startTokenProxy(t, s, config, tokens)
	defer p.expectNoTokens()
	first := tokens.Token(name)
	if err := p.ping(first); err == nil || errors.Is(err, kerr.SaslAuthenticationFailed) {
		t.Errorf("with the issuer down from the start, the client got %v, and should only try again", err)
	}
	p.AwaitLog("the issuer's keys cannot be fetched")
	tokens.SetDown(false)
	harness.Must(t, p.ping(first))

	tokens.Rotate()
	tokens.Withdraw()
	harness.Must(t, p.ping(tokens.Token(name)))
	if err := p.ping(first); !errors.Is(err, kerr.SaslAuthenticationFailed) {
		t.Errorf("a withdrawn key's token got %v", err)
	}

	tokens.SetDown(true)
	config.Authentication["oidc"].(harness.Section)["audience"] = "next"
	p.Configure(config.YAML())
	s.Eventually("a known key to work after a reload", func() error { return p.ping(tokens.Token(name, issuer.Claims{"aud": "next"})) })
}

func TestAConnectionCannotOutliveItsTokenOrChangeHands(t *testing.T) {
	s := suite.BeginSecured(t)
	tokens, ann := issuer.Start(t), s.Name("ann")
	p := startTokenProxy(t, s, s.Login("reissue", harness.MappedListener), tokens)
	defer p.expectNoTokens()
	for reason, token := range map[string]string{"cannot log in again as": tokens.Token(s.Name("bob")), "signature is wrong": tokens.Forged(ann)} {
		w := p.dial()
		harness.Must(t, kerr.ErrorForCode(offerToken(w, tokens.Token(ann)).ErrorCode))
		if reply := offerToken(w, token); reply.ErrorCode != kerr.SaslAuthenticationFailed.Code || !strings.Contains(*reply.ErrorMessage, reason) {
			t.Errorf("got %+v, want a refusal that says %q", reply, reason)
		}
		expectHangUp(t, w)
	}
	p.expectTokensToEndConnections(ann)
}

// expectTokensToEndConnections gives two connections a short token, and renews it on one.
func (p tokenProxy) expectTokensToEndConnections(name string) {
	t := p.t
	lapsing, renewed, expiry := p.dial(), p.dial(), time.Unix(time.Now().Unix()+6, 0)
	brief := p.issuer.Token(name, issuer.Claims{"exp": expiry.Unix()})
	for _, w := range []*harness.Wire{lapsing, renewed} {
		if reply := offerToken(w, brief); reply.ErrorCode != 0 || reply.SessionLifetimeMillis <= 0 || reply.SessionLifetimeMillis > 6000 {
			t.Fatalf("a token for 6 s got %+v", reply)
		}
	}
	noTopics := &kmsg.MetadataRequest{Version: 1, Topics: []kmsg.MetadataRequestTopic{}}
	lapsing.Ask(noTopics)
	harness.Must(t, kerr.ErrorForCode(offerToken(renewed, p.issuer.Token(name)).ErrorCode))
	p.s.Until("the connection to end", func() bool {
		sent, err := time.Now(), lapsing.Send(noTopics)
		if err == nil {
			_, err = lapsing.Receive(noTopics.ResponseKind())
		}
		if err == nil && sent.After(expiry.Add(3*time.Second)) || err != nil && time.Now().Before(expiry.Add(-time.Second)) {
			t.Fatalf("a request %v after the token's expiry got %v", sent.Sub(expiry), err)
		}
		return err != nil
	})
	renewed.Ask(noTopics)
}

// KafkaJS logs in again ten seconds early, so a token must last longer than that.
func TestClientsLoseNothingAsShortTokensLapse(t *testing.T) {
	eachSecuredClient(t, suite.Sample(t, client.Any), func(t *testing.T, s *harness.Secured, c client.Client) {
		const lifetime = 12 * time.Second
		tokens, name, topic := issuer.Start(t), s.Name("ann"), s.Topic("events", 1)
		tokens.SetLifetime(lifetime)
		p := startTokenProxy(t, s, s.Login("reissue", harness.MappedListener), tokens)
		defer p.expectNoTokens()
		s.GrantAll(name)
		conn := s.WithSASL(p.Addr, harness.TokenUser(tokens, name))
		writing := client.ProducerConfig{Conn: conn}
		if c.Name == client.KafkaGo {
			writing.Delivery = client.AcksAll // by default it would not learn that a write failed
		}
		consumer := c.Consumer(t, client.ConsumerConfig{Conn: conn, Group: s.Name("readers"), Topics: []string{topic}})
		producer := c.Producer(t, writing)
		var sent []client.Record
		began := time.Now()
		s.Until("two tokens to lapse", func() bool {
			record := numberedRecords(topic, 1, int64(len(sent)), 1)[0]
			producer.MustSend(record)
			sent = append(sent, record)
			return time.Since(began) > 2*lifetime+time.Second
		})
		expectSameRecords(t, sent, s.ReadAll(topic, client.ReadUncommitted))
		if refused := p.Metric("penstock_logins_total", `result="refused"`); refused > 0 {
			t.Errorf("%v logins were refused", refused)
		}
		s.Until("the consumer to read the last record", func() bool { return slices.Contains(client.Values(consumer.Records()), sent[len(sent)-1].Value) })
		read := consumer.Records()
		if c.Name == client.KafkaGo { // it never logs in again, so it is disconnected, and repeats what it had not committed
			read = slices.CompactFunc(harness.Sorted(read), func(a, b client.Record) bool { return a.Offset == b.Offset })
			p.AwaitLog("session_expired")
		} else if p.Metric("penstock_requests_total", `api="SASLHandshake"`) <= p.Metric("penstock_connections_accepted_total") {
			t.Error("no connection logged in again")
		}
		expectSameRecords(t, sent, read)
	})
}
