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
type Authority struct{ Pair }

// NewAuthority makes a self-signed authority.
func NewAuthority(t testing.TB) *Authority {
	t.Helper()
	return &Authority{sign(t, nil, &x509.Certificate{
		Subject: pkix.Name{CommonName: "authority " + rand.Text()},
		IsCA:    true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})}
}

// Issue makes a certificate for a client or a server on 127.0.0.1, localhost or
// any further hosts.
func (a *Authority) Issue(t testing.TB, commonName string, hosts ...string) Pair {
	t.Helper()
	return sign(t, &a.TLS, &x509.Certificate{
		Subject:  pkix.Name{CommonName: commonName},
		DNSNames: append([]string{"localhost"}, hosts...), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	})
}

// IssueTo makes a client's certificate with an encoded Subject.
func (a *Authority) IssueTo(t testing.TB, subject []byte) Pair {
	t.Helper()
	return sign(t, &a.TLS, &x509.Certificate{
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

func sign(t testing.TB, signer *tls.Certificate, template *x509.Certificate) Pair {
	t.Helper()
	check := func(err error) {
		if err != nil {
			t.Fatalf("making a certificate: %v", err)
		}
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(err)
	if signer == nil {
		signer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	certificate, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	check(err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	check(err)
	pair := Pair{
		Cert: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})),
		Key:  string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})),
	}
	pair.TLS, err = tls.X509KeyPair([]byte(pair.Cert), []byte(pair.Key))
	check(err)
	return pair
}
