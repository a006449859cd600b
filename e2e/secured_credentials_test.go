//go:build kafka

package e2e

import (
	"encoding/asn1"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/e2e/client"
	"penstock/e2e/harness"
	"penstock/internal/testkit/pki"
)

func onTopic(operation kmsg.ACLOperation, topic string) harness.Right {
	return harness.Right{Operation: operation, Resource: kmsg.ACLResourceTypeTopic, Name: topic}
}

func TestAForwardedCertificateIsLentToNoClientUnlessTheConfigSaysSo(t *testing.T) {
	s := suite.BeginSecured(t)
	topic := s.Topic("pay", 1)
	s.GrantAll("CN=" + s.Name("gateway"))
	config := fmt.Sprintf("upstream: {brokers: [%s], tls: {ca: %q, cert: %[3]q, key: %[3]q}", s.Brokers(harness.MutualListener), s.CA, s.Issue(t, s.Name("gateway")))
	p := s.StartProxy(config + "}")
	write := &kmsg.ProduceRequest{Version: 9, Acks: -1, TimeoutMillis: 10_000, Topics: []kmsg.ProduceRequestTopic{{
		Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: harness.Batch([]byte("x"))}},
	}}}
	expectRefusals := func() {
		t.Helper()
		if s.Franz(p.Conn()).Ping(s.Context()) == nil {
			t.Fatal("a client with no login was served")
		}
		// On a listener without SASL, a broker answers a login with an error and keeps the connection.
		for _, broker := range []int32{1, 2} {
			wire := s.Dial(p.BrokerAddr(broker))
			wire.Ask(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "GSSAPI"})
			wire.Ask(&kmsg.SASLAuthenticateRequest{Version: 1})
			harness.Must(t, wire.Send(write))
			if _, err := wire.Receive(write.ResponseKind()); err == nil {
				t.Error("a write after a failed login was answered")
			}
		}
	}
	expectRefusals()
	p.AwaitLog("set upstream.login.mode to shared")
	expectOutcome(t, s.Penstock("check", "--config", p.ConfigFile, "--connect"), 1, "every client is refused", "clients that use no SASL are refused")
	if stored := s.ReadAll(topic, client.ReadUncommitted); len(stored) > 0 {
		t.Errorf("refused clients wrote %v", stored)
	}

	restart := func(text string) {
		p.Stop()
		p.Configure(text)
		p.Start()
	}
	restart(config + ", login: {mode: shared}}")
	startRoundTrip(t, s.Scenario, suite.Client(t, client.FranzGo), p.Conn(), topic, 1).check(t, "with a shared login")
	restart(config + "}")
	expectRefusals()
}

// The certificate has no rights, so the broker must be seeing each client's login.
func TestSASLPassesThroughToAListenerThatAlsoWantsACertificate(t *testing.T) {
	eachSecuredClient(t, suite.Sample(t, client.Any), func(t *testing.T, s *harness.Secured, c client.Client) {
		p := s.StartProxy(securedSetup{
			listener: harness.MutualLoginListener, upstreamTLS: fmt.Sprintf("cert: %[1]q, key: %[1]q", s.Issue(t, s.Name("gateway"))),
		}.yaml(s))
		expectOutcome(t, s.Penstock("check", "--config", p.ConfigFile, "--connect"), 0, "clients' own SASL passes through", "")
		startRoundTrip(t, s.Scenario, c, loginAt(s, p.Addr, trustedUser(s, "app", scram)), spreadTopic(s, "events"), 2).check(t, "with SASL")
	})
}

func TestAProxyWithAnIdentityAndNoTokensServesOnlyItsProbes(t *testing.T) {
	s := suite.BeginSecured(t)
	suite.Client(t, client.FranzGo).Producer(t, client.ProducerConfig{Conn: s.Direct}).
		MustSend(client.Record{Topic: s.Topic("pay", 1, "cleanup.policy=compact"), Key: "7", Value: `{"card":"4111"}`})
	setup := securedSetup{listener: harness.LoginListener, upstream: identityOf(trustedUser(s, "penstock", scram)), rest: "sow: [{name: pay-$ID}]\n"}
	locked := setup.yaml(s) + "admin: {tokens: []}"
	p := s.StartProxy(locked)
	u := tableUser{s.Scenario, t, p}
	const advice = "add one as admin.tokens"
	for _, operation := range []string{"GET /v1/sow/pay-$ID", "GET /metrics", "POST /v1/groups/mailers/consume", "POST /v1/topics/pay-$ID/records"} {
		u.call(http.StatusUnauthorized, advice, operation, "")
	}
	u.call(http.StatusOK, "", "GET /healthz", "")
	u.run(1, advice, "", "sow", "list")
	expectOutcome(t, s.Penstock("check", "--config", p.ConfigFile), 0, "is valid", "no admin.tokens")

	p.Configure(setup.yaml(s)) // which adds a token
	u.expectRows("pay-$ID", `{"card":"4111"}`)

	// Taking the last token away ends its watch, and does not open the proxy to all.
	ctx := s.Context()
	for event, err := range p.Events(ctx, "/v1/sow/"+s.Name("pay")+"/watch", "Authorization", "Bearer "+p.Token) {
		if err != nil {
			break
		}
		if event.Name == "snapshot_end" {
			p.Configure(locked)
		}
	}
	harness.Must(t, ctx.Err())
	u.call(http.StatusUnauthorized, advice, "GET /v1/sow/pay-$ID", "")
}

const (
	oidCN    = "2.5.4.3"
	oidOU    = "2.5.4.11"
	oidDC    = "0.9.2342.19200300.100.1.25"
	oidUID   = "0.9.2342.19200300.100.1.1"
	oidEmail = "1.2.840.113549.1.9.1"
)

func subjectPart(oid string, tag int, value string) []pki.Attribute {
	return []pki.Attribute{{OID: oid, Tag: tag, Value: value}}
}

func utf8Part(oid, value string) []pki.Attribute { return subjectPart(oid, asn1.TagUTF8String, value) }

func writeAs(s *harness.Secured, bootstrap, certificate, topic string) error {
	franz := s.Franz(client.Conn{Bootstrap: bootstrap, TLS: &client.TLS{CA: s.CA, Identity: certificate}})
	defer franz.Close()
	return franz.ProduceSync(s.Context(), &kgo.Record{Topic: topic}).FirstErr()
}

// The broker takes each certificate's write only if it spells the principal as the ACL does.
func TestPrincipalsCopiedFromACLsMatchCertificates(t *testing.T) {
	s := suite.BeginSecured(t)
	subjects := map[string][][]pki.Attribute{
		"CN=billing,OU=pay,OU=eng,DC=example,DC=com": {
			subjectPart(oidDC, asn1.TagIA5String, "com"), subjectPart(oidDC, asn1.TagIA5String, "example"),
			utf8Part(oidOU, "eng"), subjectPart(oidOU, asn1.TagPrintableString, "pay"), utf8Part(oidCN, "billing"),
		},
		"OU=last,CN=first":                          {utf8Part(oidCN, "first"), utf8Part(oidOU, "last")},
		"CN=Zoë+UID=z1,OU=eng":                      {utf8Part(oidOU, "eng"), slices.Concat(utf8Part(oidCN, "Zoë"), utf8Part(oidUID, "z1"))},
		`CN=\ \#a\,b\=c\+d\<e\>f\;g\"h\\i j\ ,OU=x`: {utf8Part(oidOU, "x"), utf8Part(oidCN, ` #a,b=c+d<e>f;g"h\i j `)},
		"1.2.840.113549.1.9.1=#16056140622e63,1.3.6.1.4.1.32473.1=#0c0178,2.5.4.5=#13023432,CN=app": {
			utf8Part(oidCN, "app"), subjectPart("2.5.4.5", asn1.TagPrintableString, "42"),
			utf8Part("1.3.6.1.4.1.32473.1", "x"), subjectPart(oidEmail, asn1.TagIA5String, "a@b.c"),
		},
	}
	policies, certificates := "leases:", map[string]string{}
	for name, parts := range subjects {
		topic := s.Topic(fmt.Sprint("ledger", len(certificates)), 1)
		certificates[topic] = s.IssueTo(t, pki.Subject(t, parts...))
		s.Grant(name, onTopic(kmsg.ACLOperationWrite, topic))
		policies += fmt.Sprintf("\n  - {topic: %s, principals: [%q]}", topic, "User:"+name)
	}
	p := s.StartProxy(mutualSetup(t, s, policies).yaml(s))
	for topic, certificate := range certificates {
		if writeAs(s, p.Addr, s.Issue(t, s.Name("stranger")), topic) == nil {
			t.Errorf("%s: the proxy took a stranger's write", topic)
		}
		for route, bootstrap := range map[string]string{"broker": s.Brokers(harness.MutualListener), "proxy": p.Addr} {
			if err := writeAs(s, bootstrap, certificate, topic); err != nil {
				t.Errorf("%s: the %s refused the write: %v", topic, route, err)
			}
		}
	}
}

func TestRandomSubjectsAreSpelledAsTheBrokerSpellsThem(t *testing.T) {
	s := suite.BeginSecured(t)
	topic, p := s.Topic("ledger", 1), s.StartProxy(mutualSetup(t, s, "").yaml(s))
	random := rand.New(rand.NewPCG(13, 2253))
	oids := []string{oidCN, oidOU, oidDC, oidUID, oidEmail, "2.5.4.4", "2.5.4.6", "2.5.4.7", "2.5.4.8", "2.5.4.9", "2.5.4.10", "2.5.4.12", "2.5.4.17"}
	letters := []rune("aB3   \r\t\x00,=+<>#;\"\\/*'é漢😀")
	for i := range 12 {
		parts := make([][]pki.Attribute, 6)
		for at := range parts {
			for range 1 + random.IntN(2) {
				var value strings.Builder
				for range random.IntN(6) {
					value.WriteRune(letters[random.IntN(len(letters))])
				}
				parts[at] = append(parts[at], utf8Part(oids[random.IntN(len(oids))], value.String())...)
			}
		}
		certificate, id := s.IssueTo(t, pki.Subject(t, parts...)), fmt.Sprint("subject", i)
		harness.Must(t, s.Franz(client.Conn{Bootstrap: p.Addr, ClientID: id, TLS: &client.TLS{CA: s.CA, Identity: certificate}}).Ping(s.Context()))
		var list struct {
			Clients []struct {
				ID        string `json:"client_id"`
				Principal string
			}
		}
		harness.Must(t, p.GetJSON("/v1/clients", &list))
		var principal string
		for _, c := range list.Clients {
			if c.ID == id {
				principal = c.Principal
			}
		}
		s.Grant(strings.TrimPrefix(principal, "User:"), onTopic(kmsg.ACLOperationWrite, topic))
		if err := writeAs(s, s.Brokers(harness.MutualListener), certificate, topic); err != nil {
			t.Errorf("to the broker, %+v is not %q: %v", parts, principal, err)
		}
	}
}
