package credential

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/setting"
	"penstock/internal/x500"
)

const dialTimeout = 10 * time.Second

// Upstream is how connections to the brokers are secured.
type Upstream struct {
	TLS      *BrokerTLS `yaml:"tls"`
	Login    Login      `yaml:"login"`
	Identity Identity   `yaml:"identity"`

	forwarded, own *tls.Config
}

// BrokerTLS is TLS towards the brokers. Its key pair, if any, is presented on
// forwarded connections, and so speaks for every client that uses no SASL.
type BrokerTLS struct {
	CA                 string `yaml:"ca" reload:"live"`
	KeyPair            `yaml:",inline"`
	ServerName         string `yaml:"server_name" reload:"live"`
	InsecureSkipVerify bool   `yaml:"insecure_skip_verify" reload:"live"`
}

// Login is who a forwarded connection is to the broker.
type Login struct {
	Mode LoginMode `yaml:"mode" reload:"live"`
}

// LoginMode is a way to decide that.
type LoginMode string

// The modes.
const (
	// LoginPass leaves it to the client's own SASL.
	LoginPass LoginMode = "pass"
	// LoginShared gives clients without SASL the rights of the forwarded certificate.
	LoginShared LoginMode = "shared"
)

// Identity is who the proxy's own client is. Forwarded connections never use it.
type Identity struct {
	SASL *SASL    `yaml:"sasl"`
	TLS  *KeyPair `yaml:"tls"`
}

// Load reads and checks the certificates and secrets.
func (u *Upstream) Load(read ReadFile) error {
	if u.TLS != nil {
		var err error
		if u.forwarded, err = u.TLS.build(read); err != nil {
			return setting.Under(err, "tls")
		}
		u.own = u.forwarded
	}
	if err := setting.Choose("mode", &u.Login.Mode, LoginPass, LoginShared); err != nil {
		return setting.Under(err, "login")
	}
	if u.Login.Mode == LoginShared && u.ForwardedCertificate() == nil {
		return setting.Under(setting.Invalid("mode", "shared gives all clients the rights of upstream.tls.cert, which is not set; set it, or remove this key"), "login")
	}
	if err := u.loadOwnCertificate(read); err != nil {
		return setting.Under(err, "identity")
	}
	return setting.Under(u.Identity.SASL.Load(read), "identity", "sasl")
}

func (t *BrokerTLS) build(read ReadFile) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: t.ServerName, InsecureSkipVerify: t.InsecureSkipVerify}
	if t.CA != "" {
		if t.InsecureSkipVerify {
			return nil, setting.Invalid("insecure_skip_verify", "this would ignore ca; keep one of the two")
		}
		var err error
		if config.RootCAs, err = LoadAuthorities(read, "ca", t.CA); err != nil {
			return nil, err
		}
	}
	if t.Cert != "" || t.Key != "" {
		if err := t.load(read); err != nil {
			return nil, err
		}
		config.GetClientCertificate = t.present
	}
	return config, nil
}

func (u *Upstream) loadOwnCertificate(read ReadFile) error {
	pair := u.Identity.TLS
	if pair == nil {
		return nil
	}
	if u.TLS == nil {
		return setting.Invalid("tls", "a certificate needs TLS to the brokers; add upstream.tls")
	}
	if err := pair.load(read); err != nil {
		return setting.Under(err, "tls")
	}
	if shared := u.TLS.Leaf(); shared != nil && samePrincipal(shared, pair.Leaf()) {
		return setting.Invalid("tls", "has the same subject as upstream.tls.cert, which would give every client the proxy's rights; use two subjects")
	}
	u.own = u.forwarded.Clone()
	u.own.GetClientCertificate = pair.present
	return nil
}

// samePrincipal compares as a broker does, to which a subject's string types make no difference.
func samePrincipal(a, b *x509.Certificate) bool {
	first, firstErr := x500.Name(a.RawSubject)
	second, secondErr := x500.Name(b.RawSubject)
	return firstErr == nil && secondErr == nil && first == second
}

// ForwardedCertificate is what clients' connections present to the brokers, or nil.
func (u *Upstream) ForwardedCertificate() *x509.Certificate {
	if u.TLS == nil {
		return nil
	}
	return u.TLS.Leaf()
}

// RequiresSASL reports that a client without SASL would get rights that nobody has said it should have.
func (u *Upstream) RequiresSASL() bool {
	return u.ForwardedCertificate() != nil && u.Login.Mode != LoginShared
}

// HasIdentity reports whether the proxy has credentials of its own.
func (u *Upstream) HasIdentity() bool { return u.Identity.SASL != nil || u.Identity.TLS != nil }

// ForwardedTLS is the TLS of clients' connections, or nil for plain text.
func (u *Upstream) ForwardedTLS() *tls.Config { return u.forwarded }

// OwnTLS is the TLS of the proxy's own connections, or nil for plain text.
func (u *Upstream) OwnTLS() *tls.Config { return u.own }

// OwnDialer opens the proxy's own connections. Each one asks current, so
// renewed certificates need no new client.
func OwnDialer(current func() *Upstream) func(ctx context.Context, network, address string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		plain := &net.Dialer{Timeout: dialTimeout}
		if secure := current().own; secure != nil {
			return (&tls.Dialer{NetDialer: plain, Config: secure}).DialContext(ctx, network, address)
		}
		return plain.DialContext(ctx, network, address)
	}
}

// ClientOptions gives a Kafka client the proxy's SASL identity, if it has one.
// Each new connection asks current.
func ClientOptions(current func() *Upstream) []kgo.Opt {
	if current().Identity.SASL == nil {
		return nil
	}
	return []kgo.Opt{kgo.SASL(mechanism(func() *SASL { return current().Identity.SASL }))}
}
