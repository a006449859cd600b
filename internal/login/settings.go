package login

import (
	"crypto/x509"
	"encoding/asn1"
	"fmt"
	"slices"
	"strings"

	"penstock/internal/credential"
	"penstock/internal/oidc"
	"penstock/internal/setting"
	"penstock/internal/x500"
	"penstock/proxy"
)

// Authentication is the config's section on how clients are known at the proxy.
type Authentication struct {
	PrincipalRules []string     `yaml:"principal_rules" reload:"live"`
	OIDC           *oidc.Config `yaml:"oidc"`

	rules x500.Rules
}

// Load reports the first mistake.
func (a *Authentication) Load(read credential.ReadFile) (err error) {
	if a.rules, err = x500.ParseRules(a.PrincipalRules); err != nil {
		return setting.Under(err, "principal_rules")
	}
	return setting.Under(a.OIDC.Load(read), "oidc")
}

// Principal is what the rules make of a certificate's encoded subject.
func (a *Authentication) Principal(rawSubject []byte) (string, error) {
	name, err := x500.Name(rawSubject)
	if err == nil {
		name, err = a.rules.Apply(name)
	}
	return "User:" + name, err
}

// Settings is the part of a loaded config that logins go by. Listener may be nil.
type Settings struct {
	Listener       *credential.Listener
	Authentication *Authentication
	Upstream       *credential.Upstream
}

// account names who a client is to be at the brokers, and by which mechanism, or refuses it. It does no I/O.
func (s Settings) account(client proxy.Identity) (string, error) {
	config := &s.Upstream.Login
	switch {
	case config.Mode == credential.LoginPass:
		return "", nil
	case config.Mode == credential.LoginShared:
		return accountOf(s.Upstream.UserFor(client.Principal)), nil
	case client.Principal == proxy.Anonymous || client.Principal == "User:":
		return "", proxy.Refuse("the proxy does not log in for a client that has no name")
	case config.Mode == credential.LoginMap:
		if user := s.Upstream.UserFor(client.Principal); user != nil {
			return accountOf(user), nil
		}
		return "", proxy.Refuse("%s has no entry in upstream.login.users", client.Principal)
	case s.mayBeOwn(client):
		return "", refuseOwn(client.Principal)
	case !slices.ContainsFunc(config.Principals, func(p setting.Pattern) bool { return p.Match(client.Principal) }):
		return "", proxy.Refuse("%s is not among upstream.login.principals", client.Principal)
	}
	return client.Principal, nil
}

// accountOf counts the mechanism, since a broker closes a connection that logs in again with another.
func accountOf(user *credential.User) string {
	if user.SASL == nil {
		return user.Account()
	}
	return user.SASL.Mechanism + " " + user.Account()
}

// stillGives reports why a connection that logged in as account cannot go on under these settings.
func (s Settings) stillGives(client proxy.Identity, account string) error {
	now, err := s.account(client)
	if err == nil && s.Upstream.Login.Mode == credential.LoginReissue { // where the rules name a token's holder too
		now, err = s.Authentication.Principal(client.Chain[0].RawSubject)
	}
	if err == nil && now != account {
		err = fmt.Errorf("the config now has another name or other credentials for %s", client.Principal)
	}
	return err
}

func refuseOwn(principal string) error {
	return proxy.Refuse("the brokers could take %s for the proxy itself, or for an anonymous client, so the proxy never logs in as it", principal)
}

// mayBeOwn errs on the side of yes. A reissued certificate is named by the brokers' rules, which
// may not be the proxy's, and which mostly keep only the common name and may change its case.
func (s Settings) mayBeOwn(client proxy.Identity) bool {
	own := s.Upstream.Own()
	if s.Upstream.Login.Mode == credential.LoginDelegate {
		return client.Principal == "User:"+own.Account() // any other spelling shows in the broker's answer
	}
	reserved := append(s.names(own.TLS.Leaf()), proxy.Anonymous)
	return slices.ContainsFunc(s.names(client.Chain[0]), func(name string) bool {
		return slices.ContainsFunc(reserved, func(other string) bool { return strings.EqualFold(name, other) })
	})
}

// names lists the principals that a broker might make of a certificate.
func (s Settings) names(certificate *x509.Certificate) (names []string) {
	subject, _ := x500.Name(certificate.RawSubject) // it has been parsed before
	names = append(names, "User:"+subject)
	if mapped, err := s.Authentication.Principal(certificate.RawSubject); err == nil {
		names = append(names, mapped)
	}
	for _, attribute := range certificate.Subject.Names {
		if text, ok := attribute.Value.(string); ok && attribute.Type.Equal(commonName()) {
			names = append(names, "User:"+text)
		}
	}
	return names
}

func commonName() asn1.ObjectIdentifier { return asn1.ObjectIdentifier{2, 5, 4, 3} }
