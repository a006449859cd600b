//go:build kafka

package e2e

import (
	"syscall"
	"testing"

	"penstock/e2e/client"
)

func TestLeaseTakesOnlyTheListedTransactionalIDs(t *testing.T) {
	s := suite.Begin(t)
	r, source := &leaseRig{Scenario: s, t: t, topic: s.Topic("ledger", 1)}, s.Topic("orders", 1)
	s.Topic("routed", 1)
	config := func(ids string) string {
		return `
leases: [{topic: ledger-$ID, mode: fence, transactional_ids: [` + ids + `]}, {topic: routed-$ID, transactional_ids: []}]
routes: [{name: route-$ID, source: orders-$ID, start: earliest, rules: [{to: {kafka: {topic: routed-$ID}}}]}]`
	}
	p := s.StartProxy(config("'books-*'"))
	holder := r.transactional(p, "books")
	holder.mustWrite("listed")
	r.expectRefused(r.transactional(p, "audit").write("unlisted"))
	holder.mustWrite("still the holder")

	p.Configure(config(""))
	p.Signal(syscall.SIGHUP)
	p.AwaitLog("reloaded")
	r.expectRefused(holder.write("no longer listed"))
	r.franz(p, "plain").MustSend(r.record("no transaction"))
	r.expectLog(r.topic, "listed", "still the holder", "no transaction")

	suite.Client(t, client.FranzGo).Producer(t, client.ProducerConfig{Conn: s.Direct}).MustSend(client.Record{Topic: source, Value: "routed"})
	awaitHandled(s, p, 1, s.Name("routed"))
	expectCommitted(t, s, s.Name("routed"), "routed")
}
