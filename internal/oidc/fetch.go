package oidc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/go-jose/go-jose/v4"
)

const (
	maxDocumentBytes = 1 << 20
	maxKeys          = 256
)

// fetchKeys gives the issuer's public signing keys. go-oidc's own fetching has no
// bound on sizes or on how often it asks, and never drops a key unprompted.
func (c *Config) fetchKeys(ctx context.Context) (keys []jose.JSONWebKey, err error) {
	address := c.JWKSURL
	if address == "" {
		if address, err = c.discover(ctx); err != nil {
			return nil, err
		}
	}
	var set struct {
		Keys []json.RawMessage `json:"keys"`
	}
	if err := c.get(ctx, address, &set); err != nil {
		return nil, err
	}
	if set.Keys == nil || len(set.Keys) > maxKeys {
		return nil, fmt.Errorf("%.200q is not a set of up to %d keys", address, maxKeys)
	}
	for _, text := range set.Keys {
		// RFC 7517, section 5: a key that is not understood is ignored.
		var key jose.JSONWebKey
		if key.UnmarshalJSON(text) == nil && key.IsPublic() && (key.Use == "" || key.Use == "sig") {
			keys = append(keys, key)
		}
	}
	return keys, nil
}

func (c *Config) discover(ctx context.Context) (keysURL string, err error) {
	var document struct {
		Issuer string `json:"issuer"`
		Keys   string `json:"jwks_uri"`
	}
	if err := c.get(ctx, strings.TrimSuffix(c.Issuer, "/")+"/.well-known/openid-configuration", &document); err != nil {
		return "", fmt.Errorf("%w; if the issuer has no discovery document, set jwks_url", err)
	}
	if document.Issuer != c.Issuer {
		return "", fmt.Errorf("it calls itself %.200q; set authentication.oidc.issuer to exactly that", document.Issuer)
	}
	if err := checkURL(document.Keys); err != nil {
		return "", fmt.Errorf("its discovery document has no usable jwks_uri; set jwks_url, and %w", err)
	}
	return document.Keys, nil
}

func (c *Config) get(ctx context.Context, address string, document any) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, http.NoBody)
	if err != nil {
		return err
	}
	request.Header.Set("Accept", "application/json, application/jwk-set+json")
	request.Header.Set("Cache-Control", "no-cache")
	response, err := c.client.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }() // it was only read
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%.200q answered %d", address, response.StatusCode)
	}
	body, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, maxDocumentBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return fmt.Errorf("%.200q answered with over %d MiB", address, maxDocumentBytes>>20)
	}
	if err != nil {
		return fmt.Errorf("reading %.200q: %w", address, err)
	}
	if json.Unmarshal(body, document) != nil {
		return fmt.Errorf("%.200q did not answer with the JSON that was expected", address)
	}
	return nil
}
