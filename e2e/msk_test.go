//go:build kafka

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/e2e/client"
	"penstock/e2e/harness"
	"penstock/internal/testkit/fakeaws"
)

const mskIAM, mskSigner = "AWS_MSK_IAM", "OAUTHBEARER"

// mskRig is a scenario in which the proxy logs in by one of IAM's two mechanisms.
type mskRig struct {
	*harness.MSK
	t         *testing.T
	mechanism string
}

// onMSK runs each scenario with each mechanism, on one broker.
func onMSK(t *testing.T, scenarios map[string]func(mskRig)) {
	begin := suite.StartMSK(t)
	for name, scenario := range scenarios {
		for _, mechanism := range []string{mskIAM, mskSigner} {
			t.Run(name+"/"+mechanism, func(t *testing.T) { scenario(mskRig{begin(t), t, mechanism}) })
		}
	}
}

func TestMSKWithIAM(t *testing.T) {
	onMSK(t, map[string]func(mskRig){
		"AWSsJavaClientIsAcceptedDirectly":      mskRig.javaIsAcceptedDirectly,
		"AWSsJavaClientPassesIfItSignsNoHost":   mskRig.javaPassesThrough,
		"MappedRolesKeepTheirRightsAndRunTasks": mskRig.mappedRolesKeepTheirRights,
		"CheckAndBenchLogIn":                    mskRig.checkAndBenchLogIn,
	})
}

// principal is the broker's name for the proxy once it has assumed a role.
func (r mskRig) principal(role string) string { return fakeaws.Session(r.Name(role), "penstock") }

func (r mskRig) sasl(role string) harness.Section {
	section := harness.Section{"mechanism": r.mechanism, "role": fakeaws.Role(r.Name(role)), "region": fakeaws.Region}
	if r.mechanism == mskSigner {
		section["signer"] = "aws"
	}
	return section
}

// config gives the proxy the role "own", which may do anything.
func (r mskRig) config(mode, listener string) *harness.LoginConfig {
	c := r.Login(mode, listener)
	c.Upstream["identity"] = harness.Section{"sasl": r.sasl("own")}
	r.GrantAll(r.principal("own"))
	return c
}

// startPassing starts a proxy that has the given name, and leases every topic.
func (r mskRig) startPassing(name string) (p *harness.Proxy, bootstrap string) {
	c := r.config("pass", harness.IAMListener)
	delete(c.TLS, "client_ca")
	p = r.StartProxy(c.YAML("advertise: "+name, "leases: [{topic: '*-$ID'}]"))
	return p, strings.Replace(p.Addr, "127.0.0.1", name, 1)
}

// writer gives the keys of a new principal, and the one topic that it may write.
func (r mskRig) writer(name string) (keys aws.Credentials, principal, topic string) {
	principal, topic = fakeaws.Session(r.Name(name), "app"), r.Topic(name, 1)
	r.Grant(principal, harness.Right{Operation: kmsg.ACLOperationWrite, Resource: kmsg.ACLResourceTypeTopic, Name: topic})
	return r.IAM.Keys(principal), principal, topic
}

// javaProducer writes each line of its input with Kafka's console producer, set up as AWS says.
func (r mskRig) javaProducer(bootstrap, topic string, keys aws.Credentials, env ...string) harness.Outcome {
	settings := "sasl.jaas.config=software.amazon.msk.auth.iam.IAMLoginModule required;\n" +
		"sasl.client.callback.handler.class=software.amazon.msk.auth.iam.IAMClientCallbackHandler\n"
	if r.mechanism == mskSigner {
		settings = "sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required;\n" +
			"sasl.login.callback.handler.class=software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler\n"
	}
	file := filepath.Join(r.t.TempDir(), "client.properties")
	harness.Must(r.t, os.WriteFile(file, fmt.Appendf([]byte(settings),
		"security.protocol=SASL_SSL\nsasl.mechanism=%s\nssl.truststore.type=PEM\nssl.truststore.location=%s\n", r.mechanism, r.CA), 0o600))
	cmd := r.AWSJavaCommand("org.apache.kafka.tools.ConsoleProducer", "--bootstrap-server", bootstrap, "--topic", topic, "--command-config", file, "--sync")
	cmd.Env = slices.Concat(cmd.Env, []string{
		"AWS_ACCESS_KEY_ID=" + keys.AccessKeyID, "AWS_SECRET_ACCESS_KEY=" + keys.SecretAccessKey, "AWS_SESSION_TOKEN=" + keys.SessionToken, "AWS_REGION=" + fakeaws.Region,
	}, env)
	cmd.Stdin = strings.NewReader("entry\n")
	return r.Spawn(cmd).Wait()
}

func (r mskRig) expectStored(outcome harness.Outcome, topic string) {
	r.t.Helper()
	if got := client.Values(r.ReadAll(topic, client.ReadUncommitted)); outcome.Code != 0 || !slices.Equal(got, []string{"entry"}) {
		r.t.Errorf("the topic holds %v after %+v", got, outcome)
	}
}

func (r mskRig) expectRefused(outcome harness.Outcome, reason string) {
	r.t.Helper()
	if outcome.Code == 0 || !strings.Contains(outcome.Stdout+outcome.Stderr, reason) {
		r.t.Errorf("got %+v, want a failure with %q", outcome, reason)
	}
}

func (r mskRig) expectNoKeys(p *harness.Proxy) {
	r.t.Helper()
	var secrets []*client.SASL
	for _, secret := range r.IAM.Secrets() {
		secrets = append(secrets, &client.SASL{Username: "an AWS principal", Password: secret})
	}
	expectNoSecrets(r.t, p, secrets...)
}

// This shows that the stand-in checks signatures as AWS makes them.
func (r mskRig) javaIsAcceptedDirectly() {
	keys, _, topic := r.writer("java")
	r.expectStored(r.javaProducer(r.Brokers(harness.IAMListener), topic, keys), topic)
}

func (r mskRig) javaPassesThrough() {
	p, bootstrap := r.startPassing(harness.OtherHost)
	keys, _, topic := r.writer("java")
	if outcome := r.javaProducer(bootstrap, topic, keys); r.mechanism == mskIAM {
		r.expectRefused(outcome, "Hostname verification failed")
	} else {
		r.expectStored(outcome, topic)
	}
	r.expectNoKeys(p)
}

// The proxy's own role runs a lease, a queue and a table, while each client has a role that may use one topic.
func (r mskRig) mappedRolesKeepTheirRights() {
	t, franz := r.t, suite.Client(r.t, client.FranzGo)
	ledger, jobs := r.Topic("ledger", 1), r.Topic("jobs", 1)
	queue := jobs + "." + r.Name("workers")
	on := func(operation kmsg.ACLOperation, topic string) harness.Right {
		return harness.Right{Operation: operation, Resource: kmsg.ACLResourceTypeTopic, Name: topic, Prefixed: true}
	}
	r.Grant(r.principal("billing"), on(kmsg.ACLOperationWrite, ledger), on(kmsg.ACLOperationDescribe, jobs))
	r.Grant(r.principal("reports"), on(kmsg.ACLOperationAll, jobs), on(kmsg.ACLOperationDescribe, ledger),
		harness.Right{Operation: kmsg.ACLOperationRead, Resource: kmsg.ACLResourceTypeGroup, Name: r.Name("workers")})
	c := r.config("map", harness.BriefIAMListener)
	c.Login["users"] = []harness.Section{
		{"principal": "User:CN=ann*", "sasl": r.sasl("billing")}, {"principal": "User:CN=bob*", "sasl": r.sasl("reports")},
	}
	p := r.StartProxy(c.YAML("leases: [{topic: ledger-$ID}]", "sow: [{name: latest-$ID, source: ledger-$ID, key: [/id]}]",
		"subscriptions: [{group: workers-$ID, type: shared, source: jobs-$ID, start: earliest, lanes: 1}]"))
	ann, bob := r.WithCertificate(p.Addr, r.Issue(t, r.Name("ann"))), r.WithCertificate(p.Addr, r.Issue(t, r.Name("bob")))
	asAnn, asBob := franz.Producer(t, client.ProducerConfig{Conn: ann}), franz.Producer(t, client.ProducerConfig{Conn: bob})
	r.AwaitTopic(queue)
	worker := franz.Consumer(t, client.ConsumerConfig{Conn: bob, Group: r.Name("workers"), Topics: []string{queue}})

	var sent []string
	write := func() {
		value := fmt.Sprintf(`{"id":7,"v":%d}`, len(sent))
		asAnn.MustSend(client.Record{Topic: ledger, Value: value})
		asBob.MustSend(client.Record{Topic: jobs, Value: value})
		sent = append(sent, value)
	}
	write()
	worker.AwaitRecords(1)
	connections := p.Metric("penstock_connections_accepted_total")
	for range 3 { // each time, every open connection of a client logs in again
		if status, text := p.HTTP(http.MethodPost, "/v1/reload", ""); status >= http.StatusMultipleChoices {
			t.Fatalf("the reload got %d: %s", status, text)
		}
		renewed := p.Metric("penstock_login_renewals_total", `result="ok"`) + p.Metric("penstock_connections")
		r.Until("a session's lifetime to pass", func() bool {
			write()
			return p.Metric("penstock_login_renewals_total", `result="ok"`) > renewed
		})
	}
	if now := p.Metric("penstock_connections_accepted_total"); now != connections {
		t.Errorf("clients have made %v connections, where %v would do", now, connections)
	}

	for what, got := range map[string][]client.Record{ledger: r.ReadAll(ledger, client.ReadUncommitted), queue: worker.AwaitRecords(len(sent))} {
		if !slices.Equal(client.Values(got), sent) {
			t.Errorf("%s has %v, want %v", what, client.Values(got), sent)
		}
	}
	tableUser{r.Scenario, t, p}.expectRows("latest-$ID", sent[len(sent)-1])
	expectLeaseHolder(r.Secured, p, ledger, "User:CN="+r.Name("ann"))
	for _, denied := range []struct {
		producer *client.Producer
		topic    string
		want     *kerr.Error
	}{
		{asAnn, jobs, kerr.TopicAuthorizationFailed},
		{asBob, ledger, kerr.TopicAuthorizationFailed},
		{franz.Producer(t, client.ProducerConfig{Conn: ann}), ledger, kerr.PolicyViolation},
	} {
		if err := denied.producer.Send(client.Record{Topic: denied.topic, Value: "{}"}).Err; err == nil || err.Code != denied.want.Code {
			t.Errorf("a write to %s got %v, want %v", denied.topic, err, denied.want)
		}
	}
	for _, role := range []string{"own", "billing", "reports"} {
		logins := r.IAM.Logins(r.principal(role))
		refused := slices.ContainsFunc(logins, func(l fakeaws.Login) bool { return l.Refusal != "" })
		if calls := len(r.IAM.Calls(r.Name(role))); calls != 1 || len(logins) < 4 || refused {
			t.Errorf("the role %s was assumed %d times, for the logins %+v", role, calls, logins)
		}
	}
	r.expectNoKeys(p)
}

func (r mskRig) checkAndBenchLogIn() {
	c, p := r.config("pass", harness.IAMListener), r.NewProxy()
	p.Env = r.Env
	check := func() harness.Outcome {
		p.Configure(c.YAML("leases: [{topic: ledger-$ID}]"))
		return p.Penstock("check", "--config", p.ConfigFile, "--connect")
	}
	own := c.Upstream["identity"].(harness.Section)["sasl"].(harness.Section)
	own["region"] = "us-east-1"
	r.expectRefused(check(), map[string]string{mskIAM: "scoped to a valid region", mskSigner: "Hostname verification failed"}[r.mechanism])
	delete(own, "region")
	r.expectRefused(check(), "set region beside the SASL mechanism, or AWS_REGION")
	// As through a tunnel, where only server_name has the broker's name and its region.
	c.Upstream["tls"] = harness.Section{"server_name": harness.MSKHost, "insecure_skip_verify": true}
	if outcome := check(); outcome.Code != 0 {
		r.t.Errorf("check got %+v", outcome)
	}

	r.GrantAll(r.principal("load"))
	topic := r.Topic("load", 1)
	args := []string{"bench", "--brokers", r.Brokers(harness.IAMListener), "--tls-ca", r.CA, "--topic", topic, "--connections=4", "--requests=20"}
	for key, value := range r.sasl("load") {
		args = append(args, fmt.Sprintf("--sasl-%s=%s", key, value))
	}
	outcome := p.Penstock(args...)
	if stored, calls := len(r.ReadAll(topic, client.ReadUncommitted)), len(r.IAM.Calls(r.Name("load"))); outcome.Code != 0 || stored != 20 || calls != 1 {
		r.t.Errorf("bench stored %d records, after %d calls to STS: %+v", stored, calls, outcome)
	}
}
