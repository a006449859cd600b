package lease

import (
	"slices"
	"strings"
	"testing"

	"penstock/internal/control"
	"penstock/internal/testkit"
)

// ruled starts a proxy with one rule for the leased topic, and the rig's grace.
func (r *rig) ruled(rule ruleConfig, adjust ...func(*control.Config)) *node {
	r.Helper()
	n := startNode(r.T, r.kafka, r.config(rule), adjust...)
	n.address = n.Serve(n.instance.Interceptors...)
	return n
}

func (r *rig) config(rule ruleConfig) ruleList {
	rule.Topic, rule.Grace = ledger, &r.grace
	return ruleList{rule}
}

func (r *rig) pair(rule ruleConfig) (a, b *node) {
	r.Helper()
	return r.ruled(rule), r.ruled(rule)
}

// awaitWaiters waits until the first lease has exactly these waiters, by client id.
func (n *node) awaitWaiters(want ...string) {
	n.t.Helper()
	testkit.Eventually(n.t, "the line to be "+strings.Join(want, " "), func() bool {
		leases, err := n.List()
		return err == nil && len(leases) > 0 && slices.EqualFunc(leases[0].Waiters, want, func(waiter, name string) bool {
			return strings.HasPrefix(waiter, `client "`+name+`"`)
		})
	})
}

// insist retries a batch as a client would, until it gets the wanted code.
func (p *producer) insist(b batch, want int16) {
	p.t.Helper()
	testkit.Eventually(p.t, p.name+"'s write to be decided", func() bool {
		p.send(b)
		codes, message := p.receive()
		if codes[0] != want && codes[0] != retry {
			p.t.Fatalf("%s got code %d (%s), want %d", p.name, codes[0], message, want)
		}
		return codes[0] == want
	})
}

// awaitLogLine waits for a line whose fields hold the given texts, as name, text, name, text.
func (n *node) awaitLogLine(message string, fields ...string) {
	n.t.Helper()
	testkit.Eventually(n.t, "a line that says "+message+" with "+strings.Join(fields, " "), func() bool {
		for _, line := range n.logs.FilterMessage(message).All() {
			fits := true
			for pair := range slices.Chunk(fields, 2) {
				value, _ := line.ContextMap()[pair[0]].(string)
				fits = fits && strings.Contains(value, pair[1])
			}
			if fits {
				return true
			}
		}
		return false
	})
}

func expectText(t testing.TB, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("got %q, want it to hold %q", got, want)
	}
}
