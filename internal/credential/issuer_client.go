package credential

import (
	"crypto/tls"
	"net/http"
	"net/url"

	"penstock/internal/setting"
)

// IsProtected reports whether nobody on the network can read or change a request to endpoint.
func IsProtected(endpoint *url.URL) bool {
	return endpoint.Scheme == "https" || endpoint.Scheme == "http" && setting.IsLoopback(endpoint.Host)
}

// NewIssuerClient makes the client for an issuer of tokens. It trusts ca, or else
// the system's authorities, and follows no redirect.
func NewIssuerClient(read ReadFile, ca string) (client *http.Client, err error) {
	trust := &tls.Config{MinVersion: tls.VersionTLS12}
	if ca != "" {
		if trust.RootCAs, err = LoadAuthorities(read, "ca", ca); err != nil {
			return nil, err
		}
	}
	return &http.Client{
		Timeout:       dialTimeout,
		Transport:     &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: trust, DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}, nil
}
