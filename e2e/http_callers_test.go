//go:build kafka

package e2e

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/e2e/client"
	"penstock/e2e/harness"
	"penstock/internal/testkit"
	"penstock/internal/testkit/issuer"
	"penstock/internal/testkit/pki"
)

// httpCaller calls a proxy's HTTP side with one set of credentials. In a path or a body, $ID is the scenario's.
type httpCaller struct {
	t *testing.T
	s *harness.Secured
	// name is its principal without "User:", and secret what no log may show.
	name, secret       string
	url, authorization string
	// flags and env say the same to a command.
	flags, env []string
	client     *http.Client
}

// callerOf has no credentials but for the certificate, which may be "".
func callerOf(t *testing.T, s *harness.Secured, p *harness.Proxy, certificate string) httpCaller {
	trust := &tls.Config{RootCAs: x509.NewCertPool()}
	trust.RootCAs.AppendCertsFromPEM(testkit.Must(os.ReadFile(s.CA))(t))
	c := httpCaller{t: t, s: s, url: "https://" + p.AdminAddr, flags: []string{"--server", p.AdminAddr, "--ca", s.CA}, secret: "PRIVATE KEY"}
	if certificate != "" {
		pair := testkit.Must(tls.LoadX509KeyPair(certificate, certificate))(t)
		trust.Certificates, c.name, c.flags = []tls.Certificate{pair}, "CN="+pair.Leaf.Subject.CommonName, append(c.flags, "--client-cert", certificate)
	}
	c.client = &http.Client{Transport: &http.Transport{TLSClientConfig: trust}, Timeout: client.Patience}
	t.Cleanup(c.client.CloseIdleConnections)
	return c
}

func (c httpCaller) withToken(name, token string) httpCaller {
	c.name, c.secret, c.authorization, c.env = name, token, "Bearer "+token, []string{"PENSTOCK_TOKEN=" + token}
	return c
}

func (c httpCaller) as(user *client.SASL) httpCaller {
	if user.Mechanism == "OAUTHBEARER" {
		return c.withToken(user.Username, user.Password)
	}
	c.name, c.secret, c.env = user.Username, user.Password, []string{"PENSTOCK_USER=" + user.Username, "PENSTOCK_PASSWORD=" + user.Password}
	c.authorization = "Basic " + base64.StdEncoding.EncodeToString([]byte(user.Username+":"+user.Password))
	return c
}

// open sends "METHOD /path" or "METHOD /path BODY", with headers as name and value.
func (c httpCaller) open(operation string, headers ...string) (*http.Response, error) {
	method, rest, _ := strings.Cut(strings.ReplaceAll(operation, "$ID", c.s.ID), " ")
	path, body, _ := strings.Cut(rest, " ")
	request := testkit.Must(http.NewRequestWithContext(c.t.Context(), method, c.url+path, strings.NewReader(body)))(c.t)
	if c.authorization != "" {
		request.Header.Set("Authorization", c.authorization)
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	return c.client.Do(request)
}

// call asks again while the proxy says to.
func (c httpCaller) call(operation string, headers ...string) (status int, body string) {
	c.t.Helper()
	c.s.Eventually(operation, func() error {
		reply, err := c.open(operation, headers...)
		if err != nil {
			return err
		}
		defer func() { _ = reply.Body.Close() }()
		if status, body = reply.StatusCode, ""; reply.Header.Get("Content-Type") != "text/event-stream" {
			body = string(testkit.Must(io.ReadAll(reply.Body))(c.t))
		}
		if status == http.StatusServiceUnavailable {
			return fmt.Errorf("status 503: %s", body)
		}
		return nil
	})
	return status, body
}

func (c httpCaller) expect(want int, text, operation string, headers ...string) string {
	c.t.Helper()
	status, body := c.call(operation, headers...)
	if text = strings.ReplaceAll(text, "$ID", c.s.ID); status != want || !strings.Contains(body, text) {
		c.t.Errorf("%s as %s: got %d %.400s, want %d with %q", operation, c.name, status, body, want, text)
	}
	return body
}

func (c httpCaller) await(text, operation string) {
	c.t.Helper()
	c.s.Eventually(operation, func() error {
		if _, body := c.call(operation); !strings.Contains(body, strings.ReplaceAll(text, "$ID", c.s.ID)) {
			return fmt.Errorf("%.400s lacks %q", body, text)
		}
		return nil
	})
}

// follow reads a watch up to the end of its snapshot.
func (c httpCaller) follow(path string) (snapshot string, rest io.Reader) {
	c.t.Helper()
	reply, err := c.open("GET " + path)
	harness.Must(c.t, err)
	c.t.Cleanup(func() { _ = reply.Body.Close() })
	lines := bufio.NewReader(reply.Body)
	for !strings.Contains(snapshot, "snapshot_end") {
		line, err := lines.ReadString('\n')
		if snapshot += line; err != nil {
			c.t.Fatalf("%s as %s: got %s, and then %v", path, c.name, snapshot, err)
		}
	}
	return snapshot, lines
}

// expectWatchToEnd opens a watch that shows the card, makes a change, and expects the end for a reason.
func (c httpCaller) expectWatchToEnd(path string, change func(), reason string) {
	c.t.Helper()
	snapshot, rest := c.follow(path)
	change()
	if end := string(testkit.Must(io.ReadAll(rest))(c.t)); !strings.Contains(snapshot, "4111") || !strings.Contains(end, "event: end") || !strings.Contains(end, reason) {
		c.t.Errorf("the watch began with %s and ended with %s, want %q", snapshot, end, reason)
	}
}

func (c httpCaller) run(args ...string) harness.Outcome {
	command := c.s.Command(append(args, c.flags...)...)
	command.Env = append(command.Env, c.env...)
	return c.s.Spawn(command).Wait()
}

// startForCallers starts a proxy whose HTTP side has TLS and no token, and gives a caller with no credentials.
func startForCallers(t *testing.T, s *harness.Secured, config *harness.LoginConfig, policies string) (*harness.Proxy, httpCaller) {
	p := s.NewProxy()
	p.Configure(configForCallers(s, config, policies))
	p.Launch()
	nobody := callerOf(t, s, p, "")
	nobody.expect(http.StatusOK, "ready", "GET /readyz")
	return p, nobody
}

func configForCallers(s *harness.Secured, config *harness.LoginConfig, policies string) string {
	const admin = `admin: {tokens: [], pprof: true, allowed_origins: ["https://app.example.com"], kafka_callers: {operators: ["User:operator*"]},
  tls: {cert: %[1]q, key: %[1]q, client_ca: %[2]q, client_auth: optional}}`
	return config.YAML(fmt.Sprintf(admin, s.Server, s.CA), policies)
}

func passConfig(s *harness.Secured) *harness.LoginConfig {
	config := s.Login("pass", harness.LoginListener)
	config.TLS["client_auth"] = "optional"
	return config
}

func withdrawAll(t *testing.T, s *harness.Secured, name string) {
	_, err := s.Admin.DeleteACLs(s.Context(), kadm.NewACLs().Allow("User:"+name).AllowHosts().AnyResource().ResourcePatternType(kadm.ACLPatternAny).Operations())
	harness.Must(t, err)
}

const callerPolicies = `
leases: [{topic: pay-$ID, grace: 2m}]
sow: [{name: table-$ID, source: pay-$ID, key: [/id]}]
subscriptions: [{group: workers-$ID, type: shared, source: pay-$ID, queue_topic: queue-$ID, start: earliest}]`

const publishCard = `POST /v1/topics/pay-$ID/records {"records":[{"value":` + cardRecord + `}]}`

func rightOnGroup(operation kmsg.ACLOperation, group string) harness.Right {
	return harness.Right{Operation: operation, Resource: kmsg.ACLResourceTypeGroup, Name: group}
}

// twoCallersGetWhatTheirACLsAllow has one principal that may write and another that may read.
func twoCallersGetWhatTheirACLsAllow(t *testing.T, s *harness.Secured, p *harness.Proxy, kind string, writer, reader httpCaller) {
	s.Grant(writer.name, onTopic(kmsg.ACLOperationWrite, s.Name("pay")))
	s.Grant(reader.name, onTopic(kmsg.ACLOperationRead, s.Name("table")), onTopic(kmsg.ACLOperationRead, s.Name("queue")),
		rightOnGroup(kmsg.ACLOperationRead, s.Name("workers")))
	writer.expect(200, fmt.Sprintf(`"kind":%q,"name":"User:%s"`, kind, writer.name), "GET /v1/whoami")

	writer.expect(200, `"written"`, publishCard)
	writer.expect(200, `"principal":"User:`+writer.name, "GET /v1/leases")
	reader.expect(403, "lacks Write on the topic", publishCard)
	reader.expect(200, `{"leases":[]}`, "GET /v1/leases")

	reader.await("4111", "GET /v1/sow/table-$ID")
	writer.expect(403, "lacks Read on the topic", "GET /v1/sow/table-$ID")
	writer.expect(200, `{"tables":[]}`, "GET /v1/sow")
	if got := reader.run("sow", "query", s.Name("table")); got.Code != 0 || !strings.Contains(got.Stdout, "4111") {
		t.Errorf("the reader's command gave %+v", got)
	}
	if got := writer.run("sow", "query", s.Name("table")); got.Code != 1 || !strings.Contains(got.Stderr, "lacks Read") {
		t.Errorf("the writer's command gave %+v", got)
	}

	const consume = `POST /v1/groups/workers-$ID/consume {"max_messages":1,"timeout":"30s"}`
	writer.expect(403, "lacks Read on the group", consume)
	ack := fmt.Sprintf(`POST /v1/groups/workers-$ID/ack {"ids":[%q]}`, gjson.Get(reader.expect(200, "4111", consume), "messages.0.id").Str)
	writer.expect(403, "lacks Read on the group", ack)
	reader.expect(200, `"accepted":1`, ack)

	ticket := "/v1/sow/table-$ID/watch?ticket=" + gjson.Get(reader.expect(200, "ticket", "POST /v1/tickets"), "ticket").Str
	callerOf(t, s, p, "").expectWatchToEnd(ticket, func() { withdrawAll(t, s, reader.name) }, "lacks Read")
	if log := p.Logs(); !strings.Contains(log, `"principal": "User:`+writer.name) || strings.Contains(log, writer.secret) || strings.Contains(log, reader.secret) {
		t.Error("the log must name the writer, and show no secret")
	}
}

func TestHTTPCallersWithPasswordsGetWhatTheirACLsAllow(t *testing.T) {
	s := suite.BeginSecured(t)
	s.Topic("pay", 1)
	config := passConfig(s)
	p, nobody := startForCallers(t, s, config, callerPolicies)
	writer := s.User("writer", "SCRAM-SHA-256")
	twoCallersGetWhatTheirACLsAllow(t, s, p, "password", nobody.as(writer), nobody.as(s.User("reader", "PLAIN")))
	_, elsewhere := startForCallers(t, s, config, callerPolicies)
	elsewhere.as(writer).expect(200, `"written"`, publishCard) // it is the lease's holder on any proxy

	nobody.expect(401, `"accepts":["password","oidc"]`, "GET /v1/sow")
	nobody.as(&client.SASL{Username: writer.Username, Password: "mistyped"}).expect(401, "refused this user name and password", publishCard)
	nobody.withToken("", "eyJhbGciOiJub25lIn0.e30.").expect(401, "refused this token", "GET /v1/sow")
	// The broker would see no certificate.
	callerOf(t, s, p, s.Issue(t, s.Name("ann"))).expect(401, "a token is required", "GET /v1/sow")
}

func TestHTTPCallersWithOIDCTokensGetWhatTheirACLsAllow(t *testing.T) {
	s := suite.BeginSecured(t)
	s.Topic("pay", 1)
	tokens, config := issuer.Start(t), s.Login("delegate", harness.LoginListener)
	config.Trust(tokens)
	p, nobody := startForCallers(t, s, config, callerPolicies)
	holder := func(name string) httpCaller { return nobody.withToken(name, tokens.Token(name)) }
	twoCallersGetWhatTheirACLsAllow(t, s, p, "oidc", holder(s.Name("writer")), holder(s.Name("reader")))

	renewed := nobody.withToken("", tokens.Token(s.Name("writer"), issuer.Claims{"jti": "another"}))
	renewed.expect(200, `"written"`, publishCard) // it still holds the lease
	nobody.withToken("", tokens.Forged(s.Name("writer"))).expect(401, "signature", publishCard)
	nobody.withToken("", tokens.Token(s.Name("writer"), issuer.Claims{"exp": 1_700_000_000})).expect(401, "expired", publishCard)
	holder("outsider").expect(401, "not among upstream.login.principals", "GET /v1/sow")
	holder(config.Own).expect(401, "never logs in as it", "GET /v1/sow")
	nobody.as(s.User("ann", "PLAIN")).expect(401, "takes no Kafka credentials of the kind password", "GET /v1/sow")
}

func TestHTTPCallersWithCertificatesGetWhatTheirACLsAllow(t *testing.T) {
	s := suite.BeginSecured(t)
	s.Topic("pay", 1)
	config := s.Login("reissue", harness.MutualListener)
	p, nobody := startForCallers(t, s, config, callerPolicies)
	holder := func(name string) httpCaller { return callerOf(t, s, p, s.Issue(t, s.Name(name))) }
	writer := holder("writer")
	twoCallersGetWhatTheirACLsAllow(t, s, p, "certificate", writer, holder("reader"))

	nobody.expect(401, `"accepts":["certificate"]`, "GET /v1/sow")
	writer.expect(401, "another site", publishCard, "Origin", "https://app.example.com")
	writer.expect(401, "another site", "GET /v1/leases", "Sec-Fetch-Site", "cross-site")
	writer.expect(200, "pay-$ID", "GET /v1/leases", "Sec-Fetch-Site", "same-origin", "Origin", writer.url)

	// From here on, admin.tls admits the certificate and the Kafka side does not.
	watcher := holder("watcher")
	s.Grant(watcher.name, onTopic(kmsg.ACLOperationRead, s.Name("table")))
	config.TLS["client_ca"] = pki.NewAuthority(t).Cert
	watcher.expectWatchToEnd("/v1/sow/table-$ID/watch", func() { p.Configure(configForCallers(s, config, callerPolicies)) }, "tls.client_ca does not admit")
	writer.expect(401, `"refused":"certificate"`, publishCard)
}

func produceDirectly(t *testing.T, s *harness.Secured, topic string, values ...string) {
	for _, value := range values {
		harness.Must(t, s.Franz(s.Direct).ProduceSync(s.Context(), &kgo.Record{Topic: topic, Value: []byte(value)}).FirstErr())
	}
}

// overHTTPACopyIsAsClosedAsItsSource runs where topics with no ACL are open.
func overHTTPACopyIsAsClosedAsItsSource(t *testing.T, s *harness.Secured) {
	x := newPayFixture(t, s, payPolicies)
	nobody := callerOf(t, s, x.p, "")
	nobody.url = "http://" + x.p.AdminAddr
	teller, stranger := nobody.as(x.teller), nobody.as(x.stranger)
	for _, table := range []string{"table", "view", "joined", "merged"} {
		teller.await("4111", "GET /v1/sow/"+table+"-$ID")
		stranger.expect(403, "lacks Read", "GET /v1/sow/"+table+"-$ID")
	}
	stranger.await(`"id":1`, "GET /v1/sow/news-table-$ID")
	for _, list := range []string{"/v1/sow", "/v1/sow-search?tables=.", "/v1/groups", "/v1/routes"} {
		if body := stranger.expect(200, "", "GET "+list); strings.Contains(body, "4111") || strings.Contains(body, s.Name("pay")) {
			t.Errorf("%s shows the stranger %s", list, body)
		}
	}
	stranger.expect(403, "lacks", `POST /v1/groups/workers-$ID/consume {"timeout":"0s"}`)
	stranger.expect(403, "lacks", "GET /v1/groups/workers-$ID/dead-letters")
	stranger.expect(403, "no rights", `PUT /v1/sow/mine-$ID/definition {"source":"table-$ID"}`)
	stranger.expect(403, "no rights", `PUT /v1/sow/mine-$ID/definition {"source":"pa*","key":["/id"]}`)
	teller.expect(403, "lacks Alter", "POST /v1/sow/table-$ID/rebuild")
	stranger.expect(403, "admin.kafka_callers.operators", "POST /v1/reload")

	s.Grant(x.own.Username, onTopic(kmsg.ACLOperationAll, s.Name("view")))
	s.Grant(stranger.name, onTopic(kmsg.ACLOperationRead, s.Name("view")))
	stranger.await("4111", "GET /v1/sow/view-$ID")
}

func TestAListenerWithNoSASLTurnsNoPasswordIntoALogin(t *testing.T) {
	s := suite.BeginSecured(t)
	// On the plain listener every connection is a super user's.
	p := s.StartProxy("admin: {tokens: [{name: operator, token: operator-0123456789}]}")
	nobody := callerOf(t, s, p, "")
	nobody.url = "http://" + p.AdminAddr
	for _, mechanism := range []string{"PLAIN", "OAUTHBEARER"} {
		nobody.as(s.User("ann", mechanism)).expect(401, "takes no SASL login", "GET /v1/status")
	}
}

func TestHTTPCallersWithASecretNeedACertificateWhereKafkaClientsDo(t *testing.T) {
	s := suite.BeginSecured(t)
	p, nobody := startForCallers(t, s, s.Login("pass", harness.LoginListener), "")
	ann := s.User("ann", "PLAIN")
	callerOf(t, s, p, s.Issue(t, s.Name("device"))).as(ann).expect(200, "User:"+ann.Username, "GET /v1/whoami")
	nobody.as(ann).expect(401, "must also present a certificate", "GET /v1/whoami")
}

func TestRightsOnAQueueReachNeitherItsSourceNorItsDeadLetters(t *testing.T) {
	s := suite.BeginSecured(t)
	produceDirectly(t, s, s.Topic("pay", 1), cardRecord)
	_, nobody := startForCallers(t, s, passConfig(s),
		"subscriptions: [{group: workers-$ID, type: shared, source: pay-$ID, queue_topic: queue-$ID, start: earliest, lanes: 1}]")
	x := everyRouteFixture{t, s, nobody, map[string]httpCaller{}}
	worker := x.holderOf("Read group:workers", "Read queue")
	keeper := x.holderOf("Read group:workers", "Read queue*", "Delete queue.dlq", "Describe pay")
	const group = "/v1/groups/workers-$ID"
	take := func(c httpCaller, deadLetters bool) string {
		consume := fmt.Sprintf(`POST %s/consume {"max_messages":1,"timeout":"30s","dead_letters":%t}`, group, deadLetters)
		return gjson.Get(c.expect(200, "4111", consume), "messages.0.id").Str
	}
	say := func(ack, id string) string { return fmt.Sprintf(`POST %s/%s {"ids":[%q]}`, group, ack, id) }
	worker.expect(200, `"accepted":1`, say("reject", take(worker, false)))

	for _, view := range []string{"GET /v1/groups", "GET " + group, "POST " + group + "/resume"} {
		keeper.expect(200, "pay-$ID", view)
		if body := worker.expect(200, "queue-$ID", view); strings.Contains(body, s.Name("pay")) || strings.Contains(body, "log_end_offset") {
			t.Errorf("%s shows the source: %s", view, body)
		}
	}

	letter := take(keeper, true)
	worker.expect(403, "lacks Delete", say("ack", letter))
	worker.call(say("ack", strings.TrimPrefix(letter, "dead-")))
	keeper.expect(200, `"in_flight":1`, "GET "+group)
	keeper.expect(200, `"accepted":1`, say("ack", letter))
	keeper.expect(200, `"in_flight":0,"retrying":0,"dead_letters":0`, "GET "+group)
}

func TestMappedHTTPCallersHaveTheirEntrysRightsUntilTheirCertificateIsRevoked(t *testing.T) {
	s := suite.BeginSecured(t)
	s.Topic("pay", 1)
	authority, list := pki.NewAuthority(t), filepath.Join(t.TempDir(), "clients.crl")
	config, billing := s.Login("map", harness.LoginListener), s.User("billing", "PLAIN")
	config.TLS["client_ca"], config.TLS["crl"] = authority.Cert, savePEM(t, list, authority.Revoke(t))
	config.Map("User:CN=ann", client.Conn{SASL: billing})
	config.Map("User:CN=bob", client.Conn{SASL: s.User("reports", "PLAIN")})
	s.Grant(billing.Username, onTopic(kmsg.ACLOperationWrite, s.Name("pay")), onTopic(kmsg.ACLOperationRead, s.Name("table")))
	p := s.NewProxy()
	p.Configure(config.YAML(fmt.Sprintf("admin: {tokens: [], tls: {cert: %[1]q, key: %[1]q, client_ca: %q, client_auth: optional}}", s.Server, authority.Cert), callerPolicies))
	p.Launch()
	holder := func(pair pki.Pair) httpCaller {
		return callerOf(t, s, p, savePEM(t, filepath.Join(t.TempDir(), "caller.pem"), pair.Key+pair.Cert))
	}
	anns := authority.Issue(t, "ann")
	ann := holder(anns)
	ann.expect(200, "ready", "GET /readyz")
	ann.expect(200, `"written"`, publishCard)
	ann.expect(200, `"principal":"User:CN=ann"`, "GET /v1/leases")
	ann.await("4111", "GET /v1/sow/table-$ID")
	holder(authority.Issue(t, "bob")).expect(403, "User:CN=bob lacks Read", "GET /v1/sow/table-$ID")
	holder(authority.Issue(t, "eve")).expect(401, "upstream.login.users", "GET /v1/sow")

	ann.expectWatchToEnd("/v1/sow/table-$ID/watch", func() { savePEM(t, list, authority.Revoke(t, anns)) }, "revoked")
	ann.expect(401, "revoked", publishCard)
}

func TestAWatchEndsWhenItsTokenExpires(t *testing.T) {
	s := suite.BeginSecured(t)
	produceDirectly(t, s, s.Topic("pay", 1), cardRecord)
	tokens, config := issuer.Start(t), s.Login("delegate", harness.LoginListener)
	config.Trust(tokens)
	_, nobody := startForCallers(t, s, config, "sow: [{name: table-$ID, source: pay-$ID, key: [/id]}]")
	ann := s.Name("ann")
	s.Grant(ann, onTopic(kmsg.ACLOperationRead, s.Name("table")))
	nobody.withToken(ann, tokens.Token(ann)).await("4111", "GET /v1/sow/table-$ID")
	brief := tokens.Token(ann, issuer.Claims{"exp": time.Now().Add(10 * time.Second).Unix()})
	nobody.withToken(ann, brief).expectWatchToEnd("/v1/sow/table-$ID/watch", func() {}, "expired")
}
