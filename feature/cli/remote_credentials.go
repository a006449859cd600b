package cli

import (
	"cmp"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"penstock/internal/credential"
	"penstock/internal/setting"
)

// credentials are the flags that say who calls, and whom it trusts.
type credentials struct {
	token, user, passwordFile string
	password                  setting.Secret
	ca, cert, key             string
}

// authorization gives the header's value, or "".
func (c credentials) authorization(server *url.URL) (string, error) {
	switch {
	case strings.ContainsFunc(c.token, func(r rune) bool { return r <= ' ' || r > '~' }):
		return "", errors.New("--token holds a space or a character that is not printable ASCII")
	case c.token != "" && c.user != "":
		return "", errors.New("give --token or --user, not both; $PENSTOCK_TOKEN and $PENSTOCK_USER count too")
	case c.user == "" && c.passwordFile != "":
		return "", errors.New("--password-file needs --user")
	case c.token != "":
		return "Bearer " + c.token, nil
	case c.user == "":
		return "", nil
	case strings.Contains(c.user, ":"):
		return "", errors.New("--user takes the SASL user name alone, with no User: before it or password after it")
	case server.Scheme != "https" && !setting.IsLoopback(server.Host):
		return "", errors.New("a password is not sent to another machine over plain HTTP; use https:// in --server")
	}
	if c.passwordFile != "" {
		c.password = "" // a flag comes before the environment
	}
	if err := credential.LoadSecret(setting.ReadFile, "password", &c.password, c.passwordFile); err != nil {
		return "", err
	} else if c.password == "" {
		return "", errors.New("--user needs a password, in $PENSTOCK_PASSWORD or in --password-file")
	}
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(c.user+":"+string(c.password))), nil
}

func (c credentials) tls() (config *tls.Config, err error) {
	config = &tls.Config{MinVersion: tls.VersionTLS12}
	if c.ca != "" {
		if config.RootCAs, err = credential.LoadAuthorities(setting.ReadFile, "--ca", c.ca); err != nil {
			return nil, err
		}
	}
	if c.cert+c.key == "" {
		return config, nil
	}
	own := credential.Listener{KeyPair: credential.KeyPair{Cert: c.cert, Key: setting.Secret(cmp.Or(c.key, c.cert))}}
	if err := own.Load(setting.ReadFile); err != nil {
		return nil, fmt.Errorf("--client-cert and --client-key: %w", err)
	}
	// Go would hold back a certificate of another authority, and the proxy could then not say what is wrong.
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return own.Certificate(), nil }
	return config, nil
}
