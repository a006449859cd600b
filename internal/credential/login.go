package credential

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"maps"
	"strings"
	"time"

	"penstock/internal/setting"
)

const defaultLifetime, minLifetime = time.Hour, 10 * time.Second

// LoginMode is a way to decide who a forwarded connection is to the broker.
type LoginMode string

// The modes. Login's fields say what each uses.
const (
	// LoginPass leaves it to the client's own SASL.
	LoginPass LoginMode = "pass"
	// LoginReissue presents a short-lived certificate with the client's subject.
	LoginReissue LoginMode = "reissue"
	// LoginDelegate logs in with a delegation token that the client's principal owns.
	LoginDelegate LoginMode = "delegate"
	// LoginMap logs in with the credentials that are listed for the client's principal.
	LoginMap LoginMode = "map"
	// LoginShared gives all clients the same rights.
	LoginShared LoginMode = "shared"
)

// Login is who a forwarded connection is to the broker.
type Login struct {
	Mode LoginMode `yaml:"mode"`
	// Principals may be assumed under reissue and delegate, with credentials that last for Lifetime.
	Principals []setting.Pattern `yaml:"principals" reload:"live"`
	Lifetime   time.Duration     `yaml:"lifetime" reload:"live"`
	// Issuer signs under reissue.
	Issuer *KeyPair `yaml:"issuer" reload:"live"`
	// Mechanism is what tokens log in with under delegate.
	Mechanism string `yaml:"mechanism"`
	// Users is for map.
	Users []User `yaml:"users" reload:"live"`
	// SASL is for shared.
	SASL *SASL `yaml:"sasl" reload:"live"`
}

// User is the credentials for the clients whose principal matches.
type User struct {
	Principal setting.Pattern `yaml:"principal"`
	TLS       *KeyPair        `yaml:"tls"`
	SASL      *SASL           `yaml:"sasl"`
}

// Account names who the credentials are to the broker, and holds no secret. SASL counts before a certificate.
func (u *User) Account() string {
	if u.SASL != nil {
		return u.SASL.Account()
	}
	return u.TLS.Subject()
}

// SASLs gives every SASL login, by its key under upstream.
func (u *Upstream) SASLs() map[string]*SASL {
	all := map[string]*SASL{"identity.sasl": u.Identity.SASL, "login.sasl": u.Login.SASL}
	for i, user := range u.Login.Users {
		all[fmt.Sprintf("login.users[%d].sasl", i)] = user.SASL
	}
	maps.DeleteFunc(all, func(_ string, s *SASL) bool { return s == nil })
	return all
}

// UserFor gives the credentials that stand for a principal under map or shared, or nil.
func (u *Upstream) UserFor(principal string) *User {
	if u.Login.Mode == LoginShared {
		return &User{TLS: u.forwardedPair(), SASL: u.Login.SASL}
	}
	for i := range u.Login.Users {
		if user := &u.Login.Users[i]; user.Principal.Match(principal) {
			return user
		}
	}
	return nil
}

// TLSWith is ForwardedTLS with another certificate, unless that is nil.
func (u *Upstream) TLSWith(certificate *tls.Certificate) *tls.Config {
	if certificate == nil {
		return u.forwarded
	}
	config := u.forwarded.Clone()
	config.GetClientCertificate = (&KeyPair{loaded: certificate}).present
	return config
}

func (u *Upstream) loadLogin(read ReadFile) error {
	l := &u.Login
	if err := setting.Choose("mode", &l.Mode, LoginPass, LoginReissue, LoginDelegate, LoginMap, LoginShared); err != nil {
		return err
	}
	assumes := l.Mode == LoginReissue || l.Mode == LoginDelegate
	for _, key := range []struct {
		name, modes string
		set, used   bool
	}{
		{"principals", "reissue or delegate", l.Principals != nil, assumes}, {"lifetime", "reissue or delegate", l.Lifetime != 0, assumes},
		{"issuer", "reissue", l.Issuer != nil, l.Mode == LoginReissue}, {"mechanism", "delegate", l.Mechanism != "", l.Mode == LoginDelegate},
		{"users", "map", l.Users != nil, l.Mode == LoginMap}, {"sasl", "shared", l.SASL != nil, l.Mode == LoginShared},
	} {
		if key.set && !key.used {
			return setting.Invalid(key.name, "is for mode %s, and the mode is %s; set the mode, or remove this key", key.modes, l.Mode)
		}
	}
	switch l.Mode {
	case LoginReissue:
		return cmp.Or(u.loadIssuer(read), l.checkAssumed())
	case LoginDelegate:
		if u.Identity.SASL == nil {
			return setting.Invalid("mode", "delegate needs upstream.identity.sasl, to ask for tokens on a SASL listener")
		}
		return cmp.Or(setting.Choose("mechanism", &l.Mechanism, mechanismScram512, mechanismScram256), l.checkAssumed())
	case LoginMap:
		return u.loadUsers(read)
	case LoginShared:
		if l.SASL != nil {
			return u.loadUser(read, &User{SASL: l.SASL})
		}
	case LoginPass:
	}
	return nil
}

func (l *Login) checkAssumed() error {
	if len(l.Principals) == 0 {
		return setting.Invalid("principals", `list whom the proxy may log in as, such as ["User:CN=app-*"]; leave out the brokers' super users`)
	}
	for i, principal := range l.Principals {
		if err := checkPrincipal(principal); err != nil {
			return setting.Under(err, "principals", i)
		}
	}
	if l.Lifetime = cmp.Or(l.Lifetime, defaultLifetime); l.Lifetime < minLifetime {
		return setting.Invalid("lifetime", "use at least %v", minLifetime)
	}
	return nil
}

func checkPrincipal(principal setting.Pattern) error {
	if name, isUser := strings.CutPrefix(string(principal), "User:"); !isUser || name == "" {
		return &setting.Error{Problem: `give a principal or a glob as an ACL spells it, such as "User:CN=billing,O=example" or "User:*"; quote one that has a comma`}
	}
	return nil
}

func (u *Upstream) loadIssuer(read ReadFile) error {
	issuer := u.Login.Issuer
	if issuer == nil {
		return setting.Invalid("issuer", "reissue needs the cert and key of an authority that the brokers trust")
	}
	if u.Identity.TLS == nil {
		return setting.Invalid("mode", "reissue needs upstream.tls, and a certificate of the proxy's own in upstream.identity.tls")
	}
	if err := issuer.load(read); err != nil {
		return setting.Under(err, "issuer")
	}
	if leaf := issuer.Leaf(); leaf.Version > 1 && !leaf.IsCA || leaf.KeyUsage != 0 && leaf.KeyUsage&x509.KeyUsageCertSign == 0 {
		return setting.Under(setting.Invalid("cert", "%s is not an authority, so no broker would accept what it signs", issuer.Subject()), "issuer")
	}
	return nil
}

func (u *Upstream) loadUsers(read ReadFile) error {
	if len(u.Login.Users) == 0 {
		return setting.Invalid("users", "map needs at least one entry, with a principal and its tls or sasl")
	}
	for i := range u.Login.Users {
		user := &u.Login.Users[i]
		if err := cmp.Or(setting.Under(checkPrincipal(user.Principal), "principal"), u.loadUser(read, user)); err != nil {
			return setting.Under(err, "users", i)
		}
	}
	return nil
}

func (u *Upstream) loadUser(read ReadFile, user *User) error {
	if user.TLS == nil && user.SASL == nil {
		return setting.Invalid("principal", "give its credentials, as tls or sasl")
	}
	if err := u.loadCertificate(read, user.TLS); err != nil {
		return err
	}
	if err := user.SASL.Load(read); err != nil {
		return setting.Under(err, "sasl")
	}
	key := "sasl"
	if user.SASL == nil {
		key = "tls"
	}
	if own := u.Own(); own != nil && own.Account() == user.Account() {
		return setting.Invalid(key, "is the proxy's own identity, which no client may have; use another user")
	}
	return nil
}
