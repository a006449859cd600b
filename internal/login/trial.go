package login

import (
	"crypto/tls"
	"fmt"
)

// TrialTLS presents a certificate that is reissued as a client's would be, to find out whether the brokers trust the issuer.
// It has the proxy's own subject, for which they are sure to have a rule, so no client's connection may use it.
func (s Settings) TrialTLS() (*tls.Config, error) {
	config := &s.Upstream.Login
	certificate, err := issueCertificate(config.Issuer.Certificate(), s.Upstream.Identity.TLS.Leaf().RawSubject, config.Lifetime)
	if err != nil {
		return nil, fmt.Errorf("it cannot sign: %w", err)
	}
	return s.Upstream.TLSWith(certificate), nil
}
