// Package issuer is an OpenID Connect issuer on loopback, for tests. It is safe for any goroutine.
package issuer

import (
	"crypto/rand"
	"crypto/rsa"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
)

const (
	// Audience is in every token, unless its claims say otherwise.
	Audience = "kafka"
	// Secret is every client's secret at the token endpoint.
	Secret = "secret-of-the-client"
)

// Claims are added to a token's usual ones. A nil value removes that claim.
type Claims map[string]any

// Issuer signs with RS256, which every broker and client knows.
type Issuer struct {
	// URL is the issuer's name. At TokenURL, the client credentials grant gives a token whose sub is the client's id.
	URL, TokenURL, KeysURL string

	t        testing.TB
	mu       sync.Mutex
	keys     []jose.JSONWebKey // the last one signs
	lifetime time.Duration
	down     bool
	fetches  int
	issued   []string
}

// Start serves plain HTTP until the test ends. Tokens last an hour.
func Start(t testing.TB) *Issuer {
	t.Helper()
	i := &Issuer{t: t, lifetime: time.Hour}
	i.Rotate()
	server := httptest.NewUnstartedServer(i)
	i.URL = "http://" + server.Listener.Addr().String()
	i.TokenURL, i.KeysURL = i.URL+"/token", i.URL+"/keys"
	server.Start()
	t.Cleanup(server.Close)
	return i
}

// Config is the value of authentication.oidc for this issuer.
func (i *Issuer) Config() string { return fmt.Sprintf("{issuer: %q, audience: %s}", i.URL, Audience) }

// Token signs a token for subject.
func (i *Issuer) Token(subject string, claims ...Claims) string {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.sign(i.keys[len(i.keys)-1], subject, claims...)
}

// Forged is like Token, and names the issuer's key, but is signed with another.
func (i *Issuer) Forged(subject string) string {
	key := i.newKey()
	i.mu.Lock()
	defer i.mu.Unlock()
	key.KeyID = i.keys[len(i.keys)-1].KeyID
	return i.sign(key, subject)
}

// Rotate signs with a new key from now on. The old ones stay published.
func (i *Issuer) Rotate() {
	key := i.newKey()
	i.mu.Lock()
	defer i.mu.Unlock()
	i.keys = append(i.keys, key)
}

// Withdraw stops publishing all keys but the newest.
func (i *Issuer) Withdraw() {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.keys = i.keys[len(i.keys)-1:]
}

// SetLifetime says how long tokens last from now on.
func (i *Issuer) SetLifetime(lifetime time.Duration) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.lifetime = lifetime
}

// SetDown makes every request fail with 503, or ends that.
func (i *Issuer) SetDown(down bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.down = down
}

// Fetches counts the requests for keys.
func (i *Issuer) Fetches() int {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.fetches
}

// Issued gives every token so far.
func (i *Issuer) Issued() []string {
	i.mu.Lock()
	defer i.mu.Unlock()
	return slices.Clone(i.issued)
}

func (i *Issuer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	i.mu.Lock()
	defer i.mu.Unlock()
	status, body := i.answer(r)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // the caller may have gone
}

func (i *Issuer) answer(r *http.Request) (status int, body map[string]any) {
	if i.down {
		return http.StatusServiceUnavailable, nil
	}
	switch r.URL.Path {
	case "/.well-known/openid-configuration":
		return http.StatusOK, map[string]any{"issuer": i.URL, "jwks_uri": i.KeysURL, "token_endpoint": i.TokenURL}
	case "/keys":
		i.fetches++
		var public []jose.JSONWebKey
		for _, key := range i.keys {
			public = append(public, key.Public())
		}
		return http.StatusOK, map[string]any{"keys": public}
	case "/token":
		id, secret, basic := r.BasicAuth()
		if !basic {
			id, secret = r.PostFormValue("client_id"), r.PostFormValue("client_secret")
		} else if decoded, err := url.QueryUnescape(id); err == nil {
			id = decoded
		}
		if secret != Secret || r.PostFormValue("grant_type") != "client_credentials" {
			return http.StatusUnauthorized, map[string]any{"error": "invalid_client"}
		}
		return http.StatusOK, map[string]any{"access_token": i.sign(i.keys[len(i.keys)-1], id), "token_type": "Bearer", "expires_in": int(i.lifetime.Seconds())}
	}
	return http.StatusNotFound, nil
}

func (i *Issuer) newKey() jose.JSONWebKey {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	i.check(err)
	return jose.JSONWebKey{Key: key, KeyID: rand.Text(), Algorithm: string(jose.RS256), Use: "sig"}
}

func (i *Issuer) sign(key jose.JSONWebKey, subject string, changes ...Claims) string {
	now := time.Now()
	claims := Claims{"iss": i.URL, "aud": Audience, "sub": subject, "iat": now.Unix(), "exp": now.Add(i.lifetime).Unix(), "jti": rand.Text(), "scope": "kafka"}
	for _, change := range changes {
		maps.Copy(claims, change)
	}
	maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
	payload, err := json.Marshal(claims)
	i.check(err)
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.RS256, Key: key}, new(jose.SignerOptions).WithType("JWT"))
	i.check(err)
	signature, err := signer.Sign(payload)
	i.check(err)
	token, err := signature.CompactSerialize()
	i.check(err)
	i.issued = append(i.issued, token)
	return token
}

// check does not stop the test, since it may run on the server's goroutine.
func (i *Issuer) check(err error) {
	if err != nil {
		i.t.Errorf("the issuer: %v", err)
	}
}
