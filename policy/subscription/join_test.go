package subscription

import (
	"errors"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"penstock/internal/groups"
	"penstock/internal/testkit"
	"penstock/policy/subscription/internal/membership"
)

func TestASecondMemberIsRefusedUntilTheFirstLeaves(t *testing.T) {
	inEach(t, dialects(), func(t *testing.T, d dialect) {
		_, one, two := twoSites(t, exclusive())
		first, second := d.consumer(t, one.addr, "first").mustJoin(), d.consumer(t, two.addr, "second")
		id := second.id
		for range 3 {
			expect(t, "the second", second.join(), kerr.GroupMaxSizeReached)
		}
		if second.id != id {
			t.Errorf("the broker gave the refused consumer the id %q, and now awaits it in every rebalance", second.id)
		}
		first.expectUndisturbed()
		one.expectMembers(t, first)

		lines := two.logs.FilterMessage("refused a second member of an exclusive group").All()
		if len(lines) != 1 || two.joinsCounted(refused) != 3 || one.joinsCounted(admitted) != 1 {
			t.Fatalf("%d log lines, %v refusals and %v admissions; want 1, 3 and 1", len(lines), two.joinsCounted(refused), one.joinsCounted(admitted))
		}
		for field, want := range map[string]string{"member": "first", "consumer": "second"} {
			if got := lines[0].ContextMap()[field].(map[string]any); got["client_id"] != want || got["address"] != "127.0.0.1" {
				t.Errorf("the log's %s is %v, want %s", field, got, want)
			}
		}

		first.leave()
		second.mustJoin()
		one.expectMembers(t, second)
		second.leave()
		one.awaitRecorded(t)
	})
}

func TestOfRacingConsumersExactlyOneGetsIn(t *testing.T) {
	inEach(t, dialects(), func(t *testing.T, d dialect) {
		_, one, two := twoSites(t, exclusive())
		for range 3 {
			racers := []*consumer{d.consumer(t, one.addr, "a"), d.consumer(t, two.addr, "b"), d.consumer(t, two.addr, "c")}
			results := []<-chan error{racers[0].joinAside(), racers[1].joinAside(), racers[2].joinAside()}
			var winners []*consumer
			for i, result := range results {
				if err := <-result; err == nil {
					winners = append(winners, racers[i])
				} else {
					expect(t, "a loser", err, kerr.GroupMaxSizeReached)
				}
			}
			if len(winners) != 1 {
				t.Fatalf("%d got in", len(winners))
			}
			one.expectMembers(t, winners[0])
			winners[0].expectUndisturbed()
			winners[0].leave()
		}
	})
}

func TestAMemberOfOneProtocolExcludesTheOther(t *testing.T) {
	other := map[dialect]dialect{classic(): kip848(), kip848(): classic()}
	inEach(t, []dialect{classic(), kip848()}, func(t *testing.T, d dialect) {
		_, one, two := twoSites(t, exclusive())
		first := d.consumer(t, one.addr, "first").mustJoin()
		expect(t, "the second", other[d].consumer(t, two.addr, "second").join(), kerr.GroupMaxSizeReached)
		first.expectUndisturbed()
	})
}

func TestARestartWaitsUntilTheBrokerDropsTheCrashedMember(t *testing.T) {
	inEach(t, dialects(), func(t *testing.T, d dialect) {
		kafka, one, two := twoSites(t, exclusive())
		crashed := d.consumer(t, one.addr, "worker").mustJoin()
		crashed.crash(one)
		restart := d.consumer(t, two.addr, "worker")
		joined := restart.joinAside()
		if replacesAtOnce := d.static && d.key == kmsg.JoinGroup; !replacesAtOnce {
			two.awaitProbe(t)
			two.expectMembers(t, crashed)
			crashed.expire(kafka)
		}
		expect(t, "the restart", <-joined, nil)
		two.expectMembers(t, restart)
		one.awaitRecorded(t, restart)
	})
}

func TestAStaticMemberThatStepsOutIsSucceededOnlyByItsInstance(t *testing.T) {
	_, one, two := twoSites(t, exclusive())
	d := kip848()
	d.static = true
	old := d.consumer(t, one.addr, "worker").mustJoin()
	expect(t, "stepping out", old.consumerHeartbeat(groups.StaticLeaveEpoch), nil)
	stranger := d.consumer(t, two.addr, "stranger").joinAside()
	two.awaitProbe(t)
	successor := d.consumer(t, one.addr, "worker").mustJoin()
	expect(t, "another instance", <-stranger, kerr.GroupMaxSizeReached)
	one.expectMembers(t, successor)
}

func TestAMemberMayJoinAgain(t *testing.T) {
	inEach(t, dialects(), func(t *testing.T, d dialect) {
		_, one, two := twoSites(t, exclusive())
		member := d.consumer(t, one.addr, "member").mustJoin().mustJoin()
		one.awaitRecorded(t, member)
		member.connect(two.addr)
		one.expectMembers(t, member.mustJoin())
	})
}

func TestAFencedMemberIsNotRefusedBecauseOfItsFormerSelf(t *testing.T) {
	inEach(t, []dialect{classic(), {"KIP-848 v0", kmsg.ConsumerGroupHeartbeat, 0, false}}, func(t *testing.T, d dialect) {
		kafka, one, _ := twoSites(t, exclusive())
		member := d.consumer(t, one.addr, "member").mustJoin()
		member.expectUndisturbed()
		one.awaitRecorded(t, member)
		former := *member
		member.epoch += 5
		if err := member.heartbeat(); !memberRejected(err) {
			t.Fatalf("a wrong epoch got %v", err)
		}
		member.id = ""
		joined := member.joinAside()
		one.awaitProbe(t)
		former.expire(kafka)
		expect(t, "under a new id", <-joined, nil)
		one.expectMembers(t, member)
	})
}

func TestAnExpiredMemberCannotReturnOverItsSuccessor(t *testing.T) {
	inEach(t, dialects(), func(t *testing.T, d dialect) {
		kafka, one, two := twoSites(t, exclusive())
		expired := d.consumer(t, one.addr, "expired").mustJoin()
		one.awaitRecorded(t, expired)
		expired.expire(kafka)
		successor := d.consumer(t, two.addr, "successor").mustJoin()
		expect(t, "the expired member", expired.join(), kerr.GroupMaxSizeReached)
		successor.expectUndisturbed()
	})
}

func TestAWaitEndsBeforeTheClientGivesUp(t *testing.T) {
	inEach(t, []dialect{classic(), kip848()}, func(t *testing.T, d dialect) {
		_, one, two := twoSites(t, exclusive())
		d.consumer(t, one.addr, "crashed").mustJoin().crash(one)
		restart := d.consumer(t, two.addr, "restart")
		restart.rebalanceMillis = 1
		expect(t, "the held join", restart.round(), kerr.CoordinatorLoadInProgress)
		if got := two.joinsCounted(deferred); got != 1 {
			t.Errorf("%v joins were deferred, want 1", got)
		}
	})
}

func TestAJoinThatGoesNoFurtherGivesThePlaceBack(t *testing.T) {
	_, one, two := twoSites(t, exclusive())
	quitter := classic().consumer(t, one.addr, "quitter")
	expect(t, "the first round", quitter.round(), kerr.MemberIDRequired)
	one.awaitRecord(t, "a reservation is held between the rounds", func(g membership.Group) bool { return len(g) == 1 })
	quitter.client.Close()
	one.awaitRecorded(t)

	mistaken := classic().consumer(t, one.addr, "mistaken")
	mistaken.id = "made-up"
	expect(t, "an unknown id", mistaken.round(), kerr.UnknownMemberID)
	one.awaitRecorded(t)
	two.expectMembers(t, classic().consumer(t, two.addr, "next").mustJoin())
}

func TestOtherGroupsAndProtocolTypesPass(t *testing.T) {
	_, one, two := twoSites(t, exclusive())
	for _, name := range []string{"a", "b"} {
		ungoverned := kip848().consumer(t, one.addr, name)
		ungoverned.group = "audit"
		ungoverned.mustJoin().expectUndisturbed()
	}

	first, second := classic().consumer(t, one.addr, "first"), classic().consumer(t, two.addr, "second")
	first.protocolID, second.protocolID = "connect", "connect"
	first.mustJoin().expectUndisturbed()
	joined := second.joinAside()
	testkit.Eventually(t, "the first is told to rebalance", func() bool { return errors.Is(first.heartbeat(), kerr.RebalanceInProgress) })
	first.mustJoin()
	expect(t, "a second worker", <-joined, nil)
	testkit.Eventually(t, "the worker is not counted as a member", func() bool { return first.heartbeat() == nil && one.presence.Count() == 0 })
	one.awaitRecorded(t)
}

func TestBrokersWithoutKIP848AreServed(t *testing.T) {
	site := newSite(t, newKafka(t, kfake.MaxVersions(kversion.V3_6_0())), exclusive())
	classic().consumer(t, site.addr, "first").mustJoin()
	expect(t, "the second", classic().consumer(t, site.addr, "second").join(), kerr.GroupMaxSizeReached)
}

func TestACrashIsSeenWhileTheBrokerStillOwesAReply(t *testing.T) {
	kafka, one, two := twoSites(t, exclusive())
	crashed := kip848().consumer(t, one.addr, "worker").mustJoin()
	one.awaitRecorded(t, crashed)
	arrived := stallNext(t, kafka, kmsg.ConsumerGroupHeartbeat, nil)
	last := make(chan error, 1)
	go func() { last <- crashed.heartbeat() }()
	<-arrived
	crashed.client.Close()
	if <-last == nil {
		t.Fatal("the stalled heartbeat was answered")
	}
	testkit.Eventually(t, "the member stops counting as alive", func() bool { return !one.presence.Alive(group, crashed.id) })
	if one.presence.Count() != 1 {
		t.Fatal("the session has closed already, so this proves nothing")
	}
	joined := kip848().consumer(t, two.addr, "worker").joinAside()
	two.awaitProbe(t)
	crashed.expire(kafka)
	expect(t, "the restart", <-joined, nil)
}

func TestAConsumerThatStopsWhileItWaitsTakesNoPlace(t *testing.T) {
	kafka, one, two := twoSites(t, exclusive())
	crashed := classic().consumer(t, one.addr, "crashed").mustJoin()
	crashed.crash(one)
	impatient := dialect{"classic v2", kmsg.JoinGroup, 2, false}.consumer(t, two.addr, "impatient")
	impatient.rebalanceMillis = 300_000
	gaveUp := impatient.joinAside()
	two.awaitProbe(t)
	impatient.client.Close()
	if <-gaveUp == nil {
		t.Fatal("it got in beside the crashed member")
	}
	testkit.Eventually(t, "the join is dropped", func() bool { return testutil.ToFloat64(two.metrics.held) == 0 })
	crashed.expire(kafka)
	two.expectMembers(t, classic().consumer(t, two.addr, "next").mustJoin())
}
