//go:build kafka

package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

// operator has Kafka's own kafka-acls.sh in a shell, and the right to alter ACLs.
type operator struct {
	*harness.Secured
	t   *testing.T
	dir string
}

func newOperator(t *testing.T, s *harness.Secured) operator {
	o, name := operator{s, t, t.TempDir()}, s.Name("operator")
	user := s.User("operator", scram)
	// On the listeners that take certificates, it is known by one.
	for _, known := range []string{name, "CN=" + name} {
		s.Grant(known, harness.Right{Operation: kmsg.ACLOperationAlter, Resource: kmsg.ACLResourceTypeCluster, Name: "kafka-cluster"})
	}
	trust := "ssl.truststore.type=PEM\nssl.truststore.location=" + s.CA
	for file, text := range map[string]string{
		"kafka-acls.sh": "#!/bin/sh\nexec '" + strings.Join(s.JavaCommand("org.apache.kafka.tools.AclCommand").Args, "' '") + `' "$@"`,
		"admin.properties": fmt.Sprintf("%s\nsecurity.protocol=SASL_SSL\nsasl.mechanism=%s\nsasl.jaas.config=%s required username=%q password=%q;",
			trust, scram, "org.apache.kafka.common.security.scram.ScramLoginModule", user.Username, user.Password),
		"certificate.properties": fmt.Sprintf("%s\nsecurity.protocol=SSL\nssl.keystore.type=PEM\nssl.keystore.location=%s", trust, s.Issue(t, name)),
	} {
		harness.Must(t, os.WriteFile(filepath.Join(o.dir, file), []byte(text), 0o700))
	}
	return o
}

func (o operator) check(p *harness.Proxy) harness.Outcome {
	return o.Penstock("check", "--connect", "--config", p.ConfigFile)
}

// paste gives a shell each line that follows the findings of a check.
func (o operator) paste(output string, env ...string) {
	o.t.Helper()
	_, script, _ := strings.Cut(output, "\n\n")
	for line := range strings.Lines(script) {
		shell := exec.Command("bash", "-c", line)
		shell.Dir, shell.Env = o.dir, slices.Concat(os.Environ(), env, []string{"LC_ALL=C.UTF-8", "PATH=" + o.dir + ":" + os.Getenv("PATH")})
		if outcome := o.Spawn(shell).Wait(); outcome.Code != 0 || strings.Contains(outcome.Stdout, "Error") {
			o.t.Fatalf("%s: %+v", line, outcome)
		}
	}
}

// grantWhatIsMissing runs the commands of a check that fails, until it passes. It returns the output of each.
func (o operator) grantWhatIsMissing(p *harness.Proxy) (before, after string) {
	o.t.Helper()
	failed := o.check(p)
	o.t.Log(failed.Stdout)
	expectOutcome(o.t, failed, 1, "\nkafka-acls.sh ", "")
	o.paste(failed.Stdout)
	o.Eventually("the check to pass", func() error {
		outcome := o.check(p)
		if after = outcome.Stdout; outcome.Code != 0 {
			return errors.New(after + outcome.Stderr)
		}
		return nil
	})
	return failed.Stdout, after
}

func (o operator) aclsOf(principal string) kadm.DescribedACLs {
	o.t.Helper()
	found, err := o.Admin.DescribeACLs(o.Context(), kadm.NewACLs().AnyResource().ResourcePatternType(kadm.ACLPatternAny).Allow(principal).AllowHosts().Operations())
	harness.Must(o.t, err)
	harness.Must(o.t, found[0].Err)
	return found[0].Described
}

// everyPolicy is allPolicies with a queue, and with a lease for transactional producers.
var everyPolicy = strings.NewReplacer(
	"leases: [", "leases: [{topic: books-$ID, mode: fence, transactional_ids: ['books-$ID-*']}, ",
	"subscriptions: [", "subscriptions: [{group: mailers-$ID, type: shared, source: jobs-$ID, lanes: 1, max_retries: 0}, ",
).Replace(allPolicies)

// newPowerlessProxies gives two proxies with everyPolicy, whose identity has no ACL. Neither has been started.
func newPowerlessProxies(t *testing.T, s *harness.Secured) (a, b *harness.Proxy, principal string) {
	createPolicyTopics(t, s)
	s.Topic("books", 1)
	s.Topic("jobs", 1)
	own := s.User("penstock", scram)
	a, b = s.NewProxy(), s.NewProxy()
	for _, p := range []*harness.Proxy{a, b} {
		p.Configure(securedSetup{listener: harness.LoginListener, upstream: identityOf(own), rest: everyPolicy}.yaml(s))
	}
	return a, b, "User:" + own.Username
}

// useEveryPolicy starts a, and has b take over when that is killed.
func useEveryPolicy(t *testing.T, s *harness.Secured, a, b *harness.Proxy) {
	app, franz := trustedUser(s, "app", scram), suite.Client(t, client.FranzGo)
	a.Start()
	expectPoliciesToWork(t, s, a, franz, loginAt(s, a.Addr, app))
	q := &queueFixture{Scenario: s.Scenario, t: t, group: s.Name("mailers"), source: s.Name("jobs"), direct: s.Franz(s.Direct)}
	q.topic, q.one, q.two = q.source+"."+q.group, groupUser{t, a, q.group}, groupUser{t, b, q.group}
	q.one.awaitDispatcher(s.Scenario)
	b.Start()

	r := &leaseRig{Scenario: s.Scenario, t: t, topic: s.Name("books")}
	transactional := func(p *harness.Proxy, id string) leaseWriter {
		return leaseWriter{franz.Producer(t, client.ProducerConfig{Conn: loginAt(s, p.Addr, app), TransactionalID: id}), r, true}
	}
	old := transactional(a, r.topic+"-old")
	harness.Must(t, old.Begin())
	old.MustSend(r.record("left open"))
	r.expectRefused(transactional(b, s.Name("unlisted")).write("refused"))
	transactional(b, r.topic+"-next").mustWrite("next")
	s.Until("the holder's transaction to be aborted", func() bool {
		return slices.Equal(client.Values(s.ReadAll(r.topic, client.ReadCommitted)), []string{"next"})
	})
	if got := fmt.Sprint(b.Metric("penstock_lease_transactions_fenced_total"), b.Metric("penstock_lease_unfenced_handovers_total")); got != "1 0" {
		t.Errorf("fenced and unfenced handovers: got %s, want 1 0", got)
	}

	a.Kill()
	q.put("dead", "done")
	w, err := newWorker(loginAt(s, b.Addr, app), q.group, q.topic, briefSession)
	harness.Must(t, err)
	t.Cleanup(w.crash)
	q.answer(w, "dead#1", "nack")
	q.answer(w, "done#1", "")
	s.Until("a dead letter", func() bool { return len(q.two.deadLetters()) == 1 })
	q.two.call(http.MethodDelete, "/dead-letters", "", nil)

	const update = `{"id":8,"v":2}`
	franz.Producer(t, client.ProducerConfig{Conn: s.Direct}).MustSend(client.Record{Topic: s.Name("orders"), Value: update}, client.Record{Topic: s.Name("orders"), Value: "broken"})
	awaitHandled(s.Scenario, b, 4, s.Name("second"))
	expectCommitted(t, s.Scenario, s.Name("second"), `{"id":7,"v":2}`, update)
	u := tableUser{s.Scenario, t, b}
	u.expectRows("latest-$ID", `{"id":7,"v":2}`, update)
	u.rebuild("latest-$ID")
	u.expectRows("latest-$ID", `{"id":7,"v":2}`, update)
	s.Until("the dead letter to be trimmed", func() bool { return len(s.ReadAll(q.topic+".dlq", client.ReadCommitted)) == 0 })

	// A new dispatcher has to find what is in flight.
	q.put("held")
	q.expect(w, "held#1")
	q.two.post("/pause", "")
	q.put("unsent") // whose retention is then looked up
	q.two.awaitFigures(s.Scenario, queueFigures{Backlog: 1, InFlight: 1})
	q.two.post("/resume", "")
	b.Stop()
	b.Start()
	q.two.awaitDispatcher(s.Scenario)
	b.Stop()
	for line := range strings.Lines(a.Logs() + b.Logs()) {
		if strings.Contains(line, "AUTHORIZATION_FAILED") {
			t.Errorf("a proxy was denied something: %s", line)
		}
	}
}

func TestTheCommandsThatCheckPrintsLetEveryPolicyWork(t *testing.T) {
	s := suite.BeginSecured(t)
	o := newOperator(t, s)
	a, b, principal := newPowerlessProxies(t, s)
	before, after := o.grantWhatIsMissing(a)
	if strings.Contains(before+after, "unsure  the proxy needs") {
		t.Errorf("a right could not be tried:\n%s", after)
	}
	granted := o.aclsOf(principal)
	if named := strings.Count(before, "lacks the ACL"); named != len(granted) {
		t.Errorf("the check named %d ACLs, and its commands made %d", named, len(granted))
	}
	for _, acl := range granted {
		internal := strings.HasPrefix(acl.Name, "_penstock."+s.ID+".")
		if !strings.Contains(acl.Name, s.ID) || !internal && (acl.Operation == kadm.OpAll || acl.Pattern != kadm.ACLPatternLiteral && acl.Name != s.Name("books")+"-") {
			t.Errorf("this is wider than the config: %+v", acl)
		}
	}
	useEveryPolicy(t, s, a, b)

	// With no list of ids, the rights to them are optional until one is on record.
	unlisted := s.NewProxy()
	unlisted.Configure(securedSetup{listener: harness.LoginListener, upstream: identityOf(s.User("reader", scram)), rest: "leases: [{topic: books-$ID}]"}.yaml(s))
	s.Grant(s.Name("reader"), onTopic(kmsg.ACLOperationRead, s.Name("books")), onTopic(kmsg.ACLOperationAll, "_penstock."+s.ID+".control"))
	expectOutcome(t, o.check(unlisted), 1, " --operation Write --transactional-id "+s.Name("books")+"-next\n", "")
}
