package credential

import (
	"bytes"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"penstock/internal/setting"
)

// revocations are the lists in a listener's crl. The zero value revokes nothing.
type revocations struct {
	lists []revocationList
	// signers has, for each authority in client_ca, those there that signed it. A verified chain
	// ends at the first such authority, which one above it may have revoked.
	signers map[string][]*x509.Certificate
}

type revocationList struct {
	authority  *x509.Certificate
	serials    map[string]struct{}
	nextUpdate time.Time
}

func loadRevocations(read ReadFile, source string, authorities []*x509.Certificate) (revocations, error) {
	content, err := readSource(read, "crl", source)
	if err != nil {
		return revocations{}, err
	}
	blocks := []*pem.Block{{Type: "X509 CRL", Bytes: content}}
	// DER always has a zero byte. Joined to PEM, it would be skipped as a comment.
	if bytes.Contains(content, []byte(pemStart)) && bytes.IndexByte(content, 0) < 0 {
		if blocks, err = decodePEM("crl", content); err != nil {
			return revocations{}, err
		}
	}
	r := revocations{signers: map[string][]*x509.Certificate{}}
	for _, block := range blocks {
		if block.Type != "X509 CRL" {
			return revocations{}, setting.Invalid("crl", "holds a PEM block that is not an X509 CRL; is it a certificate or a key?")
		}
		list, err := parseRevocationList(block.Bytes, authorities)
		if err != nil {
			return revocations{}, setting.Under(err, "crl")
		}
		r.lists = append(r.lists, list)
	}
	for _, authority := range authorities {
		for _, signer := range authorities {
			if issued(signer, authority) {
				r.signers[string(authority.Raw)] = append(r.signers[string(authority.Raw)], signer)
			}
		}
	}
	return r, nil
}

func parseRevocationList(der []byte, authorities []*x509.Certificate) (revocationList, error) {
	parsed, err := x509.ParseRevocationList(der)
	switch {
	case err != nil && strings.Contains(err.Error(), "unsupported crl version"):
		return revocationList{}, errors.New("holds no revocation list of version 2; for 'openssl ca -gencrl' to write one, set crlnumber in its config")
	case err != nil:
		return revocationList{}, fmt.Errorf("holds no revocation list in PEM or DER, or one that is cut short, or mixes the two (%w)", err)
	case len(parsed.Raw) < len(der):
		return revocationList{}, errors.New("has more after its first DER list; convert each with 'openssl crl -inform DER', and join the results")
	}
	list := revocationList{serials: make(map[string]struct{}, len(parsed.RevokedCertificateEntries)), nextUpdate: parsed.NextUpdate}
	if list.authority, err = signerOf(parsed, authorities); err != nil {
		return revocationList{}, err
	}
	partial := slices.ContainsFunc(parsed.Extensions, changesMeaning)
	for _, entry := range parsed.RevokedCertificateEntries {
		partial = partial || slices.ContainsFunc(entry.Extensions, changesMeaning)
		list.serials[entry.SerialNumber.Text(16)] = struct{}{}
	}
	if partial {
		return revocationList{}, fmt.Errorf("the list of %q is a delta or an indirect list, or has another critical extension; give the authority's full list", parsed.Issuer)
	}
	return list, nil
}

// changesMeaning is true of every critical extension but the issuing distribution point,
// which only says which of an authority's certificates a list is for (RFC 5280, 5.2.5).
func changesMeaning(extension pkix.Extension) bool {
	return extension.Critical && extension.Id.String() != "2.5.29.28"
}

func signerOf(list *x509.RevocationList, authorities []*x509.Certificate) (*x509.Certificate, error) {
	failure := fmt.Errorf("the list of %q is from no authority in client_ca; add that certificate there if it is an intermediate of one, or else remove the list", list.Issuer)
	for _, authority := range authorities {
		if authority.Subject.String() != list.Issuer.String() {
			continue
		}
		err := list.CheckSignatureFrom(authority)
		if err == nil {
			return authority, nil
		}
		failure = fmt.Errorf("the list of %q is not signed by the authority of that name in client_ca, or that lacks the key usage cRLSign (%w)", list.Issuer, err)
	}
	return nil, failure
}

// issued is false for an authority's own certificate, whose serial number is often that of the first that it issues.
func issued(authority, certificate *x509.Certificate) bool {
	return bytes.Equal(certificate.RawIssuer, authority.RawSubject) &&
		!bytes.Equal(certificate.RawSubjectPublicKeyInfo, authority.RawSubjectPublicKeyInfo) &&
		authority.CheckSignature(certificate.SignatureAlgorithm, certificate.RawTBSCertificate, certificate.Signature) == nil
}

// check refuses a chain with a certificate that is on its authority's list, or whose list is out of date at now.
func (r revocations) check(chain []*x509.Certificate, now time.Time) error {
	chain = slices.Clip(chain)
	for i := 0; i < len(chain); i++ {
		certificate := chain[i]
		for _, list := range r.lists {
			_, listed := list.serials[certificate.SerialNumber.Text(16)]
			stale := list.staleAt(now)
			if !listed && stale == nil || !issued(list.authority, certificate) {
				continue
			}
			if listed {
				return fmt.Errorf("the certificate of %q, with serial number %X, has been revoked", certificate.Subject, certificate.SerialNumber)
			}
			return stale
		}
		for _, signer := range r.signers[string(certificate.Raw)] {
			if !slices.ContainsFunc(chain, signer.Equal) {
				chain = append(chain, signer)
			}
		}
	}
	return nil
}

func (l revocationList) staleAt(now time.Time) error {
	if l.nextUpdate.IsZero() || !now.After(l.nextUpdate) {
		return nil
	}
	return fmt.Errorf("the revocation list of %q has been out of date since %s, so that authority's certificates are refused; put a current list in crl",
		l.authority.Subject, l.nextUpdate.UTC().Format(time.RFC3339))
}

// StaleList gives an error if a revocation list is out of date. That does not fail Load,
// since other authorities' clients and tokens' holders can still be served.
func (l *Listener) StaleList(now time.Time) error {
	if l == nil {
		return nil
	}
	for _, list := range l.revocations.lists {
		if err := list.staleAt(now); err != nil {
			return err
		}
	}
	return nil
}
