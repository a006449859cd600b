package login

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"time"

	"penstock/internal/credential"
	"penstock/internal/renewal"
	"penstock/proxy"
)

// A certificate is dated back by this much, for a broker whose clock is behind.
const clockSkew = 5 * time.Minute

func (l *Logins) reissue(ctx context.Context, upstream *credential.Upstream, subject []byte) (proxy.Credentials, error) {
	issuer := upstream.Login.Issuer.Certificate()
	// The signature tells one issuer from another, so that a reload to a new one takes effect at once.
	certificate, err := l.certificates.Get(ctx, string(subject)+string(issuer.Leaf.Signature), func(context.Context) (*tls.Certificate, renewal.Term, error) {
		certificate, err := issueCertificate(issuer, subject, upstream.Login.Lifetime)
		if err != nil {
			return nil, renewal.Term{}, fmt.Errorf("upstream.login.issuer cannot sign: %w", err)
		}
		l.issued.Inc()
		return certificate, renewal.Lasting(upstream.Login.Lifetime), nil
	})
	return proxy.Credentials{TLS: upstream.TLSWith(certificate)}, err
}

// issueCertificate copies nothing but the subject, and the key never leaves memory.
func issueCertificate(issuer *tls.Certificate, subject []byte, lifetime time.Duration) (*tls.Certificate, error) {
	now := time.Now()
	if now.After(issuer.Leaf.NotAfter) {
		return nil, fmt.Errorf("it expired at %s", issuer.Leaf.NotAfter.Format(time.RFC3339))
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	signed, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		RawSubject: subject, NotBefore: now.Add(-clockSkew), NotAfter: now.Add(lifetime), BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, issuer.Leaf, key.Public(), issuer.PrivateKey)
	if err != nil {
		return nil, err
	}
	return &tls.Certificate{Certificate: append([][]byte{signed}, issuer.Certificate...), PrivateKey: key}, nil
}
