// Package oidc checks the bearer tokens of one OpenID Connect issuer. A Verifier is
// safe for any goroutine. No error holds any part of a token.
package oidc

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"

	"penstock/internal/credential"
	"penstock/internal/setting"
)

// Config says whose tokens are accepted. Load fills it once; after that it is read-only.
type Config struct {
	Issuer         string `yaml:"issuer" reload:"live"`
	Audience       string `yaml:"audience" reload:"live"`
	CA             string `yaml:"ca" reload:"live"`
	PrincipalClaim string `yaml:"principal_claim" reload:"live"`
	// JWKSURL is for an issuer with no discovery document. Issuer may then be any name.
	JWKSURL string `yaml:"jwks_url" reload:"live"`

	client *http.Client
}

// Load checks the settings and reads ca. It does not contact the issuer. A nil Config means no tokens.
func (c *Config) Load(read credential.ReadFile) (err error) {
	switch {
	case c == nil:
		return nil
	case c.Issuer == "":
		return setting.Invalid("issuer", "one is required, spelled exactly as in the tokens' iss claim")
	case c.Audience == "":
		return setting.Invalid("audience", "one is required, or a token that was meant for any other service would do; give a value of the tokens' aud claim")
	case c.JWKSURL != "":
		err = setting.Under(checkURL(c.JWKSURL), "jwks_url")
	default:
		err = setting.Under(checkURL(c.Issuer), "issuer")
	}
	if err != nil {
		return err
	}
	c.PrincipalClaim = cmp.Or(c.PrincipalClaim, "sub")
	c.client, err = credential.NewIssuerClient(read, c.CA)
	return err
}

func checkURL(text string) error {
	endpoint, err := url.Parse(text)
	if err != nil || endpoint.Host == "" || endpoint.User != nil {
		return errors.New("give it as https://HOST/PATH, with no user or password in it")
	}
	if !credential.IsProtected(endpoint) {
		return errors.New("use https, since whoever can change the keys on their way can log in as anybody")
	}
	return nil
}
