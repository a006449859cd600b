package credential

import (
	"crypto/tls"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/setting"
	"penstock/internal/testkit/pki"
)

type files map[string]string

func (f files) read(path string) ([]byte, error) {
	if content, found := f[path]; found {
		return io.ReadAll(setting.NewTextReader(strings.NewReader(content)))
	}
	return nil, fs.ErrNotExist
}

func keyPair(pair pki.Pair) KeyPair { return KeyPair{Cert: pair.Cert, Key: setting.Secret(pair.Key)} }

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func TestAPairThatIsNotWholeIsRefused(t *testing.T) {
	authority := pki.NewAuthority(t)
	pair, other := authority.Issue(t, "a"), authority.Issue(t, "b")
	for _, c := range []struct{ cert, key, want string }{
		{pair.Cert, other.Key, "key: does not make a pair"},
		{pair.Key, pair.Cert, "key: does not make a pair"},
		{pair.Cert, pair.Key[:100], "key: a PEM block is damaged"},
		{pair.Cert + authority.Cert[:200], pair.Key, "cert: a PEM block is damaged"},
		{pair.Cert + authority.Cert[:4], pair.Key, "cert: a PEM block is damaged"},
		{"\uFEFF" + pair.Cert + "\uFEFF" + authority.Cert, pair.Key, "joined file's byte-order mark"},
		{strings.ReplaceAll(pair.Cert, "\n", "\r"), pair.Key, "with LF or CRLF"},
		{"", pair.Key, "cert: holds no PEM block"},
		{pair.Cert, strings.ReplaceAll(pair.Key, "PRIVATE", "ENCRYPTED PRIVATE"), "key: the key has a passphrase"},
	} {
		listener := &Listener{KeyPair: KeyPair{Cert: "c", Key: "k"}}
		wantError(t, listener.Load(files{"c": c.cert, "k": c.key}.read), c.want)
	}
}

func TestPEMSavedOnWindowsLoads(t *testing.T) {
	pair := pki.NewAuthority(t).Issue(t, "a")
	windows := func(text string) string { return "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n") }
	listener := &Listener{KeyPair: KeyPair{Cert: "c", Key: "k"}}
	if err := listener.Load(files{"c": windows(pair.Cert), "k": windows(pair.Key)}.read); err != nil {
		t.Error(err)
	}
	var secret setting.Secret
	if err := LoadSecret(files{"p": windows("pass word\n")}.read, "password", &secret, "p"); err != nil || secret != "pass word" {
		t.Errorf("got %q, %v", string(secret), err)
	}
}

func TestEachHandshakeUsesTheCurrentListener(t *testing.T) {
	authority, stranger := pki.NewAuthority(t), pki.NewAuthority(t)
	var current atomic.Pointer[Listener]
	renew := func(name string, clients *pki.Authority) {
		listener := &Listener{KeyPair: keyPair(authority.Issue(t, name)), ClientCA: &clients.Cert}
		if err := listener.Load(nil); err != nil {
			t.Fatal(err)
		}
		current.Store(listener)
	}
	renew("first", authority)
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Listener = tls.NewListener(server.Listener, ServerTLS(current.Load, nil))
	server.Start()
	defer server.Close()
	visit := func(config *tls.Config) string {
		client := http.Client{Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
		response, err := client.Get("https://" + server.Listener.Addr().String())
		if err != nil {
			return "refused"
		}
		_ = response.Body.Close()
		return response.TLS.PeerCertificates[0].Subject.CommonName
	}
	known, unknown := authority.Trust(authority.Issue(t, "client")), authority.Trust(stranger.Issue(t, "client"))
	known.ClientSessionCache = tls.NewLRUClientSessionCache(1) // a ticket must not outlive its authority
	got := []string{visit(known), visit(unknown), visit(authority.Trust())}
	renew("second", stranger)
	got = append(got, visit(known), visit(unknown))
	if want := "[first refused refused refused second]"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
}

func TestForwardedConnectionsNeverGetTheProxysCertificate(t *testing.T) {
	authority := pki.NewAuthority(t)
	own := keyPair(authority.Issue(t, "penstock"))
	upstream := &Upstream{TLS: &BrokerTLS{CA: authority.Cert}, Identity: Identity{TLS: &own}}
	if err := upstream.Load(nil); err != nil {
		t.Fatal(err)
	}
	if forwarded := upstream.ForwardedTLS(); forwarded.GetClientCertificate != nil || len(forwarded.Certificates) > 0 || forwarded.InsecureSkipVerify {
		t.Error("forwarded connections present a certificate, or do not verify the broker")
	}
	if presented, _ := upstream.OwnTLS().GetClientCertificate(nil); presented.Leaf.Subject.CommonName != "penstock" {
		t.Errorf("the proxy's own client presents %v", presented.Leaf.Subject)
	}
	upstream.TLS.KeyPair = keyPair(authority.Issue(t, "penstock"))
	wantError(t, upstream.Load(nil), "identity.tls: has the same subject")
}

func TestEachLoginUsesTheCurrentPassword(t *testing.T) {
	authority := pki.NewAuthority(t)
	for _, name := range []string{mechanismPlain, mechanismScram256, mechanismScram512} {
		kafka, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.EnableSASL(), kfake.Superuser(name, "penstock", "right"),
			kfake.TLS(authority.Trust(authority.Issue(t, "broker"))))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(kafka.Close)
		var current atomic.Pointer[Upstream]
		use := func(password string) {
			login := &SASL{Mechanism: strings.ToLower(name), Username: "penstock", PasswordFile: "p"}
			upstream := &Upstream{TLS: &BrokerTLS{CA: authority.Cert}, Identity: Identity{SASL: login}}
			if err := upstream.Load(files{"p": password}.read); err != nil {
				t.Fatal(err)
			}
			current.Store(upstream)
		}
		use("wrong")
		client, err := kgo.NewClient(append(ClientOptions(current.Load), kgo.Dialer(OwnDialer(current.Load)), kgo.SeedBrokers(kafka.ListenAddrs()...))...)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(client.Close)
		if client.Ping(t.Context()) == nil {
			t.Errorf("%s: a wrong password was accepted", name)
		}
		use("right\n")
		if err := client.Ping(t.Context()); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestSASLSettingsMustFitTheMechanism(t *testing.T) {
	for want, login := range map[string]*SASL{
		"mechanism: one is required":         {Username: "a", Password: "b"},
		`"NTLM" is not known`:                {Mechanism: "NTLM"},
		"username: PLAIN needs":              {Mechanism: "PLAIN", Password: "b"},
		"password: PLAIN needs":              {Mechanism: "PLAIN", Username: "a"},
		"password is set too":                {Mechanism: "PLAIN", Username: "a", Password: "b", PasswordFile: "p"},
		"password_file: file does not exist": {Mechanism: "PLAIN", Username: "a", PasswordFile: "p"},
		"those keys are for OAUTHBEARER":     {Mechanism: "PLAIN", Token: "t"},
		"needs exactly one of":               {Mechanism: "OAUTHBEARER"},
		"takes no username":                  {Mechanism: "OAUTHBEARER", Username: "a", Token: "t"},
		"token_url: use https":               {Mechanism: "OAUTHBEARER", ClientCredentials: &ClientCredentials{TokenURL: "http://issuer.example/token"}},
		"with no user or password":           {Mechanism: "OAUTHBEARER", ClientCredentials: &ClientCredentials{TokenURL: "https://a:b@issuer.example/"}},
	} {
		wantError(t, login.Load(files{}.read), want)
	}
}

func firstMessage(t *testing.T, login *SASL, known files) (string, error) {
	t.Helper()
	if known != nil {
		if err := login.Load(known.read); err != nil {
			t.Fatal(err)
		}
	}
	_, message, err := login.Login().Authenticate(t.Context(), "broker")
	return string(message), err
}

func TestOAuthSendsTheTokenOfAFile(t *testing.T) {
	login := &SASL{Mechanism: "OAUTHBEARER", TokenFile: "t", Extensions: map[string]string{"pool": "a"}}
	if got, err := firstMessage(t, login, files{"t": "abc\n"}); err != nil || got != "n,,\x01auth=Bearer abc\x01pool=a\x01\x01" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestOAuthFetchesATokenOnceAndHidesARefusalsText(t *testing.T) {
	var issued atomic.Int32
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if id, secret, _ := r.BasicAuth(); id != "penstock" || secret != "right" || r.FormValue("scope") != "kafka" {
			w.WriteHeader(http.StatusUnauthorized)
			_, _ = io.WriteString(w, `{"error":"invalid_client","error_description":"hunter2 is wrong"}`)
			return
		}
		_, _ = fmt.Fprintf(w, `{"access_token":"token-%d","expires_in":3600}`, issued.Add(1))
	}))
	defer issuer.Close()
	withSecret := func(secret setting.Secret) *SASL {
		return &SASL{Mechanism: "OAUTHBEARER", ClientCredentials: &ClientCredentials{
			TokenURL: issuer.URL, ClientID: "penstock", ClientSecret: secret, Scopes: []string{"kafka"},
		}}
	}
	login := withSecret("right")
	for _, load := range []files{{}, nil} {
		if got, err := firstMessage(t, login, load); err != nil || !strings.Contains(got, "Bearer token-1\x01") {
			t.Errorf("got %q, %v", got, err)
		}
	}
	_, err := firstMessage(t, withSecret("hunter2"), files{})
	if want := "no token from client_credentials.token_url: it answered 401, invalid_client"; err == nil || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
}
