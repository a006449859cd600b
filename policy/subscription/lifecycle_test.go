package subscription

import (
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/testkit"
	"penstock/policy/subscription/internal/membership"
	"penstock/proxy"
)

func quickSweeps(t *timing) { t.sweep = 50 * time.Millisecond }

func TestAMemberKeepsItsPlaceWhenItsProxyDies(t *testing.T) {
	inEach(t, []dialect{classic(), kip848()}, func(t *testing.T, d dialect) {
		kafka, one, two := twoSites(t, exclusive(), quickSweeps)
		three := newSite(t, kafka, exclusive())
		member := d.consumer(t, one.addr, "member").mustJoin()
		two.awaitRecorded(t, member)
		dead, _ := one.log.Self()
		one.node.Cut()
		member.client.Close()
		testkit.Eventually(t, "the proxy is declared dead", func() bool { return !two.log.State().Alive(dead) })

		second := d.consumer(t, two.addr, "second").joinAside()
		two.awaitProbe(t)
		member.connect(three.addr)
		testkit.Eventually(t, "the second gets its answer", func() bool {
			member.expectUndisturbed()
			return len(second) > 0
		})
		expect(t, "the second", <-second, kerr.GroupMaxSizeReached)
	})
}

func TestAMemberKeepsItsPlaceWhenTheCoordinatorMoves(t *testing.T) {
	inEach(t, []dialect{classic(), kip848()}, func(t *testing.T, d dialect) {
		kafka, one, two := twoSites(t, exclusive())
		member := d.consumer(t, one.addr, "member").mustJoin()
		for before := kafka.CoordinatorFor(group); kafka.CoordinatorFor(group) == before; {
			kafka.RehashCoordinators()
		}
		expect(t, "the old coordinator", member.heartbeat(), kerr.NotCoordinator)
		member.connect(one.addr)
		member.expectUndisturbed()
		expect(t, "the second", d.consumer(t, two.addr, "second").join(), kerr.GroupMaxSizeReached)
		member.expectUndisturbed()
	})
}

func TestWithoutTheControlLogOnlyGovernedJoinsAreHeldOff(t *testing.T) {
	inEach(t, []dialect{classic(), kip848()}, func(t *testing.T, d dialect) {
		site := newSite(t, newKafka(t), exclusive())
		member := d.consumer(t, site.addr, "member").mustJoin()
		site.node.Cut()
		testkit.Eventually(t, "the proxy knows that it is cut off", func() bool { return site.log.Ready() != nil })

		governed, ungoverned := d.consumer(t, site.addr, "governed"), d.consumer(t, site.addr, "ungoverned")
		governed.group, ungoverned.group = "billing-eu", "audit"
		expect(t, "a governed join", governed.round(), kerr.CoordinatorLoadInProgress)
		if got := site.joinsCounted(undecided); got != 1 {
			t.Errorf("%v joins were undecided, want 1", got)
		}
		ungoverned.mustJoin()
		member.expectUndisturbed()

		site.node.Mend()
		testkit.Eventually(t, "the join passes", func() bool { return governed.round() == nil })
	})
}

func TestAJoinThatOutlivesItsReservationIsTakenBack(t *testing.T) {
	kafka, one, two := twoSites(t, exclusive(), func(t *timing) { t.reservationLife = 4 * time.Second })
	proceed := make(chan struct{})
	arrived := stallNext(t, kafka, kmsg.ConsumerGroupHeartbeat, proceed)
	late := kip848().consumer(t, one.addr, "late", kgo.RequestTimeoutOverhead(time.Minute)).joinAside()
	<-arrived
	member := kip848().consumer(t, two.addr, "member").mustJoin()
	// The broker is slow over the leave, so the retry comes while it still lists the late member.
	kafka.ControlKey(kmsg.ConsumerGroupHeartbeat.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		if request.(*kmsg.ConsumerGroupHeartbeatRequest).MemberEpoch < joinEpoch {
			kafka.SleepControl(func() { <-time.After(300 * time.Millisecond) })
		}
		return nil, nil, false
	})
	close(proceed)
	expect(t, "the late join's retry", <-late, kerr.GroupMaxSizeReached)
	one.expectMembers(t, member)
	if one.logs.FilterMessageSnippet("too late").Len() != 1 {
		t.Errorf("the log has %v", one.logs.All())
	}
}

func TestMembersFromBeforeTheRuleStayAndKeepOthersOut(t *testing.T) {
	_, one, two := twoSites(t, nil)
	a, b := kip848().consumer(t, one.addr, "a").mustJoin(), kip848().consumer(t, two.addr, "b").mustJoin()
	if (joinInterceptor{one.manager}).Wants(kmsg.ConsumerGroupHeartbeat) != proxy.Ignore {
		t.Error("heartbeats are watched with no rule")
	}
	one.catalog.Configure(exclusive())
	two.catalog.Configure(exclusive())
	expect(t, "a's heartbeat", a.heartbeat(), nil)
	two.awaitRecorded(t, a)
	expect(t, "b's heartbeat", b.heartbeat(), nil)
	one.awaitRecorded(t, a, b)
	testkit.Eventually(t, "a warning", func() bool { return one.logs.FilterMessageSnippet("has several members").Len() == 1 })
	one.expectMembers(t, a.mustJoin(), b)

	c := kip848().consumer(t, one.addr, "c")
	expect(t, "with two in", c.join(), kerr.GroupMaxSizeReached)
	a.leave()
	expect(t, "with one in", c.join(), kerr.GroupMaxSizeReached)
	b.leave()
	one.expectMembers(t, c.mustJoin())
}

func TestAMemberThatCameDirectKeepsOthersOut(t *testing.T) {
	inEach(t, []dialect{classic(), kip848()}, func(t *testing.T, d dialect) {
		kafka := newKafka(t)
		site := newSite(t, kafka, exclusive())
		direct := d.consumer(t, kafka.ListenAddrs()[0], "direct").mustJoin()
		expect(t, "through the proxy", d.consumer(t, site.addr, "proxied").join(), kerr.GroupMaxSizeReached)
		direct.expectUndisturbed()
	})
}

func TestRemovingTheRuleFreesAHeldJoinAndTheState(t *testing.T) {
	site := newSite(t, newKafka(t), exclusive(), quickSweeps)
	crashed := kip848().consumer(t, site.addr, "crashed").mustJoin()
	crashed.crash(site)
	held := kip848().consumer(t, site.addr, "held")
	joined := held.joinAside()
	site.awaitProbe(t)
	site.catalog.Configure(nil)
	expect(t, "the held join", <-joined, nil)
	site.expectMembers(t, crashed, held)
	site.awaitRecorded(t)
}

func TestAnUnenforcedRuleOnlyReports(t *testing.T) {
	config := exclusive()
	config[0].Enforce = new(false)
	_, one, two := twoSites(t, config)
	first := kip848().consumer(t, one.addr, "first").mustJoin()
	two.awaitRecorded(t, first)
	second := kip848().consumer(t, two.addr, "second")
	expect(t, "the second", second.round(), nil)
	one.expectMembers(t, first, second)
	testkit.Eventually(t, "the second is reported", func() bool {
		return two.joinsCounted(wouldRefuse) == 1 && two.logs.FilterMessageSnippet("would refuse").Len() == 1
	})
	if got := one.joinsCounted(wouldRefuse) + two.joinsCounted(refused); got != 0 {
		t.Errorf("%v other refusals were counted", got)
	}
}

func TestMembersThatGoWithoutAWordAreSweptUp(t *testing.T) {
	kafka, one, two := twoSites(t, exclusive(), quickSweeps)
	for _, proxyGoesToo := range []bool{false, true} {
		member := classic().consumer(t, one.addr, "member").mustJoin()
		member.crash(one)
		two.awaitRecorded(t, member)
		if proxyGoesToo {
			one.node.Stop()
		}
		member.expire(kafka)
		two.awaitRecorded(t)
	}
}

func TestStoppingEndsHeldJoinsAndLeavesTheMemberItsPlace(t *testing.T) {
	kafka, one, two := twoSites(t, exclusive())
	member := classic().consumer(t, one.addr, "member").mustJoin()
	member.crash(one)
	held := make(chan error, 1)
	restart := classic().consumer(t, one.addr, "restart")
	go func() { held <- restart.round() }()
	two.awaitProbe(t)
	one.drain()
	expect(t, "the held join", <-held, kerr.CoordinatorLoadInProgress)
	one.node.Stop()
	if waiting := testutil.ToFloat64(one.metrics.held); waiting != 0 {
		t.Errorf("%v joins still wait", waiting)
	}

	next := newSite(t, kafka, exclusive())
	member.connect(next.addr)
	member.expectUndisturbed()
	self, _ := next.log.Self()
	two.awaitRecord(t, "the member moves", func(g membership.Group) bool { return len(g) == 1 && g[0].Proxy == string(self) })
}
