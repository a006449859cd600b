package config

import (
	"crypto/x509"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"time"

	"penstock/internal/credential"
	"penstock/internal/setting"
)

// Certificates returns the certificates that the proxy presents, by their key
// in the file.
func (c *Config) Certificates() map[string]*x509.Certificate {
	upstream := &c.Upstream.Credentials
	all := map[string]*x509.Certificate{"upstream.identity.tls.cert": upstream.Identity.TLS.Leaf(), "upstream.tls.cert": upstream.ForwardedCertificate()}
	all["upstream.login.issuer.cert"] = upstream.Login.Issuer.Leaf()
	for i, user := range upstream.Login.Users {
		all[fmt.Sprintf("upstream.login.users[%d].tls.cert", i)] = user.TLS.Leaf()
	}
	if c.TLS != nil {
		all["tls.cert"] = c.TLS.Leaf()
	}
	if c.Admin.TLS != nil {
		all["admin.tls.cert"] = c.Admin.TLS.Leaf()
	}
	maps.DeleteFunc(all, func(_ string, leaf *x509.Certificate) bool { return leaf == nil })
	return all
}

// Warnings lists what is allowed but probably not meant.
func (c *Config) Warnings(now time.Time) []string {
	var warnings []string
	warn := func(when bool, format string, args ...any) {
		if when {
			warnings = append(warnings, fmt.Sprintf(format, args...))
		}
	}
	certificates := c.Certificates()
	for _, key := range slices.Sorted(maps.Keys(certificates)) {
		leaf := certificates[key]
		warn(now.After(leaf.NotAfter), "%s expired at %s", key, leaf.NotAfter.Format(time.RFC3339))
		warn(now.Before(leaf.NotBefore), "%s is not valid until %s", key, leaf.NotBefore.Format(time.RFC3339))
	}
	if leaf := certificates["tls.cert"]; leaf != nil {
		advertised := c.Advertise
		if host, _, err := net.SplitHostPort(advertised); err == nil {
			advertised = host
		}
		for _, host := range []string{advertised, strings.ReplaceAll(c.SNI.BrokerHost, "{id}", "1")} {
			warn(host != "" && leaf.VerifyHostname(host) != nil, "tls.cert does not cover %s, which clients are told to connect to", host)
		}
	}
	stale := c.TLS.StaleList(now)
	warn(stale != nil, "tls.crl: %v", stale)
	if upstream := c.Upstream.Credentials.TLS; upstream != nil {
		warn(upstream.InsecureSkipVerify, "upstream.tls.insecure_skip_verify is on, so anybody on the path can pose as a broker")
		warn(c.TLS == nil && !setting.IsLoopback(c.Listen), "upstream.tls is on but tls is not, so clients' passwords and records reach the proxy unencrypted")
	}
	credentials := &c.Upstream.Credentials
	warn(credentials.RequiresSASL() && credentials.Identity.SASL == nil,
		"upstream.tls.cert is set, so clients that use no SASL are refused; set upstream.login.mode to shared if they are all meant to have its rights")
	warn(credentials.Login.Mode == credential.LoginShared && !c.TLS.RequiresCertificate() && c.Authentication.OIDC == nil && !setting.IsLoopback(c.Listen),
		"upstream.login.mode is shared, and clients need neither a certificate nor a token, so anybody who reaches the proxy has the shared rights")
	warn(c.Authentication.OIDC != nil && c.TLS == nil && !setting.IsLoopback(c.Listen), "authentication.oidc is on but tls is not, so clients' tokens reach the proxy unencrypted")
	warn(c.Admin.Locked(), "the proxy has credentials for Kafka and no admin.tokens, so the HTTP side takes only callers with Kafka credentials; add a token for any other")
	warn(c.Admin.TLS == nil && !setting.IsLoopback(c.Admin.Listen), "admin.tls is not set, so tokens and records cross the network unencrypted")
	return slices.Concat(warnings, c.secretWarnings(), c.Features.Warnings)
}

// secretWarnings names the files of secrets that hold more than was probably
// meant. A password may be any bytes, so none is changed or refused.
func (c *Config) secretWarnings() (warnings []string) {
	check := func(key, file string, secret setting.Secret) {
		var oddity string
		switch text := string(secret); {
		case file == "":
			return
		case !setting.IsText([]byte(text)):
			oddity = "is not UTF-8 text"
		case strings.ContainsAny(text, "\r\n"):
			oddity = "has several lines"
		case strings.TrimSpace(text) != text:
			oddity = "has a space at one end"
		default:
			return
		}
		warnings = append(warnings, fmt.Sprintf("%s_file %s, and is used as it is", key, oddity))
	}
	logins := c.Upstream.Credentials.SASLs()
	for _, key := range slices.Sorted(maps.Keys(logins)) {
		sasl, key := logins[key], "upstream."+key
		check(key+".password", sasl.PasswordFile, sasl.Password)
		check(key+".token", sasl.TokenFile, sasl.Token)
		if grant := sasl.ClientCredentials; grant != nil {
			check(key+".client_credentials.client_secret", grant.ClientSecretFile, grant.ClientSecret)
		}
	}
	if registry := c.SchemaRegistry; registry != nil {
		check("schema_registry.password", registry.PasswordFile, registry.Password)
		check("schema_registry.token", registry.TokenFile, registry.Token)
	}
	return warnings
}
