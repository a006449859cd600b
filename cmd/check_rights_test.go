package cmd

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"

	"penstock/feature/cli"
	"penstock/internal/testkit"
	"penstock/internal/testkit/issuer"
)

const fourPolicies = `
leases: [{topic: ledger}]
subscriptions: [{group: billing}, {group: mailers, type: shared, source: jobs}]
sow: [{name: orders.sow, source: orders}]
`

// The embedded broker does not say whom it takes the proxy for, so the principal is the config's.
func TestCheckAsksForAsManyACLsAsTheDocsSayAndForNoneOnEveryName(t *testing.T) {
	const route, name = "routes: [{name: split, source: events, rules: [{to: {kafka: {topic: large}}}]}]\n", "cluster: {name: blue}\n"
	fake := testkit.Kafka(t, kfake.NumBrokers(1), kfake.EnableSASL(), kfake.EnableACLs(), kfake.Superuser("PLAIN", "root", "secret"), kfake.User("PLAIN", "weak", "secret"))
	for more, want := range map[string]int{"": 29, name: 26, route: 36, name + route: 33} {
		file := writeFile(t, fmt.Sprintf("upstream: {brokers: [%s], identity: {sasl: {mechanism: PLAIN, username: weak, password: secret}}}%s%s", fake.ListenAddrs()[0], fourPolicies, more))
		output := expectRun(t, []string{"check", "--connect", "--config", file}, cli.ExitFailed, " --allow-principal User:weak --operation Read --group mailers --topic ledger ")
		if got := strings.Count(output, "lacks the ACL"); got != want || strings.Contains(output, "*") {
			t.Errorf("got %d ACLs, want %d and no wildcard:\n%s", got, want, output)
		}
	}
}

func TestCheckFetchesTheIssuersKeys(t *testing.T) {
	tokens := issuer.Start(t)
	file := writeFile(t, fmt.Sprintf("upstream: {brokers: [%s]}\nauthentication: {oidc: %s}", testkit.Kafka(t, kfake.NumBrokers(1)).ListenAddrs()[0], tokens.Config()))
	expectRun(t, []string{"check", "--connect", "--config", file}, cli.ExitDone, "gives its keys")
	tokens.SetDown(true)
	expectRun(t, []string{"check", "--connect", "--config", file}, cli.ExitFailed, "no token can be checked")
}
