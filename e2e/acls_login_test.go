//go:build kafka

package e2e

import (
	"crypto/x509/pkix"
	"encoding/asn1"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/e2e/client"
	"penstock/e2e/harness"
	"penstock/internal/testkit/pki"
)

func expectCheck(t *testing.T, s *harness.Secured, c *harness.LoginConfig, code int, want string) {
	t.Helper()
	p := s.NewProxy()
	p.Configure(c.YAML())
	expectOutcome(t, s.Penstock("check", "--connect", "--config", p.ConfigFile), code, strings.ReplaceAll(want, "$ID", s.ID), "")
}

func TestCheckPrintsWhatDelegationTakesAndMakesNoToken(t *testing.T) {
	s := suite.BeginSecured(t)
	o, c, own := newOperator(t, s), s.Login("delegate", harness.LoginListener), s.User("powerless", scram)
	c.Upstream["identity"] = harness.Section{"sasl": harness.SASLSection(own)}
	c.Login["principals"] = []string{"User:CN=" + s.Name("ann"), "User:CN=" + s.Name("app") + "-*"}
	p := s.NewProxy()
	p.Configure(c.YAML())
	o.grantWhatIsMissing(p)
	if granted := o.aclsOf("User:" + own.Username); len(granted) != 2 {
		t.Errorf("the proxy has %+v", granted)
	}
	itself := kadm.NewClient(s.Franz(s.WithSASL(s.Brokers(harness.LoginListener), own)))
	tokens := func() int {
		described, err := itself.DescribeDelegationTokens(s.Context())
		harness.Must(t, err)
		return len(described)
	}
	if made := tokens(); made != 0 {
		t.Errorf("the checks made %d tokens", made)
	}

	p.Start()
	topic := s.Topic("notes", 1)
	for _, name := range []string{s.Name("ann"), s.Name("app") + "-1"} {
		s.Grant("CN="+name, onTopic(kadm.OpWrite, topic))
		harness.Must(t, s.Franz(s.WithCertificate(p.Addr, s.Issue(t, name))).ProduceSync(s.Context(), &kgo.Record{Topic: topic}).FirstErr())
	}
	s.Until("the proxy to see the tokens that it has asked for", func() bool { return tokens() == 2 })

	c.Login["principals"] = []string{"User:CN=" + s.Name("ann") + "*"}
	expectCheck(t, s, c, 1, "--operation CreateTokens --resource-pattern-type prefixed --user-principal User:CN=ann-$ID\n")
	c = s.Login("delegate", harness.MutualLoginListener)
	c.Upstream["tls"] = harness.Section{"ca": s.CA, "cert": s.Server, "key": s.Server}
	c.Login["mechanism"] = "SCRAM-SHA-256"
	expectCheck(t, s, c, 1, "or set upstream.login.mechanism")
}

func TestCheckTriesAReissuedCertificate(t *testing.T) {
	s := suite.BeginSecured(t)
	c := s.Login("reissue", harness.MappedListener)
	expectCheck(t, s, c, 0, "broker 2 trusts a reissued certificate")
	delete(c.Authentication, "principal_rules")
	expectCheck(t, s, c, 0, `calls "User:penstock-$ID" what the proxy calls "User:CN=penstock-$ID"`)
	c.Login["issuer"] = harness.KeyPair(untrustedIssuer(t))
	expectCheck(t, s, c, 1, "broker 1 takes no certificate from upstream.login.issuer")
}

func TestCheckLogsInWithEachOfTheCredentialsForClients(t *testing.T) {
	s := suite.BeginSecured(t)
	ann := s.User("ann", scram)
	c := s.Login("map", harness.LoginListener)
	c.Map("User:CN=ann", client.Conn{SASL: ann})
	expectCheck(t, s, c, 0, "users[0], for User:CN=ann, logs in as User:ann-$ID")
	c.Map("User:CN=bob", client.Conn{SASL: &client.SASL{Mechanism: scram, Username: ann.Username, Password: "wrong"}})
	delete(c.Upstream, "identity")
	expectCheck(t, s, c, 1, "users[1], for User:CN=bob, cannot log in: the broker refused the login")

	c = s.Login("shared", harness.LoginListener)
	c.Share(s.WithCertificate("", s.Issue(t, s.Name("gateway"))))
	expectCheck(t, s, c, 1, "the listener asks for SASL")
	c.Share(client.Conn{SASL: ann})
	expectCheck(t, s, c, 0, "upstream.login logs in as User:ann-$ID")

	// The brokers keep only the common name, and so take this one for the proxy.
	c = s.Login("map", harness.MappedListener)
	c.Map("User:twin", s.WithCertificate("", s.IssueTo(t, subjectIn(t, c.Own, "elsewhere"))))
	expectCheck(t, s, c, 1, "and so is the proxy itself")
	delete(c.Upstream, "identity")
	expectCheck(t, s, c, 0, "logs in as User:penstock-$ID")
}

func untrustedIssuer(t *testing.T) string {
	file, authority := filepath.Join(t.TempDir(), "issuer.pem"), pki.NewAuthority(t)
	harness.Must(t, os.WriteFile(file, []byte(authority.Key+authority.Cert), 0o600))
	return file
}

func subjectIn(t *testing.T, commonName, organization string) []byte {
	subject, err := asn1.Marshal(pkix.Name{CommonName: commonName, Organization: []string{organization}}.ToRDNSequence())
	harness.Must(t, err)
	return subject
}
