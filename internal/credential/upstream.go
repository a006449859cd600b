package credential

import (
	"bytes"
	"context"
	"crypto/tls"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/setting"
)

const dialTimeout = 10 * time.Second

// Upstream is how connections to the brokers are secured.
type Upstream struct {
	TLS      *BrokerTLS `yaml:"tls"`
	Identity Identity   `yaml:"identity"`

	forwarded, own *tls.Config
}

// BrokerTLS is TLS towards the brokers. Its key pair, if any, is presented on
// forwarded connections, and so speaks for every client.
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
	if err := u.loadOwnCertificate(read); err != nil {
		return setting.Under(err, "identity")
	}
	return setting.Under(u.Identity.SASL.load(read), "identity", "sasl")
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
	if shared := u.TLS.Leaf(); shared != nil && bytes.Equal(shared.RawSubject, pair.Leaf().RawSubject) {
		return setting.Invalid("tls", "has the same subject as upstream.tls.cert, which would give every client the proxy's rights; use two subjects")
	}
	u.own = u.forwarded.Clone()
	u.own.GetClientCertificate = pair.present
	return nil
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
