package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"penstock/e2e/client"
	"penstock/e2e/harness"
	"penstock/internal/wake"
)

const (
	exclusiveGroups = `subscriptions: [{group: "billing-*", type: exclusive}]`
	// A consumer that waited for such a session to expire would fail its test.
	endlessSession = client.Patience + 10*time.Second
	briefSession   = 8 * time.Second
)

// governedGroup is a group, its topic of two partitions, and two proxies.
type governedGroup struct {
	*harness.Scenario
	t           *testing.T
	name, topic string
	one, two    *harness.Proxy
	direct      *kgo.Client
}

func newGovernedGroup(t *testing.T, s *harness.Scenario, config string) *governedGroup {
	t.Helper()
	return &governedGroup{
		Scenario: s, t: t, name: s.Name("billing"), topic: s.Topic("invoices", 2), direct: s.Franz(s.Direct),
		one: s.StartProxy(config), two: s.StartProxy(config),
	}
}

// eachGroupProtocol runs a test on the classic protocol for each client, and on KIP-848 for those that have it.
func eachGroupProtocol(t *testing.T, config string, clients []client.Client, test func(*testing.T, *governedGroup, groupClient)) {
	eachGroupClient(t, clients, func(t *testing.T, s *harness.Scenario, c groupClient) { test(t, newGovernedGroup(t, s, config), c) })
}

func eachGroupClient(t *testing.T, clients []client.Client, test func(*testing.T, *harness.Scenario, groupClient)) {
	t.Parallel()
	for _, c := range clients {
		for name, protocol := range map[string]client.Protocol{"classic": client.DefaultProtocol, "kip848": client.KIP848Protocol} {
			if protocol == client.KIP848Protocol && !c.Has(client.KIP848) {
				continue
			}
			t.Run(c.Name+"/"+name, func(t *testing.T) {
				test(t, suite.Begin(t), groupClient{Client: c, protocol: protocol, session: endlessSession})
			})
		}
	}
}

type groupClient struct {
	client.Client
	protocol client.Protocol
	session  time.Duration
	instance string
}

// start leaves the client id at its default, so that nothing tells two consumers apart but their behaviour.
func (g *governedGroup) start(c groupClient, through *harness.Proxy) *client.Consumer {
	g.t.Helper()
	return c.Consumer(g.t, client.ConsumerConfig{
		Conn: through.Conn(), Group: g.name, Topics: []string{g.topic},
		Protocol: c.protocol, SessionTimeout: c.session, InstanceID: c.instance,
	})
}

// shortenSession returns c with a brief session, which on KIP-848 is a setting of the group.
func (g *governedGroup) shortenSession(c groupClient) groupClient {
	g.t.Helper()
	c.session = briefSession
	if c.protocol == client.KIP848Protocol {
		request := kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: g.name,
			Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{
				{Name: "consumer.session.timeout.ms", Value: new(fmt.Sprint(briefSession.Milliseconds()))},
			},
		}}}
		reply, err := request.RequestWith(g.Context(), g.direct)
		harness.Must(g.t, err)
		harness.Must(g.t, kerr.ErrorForCode(reply.Resources[0].ErrorCode))
	}
	return c
}

// expectSoleReader checks that a consumer gets both partitions and a new record, with no error.
func (g *governedGroup) expectSoleReader(c *client.Consumer, value string) {
	g.t.Helper()
	c.AwaitAssignment(2)
	harness.Must(g.t, g.direct.ProduceSync(g.Context(), &kgo.Record{Topic: g.topic, Value: []byte(value)}).FirstErr())
	g.Until("the record "+value, func() bool { return slices.Contains(client.Values(c.Records()), value) })
	if errs := c.Errors(); len(errs) > 0 {
		g.t.Fatalf("the consumer of %q saw %v", value, errs)
	}
}

func (g *governedGroup) expectRefused(c *client.Consumer) {
	g.t.Helper()
	refusal := c.AwaitError(0)
	// On KIP-848, librdkafka wraps the code in a fatal error of its own.
	if refusal.Code != kerr.GroupMaxSizeReached.Code && !strings.Contains(refusal.Text, "group has reached maximum size") {
		g.t.Fatalf("got %v, want GROUP_MAX_SIZE_REACHED", refusal)
	}
	if len(c.Assignment()) > 0 || len(c.Records()) > 0 {
		g.t.Fatalf("the refused consumer got %v and %v", c.Assignment(), c.Records())
	}
}

func groupJoins(p *harness.Proxy, outcome string) float64 {
	return p.Metric("penstock_subscription_joins_total", `outcome="`+outcome+`"`)
}

func TestExclusiveGroupHasOneMemberAtATime(t *testing.T) {
	eachGroupProtocol(t, exclusiveGroups, suite.Clients(client.Any), func(t *testing.T, g *governedGroup, c groupClient) {
		first := g.start(c, g.one)
		g.expectSoleReader(first, "before the second")
		rebalances, joins := len(first.Rebalances()), groupJoins(g.one, "admitted")

		second := g.start(c, g.two)
		g.expectRefused(second)
		g.two.AwaitLog("refused a second member")
		second.Close()
		if c.protocol != client.KIP848Protocol {
			described, err := g.Admin.DescribeGroups(g.Context(), g.name)
			if group := described[g.name]; err != nil || group.State != "Stable" || len(group.Members) != 1 {
				t.Fatalf("after the second closed, the group is %s with %d members (%v)", group.State, len(group.Members), err)
			}
		}
		g.expectSoleReader(first, "after the second")
		if now := first.Rebalances(); len(now) != rebalances || groupJoins(g.one, "admitted") != joins {
			t.Fatalf("the first member rebalanced: %v", now)
		}

		first.Close()
		c = g.shortenSession(c)
		deferred := groupJoins(g.two, "deferred")
		next := g.start(c, g.two)
		g.expectSoleReader(next, "after a clean leave")
		if groupJoins(g.two, "deferred") > deferred {
			t.Error("the next member had to wait after a clean leave")
		}

		next.Kill()
		g.expectSoleReader(g.start(c, g.one), "after a crash")
	})
}

func TestExclusiveGroupLetsAStaticMemberRestart(t *testing.T) {
	eachGroupProtocol(t, exclusiveGroups, suite.Sample(t, client.StaticMembership), func(_ *testing.T, g *governedGroup, c groupClient) {
		c.instance = "worker"
		old := g.start(c, g.one)
		g.expectSoleReader(old, "before the restart")
		old.Close()
		if c.protocol == client.KIP848Protocol {
			c = g.shortenSession(c)
		}
		restart := g.start(c, g.two)
		g.expectSoleReader(restart, "after a restart")

		stranger := c
		stranger.instance = "stranger"
		refused := g.start(stranger, g.one)
		g.expectRefused(refused)
		refused.Kill()

		restart.Kill()
		g.expectSoleReader(g.start(c, g.one), "after a crash")
	})
}

func TestExclusiveGroupAdmitsOneOfARaceAndKeepsItThroughProxyRestarts(t *testing.T) {
	franz := []client.Client{suite.Client(t, client.FranzGo)}
	eachGroupProtocol(t, exclusiveGroups, franz, func(t *testing.T, g *governedGroup, c groupClient) {
		winner, loser := g.start(c, g.one), g.start(c, g.two)
		g.Until("one of the two to get in", func() bool { return len(winner.Assignment())+len(loser.Assignment()) > 0 })
		if len(winner.Assignment()) == 0 {
			winner, loser, g.one, g.two = loser, winner, g.two, g.one
		}
		g.expectRefused(loser)
		loser.Close()
		members := g.memberIDs()

		// A competitor of the other protocol comes while the member cannot answer.
		c.protocol = map[client.Protocol]client.Protocol{
			client.DefaultProtocol: client.KIP848Protocol, client.KIP848Protocol: client.DefaultProtocol,
		}[c.protocol]
		for _, stop := range []func(){g.one.Kill, g.one.Stop} {
			stop()
			competitor := g.start(c, g.two)
			g.Until("the competitor to wait", func() bool { return g.two.Metric("penstock_subscription_joins_waiting") > 0 })
			g.one.Start()
			g.expectRefused(competitor)
			competitor.Close()
			winner.AwaitAssignment(2)
			if now := g.memberIDs(); len(now) != 1 || !slices.Equal(now, members) {
				t.Fatalf("the members went from %v to %v", members, now)
			}
		}
	})
}

func (g *governedGroup) memberIDs() (ids []string) {
	g.t.Helper()
	modern, err := g.Admin.DescribeConsumerGroups(g.Context(), g.name)
	harness.Must(g.t, err)
	for _, member := range modern[g.name].Members {
		ids = append(ids, member.MemberID)
	}
	classic, err := g.Admin.DescribeGroups(g.Context(), g.name)
	harness.Must(g.t, err)
	for _, member := range classic[g.name].Members {
		ids = append(ids, member.MemberID)
	}
	return ids
}

// These versions add a member in one request, under an id that the broker makes.
func TestExclusiveGroupAdmitsOneOfARaceOnOldVersions(t *testing.T) {
	g := newGovernedGroup(t, suite.Begin(t), exclusiveGroups)
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.JoinGroup.Int16(), 3)
	versions.SetMaxKeyVersion(kmsg.ConsumerGroupHeartbeat.Int16(), 0)
	ctx := g.Context()
	joinClassic := func(franz *kgo.Client, group string) error {
		request := kmsg.JoinGroupRequest{
			Group: group, ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range"}},
			SessionTimeoutMillis: 60_000, RebalanceTimeoutMillis: 60_000,
		}
		reply, err := request.RequestWith(ctx, franz)
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(reply.ErrorCode)
	}
	joinKIP848 := func(franz *kgo.Client, group string) error {
		request := kmsg.ConsumerGroupHeartbeatRequest{
			Group: group, RebalanceTimeoutMillis: 60_000, SubscribedTopicNames: []string{g.topic},
			Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
		}
		// As with real clients, the winner keeps up its heartbeats, and the others retry while a slow one looks silent.
		reply, err := request.RequestWith(ctx, franz)
		for err == nil && reply.ErrorCode == kerr.CoordinatorLoadInProgress.Code && wake.Pause(ctx, 100*time.Millisecond) {
			reply, err = request.RequestWith(ctx, franz)
		}
		if err != nil {
			return err
		}
		if reply.ErrorCode == 0 {
			beat := kmsg.NewPtrConsumerGroupHeartbeatRequest()
			beat.Group, beat.MemberID, beat.MemberEpoch = group, *reply.MemberID, reply.MemberEpoch
			go func() {
				for wake.Pause(ctx, 200*time.Millisecond) {
					if next, err := beat.RequestWith(ctx, franz); err == nil && next.ErrorCode == 0 {
						beat.MemberEpoch = next.MemberEpoch
					}
				}
			}()
		}
		return kerr.ErrorForCode(reply.ErrorCode)
	}
	for round := range 4 {
		g.name = g.Name(fmt.Sprint("billing-", round))
		results := make(chan error, 4)
		for i := range cap(results) {
			franz := g.Franz([]*harness.Proxy{g.one, g.two}[i%2].Conn(), kgo.MaxVersions(versions))
			join, group := []func(*kgo.Client, string) error{joinClassic, joinKIP848}[round%2], g.name
			go func() { results <- join(franz, group) }()
		}
		var refusals int
		for range cap(results) {
			if err := <-results; errors.Is(err, kerr.GroupMaxSizeReached) {
				refusals++
			} else {
				harness.Must(t, err)
			}
		}
		if members := g.memberIDs(); refusals != cap(results)-1 || len(members) != 1 {
			t.Fatalf("round %d: %d refusals, and the members %v", round, refusals, members)
		}
	}
}

func TestExclusiveGroupGoesFromWatchedToEnforcedByReload(t *testing.T) {
	eachGroupProtocol(t, exclusiveGroups, []client.Client{suite.Client(t, client.FranzGo)}, func(t *testing.T, g *governedGroup, c groupClient) {
		reload := func(config string) {
			for _, p := range []*harness.Proxy{g.one, g.two} {
				before := strings.Count(p.Logs(), "config reloaded")
				p.Configure(config)
				p.Signal(syscall.SIGHUP)
				g.Until("the reload", func() bool { return strings.Count(p.Logs(), "config reloaded") > before })
			}
		}
		reload(`subscriptions: [{group: "billing-*", enforce: false}]`)
		first := g.start(c, g.one)
		first.AwaitAssignment(2)
		second := g.start(c, g.two)
		second.AwaitAssignment(1)
		g.two.AwaitLog("would refuse a second member")

		reload(exclusiveGroups)
		third := g.start(c, g.one)
		g.expectRefused(third)
		third.Close()
		if members := g.memberIDs(); len(members) != 2 {
			t.Fatalf("the members are %v, want the two from before", members)
		}
		first.Close()
		g.expectSoleReader(second, "after the first left")
	})
}
