package credential

import (
	"cmp"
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
	if err := u.loadIdentity(read); err != nil {
		return setting.Under(err, "identity")
	}
	return setting.Under(u.loadLogin(read), "login")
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

func (u *Upstream) loadIdentity(read ReadFile) error {
	if pair := u.Identity.TLS; pair != nil {
		if err := u.loadCertificate(read, pair); err != nil {
			return err
		}
		if shared := u.forwardedPair(); shared != nil && shared.Subject() == pair.Subject() {
			return setting.Invalid("tls", "has the same subject as upstream.tls.cert, which would give every client the proxy's rights; use two subjects")
		}
		u.own = u.TLSWith(pair.loaded)
	}
	return setting.Under(u.Identity.SASL.Load(read), "sasl")
}

// loadCertificate loads a client certificate, if there is one, under the key "tls".
func (u *Upstream) loadCertificate(read ReadFile, pair *KeyPair) error {
	switch {
	case pair == nil:
		return nil
	case u.TLS == nil:
		return setting.Invalid("tls", "a certificate needs TLS to the brokers; add upstream.tls")
	}
	return setting.Under(pair.load(read), "tls")
}

// Certificate is the loaded chain with its key, or nil if there is none.
func (p *KeyPair) Certificate() *tls.Certificate {
	if p == nil {
		return nil
	}
	return p.loaded
}

// Subject is spelled as by a broker, to which a subject's string types make no difference. It is empty if there is none.
func (p *KeyPair) Subject() string {
	if p.Leaf() == nil {
		return ""
	}
	subject, _ := x500.Name(p.Leaf().RawSubject) // crypto/x509 has parsed it
	return subject
}

func (u *Upstream) forwardedPair() *KeyPair {
	if u.TLS == nil || u.TLS.Leaf() == nil {
		return nil
	}
	return &u.TLS.KeyPair
}

// ForwardedCertificate is what clients' connections present to the brokers, unless the login mode gives them another. It may be nil.
func (u *Upstream) ForwardedCertificate() *x509.Certificate { return u.forwardedPair().Leaf() }

// Own is the credentials of the proxy's own client, or nil if it has none.
func (u *Upstream) Own() *User {
	if own := (&User{TLS: cmp.Or(u.Identity.TLS, u.forwardedPair()), SASL: u.Identity.SASL}); own.TLS != nil || own.SASL != nil {
		return own
	}
	return nil
}

// LogsIn reports that the proxy logs in for its clients.
func (u *Upstream) LogsIn() bool { return u.Login.Mode != LoginPass }

// RequiresSASL reports that a client without SASL would get rights that nobody has said it should have.
func (u *Upstream) RequiresSASL() bool { return u.ForwardedCertificate() != nil && !u.LogsIn() }

// HasIdentity reports whether the proxy has credentials of its own.
func (u *Upstream) HasIdentity() bool { return u.Identity.SASL != nil || u.Identity.TLS != nil }

// ForwardedTLS is the TLS of clients' connections, or nil for plain text.
func (u *Upstream) ForwardedTLS() *tls.Config { return u.forwarded }

// DiscoveryTLS is for asking about the brokers, as nearly as can be in the way that clients' connections are made.
func (u *Upstream) DiscoveryTLS() *tls.Config {
	if u.LogsIn() && u.ForwardedCertificate() == nil {
		return u.own
	}
	return u.forwarded
}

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
