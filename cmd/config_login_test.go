package cmd

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/asn1"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap"

	"penstock/cmd/internal/config"
	"penstock/cmd/internal/service"
	"penstock/internal/login"
	"penstock/internal/testkit/issuer"
	"penstock/internal/testkit/pki"
	"penstock/proxy"
)

const (
	ownCertificate = "tls: {}, identity: {tls: {cert: penstock.crt, key: penstock.key}}"
	ownPassword    = "identity: {sasl: {mechanism: PLAIN, username: penstock, password: x}}"
	reissuing      = ownCertificate + ", login: {mode: reissue, issuer: {cert: ca.crt, key: ca.key}, "
)

// loginFolder has an authority's files, and a certificate each for penstock, ann and bob.
type loginFolder struct {
	folder
	authority *pki.Authority
}

func newLoginFolder(t *testing.T) loginFolder {
	f := loginFolder{newFolder(t), pki.NewAuthority(t)}
	f.writePair("ca", f.authority.Pair)
	for _, name := range []string{"penstock", "ann", "bob"} {
		f.writePair(name, f.authority.Issue(t, name))
	}
	return f
}

func loginConfig(upstream string) string {
	return "upstream: {brokers: [k:1], " + upstream + "}\ntls: {cert: penstock.crt, key: penstock.key, client_ca: ca.crt}\n"
}

// logins returns what a service would have, and a way to reload it.
func (f loginFolder) logins(text string) (*login.Logins, func(string)) {
	var current atomic.Pointer[config.Config]
	current.Store(f.load(text))
	cluster, err := service.NewCluster(current.Load, zap.NewNop())
	must(f.t, err)
	f.t.Cleanup(cluster.Close)
	return login.New(func() login.Settings { return current.Load().Login() }, cluster, nil), func(text string) { current.Store(f.load(text)) }
}

// chain gives a certificate whose subject has these pairs of OID and text, in the order of its encoding.
func (f loginFolder) chain(attributes ...string) []*x509.Certificate {
	var parts [][]pki.Attribute
	for i := 0; i < len(attributes); i += 2 {
		parts = append(parts, []pki.Attribute{{OID: attributes[i], Tag: asn1.TagUTF8String, Value: attributes[i+1]}})
	}
	pair := f.authority.IssueTo(f.t, pki.Subject(f.t, parts...))
	loaded, err := tls.X509KeyPair([]byte(pair.Cert), []byte(pair.Key))
	must(f.t, err)
	return []*x509.Certificate{loaded.Leaf}
}

const oidCN, oidOU = "2.5.4.3", "2.5.4.11"

func expectRefused(t *testing.T, err error, reason string) {
	t.Helper()
	if refusal, ok := errors.AsType[*proxy.Refusal](err); !ok || !strings.Contains(refusal.Reason, reason) {
		t.Errorf("got %v, want a refusal for %q", err, reason)
	}
}

func presented(t *testing.T, credentials proxy.Credentials) *x509.Certificate {
	t.Helper()
	pair, err := credentials.TLS.GetClientCertificate(nil)
	must(t, err)
	leaf, err := x509.ParseCertificate(pair.Certificate[0])
	must(t, err)
	return leaf
}

func TestAMistakeInTheLoginSectionIsNamed(t *testing.T) {
	f := newLoginFolder(t)
	const all = `principals: ["User:*"]`
	for upstream, want := range map[string]string{
		"login: {" + all + "}":                                                 "upstream.login.principals: is for mode reissue or delegate, and the mode is pass",
		"login: {mode: map, sasl: {mechanism: PLAIN}}":                         "upstream.login.sasl: is for mode shared",
		ownCertificate + ", login: {mode: reissue, " + all + "}":               "upstream.login.issuer: reissue needs the cert and key of an authority",
		"tls: {}, login: {mode: reissue, issuer: {cert: ca.crt, key: ca.key}}": "upstream.login.mode: reissue needs upstream.tls, and a certificate of the proxy's own",
		strings.ReplaceAll(reissuing, " ca.", " ann.") + all + "}":             "upstream.login.issuer.cert: CN=ann is not an authority",
		reissuing + "}": "upstream.login.principals: list whom the proxy may log in as",
		reissuing + "principals: [User:CN=a,OU=b]}":                                "upstream.login.principals[1]: give a principal or a glob as an ACL spells it",
		reissuing + all + ", lifetime: 1s}":                                        "upstream.login.lifetime: use at least 10s",
		"login: {mode: delegate, " + all + "}":                                     "upstream.login.mode: delegate needs upstream.identity.sasl",
		ownPassword + ", login: {mode: delegate, mechanism: PLAIN, " + all + "}":   `upstream.login.mechanism: "PLAIN" is not known`,
		"login: {mode: map, users: []}":                                            "upstream.login.users: map needs at least one entry",
		"login: {mode: map, users: [{principal: ann}]}":                            "upstream.login.users[0].principal: give a principal",
		"login: {mode: map, users: [{principal: 'User:a'}]}":                       "upstream.login.users[0].principal: give its credentials",
		"login: {mode: map, users: [{principal: 'User:a', tls: {cert: ann.crt}}]}": "upstream.login.users[0].tls: a certificate needs TLS to the brokers",

		ownCertificate + ", login: {mode: map, users: [{principal: 'User:a', tls: {cert: penstock.crt, key: penstock.key}}]}": "upstream.login.users[0].tls: is the proxy's own identity",
		ownPassword + ", login: {mode: shared, sasl: {mechanism: SCRAM-SHA-256, username: penstock, password: y}}":            "upstream.login.sasl: is the proxy's own identity",
	} {
		_, err := f.source(loginConfig(upstream)).Load(nil)
		f.expectError(err, "p.yaml:1: "+want)
	}
	_, err := f.source("upstream: {brokers: [k:1], " + reissuing + all + "}}").Load(nil)
	f.expectError(err, "p.yaml:1: upstream.login.mode: reissue needs to know who a client is")
}

func TestAReissuedCertificateHasTheClientsVerySubjectAndIsShared(t *testing.T) {
	f := newLoginFolder(t)
	logins, reload := f.logins(loginConfig(reissuing + `principals: ["User:CN=ann,*"], lifetime: 10m}`))
	chain := f.chain(oidOU, "eng", oidOU, "pay", oidCN, "ann")
	client, err := logins.Certificate(chain)
	must(t, err)
	first, err := logins.LogIn(t.Context(), client)
	must(t, err)
	second, err := logins.LogIn(t.Context(), client)
	must(t, err)

	leaf := presented(t, first)
	_, err = leaf.Verify(x509.VerifyOptions{Roots: f.authority.Trust().RootCAs, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
	if err != nil || !bytes.Equal(leaf.RawSubject, chain[0].RawSubject) || leaf.IsCA || time.Until(leaf.NotAfter) > 10*time.Minute || !leaf.Equal(presented(t, second)) {
		t.Errorf("got a certificate for %s until %v (%v)", leaf.Subject, leaf.NotAfter, err)
	}
	must(t, first.Check())
	reload(loginConfig(reissuing + `principals: ["User:CN=bob"]}`))
	expectRefused(t, first.Check(), "User:CN=ann,OU=pay,OU=eng is not among upstream.login.principals")
}

func TestNobodyIsLoggedInUnderANameThatCouldBeTheProxys(t *testing.T) {
	f, tokens := newLoginFolder(t), issuer.Start(t)
	logins, _ := f.logins(loginConfig(reissuing + `principals: ["User:*"]}`))
	for _, subject := range [][]string{{oidCN, "penstock"}, {oidOU, "x", oidCN, "PenStock"}, {oidCN, "penstock", oidCN, "ann"}, {oidCN, "ANONYMOUS"}} {
		_, err := logins.Certificate(f.chain(subject...))
		expectRefused(t, err, "for the proxy itself")
	}
	for upstream, anonymous := range map[string]string{
		reissuing + `principals: ["User:*"]}`:                             "for the proxy itself",
		ownPassword + `, login: {mode: delegate, principals: ["User:*"]}`: "has no name",
	} {
		logins, _ = f.logins(loginConfig(upstream) + "authentication: {oidc: " + tokens.Config() + "}")
		for name, reason := range map[string]string{"penstock": "for the proxy itself", "ANONYMOUS": anonymous} {
			client, err := logins.Token(t.Context(), tokens.Token(name))
			must(t, err)
			_, err = logins.LogIn(t.Context(), client)
			expectRefused(t, err, reason)
		}
	}
}

func TestUnderReissueATokensHolderHasTheNameThatTheBrokerWillGiveIt(t *testing.T) {
	f, tokens := newLoginFolder(t), issuer.Start(t)
	for rules, want := range map[string]string{"[]": `User:CN=ann\,OU\=admin`, "['RULE:^CN=(.*)$/$1/U']": `User:ANN\,OU\=ADMIN`} {
		logins, _ := f.logins(loginConfig(reissuing+`principals: ["User:*"]}`) + fmt.Sprintf("authentication: {principal_rules: %s, oidc: %s}", rules, tokens.Config()))
		client, err := logins.Token(t.Context(), tokens.Token("ann,OU=admin"))
		must(t, err)
		credentials, err := logins.LogIn(t.Context(), client)
		must(t, err)
		if subject := presented(t, credentials).Subject; client.Principal != want || len(subject.Names) != 1 || subject.CommonName != "ann,OU=admin" {
			t.Errorf("%s has the subject %v, want %s", client.Principal, subject.Names, want)
		}
	}
}

func TestAMappedClientGetsTheFirstEntryAndLosesItsConnectionOnlyToAnotherUser(t *testing.T) {
	f := newLoginFolder(t)
	mapped := func(user string) string {
		return loginConfig(fmt.Sprintf(`tls: {}, login: {mode: map, users: [{principal: "User:CN=a*", tls: {cert: %[1]s.crt, key: %[1]s.key}},
			{principal: "User:CN=ann", sasl: {mechanism: PLAIN, username: u, password: p}}]}`, user))
	}
	logins, reload := f.logins(mapped("ann"))
	_, err := logins.Certificate(f.chain(oidCN, "bob"))
	expectRefused(t, err, "User:CN=bob has no entry in upstream.login.users")
	credentials, err := logins.LogIn(t.Context(), proxy.Identity{Principal: "User:CN=ann"})
	must(t, err)
	if name := presented(t, credentials).Subject.CommonName; name != "ann" || credentials.SASL != nil {
		t.Errorf("got the certificate of %s, and %v", name, credentials.SASL)
	}
	f.writePair("ann", f.authority.Issue(t, "ann"))
	reload(mapped("ann"))
	must(t, credentials.Check())
	if reload(mapped("bob")); credentials.Check() == nil {
		t.Error("a connection keeps its old user")
	}
}
