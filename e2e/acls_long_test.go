//go:build kafka && long

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/e2e/client"
	"penstock/e2e/harness"
	"penstock/e2e/internal/kraft"
)

func rightOf(acl kadm.DescribedACL) harness.Right {
	return harness.Right{Operation: acl.Operation, Resource: acl.Type, Name: acl.Name, Prefixed: acl.Pattern == kadm.ACLPatternPrefixed}
}

func (o operator) revoke(acl kadm.DescribedACL) {
	o.t.Helper()
	before := len(o.aclsOf(acl.Principal))
	reply, err := (&kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{{
		ResourceType: acl.Type, ResourceName: &acl.Name, ResourcePatternType: acl.Pattern, Principal: &acl.Principal, Operation: acl.Operation, PermissionType: acl.Permission,
	}}}).RequestWith(o.Context(), o.Franz(o.Direct))
	harness.Must(o.t, err)
	harness.Must(o.t, kerr.ErrorForCode(reply.Results[0].ErrorCode))
	o.Until("the ACL to go", func() bool { return len(o.aclsOf(acl.Principal)) < before })
}

func TestEachACLThatCheckAsksForIsCheckedAndUsed(t *testing.T) {
	logFile := filepath.Join(t.TempDir(), "broker.log")
	s, _ := suite.BeginSecuredAlone(t, func(c *kraft.Config) {
		c.Env = []string{"JAVA_TOOL_OPTIONS=-Dorg.slf4j.simpleLogger.log.kafka.authorizer.logger=debug -Dorg.slf4j.simpleLogger.logFile=" + logFile}
	})
	o := newOperator(t, s)
	a, b, principal := newPowerlessProxies(t, s)
	o.grantWhatIsMissing(a)
	granted := o.aclsOf(principal)
	for _, acl := range granted {
		o.revoke(acl)
		if lacking, _ := checkRights(t, s, a); !slices.Contains(lacking, rightOf(acl)) {
			t.Errorf("without %+v, the check finds only %+v", rightOf(acl), lacking)
		}
		s.Grant(strings.TrimPrefix(principal, "User:"), rightOf(acl))
	}

	ofChecks, err := os.ReadFile(logFile)
	harness.Must(t, err)
	useEveryPolicy(t, s, a, b)
	log, err := os.ReadFile(logFile)
	harness.Must(t, err)
	decision := regexp.MustCompile(`Principal = ` + principal + ` is (Allowed|Denied) operation = (\w+) from host = \S+ on resource = (\w+):LITERAL:(\S+) for request = (\w+)`)
	denied := map[string]bool{}
	for _, found := range decision.FindAllStringSubmatch(string(log[len(ofChecks):]), -1) {
		if found[1] == "Denied" {
			denied[strings.Join(found[2:], " ")] = true
			continue
		}
		granted = slices.DeleteFunc(granted, func(acl kadm.DescribedACL) bool {
			names := acl.Name == found[4] || acl.Pattern == kadm.ACLPatternPrefixed && strings.HasPrefix(found[4], acl.Name)
			return names && (acl.Operation.String() == found[2] || acl.Operation == kadm.OpAll)
		})
	}
	for _, acl := range granted {
		t.Errorf("the proxies never used %+v", rightOf(acl))
	}
	// The proxy does without these two, as docs/acls.md says.
	delete(denied, "DESCRIBE Cluster kafka-cluster DescribeAcls")
	delete(denied, "DESCRIBE_CONFIGS Cluster kafka-cluster DescribeConfigs")
	for denial := range denied {
		t.Errorf("the proxies were denied %s", denial)
	}
}

func TestTheCommandsThatCheckPrintsKeepEveryName(t *testing.T) {
	s := suite.BeginSecured(t)
	o, own := newOperator(t, s), s.User("it's $(id) `id` \\ \"me\"", "OAUTHBEARER")
	names := []string{"-n", "--remove", "a b", "it's", "$(touch x)", "`touch x`", `\"!!`, "a,b;c|d&e>f", "#x", "~", "@file", "räksmörgås", "two\nlines\x1b[2J", "{a,b}[c]"}
	var rules []string
	for _, name := range names {
		rules = append(rules, fmt.Sprintf("{group: %q}", name))
	}
	p := s.NewProxy()
	p.Configure(securedSetup{listener: harness.LoginListener, upstream: identityOf(own), rest: "subscriptions: [" + strings.Join(rules, ", ") + ", {group: 'pay?-*'}]"}.yaml(s))
	if before, _ := o.grantWhatIsMissing(p); !strings.Contains(before, `Kafka has no pattern for "pay?-*"`) {
		t.Error("there is no warning of a glob that has to be widened")
	}
	var got []string
	for _, acl := range o.aclsOf("User:" + own.Username) {
		if acl.Type == kmsg.ACLResourceTypeGroup {
			got = append(got, acl.Name)
		}
	}
	if want := slices.Concat(names, []string{"pay"}); !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		t.Errorf("the ACLs are for the groups %q, want %q", got, want)
	}
}

func TestTheCommandsNameACertificateAsTheBrokersDo(t *testing.T) {
	t.Parallel()
	for listener, prefix := range map[string]string{harness.MutualListener: "User:CN=", harness.MappedListener: "User:"} {
		t.Run(listener, func(t *testing.T) {
			s := suite.BeginSecured(t)
			o, own, p := newOperator(t, s), s.Issue(t, s.Name("penstock")), s.NewProxy()
			harness.Must(t, os.Rename(filepath.Join(o.dir, "certificate.properties"), filepath.Join(o.dir, "admin.properties")))
			p.Configure(securedSetup{
				listener: listener, upstreamTLS: fmt.Sprintf("cert: %s, key: %[1]s", s.Issue(t, s.Name("shared"))),
				upstream: fmt.Sprintf("identity: {tls: {cert: %s, key: %[1]s}}, login: {mode: shared}", own), rest: "leases: [{topic: ledger-$ID}]",
			}.yaml(s))
			o.grantWhatIsMissing(p)
			if got := o.aclsOf(prefix + s.Name("penstock")); len(got) != 2 {
				t.Errorf("the proxy has %+v", got)
			}
		})
	}
}

func TestAnOptionalCommandLetsASubscriptionServeKIP848(t *testing.T) {
	s := suite.BeginSecured(t)
	o, topic, p := newOperator(t, s), s.Topic("bills", 1), s.NewProxy()
	p.Configure(securedSetup{listener: harness.LoginListener, upstream: identityOf(s.User("penstock", scram)), rest: "subscriptions: [{group: billing-$ID}]"}.yaml(s))
	_, after := o.grantWhatIsMissing(p)
	p.Start()
	franz := suite.Client(t, client.FranzGo)
	member := client.ConsumerConfig{Conn: loginAt(s, p.Addr, trustedUser(s, "app", scram)), Group: s.Name("billing"), Topics: []string{topic}}
	classic := franz.Consumer(t, member)
	classic.AwaitAssignment(1)
	if shown := (groupUser{t, p, member.Group}).describe(); len(shown.Members) != 1 || !strings.Contains(shown.Problem, "Describe on each topic") {
		t.Errorf("a classic group is shown as %+v", shown)
	}
	classic.Close()
	member.Protocol = client.KIP848Protocol
	franz.Consumer(t, member).AwaitAssignment(1)
	second := franz.Consumer(t, member)
	p.AwaitLog("grant the proxy's identity Describe on each topic that it reads")
	o.paste(strings.ReplaceAll(after, "# kafka-acls.sh", "kafka-acls.sh"), "TOPIC="+topic)
	_ = second.AwaitError(kerr.GroupMaxSizeReached.Code)
}

func TestCheckPrintsAPolicyForAnIAMIdentity(t *testing.T) {
	onMSK(t, map[string]func(mskRig){"lease": func(r mskRig) {
		c, p := r.Login("pass", harness.IAMListener), r.NewProxy()
		c.Upstream["identity"], p.Env = harness.Section{"sasl": r.sasl("powerless")}, r.Env
		p.Configure(c.YAML("leases: [{topic: ledger-$ID}]"))
		outcome := p.Penstock("check", "--config", p.ConfigFile, "--connect")
		for _, want := range []string{"kafka-acls does not apply", `"kafka-cluster:ReadData"`, ":topic/CLUSTER/UUID/" + r.Name("ledger") + `"`} {
			expectOutcome(r.t, outcome, 1, want, "")
		}
		if strings.Contains(outcome.Stdout, "kafka-acls.sh") {
			r.t.Errorf("there is a command in\n%s", outcome.Stdout)
		}
	}})
}
