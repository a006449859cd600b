// Package pki makes throwaway authorities and certificates for tests. An
// Authority is safe for any goroutine.
package pki

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"testing"
	"time"
)

// Pair is a certificate and its key, as PEM and ready for use.
type Pair struct {
	Cert, Key string
	TLS       tls.Certificate
}

// Authority signs certificates. Its own is in Cert.
type Authority struct {
	Pair

	chain    string    // the intermediates that follow each certificate that it issues
	notAfter time.Time // of what it issues; zero is a day from now
}

// NewAuthority makes a self-signed authority.
func NewAuthority(t testing.TB) *Authority {
	t.Helper()
	return NewNamedAuthority(t, "authority "+rand.Text())
}

// NewNamedAuthority makes a self-signed authority that may have the name of another.
func NewNamedAuthority(t testing.TB, commonName string) *Authority {
	t.Helper()
	return &Authority{Pair: new(Authority).sign(t, authorityTemplate(commonName))}
}

// Intermediate makes an authority beneath this one. What it issues comes with the chain up to the root.
func (a *Authority) Intermediate(t testing.TB) *Authority {
	t.Helper()
	pair := a.sign(t, authorityTemplate("intermediate "+rand.Text()))
	return &Authority{Pair: pair, chain: pair.Cert}
}

// Until is the same authority, but what it issues, revocation lists included, ends at a time that may be past.
func (a *Authority) Until(end time.Time) *Authority {
	return &Authority{Pair: a.Pair, chain: a.chain, notAfter: end}
}

func authorityTemplate(commonName string) *x509.Certificate {
	return &x509.Certificate{
		Subject: pkix.Name{CommonName: commonName},
		IsCA:    true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}
}

func (a *Authority) validity() (from, to time.Time) {
	if a.notAfter.IsZero() {
		return time.Now().Add(-time.Hour), time.Now().Add(24 * time.Hour)
	}
	return time.Now().Add(-time.Hour - max(0, time.Since(a.notAfter))), a.notAfter
}

// Issue makes a certificate for a client or a server on 127.0.0.1, localhost or
// any further hosts.
func (a *Authority) Issue(t testing.TB, commonName string, hosts ...string) Pair {
	t.Helper()
	return a.sign(t, &x509.Certificate{
		Subject:  pkix.Name{CommonName: commonName},
		DNSNames: append([]string{"localhost"}, hosts...), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	})
}

// IssueTo makes a client's certificate with an encoded Subject.
func (a *Authority) IssueTo(t testing.TB, subject []byte) Pair {
	t.Helper()
	return a.sign(t, &x509.Certificate{
		RawSubject: subject, KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
}

// Trust returns a config that trusts this authority alone, on either side, and
// presents the given pairs.
func (a *Authority) Trust(present ...Pair) *tls.Config {
	pool := x509.NewCertPool()
	pool.AddCert(a.TLS.Leaf)
	config := &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: pool, ClientCAs: pool}
	for _, pair := range present {
		config.Certificates = append(config.Certificates, pair.TLS)
	}
	return config
}

func (a *Authority) sign(t testing.TB, template *x509.Certificate) Pair {
	t.Helper()
	check := func(err error) {
		if err != nil {
			t.Fatalf("making a certificate: %v", err)
		}
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(err)
	signer := &a.TLS
	if signer.Leaf == nil {
		signer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.NotBefore, template.NotAfter = a.validity()
	certificate, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	check(err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	check(err)
	pair := Pair{
		Cert: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})) + a.chain,
		Key:  string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})),
	}
	pair.TLS, err = tls.X509KeyPair([]byte(pair.Cert), []byte(pair.Key))
	check(err)
	return pair
}
