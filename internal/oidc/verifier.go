package oidc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"

	gooidc "github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-jose/go-jose/v4"
)

const (
	maxTokenBytes = 64 << 10
	maxNameBytes  = 1024
	// clockSkew is how far the issuer's clock may be ahead, as by default in Kafka. Expiry gets no such grace.
	clockSkew = 30 * time.Second
)

// ErrUnavailable means that a token could not be judged. It is no refusal: the same token may do later.
var ErrUnavailable = errors.New("the issuer's keys cannot be fetched")

// Claims are what a valid token says of its holder. Name has no "User:".
type Claims struct {
	Name    string
	Expires time.Time
}

// Verifier checks tokens.
type Verifier struct {
	config *Config
	keys   keyCache
}

// New makes a Verifier for a loaded config, or nil for nil. It does not contact the issuer.
func New(config *Config) *Verifier {
	if config == nil {
		return nil
	}
	v := &Verifier{config: config, keys: keyCache{fetch: config.fetchKeys}}
	v.keys.latest.Store(&keySet{})
	return v
}

// Renew is New for a reload. It keeps the keys of v, which may be nil, if they are
// the same issuer's, so that a reload during that issuer's outage locks nobody out.
func (v *Verifier) Renew(config *Config) *Verifier {
	next := New(config)
	if v != nil && next != nil && v.config.Issuer == config.Issuer && v.config.JWKSURL == config.JWKSURL {
		next.keys.latest.Store(v.keys.latest.Load())
	}
	return next
}

// Verify checks a token's signature, issuer, audience and times. It may wait some seconds for the
// issuer's keys. An error is a refusal that may be shown to the client, unless it is ErrUnavailable.
func (v *Verifier) Verify(ctx context.Context, token string) (Claims, error) {
	if len(token) > maxTokenBytes {
		return Claims{}, fmt.Errorf("the token is over %d KiB", maxTokenBytes>>10)
	}
	parsed, err := jose.ParseSignedCompact(token, []jose.SignatureAlgorithm{
		jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
	})
	if _, other := errors.AsType[*jose.ErrUnexpectedSignatureAlgorithm](err); other {
		return Claims{}, errors.New("the token is not signed with an RSA, ECDSA or Ed25519 key")
	}
	if err != nil {
		return Claims{}, errors.New("the token is not a signed JWT")
	}
	payload, err := v.keys.verify(ctx, parsed)
	if err != nil {
		return Claims{}, err
	}
	checks := &gooidc.Config{ClientID: v.config.Audience, SupportedSigningAlgs: []string{parsed.Signatures[0].Header.Algorithm}}
	valid, err := gooidc.NewVerifier(v.config.Issuer, signed(payload), checks).Verify(ctx, token)
	if err != nil {
		return Claims{}, v.reason(err)
	}
	return v.read(valid)
}

// signed hands go-oidc a payload whose signature has been checked. Done within
// go-oidc, that check would lose the difference between a refusal and an outage.
type signed []byte

func (s signed) VerifySignature(context.Context, string) ([]byte, error) { return s, nil }

var (
	errEarly  = errors.New("the token is not valid yet; are the clocks right?")
	errClaims = errors.New("the token's claims are malformed")
)

// reason replaces go-oidc's errors, which quote the token's claims.
func (v *Verifier) reason(err error) error {
	expired, isExpired := errors.AsType[*gooidc.TokenExpiredError](err)
	switch text := err.Error(); {
	case isExpired && expired.Expiry.IsZero():
		return errors.New("the token has no expiry")
	case isExpired:
		return errors.New("the token has expired")
	case strings.HasPrefix(text, "oidc: id token issued by a different provider"):
		return fmt.Errorf("the token's issuer is not %q", v.config.Issuer)
	case strings.HasPrefix(text, "oidc: expected audience"):
		return fmt.Errorf("the token's audience does not include %q", v.config.Audience)
	case strings.HasPrefix(text, "oidc: current time"):
		return errEarly
	}
	return errClaims
}

func (v *Verifier) read(token *gooidc.IDToken) (Claims, error) {
	var claims map[string]any
	var times struct {
		NotBefore json.Number `json:"nbf"`
	}
	if token.Claims(&claims) != nil || token.Claims(&times) != nil {
		return Claims{}, errClaims
	}
	// go-oidc allows five minutes.
	if notBefore, _ := times.NotBefore.Float64(); notBefore > float64(time.Now().Add(clockSkew).Unix()) {
		return Claims{}, errEarly
	}
	claim := v.config.PrincipalClaim
	name, _ := claims[claim].(string)
	// JSON's decoder turns all bad UTF-8 into one character, which would give two holders one name.
	unfit := func(r rune) bool { return unicode.IsControl(r) || r == unicode.ReplacementChar }
	switch verified := claims["email_verified"]; {
	case name == "":
		return Claims{}, fmt.Errorf("the token has no text in the claim %q, which names the principal", claim)
	case len(name) > maxNameBytes || strings.ContainsFunc(name, unfit) || name != strings.TrimSpace(name):
		return Claims{}, fmt.Errorf("the token's claim %q is over %d bytes, or has a control character, bad UTF-8 or a space at an end", claim, maxNameBytes)
	case claim == "email" && (verified == false || verified == "false"):
		return Claims{}, errors.New("the token says that its email address is not verified")
	}
	return Claims{Name: name, Expires: token.Expiry}, nil
}
