package harness

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
	"go.yaml.in/yaml/v4"

	"penstock/e2e/client"
	"penstock/internal/testkit/issuer"
)

// Section is a part of a config.
type Section = map[string]any

// LoginConfig is the config of a proxy that logs in for its clients. Tests may change its sections. It begins with
// debug logging, and takes clients that have a certificate from the scenario's authority.
type LoginConfig struct {
	// Own is the name of the proxy's own principal, which has GrantAll. It is penstock-$ID, or CN=penstock-$ID.
	Own string
	// Login is upstream.login, and the others are top-level sections.
	TLS, Authentication, Upstream, Login Section

	s *Secured
}

// Login returns the config for a mode, in front of a listener, with an identity that suits that listener. Under reissue
// and delegate, any principal whose name has the scenario's ID may be assumed. For map and shared, see Map and Share.
func (s *Secured) Login(mode, listener string) *LoginConfig {
	s.t.Helper()
	c := &LoginConfig{
		Own: s.Name("penstock"), Login: Section{"mode": mode}, Authentication: Section{}, s: s,
		TLS:      Section{"cert": s.Server, "key": s.Server, "client_ca": s.CA},
		Upstream: Section{"brokers": s.cluster.Addrs(listener), "tls": Section{"ca": s.CA}},
	}
	switch listener {
	case MutualListener:
		c.Upstream["identity"], c.Own = Section{"tls": KeyPair(s.Issue(s.t, c.Own))}, "CN="+c.Own
	case MappedListener:
		c.Upstream["identity"] = Section{"tls": KeyPair(s.Issue(s.t, c.Own))}
		c.Authentication["principal_rules"] = []string{PrincipalRule, "DEFAULT"}
	default:
		c.Upstream["identity"] = Section{"sasl": SASLSection(s.User("penstock", "SCRAM-SHA-512"))}
	}
	s.GrantAll(c.Own)
	switch mode {
	case "reissue":
		c.Login["principals"], c.Login["issuer"] = []string{"User:*" + s.ID + "*"}, KeyPair(s.cluster.reissuer)
	case "delegate":
		c.Login["principals"] = []string{"User:*" + s.ID + "*"}
		s.Grant(c.Own, Right{Operation: kmsg.ACLOperationCreateTokens, Resource: kmsg.ACLResourceTypeUser, Name: "*"})
	}
	return c
}

// Map adds an entry that gives a principal the certificate or the SASL login of another connection.
func (c *LoginConfig) Map(principal string, as client.Conn) {
	entry := Section{"principal": principal}
	if as.TLS != nil && as.TLS.Identity != "" {
		entry["tls"] = KeyPair(as.TLS.Identity)
	}
	if as.SASL != nil {
		entry["sasl"] = SASLSection(as.SASL)
	}
	users, _ := c.Login["users"].([]Section)
	c.Login["users"] = append(users, entry)
}

// Share gives all clients the SASL login of another connection, or else its certificate.
func (c *LoginConfig) Share(as client.Conn) {
	if as.SASL != nil {
		c.Login["sasl"] = SASLSection(as.SASL)
		return
	}
	c.Upstream["tls"] = Section{"ca": c.s.CA, "cert": as.TLS.Identity, "key": as.TLS.Identity}
}

// Trust has the proxy take an issuer's tokens, from clients with a certificate or without.
func (c *LoginConfig) Trust(tokens *issuer.Issuer) {
	c.Authentication["oidc"], c.TLS["client_auth"] = Section{"issuer": tokens.URL, "audience": issuer.Audience}, "optional"
}

// TokenUser is a client that fetches its tokens from an issuer.
func TokenUser(tokens *issuer.Issuer, subject string) *client.SASL {
	return &client.SASL{Mechanism: "OAUTHBEARER", TokenURL: tokens.TokenURL, Username: subject, Password: issuer.Secret}
}

// YAML returns the config, followed by further top-level sections.
func (c *LoginConfig) YAML(rest ...string) string {
	c.s.t.Helper()
	c.Upstream["login"] = c.Login
	document := Section{"log": Section{"level": "debug"}, "tls": c.TLS, "upstream": c.Upstream}
	if len(c.Authentication) > 0 {
		document["authentication"] = c.Authentication
	}
	text, err := yaml.Marshal(document)
	Must(c.s.t, err)
	return string(text) + strings.Join(rest, "\n")
}

// KeyPair is the section for a file that holds both a certificate and its key.
func KeyPair(file string) Section { return Section{"cert": file, "key": file} }

// SASLSection is the section with which a proxy logs in as a user.
func SASLSection(user *client.SASL) Section {
	if user.Mechanism == "OAUTHBEARER" {
		return Section{"mechanism": user.Mechanism, "token": user.Password}
	}
	return Section{"mechanism": user.Mechanism, "username": user.Username, "password": user.Password}
}

// WithCertificate connects to a proxy or a listener with a file from Issue or IssueTo.
func (s *Secured) WithCertificate(bootstrap, file string) client.Conn {
	return client.Conn{Bootstrap: bootstrap, TLS: &client.TLS{CA: s.CA, Identity: file}}
}

// WithSASL connects to a proxy or a listener as a user, with no certificate.
func (s *Secured) WithSASL(bootstrap string, user *client.SASL) client.Conn {
	return client.Conn{Bootstrap: bootstrap, TLS: &client.TLS{CA: s.CA}, SASL: user}
}
