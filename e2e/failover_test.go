package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

const failoverGroups = `subscriptions: [{group: "billing-*", type: failover}]`

func (g *governedGroup) user(through *harness.Proxy) groupUser {
	return groupUser{g.t, through, g.name}
}

func (g *governedGroup) put(values ...string) {
	g.t.Helper()
	put(g.t, g.Scenario, g.direct, g.topic, 0, values...)
}

func (g *governedGroup) awaitMembers(count int) {
	g.t.Helper()
	g.Eventually(fmt.Sprint(count, " members"), func() error {
		var account groupAccount
		if err := g.two.GetJSON(g.user(g.two).path(""), &account); err != nil || len(account.Members) == count && account.State == "Stable" {
			return err
		}
		return fmt.Errorf("the group is %s with %d", account.State, len(account.Members))
	})
}

// awaitValues waits until a consumer has read exactly these.
func (g *governedGroup) awaitValues(c *client.Consumer, want ...string) {
	g.t.Helper()
	if got := client.Values(c.AwaitRecords(len(want))); !slices.Equal(got, want) {
		g.t.Fatalf("the consumer read %v, want %v", got, want)
	}
}

// commit has a consumer commit until the group's offset in the first partition is as given.
func (g *governedGroup) commit(c *client.Consumer, offset int64) {
	g.t.Helper()
	g.Eventually(fmt.Sprint("the offset ", offset), func() error {
		err := c.Commit()
		offsets, _ := g.Admin.FetchOffsets(g.Context(), g.name)
		if got, _ := offsets.Lookup(g.topic, 0); got.At != offset {
			return fmt.Errorf("it is %d, after %w", got.At, err)
		}
		return nil
	})
}

func (g *governedGroup) awaitRead(c *client.Consumer, value string) {
	g.t.Helper()
	g.put(value)
	g.Until("the record "+value, func() bool { return slices.Contains(client.Values(c.Records()), value) })
}

// resubscribable keeps KIP-848 for real Kafka. The embedded broker overlooks a
// change of subscription unless the heartbeat repeats every other field.
func resubscribable(clients ...client.Client) []client.Client {
	for i, c := range clients {
		if !suite.Real {
			clients[i] = c.Without(client.KIP848)
		}
	}
	return clients
}

func expectIdle(t *testing.T, standbys ...*client.Consumer) {
	t.Helper()
	for _, c := range standbys {
		if slices.ContainsFunc(c.Rebalances(), func(r client.Rebalance) bool { return len(r.Partitions) > 0 }) || len(c.Records()) > 0 {
			t.Fatalf("a standby was given %v, and read %v", c.Rebalances(), client.Values(c.Records()))
		}
	}
}

func TestFailoverGivesEverythingToTheFirstAndThenToTheNextInLine(t *testing.T) {
	eachGroupProtocol(t, failoverGroups, suite.Sample(t, client.Any), func(t *testing.T, g *governedGroup, c groupClient) {
		c = g.shortenSession(c)
		first := g.start(c, g.one)
		first.AwaitAssignment(2)
		second := g.start(c, g.two)
		g.awaitMembers(2)
		third := g.start(c, g.one)
		g.awaitMembers(3)
		first.AwaitAssignment(2)
		g.awaitRead(first, "one")
		g.commit(first, 1)
		expectIdle(t, second, third)
		if members := g.user(g.two).describe().Members; members[0].Role != "active" || members[1].Role != "standby" || members[2].Role != "standby" {
			t.Errorf("the members are %+v", members)
		}

		first.Close()
		g.put("two")
		g.awaitValues(second, "two")
		second.AwaitAssignment(2)
		g.commit(second, 2)
		expectIdle(t, third)

		second.Kill()
		g.put("three")
		g.awaitValues(third, "three")
		third.AwaitAssignment(2)
	})
}

func TestFailoverKeepsSeniorityThroughRestartsOfProxiesAndStaticMembers(t *testing.T) {
	t.Parallel()
	for name, variant := range map[string]struct {
		client   string
		protocol client.Protocol
	}{
		"eager": {client.FranzGo, client.EagerProtocol}, "cooperative": {client.Sarama, client.CooperativeProtocol}, "KIP848": {client.FranzGo, client.KIP848Protocol},
	} {
		t.Run(name, func(t *testing.T) {
			g := newGovernedGroup(t, suite.Begin(t), failoverGroups)
			static := func(instance string) groupClient {
				return groupClient{Client: suite.Client(t, variant.client), protocol: variant.protocol, session: endlessSession, instance: instance}
			}
			// In the order of their ids, which is the broker's, the last would be first.
			first := g.start(static("z"), g.one)
			first.AwaitAssignment(2)
			second := g.start(static("m"), g.two)
			g.awaitMembers(2)
			for _, p := range []*harness.Proxy{g.one, g.two} {
				p.Kill()
			}
			g.one.Start()
			g.two.Start()
			third := g.start(static("a"), g.one)
			g.awaitMembers(3)
			g.awaitRead(first, "after the proxies' restart")

			first.Close()
			restart := g.start(static("z"), g.two)
			g.awaitRead(restart, "after the member's restart")
			restart.AwaitAssignment(2)
			expectIdle(t, second, third)
		})
	}
}

func TestFailoverCanBeGivenToARunningGroup(t *testing.T) {
	eachGroupProtocol(t, "", resubscribable(suite.Client(t, client.FranzGo)), func(t *testing.T, g *governedGroup, c groupClient) {
		a, b := g.start(c, g.one), g.start(c, g.two)
		g.Until("each to have a partition", func() bool { return len(a.Assignment()) == 1 && len(b.Assignment()) == 1 })
		if out := g.one.Penstock("groups", "create", g.name, "--type", "Failover"); out.Code != 0 {
			t.Fatalf("%+v", out)
		}
		g.Until("one to have both", func() bool { return len(a.Assignment())+len(b.Assignment()) == 2 && len(a.Assignment()) != 1 })
		g.user(g.two).refused(http.MethodDelete, "", "", http.StatusConflict, "has members")

		if c.protocol == client.KIP848Protocol {
			c.protocol = client.DefaultProtocol
			other := g.start(c, g.two)
			_ = other.AwaitError(kerr.InconsistentGroupProtocol.Code)
			other.Kill()
		}
		a.Close()
		b.Close()
		g.user(g.two).call(http.MethodDelete, "", "", nil)
		g.user(g.one).refused(http.MethodGet, "", "", http.StatusNotFound, "there is no group")
	})
}

func TestADeletedGroupIsGoneThoughAMemberIsStillRecorded(t *testing.T) {
	g := newGovernedGroup(t, suite.Begin(t), failoverGroups)
	member := g.start(groupClient{Client: suite.Client(t, client.FranzGo), session: briefSession}, g.one)
	member.AwaitAssignment(2)
	member.Kill() // no proxy sees it leave
	g.Eventually("Kafka to delete the group", func() error {
		deleted, err := g.Admin.DeleteGroup(g.Context(), g.name)
		return errors.Join(err, deleted.Err)
	})
	g.user(g.one).refused(http.MethodGet, "", "", http.StatusNotFound, "there is no group")
}

func TestFailoverHoldsWhileItsRuleIsRolledOut(t *testing.T) {
	const trial = `subscriptions: [{group: "billing-*", type: exclusive, enforce: false}]`
	eachGroupProtocol(t, trial, resubscribable(suite.Client(t, client.FranzGo)), func(t *testing.T, g *governedGroup, c groupClient) {
		first := g.start(c, g.one)
		first.AwaitAssignment(2)
		second := g.start(c, g.two)
		second.AwaitAssignment(1)
		g.two.AwaitLog("would refuse")
		reload := func(p *harness.Proxy, config string) {
			p.Configure(config)
			p.HTTP(http.MethodPost, "/v1/reload", "")
		}
		reload(g.two, failoverGroups)
		reload(g.one, failoverGroups)
		first.AwaitAssignment(2)
		second.AwaitAssignment(0)

		// The standby's proxy loses the rule, which its peer still has.
		g.Until("the configs to agree", func() bool { return g.two.Metric("penstock_control_policies_differ") == 0 })
		reload(g.two, "")
		beats := func() float64 { return g.two.Metric("penstock_request_duration_seconds_count", "Heartbeat") }
		before := beats()
		g.Until("more heartbeats", func() bool { return beats() >= before+2 })
		if len(second.Assignment()) > 0 {
			t.Errorf("the standby was given %v", second.Assignment())
		}
	})
}

func TestAConsumerOverHTTPIsAMemberOfAFailoverGroup(t *testing.T) {
	const config = `subscriptions: [{group: "billing-*", type: failover, ack_timeout: 15s}]`
	eachGroupProtocol(t, config, []client.Client{suite.Client(t, client.FranzGo)}, func(t *testing.T, g *governedGroup, c groupClient) {
		one, two := g.user(g.one), g.user(g.two)
		one.refused(http.MethodPost, "/consume", "", http.StatusConflict, "has no topic")
		one.call(http.MethodPut, "/bindings/"+g.topic, "", nil)
		g.put("a", "b", "c", "d")
		batch := one.take(3, "")
		expectMessages(t, batch, "a#1 b#1 c#1")

		standby := g.start(c, g.two)
		g.Until("the standby", func() bool { return len(one.settle("extend", batch...)) == 0 && len(two.describe().Members) == 2 })
		expectMessages(t, two.consume(`{"consumer":"other","timeout":"0s"}`), "")
		two.post("/leave", `{"consumer":"other"}`)
		two.settle("ack", batch[1])
		expectMessages(t, two.take(2, ""), "a#2 c#2")
		one.expectOffsets("0/4+4 0/0+0")
		one.settle("ack", batch[0])
		one.expectOffsets("2/4+2 0/0+0")
		one.refused(http.MethodPost, "/reject", `{"ids":["x"]}`, http.StatusConflict, "no dead letters")
		expectIdle(t, standby)

		// It falls silent, and the next in line goes on from its last acknowledgement.
		g.awaitValues(standby, "c", "d")
		if expired := one.settle("ack", batch[2]); len(expired) != 1 {
			t.Errorf("an acknowledgement after the end of the session was taken")
		}
		g.commit(standby, 4)
		g.put("e")
		g.awaitValues(standby, "c", "d", "e")
		g.commit(standby, 5)
		expectMessages(t, one.consume(`{"timeout":"0s"}`), "")
		standby.Close()
		g.put("f")
		expectMessages(t, one.take(1, `,"ack_later":false`), "f#1")
		two.expectOffsets("6/6+0 0/0+0")
	})
}

func TestAConsumerOverHTTPIsTheOneMemberOfAnExclusiveGroup(t *testing.T) {
	g := newGovernedGroup(t, suite.Begin(t), exclusiveGroups)
	one, two, topics := g.user(g.one), g.user(g.two), fmt.Sprintf(`,"topics":[%q]`, g.topic)
	c := groupClient{Client: suite.Client(t, client.FranzGo), session: endlessSession}
	g.put("a", "b", "c")
	first := one.take(2, topics)
	two.refused(http.MethodPost, "/consume", `{"consumer":"competitor"`+topics+`}`, http.StatusConflict, "is exclusive")
	competitor := g.start(c, g.two)
	g.expectRefused(competitor)
	competitor.Kill()

	two.post("/skip", fmt.Sprintf(`{"topic":%q,"partition":0,"offset":0}`, g.topic))
	if expired := one.settle("ack", first...); len(expired) != 2 {
		t.Errorf("a batch from before the skip was acknowledged")
	}
	second := two.take(2, topics)
	expectMessages(t, second, "b#1 c#1")
	one.settle("ack", second[0])
	one.refused(http.MethodDelete, "/bindings/"+g.topic, "", http.StatusConflict, "have it leave first")
	one.settle("ack", second[1])
	g.remake("x", "y")
	third := one.take(2, topics)
	expectMessages(t, third, "x#1 y#1")
	two.settle("ack", third[0])
	two.post("/leave", "")
	g.awaitValues(g.start(c, g.one), "y")
	two.refused(http.MethodPost, "/consume", "", http.StatusConflict, "is exclusive")
}
