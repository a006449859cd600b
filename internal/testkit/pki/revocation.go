package pki

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"math/big"
	"testing"
	"time"
)

// Revoke gives this authority's revocation list as PEM, with just these certificates on it.
func (a *Authority) Revoke(t testing.TB, revoked ...Pair) string {
	t.Helper()
	var list x509.RevocationList
	for _, pair := range revoked {
		list.RevokedCertificateEntries = append(list.RevokedCertificateEntries,
			x509.RevocationListEntry{SerialNumber: pair.TLS.Leaf.SerialNumber, RevocationTime: time.Now()})
	}
	return a.SignList(t, list)
}

// SignList gives a revocation list its number, dates and signature.
func (a *Authority) SignList(t testing.TB, list x509.RevocationList) string {
	t.Helper()
	list.Number = big.NewInt(time.Now().UnixNano())
	list.ThisUpdate, list.NextUpdate = a.validity()
	key, _ := a.TLS.PrivateKey.(crypto.Signer) // sign made it
	der, err := x509.CreateRevocationList(rand.Reader, &list, a.TLS.Leaf, key)
	if err != nil {
		t.Fatalf("making a revocation list: %v", err)
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: der}))
}
