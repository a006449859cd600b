//go:build kafka

package e2e

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/e2e/client"
	"penstock/e2e/harness"
	"penstock/internal/testkit/pki"
)

// savePEM replaces a file in one step, and returns its path.
func savePEM(t *testing.T, path, text string) string {
	harness.Must(t, os.WriteFile(path+".new", []byte(text), 0o600))
	harness.Must(t, os.Rename(path+".new", path))
	return path
}

func presenting(t *testing.T, s *harness.Secured, p *harness.Proxy, pair pki.Pair) client.Conn {
	return s.WithCertificate(p.Addr, savePEM(t, filepath.Join(t.TempDir(), rand.Text()), pair.Key+pair.Cert))
}

func TestABadCertificateIsRefusedWithAReason(t *testing.T) {
	s := suite.BeginSecured(t)
	name, past := s.Name("ann"), time.Now().Add(-time.Minute)
	root, neglected := pki.NewNamedAuthority(t, "clients"), pki.NewAuthority(t)
	lost, revoked := root.Intermediate(t), root.Issue(t, name)
	c := s.Login("reissue", harness.MutualListener)
	c.TLS["client_ca"], c.TLS["crl"] = root.Cert+neglected.Cert, root.Revoke(t, revoked, lost.Pair)+neglected.Until(past).Revoke(t)
	c.Authentication["principal_rules"] = []string{"RULE:^(CN=(?:ann|penstock).*)$/$1/"}
	p := s.StartProxy(c.YAML())
	p.AwaitLog("put a current list in crl")

	harness.Must(t, s.Franz(presenting(t, s, p, root.Intermediate(t).Issue(t, name))).Ping(s.Context()))
	for _, bad := range []struct {
		pair          pki.Pair
		alert, logged string
	}{
		{root.Until(past).Issue(t, name), "expired certificate", "certificate has expired"},
		{pki.NewNamedAuthority(t, "clients").Issue(t, name), "unknown certificate authority", "signed by unknown authority"},
		{revoked, "bad certificate", fmt.Sprintf("%X, has been revoked", revoked.TLS.Leaf.SerialNumber)},
		{lost.Issue(t, name), "bad certificate", fmt.Sprintf("%X, has been revoked", lost.TLS.Leaf.SerialNumber)},
		{neglected.Issue(t, name), "bad certificate", "has been out of date since"},
		{root.Issue(t, s.Name("bob")), "bad certificate", "none of principal_rules matches"},
		{root.Issue(t, "ann"), "bad certificate", "upstream.login.principals"},
	} {
		before := len(p.Logs())
		// In TLS 1.3 the alert comes after the client's handshake has ended, and a write may meet the closed socket first.
		_, err := s.DialWith(presenting(t, s, p, bad.pair), p.Addr).Receive(kmsg.NewPtrApiVersionsResponse())
		if !strings.Contains(fmt.Sprint(err), bad.alert) {
			t.Errorf("where the log is to say %q, the client got %v", bad.logged, err)
		}
		s.Until("the log to say "+bad.logged, func() bool { return strings.Contains(p.Logs()[before:], bad.logged) })
	}
	if issued := p.Metric("penstock_login_credentials_issued_total"); issued > 1 {
		t.Errorf("%v certificates were issued, with one client let in", issued)
	}
	expectNoSecrets(t, p)
}

func TestARevocationEndsOpenConnectionsAndSparesTheOthers(t *testing.T) {
	eachSecuredClient(t, suite.Sample(t, client.Any), func(t *testing.T, s *harness.Secured, c client.Client) {
		authority, list := pki.NewAuthority(t), filepath.Join(t.TempDir(), "clients.crl")
		config := s.Login("reissue", harness.MappedListener)
		config.TLS["client_ca"], config.TLS["crl"] = authority.Cert, savePEM(t, list, authority.Revoke(t))
		p, topic := s.StartProxy(config.YAML()), s.Topic("events", 1)
		ann, bob := authority.Issue(t, s.Name("ann")), authority.Issue(t, s.Name("bob"))
		s.GrantAll(s.Name("ann"))
		s.GrantAll(s.Name("bob"))
		producer := c.Producer(t, client.ProducerConfig{Conn: presenting(t, s, p, ann), Delivery: client.AcksAll})
		producer.MustSend(client.Record{Topic: topic, Value: "before"})
		spared := s.DialWith(presenting(t, s, p, bob), p.Addr)
		spared.Ask(kmsg.NewPtrMetadataRequest())
		connected := func() bool { return strings.Contains(p.AwaitStatus("/v1/clients", http.StatusOK), s.Name("ann")) }
		if !connected() {
			t.Fatal("the producer has no connection")
		}

		savePEM(t, list, authority.Revoke(t, ann))
		s.Until("the revoked client's connections to end", func() bool { return !connected() })
		p.AwaitLog("has been revoked")
		refusals := func() float64 { return p.Metric("penstock_connections_closed_total", `reason="tls_handshake"`) }
		before := refusals()
		pending := producer.SendAsync(client.Record{Topic: topic, Value: "after"})
		s.Until("the producer to be refused", func() bool { return refusals() > before || pending.Done() })
		spared.Ask(kmsg.NewPtrMetadataRequest())
		if got := client.Values(s.ReadAll(topic, client.ReadUncommitted)); fmt.Sprint(got) != "[before]" {
			t.Errorf("the topic has %v", got)
		}
	})
}

func TestARevocationEndsAConnectionWhoseSASLPassedThrough(t *testing.T) {
	s := suite.BeginSecured(t)
	authority, user := pki.NewAuthority(t), trustedUser(s, "app", "PLAIN")
	ann, config := authority.Issue(t, "ann"), s.Login("pass", harness.LoginListener)
	config.TLS["client_ca"] = authority.Cert
	p := s.StartProxy(config.YAML())
	w := s.DialWith(presenting(t, s, p, ann), p.Addr)
	w.Ask(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: user.Mechanism})
	w.Ask(&kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: []byte("\x00" + user.Username + "\x00" + user.Password)})
	w.Ask(kmsg.NewPtrMetadataRequest())

	config.TLS["crl"] = authority.Revoke(t, ann)
	p.Configure(config.YAML())
	expectHangUp(t, w)
	p.AwaitLog("has been revoked")
}
