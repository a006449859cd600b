package oidc

import (
	"context"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-jose/go-jose/v4"

	"penstock/internal/testkit/issuer"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func verifierOf(t testing.TB, config Config) *Verifier {
	t.Helper()
	config.Audience = issuer.Audience
	must(t, config.Load(nil))
	return New(&config)
}

// direct reaches a handler with no socket, so that synctest's clock can run.
type direct struct{ http.Handler }

func (d *direct) RoundTrip(request *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	d.ServeHTTP(recorder, request)
	if err := request.Context().Err(); err != nil {
		return nil, err
	}
	return recorder.Result(), nil
}

// onFakeClock runs a test in which waiting takes no time. Tokens last a week.
func onFakeClock(t *testing.T, test func(t *testing.T, i *issuer.Issuer, v *Verifier, network *direct)) {
	i := issuer.Start(t)
	i.SetLifetime(7 * 24 * time.Hour)
	synctest.Test(t, func(t *testing.T) {
		v, network := verifierOf(t, Config{Issuer: i.URL}), &direct{i}
		v.config.client.Transport = network
		test(t, i, v, network)
	})
}

// expect takes an empty reason for a valid token.
func expect(t *testing.T, v *Verifier, token, reason string) {
	t.Helper()
	_, err := v.Verify(t.Context(), token)
	if (err == nil) != (reason == "") || !strings.Contains(fmt.Sprint(err), reason) || errors.Is(err, ErrUnavailable) {
		t.Errorf("got %v, want %q", err, reason)
	}
	if strings.Contains(fmt.Sprint(err), "private") {
		t.Errorf("the error quotes the token: %v", err)
	}
}

func expectUnavailable(t *testing.T, v *Verifier, token, cause string) {
	t.Helper()
	if _, err := v.Verify(t.Context(), token); !errors.Is(err, ErrUnavailable) || !strings.Contains(err.Error(), cause) {
		t.Errorf("got %v, want no verdict, because of %q", err, cause)
	}
}

func sign(t *testing.T, algorithm jose.SignatureAlgorithm, key any) string {
	t.Helper()
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: algorithm, Key: key}, nil)
	must(t, err)
	signature, err := signer.Sign(fmt.Appendf(nil, `{"iss":"name","aud":"kafka","sub":"ann","exp":%d}`, time.Now().Unix()+60))
	must(t, err)
	token, err := signature.CompactSerialize()
	must(t, err)
	return token
}

func TestAValidTokenGivesItsNameAndExpiry(t *testing.T) {
	i := issuer.Start(t)
	expires := time.Unix(time.Now().Unix()+90, 0)
	token := i.Token("Zoë", issuer.Claims{"exp": expires.Unix(), "aud": []string{"other", "kafka"}, "nbf": time.Now().Unix() + 10, "email": "z@example.com"})
	for claim, want := range map[string]string{"": "Zoë", "email": "z@example.com"} {
		got, err := verifierOf(t, Config{Issuer: i.URL, PrincipalClaim: claim}).Verify(t.Context(), token)
		if err != nil || got.Name != want || !got.Expires.Equal(expires) {
			t.Errorf("got %v (%v), want %s until %v", got, err, want, expires)
		}
	}
	expect(t, verifierOf(t, Config{Issuer: i.URL, PrincipalClaim: "email"}),
		i.Token("ann", issuer.Claims{"email": "private@example.com", "email_verified": false}), "not verified")
}

func TestABadTokenIsRefusedWithAReasonThatQuotesNoneOfIt(t *testing.T) {
	stranger := issuer.Start(t)
	onFakeClock(t, func(t *testing.T, i *issuer.Issuer, v *Verifier, _ *direct) {
		now, encode := time.Now().Unix(), base64.RawURLEncoding.EncodeToString
		with := func(claim string, value any) string { return i.Token("private", issuer.Claims{claim: value}) }
		ann, admin := strings.Split(i.Token("ann"), "."), strings.Split(i.Token("admin"), ".")
		for _, c := range [][2]string{
			{with("exp", now-1), "has expired"},
			{with("exp", nil), "has no expiry"},
			{with("exp", "private"), "claims are malformed"},
			{with("nbf", now+60), "not valid yet"},
			{with("nbf", fmt.Sprint(now+60)), "not valid yet"},
			{with("nbf", now+3600), "not valid yet"},
			{with("iss", "private"), "issuer is not"},
			{with("iss", nil), "issuer is not"},
			{with("aud", "private"), `audience does not include "kafka"`},
			{with("aud", nil), "audience does not include"},
			{with("sub", nil), `no text in the claim "sub"`},
			{with("sub", "private\n"), "control character"},
			{with("sub", " private"), "a space at an end"},
			{with("sub", json.RawMessage(`"private\ud800"`)), "bad UTF-8"},
			{with("sub", strings.Repeat("private", 200)), "over 1024 bytes"},
			{with("groups", strings.Repeat("private", 10_000)), "over 64 KiB"},
			{i.Forged("private"), "signature is wrong"},
			{ann[0] + "." + admin[1] + "." + ann[2], "signature is wrong"},
			{stranger.Token("private", issuer.Claims{"iss": i.URL}), "does not publish"},
			{encode([]byte(`{"alg":"none"}`)) + "." + admin[1] + ".", "not signed with"},
			{encode([]byte(`{"alg":"private"}`)) + "." + admin[1] + ".", "not signed with"},
			{sign(t, jose.HS256, make([]byte, 32)), "not signed with"},
			{"private", "not a signed JWT"},
			{"", "not a signed JWT"},
		} {
			expect(t, v, c[0], c[1])
		}
	})
}

func TestANewKeyWorksAtOnceAndAWithdrawnOneStopsWithinAMinute(t *testing.T) {
	onFakeClock(t, func(t *testing.T, i *issuer.Issuer, v *Verifier, _ *direct) {
		old := i.Token("ann")
		expect(t, v, old, "")
		i.Rotate()
		expect(t, v, i.Token("ann"), "")
		expect(t, v, old, "")
		i.Withdraw()
		time.Sleep(time.Minute + time.Second)
		expect(t, v, old, "does not publish")
		expect(t, v, i.Token("ann"), "")
	})
}

func TestAStreamOfBadTokensNeitherHammersTheIssuerNorKeepsANewKeyOut(t *testing.T) {
	stranger := issuer.Start(t)
	onFakeClock(t, func(t *testing.T, i *issuer.Issuer, v *Verifier, _ *direct) {
		unknown, forged, began := stranger.Token("ann"), i.Forged("ann"), time.Now()
		var senders sync.WaitGroup
		for n := range 200 {
			senders.Go(func() {
				for time.Since(began) < 20*time.Second {
					time.Sleep(time.Duration(n+1) * time.Millisecond)
					expect(t, v, unknown, "does not publish")
				}
			})
		}
		time.Sleep(5 * time.Second)
		i.Rotate()
		expect(t, v, i.Token("ann"), "")
		senders.Wait()
		for range 100 {
			expect(t, v, forged, "signature is wrong")
		}
		if i.Fetches() > 12 {
			t.Errorf("%d fetches in %v", i.Fetches(), time.Since(began))
		}
	})
}

func TestKnownKeysOutlastAnOutageAndAReloadForADay(t *testing.T) {
	onFakeClock(t, func(t *testing.T, i *issuer.Issuer, v *Verifier, _ *direct) {
		known := i.Token("ann")
		i.SetDown(true)
		expectUnavailable(t, v, known, "answered 503")
		i.SetDown(false)
		expect(t, v, known, "")

		i.SetDown(true)
		i.Rotate()
		time.Sleep(23 * time.Hour)
		expect(t, v, known, "")
		expect(t, v.Renew(v.config), known, "")
		expectUnavailable(t, v, i.Token("ann"), "answered 503")
		moved := *v.config
		moved.JWKSURL = i.KeysURL
		expectUnavailable(t, v.Renew(&moved), known, "answered 503")
		time.Sleep(2 * time.Hour)
		expectUnavailable(t, v, known, "answered 503")
	})
}

func TestAnIssuerThatHangsHoldsNobodyLong(t *testing.T) {
	onFakeClock(t, func(t *testing.T, i *issuer.Issuer, v *Verifier, network *direct) {
		known := i.Token("ann")
		expect(t, v, known, "")
		network.Handler = http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
		time.Sleep(time.Hour)
		began := time.Now()
		expect(t, v, known, "")
		i.Rotate()
		hurried, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := v.Verify(hurried, i.Token("ann")); !errors.Is(err, ErrUnavailable) || time.Since(began) > 3*time.Second {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
		expectUnavailable(t, v, i.Token("ann"), "deadline exceeded")
	})
}

func TestAnIssuersBadAnswerIsNoRefusal(t *testing.T) {
	onFakeClock(t, func(t *testing.T, i *issuer.Issuer, v *Verifier, network *direct) {
		discovery := func(keys string) string { return fmt.Sprintf(`{"issuer":%q,"jwks_uri":%q`, i.URL, keys) }
		for answer, cause := range map[string]string{
			"<html>":                                   "set jwks_url",
			strings.Repeat(" ", 2<<20):                 "over 1 MiB",
			`{"issuer":"` + i.URL + `/"}`:              "set authentication.oidc.issuer to exactly that",
			discovery("http://keys.example.com") + "}": "use https",
			discovery(i.KeysURL) + "}":                 "is not a set of up to 256 keys",
			discovery(i.KeysURL) + `,"keys":[{}` + strings.Repeat(",{}", 256) + "]}": "is not a set of up to 256 keys",
		} {
			network.Handler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, answer) })
			expectUnavailable(t, v, i.Token("ann"), cause)
		}
	})
}

func TestKeysComeFromJWKSURLOverTLSAndOnlySigningKeysCount(t *testing.T) {
	t.Parallel()
	curve, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	edwards := func(seed byte) ed25519.PrivateKey { return ed25519.NewKeyFromSeed(append(make([]byte, 31), seed)) }
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(map[string][]any{"keys": {
			map[string]string{"kty": "future"}, jose.JSONWebKey{Key: curve.Public()}, jose.JSONWebKey{Key: edwards(1).Public()},
			jose.JSONWebKey{Key: edwards(2).Public(), Use: "enc", KeyID: "enc"}, jose.JSONWebKey{Key: edwards(3).Public(), Algorithm: "RS256", KeyID: "rsa"},
		}})
	}))
	defer server.Close()
	config := Config{Issuer: "name", JWKSURL: server.URL}
	expectUnavailable(t, verifierOf(t, config), sign(t, jose.ES256, curve), "unknown authority")
	config.CA = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	v := verifierOf(t, config)
	expect(t, v, sign(t, jose.EdDSA, jose.JSONWebKey{Key: edwards(2), KeyID: "enc"}), "does not publish")
	expect(t, v, sign(t, jose.EdDSA, jose.JSONWebKey{Key: edwards(3), KeyID: "rsa"}), "signature is wrong")
	expect(t, v, sign(t, jose.ES256, curve), "")
	expect(t, v, sign(t, jose.EdDSA, edwards(1)), "")
}

func TestAMistakeInTheConfigNamesItsKey(t *testing.T) {
	for want, config := range map[string]Config{
		"issuer: one is required":   {Audience: "a"},
		"audience: one is required": {Issuer: "https://login.example.com"},
		"issuer: use https":         {Issuer: "http://login.example.com", Audience: "a"},
		"issuer: give it as":        {Issuer: "login.example.com", Audience: "a"},
		"jwks_url: use https":       {Issuer: "name", Audience: "a", JWKSURL: "http://login.example.com"},
		"jwks_url: give it as":      {Issuer: "name", Audience: "a", JWKSURL: "https://user:word@login.example.com"},
		"ca: a PEM block":           {Issuer: "https://login.example.com", Audience: "a", CA: "-----BEGIN "},
	} {
		if err := config.Load(nil); !strings.HasPrefix(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
