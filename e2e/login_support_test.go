//go:build kafka

package e2e

import (
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/e2e/client"
	"penstock/e2e/harness"
	"penstock/internal/testkit/issuer"
)

const bearer = "OAUTHBEARER"

// loginMode is a way for a proxy to log in for its clients.
type loginMode struct {
	name, mode, listener string
	// mechanism is that of the users that map and shared lend. Without one, they lend certificates.
	mechanism string
}

var (
	reissue           = loginMode{"reissue", "reissue", harness.MutualListener, ""}
	reissueByRules    = loginMode{"reissue-by-rules", "reissue", harness.MappedListener, ""}
	delegate          = loginMode{"delegate", "delegate", harness.LoginListener, ""}
	mapCertificate    = loginMode{"map-certificate", "map", harness.MutualListener, ""}
	mapPlain          = loginMode{"map-plain", "map", harness.LoginListener, "PLAIN"}
	mapSCRAM          = loginMode{"map-scram", "map", harness.LoginListener, scram}
	mapBearer         = loginMode{"map-oauthbearer", "map", harness.LoginListener, bearer}
	sharedCertificate = loginMode{"shared-certificate", "shared", harness.MutualListener, ""}
	sharedSCRAM       = loginMode{"shared-scram", "shared", harness.LoginListener, scram}
)

// eachMode runs a test on the shared secured cluster, for each of the modes.
func eachMode(t *testing.T, modes []loginMode, test func(*testing.T, *loginRig)) {
	t.Parallel()
	for _, mode := range modes {
		t.Run(mode.name, func(t *testing.T) { test(t, newLoginRig(t, suite.BeginSecured(t), mode)) })
	}
}

// proof is how a client shows the proxy who it is.
type proof string

const (
	byCertificate proof = "certificate"
	byToken       proof = "token"
)

var proofs = []proof{byCertificate, byToken}

// loginRig is a proxy that logs in for its clients.
type loginRig struct {
	*harness.Secured
	loginMode
	t      *testing.T
	config *harness.LoginConfig
	proxy  *harness.Proxy
	// tokens is nil until a client needs one.
	tokens *issuer.Issuer
	shared *person
}

func newLoginRig(t *testing.T, s *harness.Secured, mode loginMode) *loginRig {
	return &loginRig{Secured: s, loginMode: mode, t: t, config: s.Login(mode.mode, mode.listener), proxy: s.NewProxy()}
}

// start runs the proxy with further sections.
func (r *loginRig) start(sections ...string) {
	r.t.Helper()
	r.proxy.Configure(r.config.YAML(sections...))
	r.proxy.Start()
}

func (r *loginRig) reload(sections ...string) {
	r.t.Helper()
	r.proxy.Configure(r.config.YAML(sections...))
	tableUser{r.Scenario, r.t, r.proxy}.call(http.StatusOK, "", "POST /v1/reload", "")
}

// acceptTokens has the proxy take tokens of a lifetime, as well as certificates.
func (r *loginRig) acceptTokens(lifetime time.Duration) {
	r.tokens = issuer.Start(r.t)
	r.tokens.SetLifetime(lifetime)
	r.config.Trust(r.tokens)
}

// showing returns a client of the proxy that has a name as its common name, or as its token's subject.
func (r *loginRig) showing(how proof, name string) client.Conn {
	if how == byCertificate {
		return r.WithCertificate(r.proxy.Addr, r.Issue(r.t, name))
	}
	if r.tokens == nil {
		r.acceptTokens(time.Hour)
	}
	return r.WithSASL(r.proxy.Addr, harness.TokenUser(r.tokens, name))
}

// person is a client of the proxy, and who it should be to the brokers.
type person struct {
	proxied, direct client.Conn
	// principal is its name at the proxy, and user its name in ACLs. Neither has "User:".
	principal, user string
}

// person makes one with no rights, and adds it to the config if the mode needs that.
func (r *loginRig) person(base string, how proof) person {
	name := r.Name(base)
	p := person{proxied: r.showing(how, name), principal: name}
	named := how == byCertificate || r.mode == "reissue"
	if named && r.listener != harness.MappedListener {
		p.principal = "CN=" + name
	}
	switch r.mode {
	case "map":
		p.direct, p.user = r.lend("for-" + base)
		r.config.Map("User:"+p.principal, p.direct)
	case "shared":
		if r.shared == nil {
			r.shared = new(person)
			r.shared.direct, r.shared.user = r.lend("gateway")
			r.config.Share(r.shared.direct)
		}
		p.direct, p.user = r.shared.direct, r.shared.user
	case "reissue":
		p.direct, p.user = r.WithCertificate(r.Brokers(r.listener), r.Issue(r.t, name)), p.principal
	default:
		p.direct, p.user = r.WithCertificate(r.Brokers(harness.MutualListener), r.Issue(r.t, name)), p.principal
		if !named {
			p.direct = r.WithSASL(r.Brokers(harness.LoginListener), r.User(base, bearer))
		}
	}
	return p
}

// lend makes credentials for the proxy to use.
func (r *loginRig) lend(base string) (_ client.Conn, user string) {
	if r.mechanism == "" {
		return r.WithCertificate(r.Brokers(r.listener), r.Issue(r.t, r.Name(base))), "CN=" + r.Name(base)
	}
	login := r.User(base, r.mechanism)
	return r.WithSASL(r.Brokers(r.listener), login), login.Username
}

// trusted makes a person with every right.
func (r *loginRig) trusted(base string, how proof) person {
	p := r.person(base, how)
	r.GrantAll(p.user)
	return p
}

// topicOnFirst makes a topic that broker 1 leads, which is where wire goes.
func (r *loginRig) topicOnFirst(base string) string {
	topic := r.Topic(base, 1)
	r.Place(topic, 0, 1)
	return topic
}

// wire connects to broker 1 through the proxy, and logs in if the client has a token.
func (r *loginRig) wire(conn client.Conn) *harness.Wire {
	r.t.Helper()
	w := r.DialWith(conn, r.proxy.BrokerAddr(1))
	if conn.SASL != nil {
		harness.Must(r.t, r.logIn(w, conn.SASL))
	}
	return w
}

// logIn makes an OAUTHBEARER exchange. A refusal is a *kerr.Error, wrapped with its message.
func (r *loginRig) logIn(w *harness.Wire, user *client.SASL) error {
	r.t.Helper()
	offer, err := askOn[*kmsg.SASLHandshakeResponse](w, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: bearer})
	if err != nil || offer.ErrorCode != 0 {
		return errors.Join(err, kerr.ErrorForCode(offer.ErrorCode))
	}
	reply, err := askOn[*kmsg.SASLAuthenticateResponse](w, r.bearerMessage(user))
	// A refusal begins with a challenge, which the client must acknowledge (RFC 7628).
	if err == nil && len(reply.SASLAuthBytes) > 0 {
		reply, err = askOn[*kmsg.SASLAuthenticateResponse](w, &kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: []byte{1}})
	}
	if err != nil || reply.ErrorCode == 0 {
		return err
	}
	if reply.ErrorMessage == nil {
		return kerr.ErrorForCode(reply.ErrorCode)
	}
	return fmt.Errorf("%s: %w", *reply.ErrorMessage, kerr.ErrorForCode(reply.ErrorCode))
}

func (r *loginRig) bearerMessage(user *client.SASL) *kmsg.SASLAuthenticateRequest {
	r.t.Helper()
	token, err := user.Token(r.Context())
	harness.Must(r.t, err)
	return &kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: []byte("n,,\x01auth=Bearer " + token + "\x01\x01")}
}

// askOn is Wire.Ask for a connection that may end.
func askOn[Reply kmsg.Response](w *harness.Wire, request kmsg.Request) (Reply, error) {
	reply := request.ResponseKind().(Reply)
	err := w.Send(request)
	if err == nil {
		_, err = w.Receive(reply)
	}
	return reply, err
}

func writeRequest(topic, value string, acks int16) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Version: 9, Acks: acks, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{{
		Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: harness.Batch([]byte(value))}},
	}}}
}

func writeOn(w *harness.Wire, topic, value string) error {
	reply, err := askOn[*kmsg.ProduceResponse](w, writeRequest(topic, value, -1))
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(reply.Topics[0].Partitions[0].ErrorCode)
}

func (r *loginRig) expectStored(topic string, want ...string) {
	r.t.Helper()
	if got := client.Values(r.ReadAll(topic, client.ReadUncommitted)); fmt.Sprint(got) != fmt.Sprint(want) {
		r.t.Errorf("%s holds %q, want %q", topic, got, want)
	}
}

// delegationTokens asks broker 1 for the tokens that a person owns. A token reaches each broker in its own time.
func (r *loginRig) delegationTokens(p person) []kmsg.DescribeDelegationTokenResponseTokenDetail {
	r.t.Helper()
	franz := r.Franz(p.direct)
	defer franz.Close()
	request := &kmsg.DescribeDelegationTokenRequest{Owners: []kmsg.DescribeDelegationTokenRequestOwner{{PrincipalType: "User", PrincipalName: p.user}}}
	reply, err := request.RequestWith(r.Context(), franz.SeedBrokers()[0])
	harness.Must(r.t, err)
	harness.Must(r.t, kerr.ErrorForCode(reply.ErrorCode))
	return reply.TokenDetails
}

// expectNoSecrets searches the debug log and the API for every key, password and token of the config and of the people.
func (r *loginRig) expectNoSecrets(people ...person) {
	r.t.Helper()
	secrets := append(r.secretsIn(r.config.TLS), r.secretsIn(r.config.Upstream)...)
	if r.tokens != nil {
		for _, token := range r.tokens.Issued() {
			secrets = append(secrets, token[strings.LastIndexByte(token, '.'):])
		}
	}
	for _, p := range people {
		if r.mode != "delegate" {
			break
		}
		tokens := r.delegationTokens(p)
		if len(tokens) == 0 {
			r.t.Errorf("%s owns no delegation token", p.user)
		}
		for _, token := range tokens {
			secrets = append(secrets, string(token.HMAC), base64.StdEncoding.EncodeToString(token.HMAC), hex.EncodeToString(token.HMAC))
		}
	}
	shown := r.proxy.Logs()
	for _, path := range []string{"/metrics", "/v1/status", "/v1/clients", "/v1/leases", "/v1/groups"} {
		shown += r.proxy.AwaitStatus(path, http.StatusOK)
	}
	for _, secret := range append(secrets, "PRIVATE KEY") {
		if at := strings.Index(shown, secret); at >= 0 {
			r.t.Errorf("the proxy shows a secret after %q", shown[max(at-200, 0):at])
		}
	}
}

func (r *loginRig) secretsIn(section harness.Section) (secrets []string) {
	for key, value := range section {
		switch value := value.(type) {
		case harness.Section:
			secrets = append(secrets, r.secretsIn(value)...)
		case []harness.Section:
			for _, entry := range value {
				secrets = append(secrets, r.secretsIn(entry)...)
			}
		case string:
			switch key {
			case "password", "token":
				secrets = append(secrets, value)
			case "key": // Its second line is within the private part.
				pem, err := os.ReadFile(value)
				harness.Must(r.t, err)
				secrets = append(secrets, strings.Split(string(pem), "\n")[2])
			}
		}
	}
	return secrets
}
