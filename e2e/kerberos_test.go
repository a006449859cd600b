//go:build kafka

package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

func TestKerberos(t *testing.T) {
	begin := suite.StartKerberizedCluster(t)
	for name, test := range map[string]func(*testing.T, *harness.Kerberized){
		"policies outlive tickets, sessions and a new keytab": policiesOutliveKerberosTickets,
		"check and bench log in":                              checkAndBenchLogInWithKerberos,
		"a password and each type of key log in":              everyKerberosKeyLogsIn,
		"a listener takes tickets for one host only":          aListenerTakesTicketsForOneHost,
		"delegate takes its tokens with Kerberos":             kerberosLogsInForClients("delegate"),
		"map gives each client a keytab":                      kerberosLogsInForClients("map"),
		"one client cannot pass for another":                  kerberosClientsAreToldApart,
		"franz-go passes through":                             kerberosPassesThrough(franzWriter, harness.BriefFrontedListener),
		"sarama passes through":                               kerberosPassesThrough(saramaWriter, harness.BriefFrontedListener),
		"java passes through":                                 kerberosPassesThrough(javaWriter, harness.BriefFrontedListener),
		"kafka-python passes through":                         kerberosPassesThrough(kafkaPythonWriter, harness.BriefFrontedListener),
		"kcat passes through":                                 kerberosPassesThrough(kcatWriter, harness.FrontedListener), // Debian's librdkafka is too old to log in again
	} {
		t.Run(name, func(t *testing.T) { test(t, begin(t)) })
	}
}

// kerberosLogin is the config of a proxy whose own identity is a Kerberos principal.
func kerberosLogin(own kerberosUser, mode string) *harness.LoginConfig {
	c := own.Login(mode, harness.KerberosListener) // grants the rights to a user of the same name
	c.Upstream["identity"] = harness.Section{"sasl": own.section()}
	return c
}

func policiesOutliveKerberosTickets(t *testing.T, s *harness.Kerberized) {
	own := newKerberosUser(t, s, "penstock", "-maxlife", "4s")
	ledger, jobs, orders := s.Topic("ledger", 1), s.Topic("jobs", 1), s.Topic("orders", 1)
	c := kerberosLogin(own, "pass")
	delete(c.TLS, "client_ca")
	p := s.StartProxy(c.YAML("leases: [{topic: ledger-$ID}]", queueSection("type: shared"), "sow: [{name: latest-$ID, source: orders-$ID, key: [/id]}]"))
	groupUser{t, p, s.Name("mailers")}.awaitDispatcher(s.Scenario)
	p.AwaitStatus("/v1/sow/"+s.Name("latest"), http.StatusOK)

	conn, franz := s.WithSASL(p.Addr, trustedUser(s.Secured, "app", scram)), suite.Client(t, client.FranzGo)
	holder, direct := franz.Producer(t, client.ProducerConfig{Conn: conn}), s.Franz(s.Direct)
	worker := franz.Consumer(t, client.ConsumerConfig{Conn: conn, Group: s.Name("mailers"), Topics: []string{jobs + "." + s.Name("mailers")}})
	var sent []string
	workThroughTickets := func(count int) {
		issued := func() int { return s.KDC.Issued(own.name, "krbtgt/"+s.KDC.Realm) }
		before := issued()
		s.Until("new tickets", func() bool {
			value := fmt.Sprintf(`{"id":7,"v":%d}`, len(sent))
			sent = append(sent, value)
			holder.MustSend(client.Record{Topic: ledger, Value: value})
			put(t, s.Scenario, direct, jobs, 0, value)
			put(t, s.Scenario, direct, orders, 0, value)
			return issued() >= before+count
		})
	}
	workThroughTickets(4) // each comes at least half a life after the last

	// The old keys are void from here on, and the proxy finds the new ones by itself.
	s.KDC.Admin(t, "ktadd", "-k", own.keytab+".new", own.name)
	harness.Must(t, os.Rename(own.keytab+".new", own.keytab))
	workThroughTickets(4)

	if got := client.Values(s.ReadAll(ledger, client.ReadUncommitted)); !slices.Equal(got, sent) {
		t.Errorf("the ledger has %v, want %v", got, sent)
	}
	if err := franz.Producer(t, client.ProducerConfig{Conn: conn}).Send(client.Record{Topic: ledger}).Err; err == nil || err.Code != kerr.PolicyViolation.Code {
		t.Errorf("a second producer got %v", err)
	}
	s.Until("every job", func() bool {
		got := client.Values(worker.Records())
		return !slices.ContainsFunc(sent, func(value string) bool { return !slices.Contains(got, value) })
	})
	s.Until("the table's last version", func() bool {
		return strings.Contains(p.AwaitStatus("/v1/sow/"+s.Name("latest"), http.StatusOK), sent[len(sent)-1])
	})
}

func checkAndBenchLogInWithKerberos(t *testing.T, s *harness.Kerberized) {
	own, topic := newKerberosUser(t, s, "penstock"), s.Topic("ledger", 1)
	c, p := kerberosLogin(own, "pass"), s.NewProxy()
	check := func() harness.Outcome {
		p.Configure(c.YAML("leases: [{topic: ledger-$ID}]"))
		return s.Penstock("check", "--config", p.ConfigFile, "--connect")
	}
	if outcome := check(); outcome.Code != 0 {
		t.Errorf("got %+v", outcome)
	}
	c.Upstream["identity"] = harness.Section{"sasl": withKerberos(own.section(), "service_name", "kafak")}
	if outcome := check(); outcome.Code == 0 || !strings.Contains(outcome.Stdout+outcome.Stderr, "the KDC does not know that service") {
		t.Errorf("with a wrong service name, got %+v", outcome)
	}

	wrote := benchResult(t, s.Penstock("bench", "--brokers", s.Brokers(harness.FrontedListener), "--topic", topic, "--connections=3", "--requests=30",
		"--records=1", "--output=json", "--sasl-mechanism=GSSAPI", "--sasl-kerberos-principal", own.name, "--sasl-kerberos-keytab", own.keytab,
		"--sasl-kerberos-krb5-conf", s.KDC.Conf, "--sasl-kerberos-service-host", harness.FrontHost), 0)
	if stored := len(s.ReadAll(topic, client.ReadUncommitted)); wrote.Records != 30 || stored != 30 {
		t.Errorf("%d records are stored after %+v", stored, wrote)
	}
}

func everyKerberosKeyLogsIn(t *testing.T, s *harness.Kerberized) {
	s.KDC.Admin(t, "addprinc", "-pw", "pässword", s.Name("typist"))
	rotated := newKerberosUser(t, s, "rotated")
	s.KDC.Admin(t, "ktadd", "-k", rotated.keytab, rotated.name)
	logins := map[string]harness.Section{
		"password":                 withKerberos(s.KDC.SASL(s.Name("typist"), ""), "password", "pässword"),
		"old and new keys at once": rotated.section(),
	}
	for _, key := range []string{"aes128-cts-hmac-sha1-96", "aes256-cts-hmac-sha1-96", "aes128-cts-hmac-sha256-128", "aes256-cts-hmac-sha384-192"} {
		logins[key] = newKerberosUser(t, s, key, "-e", key).section()
	}
	for name, section := range logins {
		franz := s.Franz(s.WithSASL(s.Brokers(harness.KerberosListener), nil), kgo.SASL(loadMechanism(t, section)))
		if _, err := kmsg.NewPtrMetadataRequest().RequestWith(s.Context(), franz); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

// Under map, the clients' connections log in again with tickets that have been replaced.
func kerberosLogsInForClients(mode string) func(*testing.T, *harness.Kerberized) {
	return func(t *testing.T, s *harness.Kerberized) {
		own, topic := newKerberosUser(t, s, "penstock", "-maxlife", "4s"), s.Topic("ledger", 1)
		c, writer, renewed := kerberosLogin(own, mode), "CN="+s.Name("ann"), own
		if mode == "map" {
			renewed = newKerberosUser(t, s, "billing", "-maxlife", "4s")
			c.Login["users"] = []harness.Section{
				{"principal": "User:" + writer, "sasl": renewed.section()}, {"principal": "User:*", "sasl": newKerberosUser(t, s, "guest").section()},
			}
			writer = renewed.name
		}
		s.GrantAll(writer)
		p := s.StartProxy(c.YAML("leases: [{topic: ledger-$ID}]"))
		as := func(name string) *client.Producer {
			conn := s.WithCertificate(p.Addr, s.Issue(t, s.Name(name)))
			return suite.Client(t, client.FranzGo).Producer(t, client.ProducerConfig{Conn: conn})
		}
		ann := as("ann")
		var sent []client.Record
		s.Until("writes with a fourth ticket", func() bool {
			sent = append(sent, numberedRecords(topic, 1, int64(len(sent)), 1)...)
			ann.MustSend(sent[len(sent)-1])
			return s.KDC.Issued(renewed.name, "kafka/127.0.0.1") >= 4
		})
		expectLeaseHolder(s.Secured, p, topic, "User:CN="+s.Name("ann"))
		if err := as("bob").Send(client.Record{Topic: topic}).Err; err == nil || err.Code != kerr.TopicAuthorizationFailed.Code {
			t.Errorf("a client with no rights got %v", err)
		}
		expectSameRecords(t, sent, s.ReadAll(topic, client.ReadUncommitted))
		if renewals := p.Metric("penstock_login_renewals_total", `result="ok"`); mode == "map" && renewals == 0 {
			t.Error("no connection logged in again")
		}
	}
}

// startFront starts a proxy for clients that have their own tickets, and returns its address for them.
func startFront(t *testing.T, s *harness.Kerberized, listener, policies string) (*harness.Proxy, string) {
	own := newKerberosUser(t, s, "penstock").trusted()
	p := s.StartProxy(fmt.Sprintf(`
advertise: %[1]s
upstream:
  brokers: [%[2]s]
  identity: {sasl: {mechanism: GSSAPI, kerberos: {principal: %[3]s, keytab: %[4]q, krb5_conf: %[5]q, service_host: %[1]s}}}
%[6]s`, harness.FrontHost, s.Brokers(listener), own.name, own.keytab, s.KDC.Conf, policies))
	return p, strings.Replace(p.Addr, "127.0.0.1", harness.FrontHost, 1)
}

// Where sessions are brief, it writes until the client has logged in again on an open connection.
func kerberosPassesThrough(start kerberosWriter, listener string) func(*testing.T, *harness.Kerberized) {
	return func(t *testing.T, s *harness.Kerberized) {
		p, front := startFront(t, s, listener, "leases: [{topic: ledger-$ID, principals: ['User:ann-$ID']}]")
		topic := s.Topic("ledger", 1)
		send, finish := start(newKerberosUser(t, s, "ann").trusted(), front, topic)
		var sent []string
		s.Until("writes after there were more logins than connections", func() bool {
			again := p.Metric("penstock_requests_total", `api="SASLHandshake"`) > p.Metric("penstock_connections_accepted_total")+1
			sent = append(sent, fmt.Sprintf("%01000d", len(sent))) // long enough to fill a program's input buffer
			send(sent[len(sent)-1])
			return again || listener == harness.FrontedListener
		})
		finish()
		if got := client.Values(s.ReadAll(topic, client.ReadUncommitted)); !slices.Equal(got, sent) {
			t.Errorf("%d records were sent, and %d are stored", len(sent), len(got))
		}
	}
}

// With no producer id, and one address and client id, only their principals differ.
func kerberosClientsAreToldApart(t *testing.T, s *harness.Kerberized) {
	p, front := startFront(t, s, harness.FrontedListener, "leases: [{topic: ledger-$ID, grace: 5m}]")
	topic, ann := s.Topic("ledger", 1), newKerberosUser(t, s, "ann").trusted()
	write := func(user kerberosUser) error {
		franz := user.franz(client.Conn{Bootstrap: front}, kgo.DisableIdempotentWrite(), kgo.RecordRetries(1))
		defer franz.Close()
		return franz.ProduceSync(s.Context(), &kgo.Record{Topic: topic, Value: []byte(user.name)}).FirstErr()
	}
	harness.Must(t, write(ann))
	expectLeaseHolder(s.Secured, p, topic, "User:"+ann.name)
	s.Until("the holder to have left", func() bool { return p.Metric("penstock_connections") == 0 })
	if write(newKerberosUser(t, s, "bob").trusted()) == nil {
		t.Error("another principal wrote within the holder's grace")
	}
	if err := write(newKerberosUser(t, s, "eve")); !errors.Is(err, kerr.TopicAuthorizationFailed) {
		t.Errorf("a principal with no rights got %v", err)
	}
	harness.Must(t, write(ann))
	if got := client.Values(s.ReadAll(topic, client.ReadUncommitted)); !slices.Equal(got, []string{ann.name, ann.name}) {
		t.Errorf("the ledger has %v", got)
	}
}

// The listener's keytab has the key for the proxy's host too, which is not enough.
func aListenerTakesTicketsForOneHost(t *testing.T, s *harness.Kerberized) {
	p, ann := s.StartProxy(securedSetup{listener: harness.KerberosListener}.yaml(s.Secured)), newKerberosUser(t, s, "ann")
	harness.Must(t, ann.franz(s.WithSASL(p.Addr, nil)).Ping(s.Context()))
	err := ann.franz(s.WithSASL(strings.Replace(p.Addr, "127.0.0.1", harness.FrontHost, 1), nil)).Ping(s.Context())
	if !errors.Is(err, kerr.SaslAuthenticationFailed) {
		t.Errorf("with a ticket for another host, a client got %v", err)
	}
}
