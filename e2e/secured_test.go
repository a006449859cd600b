//go:build kafka

package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

const scram = "SCRAM-SHA-512"

// securedSetup is the YAML that sets one secured proxy apart from another.
type securedSetup struct {
	listener string
	// tls, upstreamTLS and upstream are further keys of those sections, and rest is further sections.
	tls, upstreamTLS, upstream, rest string
}

func (c securedSetup) yaml(s *harness.Secured) string {
	return fmt.Sprintf(`
log: {level: debug}
tls: {cert: %[1]q, key: %[1]q, %[2]s}
upstream: {brokers: [%[3]s], tls: {ca: %[4]q, %[5]s}, %[6]s}
%[7]s`, s.Server, c.tls, s.Brokers(c.listener), s.CA, c.upstreamTLS, c.upstream, c.rest)
}

func identityOf(user *client.SASL) string {
	if user.Mechanism == "OAUTHBEARER" {
		return fmt.Sprintf("identity: {sasl: {mechanism: OAUTHBEARER, token: %q}}", user.Password)
	}
	return fmt.Sprintf("identity: {sasl: {mechanism: %s, username: %q, password: %q}}", user.Mechanism, user.Username, user.Password)
}

// trustedUser returns a new user with every right.
func trustedUser(s *harness.Secured, base, mechanism string) *client.SASL {
	user := s.User(base, mechanism)
	s.GrantAll(user.Username)
	return user
}

func loginAt(s *harness.Secured, bootstrap string, user *client.SASL) client.Conn {
	return client.Conn{Bootstrap: bootstrap, TLS: &client.TLS{CA: s.CA}, SASL: user}
}

// spreadTopic has a partition on each of the two brokers.
func spreadTopic(s *harness.Secured, base string) string {
	topic := s.Topic(base, 2)
	s.Place(topic, 0, 1)
	s.Place(topic, 1, 2)
	return topic
}

func eachSecuredClient(t *testing.T, clients []client.Client, test func(*testing.T, *harness.Secured, client.Client)) {
	t.Parallel()
	for _, c := range clients {
		t.Run(c.Name, func(t *testing.T) { test(t, suite.BeginSecured(t), c) })
	}
}

// expectNoSecrets searches the log, which is at debug level, and what the API shows.
func expectNoSecrets(t *testing.T, p *harness.Proxy, users ...*client.SASL) {
	t.Helper()
	shown := p.Logs()
	for _, path := range []string{"/metrics", "/v1/status", "/v1/leases"} {
		shown += p.AwaitStatus(path, http.StatusOK)
	}
	for _, user := range users {
		if strings.Contains(shown, user.Password) {
			t.Errorf("the proxy shows the secret of %s", user.Username)
		}
	}
	if strings.Contains(shown, "PRIVATE KEY") {
		t.Error("the proxy shows a private key")
	}
}

func expectLeaseHolder(s *harness.Secured, p *harness.Proxy, topic, principal string) {
	s.Eventually(principal+" to hold "+topic, func() error {
		type lease struct{ Topic, Principal string }
		var list struct{ Leases []lease }
		if err := p.GetJSON("/v1/leases", &list); err != nil || !slices.Contains(list.Leases, lease{topic, principal}) {
			return errors.Join(err, fmt.Errorf("the leases are %v", list.Leases))
		}
		return nil
	})
}

func TestAProxyWithNoCredentialsServesASecuredCluster(t *testing.T) {
	eachSecuredClient(t, suite.Sample(t, client.Any), func(t *testing.T, s *harness.Secured, c client.Client) {
		user := trustedUser(s, "app", scram)
		p := s.StartProxy(securedSetup{listener: harness.LoginListener}.yaml(s))
		startRoundTrip(t, s.Scenario, c, loginAt(s, p.Addr, user), spreadTopic(s, "events"), 2).check(t, "over TLS")

		expectNoSecrets(t, p, user)
		topics, err := s.Admin.ListTopicsWithInternal(s.Context())
		harness.Must(t, err)
		if names := slices.DeleteFunc(topics.Names(), func(n string) bool { return !strings.Contains(n, s.ID) }); len(names) != 1 {
			t.Errorf("a proxy with no policy made topics: %v", names)
		}
	})
}

// After the restart, the proxy has to learn again where the brokers are, from clients that do not ask.
func TestOnePortServesEveryBrokerBySNI(t *testing.T) {
	eachSecuredClient(t, suite.Sample(t, client.Any), func(t *testing.T, s *harness.Secured, c client.Client) {
		p := s.StartProxy(securedSetup{
			listener: harness.LoginListener,
			rest:     "advertise: kafka.penstock.test\nsni: {broker_host: 'b{id}.penstock.test'}",
		}.yaml(s))
		conn := loginAt(s, strings.Replace(p.Addr, "127.0.0.1", "kafka.penstock.test", 1), trustedUser(s, "app", scram))
		conn.LoopbackNames = []string{"kafka.penstock.test", "b1.penstock.test", "b2.penstock.test"}
		trip := startRoundTrip(t, s.Scenario, c, conn, spreadTopic(s, "events"), 2)
		trip.check(t, "on one port")
		if stray, err := net.Dial("tcp", p.BrokerAddr(1)); err == nil {
			t.Error("a broker has a port of its own", stray.Close())
		}
		p.Kill()
		p.Start()
		trip.check(t, "after a restart")
	})
}

// A client that names the broker it wants is told by any other to start over, which can kill Java's consumer.
func TestAWrongGuessAtABrokerDoesNotMakeAClientStartOver(t *testing.T) {
	s := suite.BeginSecured(t)
	both := s.Brokers(harness.LoginListener)
	first, _, _ := strings.Cut(both, ",")
	setup := securedSetup{listener: harness.LoginListener, rest: "sni: {broker_host: 'b{id}.penstock.test'}"}
	p := s.StartProxy(strings.Replace(setup.yaml(s), both, first, 1))
	cluster, err := s.Admin.BrokerMetadata(s.Context())
	harness.Must(t, err)
	user := trustedUser(s, "app", "PLAIN")
	settings := client.Conn{TLS: &client.TLS{CA: s.CA}, LoopbackNames: []string{"b2.penstock.test"}}
	greetSecond := func(clusterID string) error {
		w := s.DialWith(settings, strings.Replace(p.Addr, "127.0.0.1", "b2.penstock.test", 1))
		w.Ask(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: user.Mechanism})
		w.Ask(&kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: []byte("\x00" + user.Username + "\x00" + user.Password)})
		greeting := &kmsg.ApiVersionsRequest{Version: 5, ClientSoftwareName: "wire", ClientSoftwareVersion: "1", ClusterID: &clusterID, NodeID: 2}
		harness.Must(t, w.Send(greeting))
		reply := &kmsg.ApiVersionsResponse{Version: greeting.Version}
		if _, err := w.Receive(reply); err != nil {
			return err
		}
		return kerr.ErrorForCode(reply.ErrorCode)
	}

	if err := greetSecond(cluster.Cluster); !errors.Is(err, syscall.ECONNRESET) {
		t.Fatalf("at the wrong broker, the client got %v, and no reset", err)
	}
	if err := greetSecond(cluster.Cluster); err != nil {
		t.Errorf("at its next attempt, the client got %v", err)
	}
	if err := greetSecond("another-cluster"); !errors.Is(err, kerr.RebootstrapRequired) {
		t.Errorf("a client that wants another cluster got %v", err)
	}
}

func TestEveryMechanismPassesThroughAndNamesItsPrincipal(t *testing.T) {
	eachSecuredClient(t, suite.Clients(client.Transactions), func(t *testing.T, s *harness.Secured, c client.Client) {
		own := trustedUser(s, "penstock", scram)
		p := s.StartProxy(securedSetup{listener: harness.LoginListener, upstream: identityOf(own), rest: "leases: [{topic: '*-$ID'}]"}.yaml(s))
		logins := []client.SASL{{Mechanism: "PLAIN"}, {Mechanism: "SCRAM-SHA-256"}, {Mechanism: scram}, {Mechanism: "OAUTHBEARER"}}
		if c.Name == client.Sarama {
			logins = append(logins, client.SASL{Mechanism: "PLAIN", HandshakeV0: true}, client.SASL{Mechanism: scram, HandshakeV0: true})
		}
		for i, login := range logins {
			user := trustedUser(s, fmt.Sprint("app", i), login.Mechanism)
			user.HandshakeV0 = login.HandshakeV0
			topic := s.Topic(fmt.Sprint("ledger", i), 1)
			c.Producer(t, client.ProducerConfig{Conn: loginAt(s, p.Addr, user)}).MustSend(client.Record{Topic: topic, Value: "entry"})
			expectLeaseHolder(s, p, topic, "User:"+user.Username)
			expectNoSecrets(t, p, own, user)
		}
	})
}

func TestAWrongPasswordIsRefusedAsTheBrokerRefusesIt(t *testing.T) {
	s := suite.BeginSecured(t)
	p := s.StartProxy(securedSetup{listener: harness.LoginListener}.yaml(s))
	for i, mechanism := range []string{"PLAIN", scram, "OAUTHBEARER"} {
		user := trustedUser(s, fmt.Sprint("app", i), mechanism)
		user.Password = "not-" + user.Password
		ping := func(bootstrap string) error { return s.Franz(loginAt(s, bootstrap, user)).Ping(s.Context()) }
		direct, proxied := ping(s.Brokers(harness.LoginListener)), ping(p.Addr)
		if direct == nil || proxied == nil || direct.Error() != proxied.Error() {
			t.Errorf("%s: the broker says %v, and the proxy %v", mechanism, direct, proxied)
		}
		expectNoSecrets(t, p, user)
	}
}

// The lease has the proxy watch these connections, and put requests of its own on them.
func TestClientsAuthenticateAgainOnOpenConnections(t *testing.T) {
	eachSecuredClient(t, suite.Sample(t, client.Transactions), func(t *testing.T, s *harness.Secured, c client.Client) {
		p := s.StartProxy(securedSetup{
			listener: harness.BriefListener, upstream: identityOf(trustedUser(s, "penstock", scram)), rest: "leases: [{topic: ledger-$ID}]",
		}.yaml(s))
		user, topic := trustedUser(s, "app", scram), s.Topic("ledger", 1)
		producer := c.Producer(t, client.ProducerConfig{Conn: loginAt(s, p.Addr, user), Delivery: client.Idempotent})
		var sent []client.Record
		s.Until("a write after there were more logins than connections", func() bool {
			again := p.Metric("penstock_requests_total", `api="SASLHandshake"`) > p.Metric("penstock_connections_accepted_total")
			record := numberedRecords(topic, 1, int64(len(sent)), 1)[0]
			producer.MustSend(record)
			sent = append(sent, record)
			return again
		})
		expectSameRecords(t, sent, s.ReadAll(topic, client.ReadUncommitted))
		expectLeaseHolder(s, p, topic, "User:"+user.Username)
	})
}

// Only the proxy's two certificates have rights, so the broker must be seeing those and not the client's.
func TestMutualTLSEndsAtTheProxy(t *testing.T) {
	eachSecuredClient(t, suite.Sample(t, client.Transactions), func(t *testing.T, s *harness.Secured, c client.Client) {
		p := s.StartProxy(mutualSetup(t, s, "leases: [{topic: ledger-$ID}]").yaml(s))
		topic := spreadTopic(s, "ledger")
		conn := client.Conn{Bootstrap: p.Addr, TLS: &client.TLS{CA: s.CA, Identity: s.Issue(t, s.Name("app"))}}
		startRoundTrip(t, s.Scenario, c, conn, topic, 2).check(t, "with a certificate")
		expectLeaseHolder(s, p, topic, "User:CN="+s.Name("app"))
		expectNoSecrets(t, p)

		if s.Franz(loginAt(s, p.Addr, nil)).Ping(s.Context()) == nil {
			t.Error("a client without a certificate got in")
		}
	})
}

func mutualSetup(t *testing.T, s *harness.Secured, policies string) securedSetup {
	keyPair := func(base string) string {
		s.GrantAll("CN=" + s.Name(base))
		return fmt.Sprintf("cert: %[1]q, key: %[1]q", s.Issue(t, s.Name(base)))
	}
	return securedSetup{
		listener: harness.MutualListener, tls: fmt.Sprintf("client_ca: %q", s.CA),
		upstreamTLS: keyPair("gateway"), upstream: "login: {mode: shared}, identity: {tls: {" + keyPair("penstock") + "}}", rest: policies,
	}
}
