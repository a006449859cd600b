package credential

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"time"

	"penstock/internal/setting"
)

// The values of client_auth.
const (
	clientAuthRequired = "required"
	clientAuthOptional = "optional"
)

// Listener is TLS on a port that the proxy listens on.
type Listener struct {
	KeyPair `yaml:",inline"`
	// ClientCA, if set, admits only certificates that it signed. It and CRL are
	// pointers so that an empty variable is an error, and does not admit everybody.
	ClientCA   *string `yaml:"client_ca" reload:"live"`
	ClientAuth string  `yaml:"client_auth" reload:"live"`
	CRL        *string `yaml:"crl" reload:"live"`

	config      *tls.Config
	revocations revocations
}

// Load reads and checks the certificates. A nil Listener means plain text.
func (l *Listener) Load(read ReadFile) error {
	if l == nil {
		return nil
	}
	if err := l.load(read); err != nil {
		return err
	}
	l.config = &tls.Config{MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{*l.loaded}}
	switch {
	case l.ClientCA != nil:
		return l.loadClientChecks(read)
	case l.ClientAuth != "":
		return setting.Invalid("client_auth", "needs client_ca, the authorities that sign clients' certificates")
	case l.CRL != nil:
		return setting.Invalid("crl", "needs client_ca, the authorities that sign clients' certificates")
	}
	return nil
}

func (l *Listener) loadClientChecks(read ReadFile) error {
	if err := setting.Choose("client_auth", &l.ClientAuth, clientAuthRequired, clientAuthOptional); err != nil {
		return err
	}
	authorities, pool, err := loadAuthorities(read, "client_ca", *l.ClientCA)
	if err != nil {
		return err
	}
	l.config.ClientCAs, l.config.ClientAuth = pool, tls.RequireAndVerifyClientCert
	if l.ClientAuth == clientAuthOptional {
		l.config.ClientAuth = tls.VerifyClientCertIfGiven
	}
	if l.CRL != nil {
		l.revocations, err = loadRevocations(read, *l.CRL, authorities)
	}
	return err
}

// RequiresCertificate reports whether a client with no certificate is refused.
func (l *Listener) RequiresCertificate() bool {
	return l != nil && l.ClientCA != nil && l.ClientAuth != clientAuthOptional
}

// Check gives an error if a certificate of a verified chain has been revoked. It is for connections that
// are open already, so it lets a list be out of date, which a handshake and Verify do not.
func (l *Listener) Check(chain []*x509.Certificate) error {
	if l == nil {
		return nil
	}
	return l.revocations.check(chain, time.Time{})
}

// Verify checks a client's certificates, its own first, as a handshake does, and gives the chain to an
// authority in client_ca. The caller must know that the client holds the key.
func (l *Listener) Verify(presented []*x509.Certificate) (chain []*x509.Certificate, err error) {
	if l == nil || l.ClientCA == nil {
		return nil, errors.New("no certificate is accepted, since tls.client_ca is not set")
	}
	if len(presented) == 0 {
		return nil, errors.New("no certificate was presented")
	}
	options := x509.VerifyOptions{Roots: l.config.ClientCAs, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	for _, intermediate := range presented[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	chains, err := presented[0].Verify(options)
	if err != nil {
		return nil, fmt.Errorf("tls.client_ca does not admit the certificate: %w", err)
	}
	if err := l.checkNew(chains); err != nil {
		return nil, err
	}
	return chains[0], nil
}

func (l *Listener) checkNew(chains [][]*x509.Certificate) error {
	for _, chain := range chains {
		if err := l.revocations.check(chain, time.Now()); err != nil {
			return err
		}
	}
	return nil
}

// ServerTLS returns a config that asks current for its certificates and revocation
// lists at every handshake, resumed ones included, or nil if current has no TLS.
//
// admit, if not nil, may refuse a client that has a certificate. It must only judge: it runs
// before the client has proved that it holds the key.
func ServerTLS(current func() *Listener, admit func(chain []*x509.Certificate) error) *tls.Config {
	if current() == nil {
		return nil
	}
	verify := func(state tls.ConnectionState) error {
		if err := current().checkNew(state.VerifiedChains); err != nil || admit == nil || len(state.VerifiedChains) == 0 {
			return err
		}
		return admit(state.VerifiedChains[0])
	}
	return &tls.Config{
		MinVersion: tls.VersionTLS12,
		GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
			config := current().config.Clone()
			config.VerifyConnection = verify
			return config, nil
		},
	}
}
