package cmd

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"penstock/feature/cli"
	"penstock/internal/testkit"
	"penstock/internal/testkit/pki"
)

func TestCheckFindsOutWhatTheClusterMakesOfTheProxysTopics(t *testing.T) {
	fake := testkit.Kafka(t, kfake.NumBrokers(3))
	created := testkit.EnforceTopicPolicy(fake, testkit.MSKServerless)
	check := func(rest string, status int, want string) {
		t.Helper()
		file := writeFile(t, fmt.Sprintf("upstream: {brokers: [%s]}\nsow: [{name: table, source: orders}]\n%s", fake.ListenAddrs()[0], rest))
		expectRun(t, []string{"check", "--connect", "--config", file}, status, want)
	}
	check("", cli.ExitDone, "so new topics get max.message.bytes=8388608")
	check("owned_topics: {configs: {segment.ms: 60000}}", cli.ExitFailed, "the cluster refuses it; change owned_topics")
	if created("table") != nil || created("_penstock.control") != nil {
		t.Error("the check created a topic")
	}
	testkit.Must(testkit.Connect(t, fake).Admin().CreateTopic(testkit.Context(t), 1, 1, nil, "table.errors"))(t)
	check("", cli.ExitFailed, "topic table.errors is under-replicated by design")
}

func TestCheckSaysWhichSideOfTLSOrSASLIsWrong(t *testing.T) {
	authority, stranger := pki.NewAuthority(t), pki.NewAuthority(t)
	start := func(options ...kfake.Opt) string {
		return testkit.Kafka(t, append(options, kfake.NumBrokers(1))...).ListenAddrs()[0]
	}
	mutual := authority.Trust(authority.Issue(t, "broker"))
	mutual.ClientAuth = tls.RequireAndVerifyClientCert
	plain, secure, demanding := start(), start(kfake.TLS(authority.Trust(authority.Issue(t, "broker")))), start(kfake.TLS(mutual))
	login := start(kfake.EnableSASL(), kfake.Superuser("PLAIN", "root", "hunter2"), kfake.EnableACLs(), kfake.User("PLAIN", "weak", "hunter2"))
	web := httptest.NewUnstartedServer(http.NotFoundHandler())
	web.Config.ReadTimeout = 100 * time.Millisecond
	web.Start()
	defer web.Close()

	ca := "ca: " + writeFile(t, authority.Cert)
	pair := func(signer *pki.Authority, name string) string {
		issued := signer.Issue(t, name)
		return fmt.Sprintf("cert: %s, key: %s", writeFile(t, issued.Cert), writeFile(t, issued.Key))
	}
	as := func(user, password string) string {
		return fmt.Sprintf("identity: {sasl: {mechanism: PLAIN, username: %s, password: %s}}", user, password)
	}
	const policy = "leases: [{topic: ledger}]"
	for _, c := range []struct {
		broker, upstream, rest string
		status                 int
		want                   string
	}{
		{plain, "", "", cli.ExitDone, "broker 0 at " + plain + " answers"},
		{web.Listener.Addr().String(), "", "", cli.ExitFailed, "does not answer as Kafka does"},
		{plain, "tls: {}", "", cli.ExitFailed, "the proxy speaks TLS and the broker does not"},
		{secure, "", "", cli.ExitFailed, "the broker speaks TLS and the proxy does not"},
		{secure, "tls: {}", "", cli.ExitFailed, "set upstream.tls.ca"},
		{secure, "tls: {server_name: other.example, " + ca + "}", "", cli.ExitFailed, "is for another host"},
		{secure, "tls: {" + ca + "}", "", cli.ExitDone, "needs no ACLs"},
		{demanding, "tls: {" + ca + "}", "", cli.ExitFailed, "the broker asks for a client certificate and the proxy has none"},
		{demanding, "tls: {" + ca + ", " + pair(stranger, "a") + "}", "", cli.ExitFailed, "does not accept the proxy's client certificate"},
		{demanding, "tls: {" + ca + ", " + pair(authority, "a") + "}, identity: {tls: {" + pair(stranger, "b") + "}}", "", cli.ExitFailed, "with upstream.identity.tls, the broker does not accept"},
		{demanding, "tls: {" + ca + ", " + pair(authority, "a") + "}, identity: {tls: {" + pair(authority, "b") + "}}, login: {mode: shared}", "", cli.ExitDone, "answers"},
		{demanding, "tls: {" + ca + ", " + pair(authority, "a") + "}", "", cli.ExitFailed, "this listener takes no SASL, so every client is refused"},
		{plain, as("root", "hunter2"), "", cli.ExitFailed, "this listener takes none"},
		{login, "", "", cli.ExitDone, "clients' own SASL passes through"},
		{login, "", policy, cli.ExitFailed, "add upstream.identity.sasl"},
		{login, "identity: {sasl: {mechanism: OAUTHBEARER, token: hunter2}}", "", cli.ExitFailed, "does not offer OAUTHBEARER"},
		{login, as("root", "hunter2x"), "", cli.ExitFailed, "upstream.identity.sasl"},
		{login, as("weak", "hunter2"), policy, cli.ExitFailed, `lacks the ACL READ on TOPIC "ledger"`},
		{login, as("root", "hunter2"), policy, cli.ExitDone, "every ACL that could be tried"},
		{plain, "", "node_id_base: 5", cli.ExitFailed, "node_id_base"},
	} {
		file := writeFile(t, fmt.Sprintf("upstream: {brokers: [%s], %s}\n%s", c.broker, c.upstream, c.rest))
		if output := expectRun(t, []string{"check", "--connect", "--config", file}, c.status, c.want); strings.Contains(output, "hunter2") {
			t.Errorf("a secret was printed: %s", output)
		}
	}
}
