package lease

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/internal/testkit"
)

func TestClaimsGiveEachOfSeveralLookalikesAPartitionAndRefuseOneMore(t *testing.T) {
	r := newClaimRig(t, ruleConfig{}, short)
	lookalikes := []*producer{r.a.plain("copy"), r.b.plain("copy"), r.a.plain("copy")}
	for _, p := range lookalikes {
		p.send(claimed(0, "first"))
		p.send(claimed(0, "second"))
	}
	for _, p := range lookalikes {
		p.expect(accepted)
		p.expect(accepted)
	}
	for partition := range int32(3) {
		r.expectLog(ledger, partition, "first", "second")
	}
	extra := r.b.plain("copy")
	if message := extra.write(claimed(0, "refused"), refused); !strings.Contains(message, "all 3 partitions of ledger are leased") {
		t.Errorf("the refusal reads %q", message)
	}
	r.a.plain("direct").write(at(0, "refused"), refused)
	lookalikes[0].close()
	r.b.awaitLeases("copy:held", "copy:held")
	extra.write(claimed(0, "third"), accepted)
	r.expectLog(claimTopic, 0)
	if lines := r.b.logs.FilterMessage("claim refused").Len(); lines != 1 {
		t.Errorf("%d lines tell of the refusal, want 1", lines)
	}
}

func TestAClaimSurvivesAnotherProxyAndLeaderMovesWithoutDuplicates(t *testing.T) {
	for _, version := range []int16{3, 9, 13} {
		t.Run(fmt.Sprint("v", version), func(t *testing.T) {
			r := newClaimRig(t, ruleConfig{}, long)
			p := r.a.idempotent("ann")
			p.version = version
			p.write(claimed(0, "a"), accepted)
			r.moveTarget(0)
			p.write(claimed(1, "b"), accepted)
			p.close()
			r.move(claimTopic, 0, 1)
			p = p.through(r.b, 1)
			p.write(claimed(1, "b"), accepted)
			p.write(claimed(2, "c"), accepted)
			r.expectLog(ledger, r.b.awaitLeases("ann:held")[0].Partition, "a", "b", "c")
		})
	}
}

func TestAPlainClaimWriterKeepsItsPartitionThroughAReconnectAndANewClaimLeader(t *testing.T) {
	r := newClaimRig(t, ruleConfig{}, long)
	p := r.a.plain("ann")
	p.write(claimed(0, "a"), accepted)
	p.close()
	p = p.through(r.b, 0)
	p.write(claimed(0, "b"), accepted)
	r.move(claimTopic, 0, 1)
	p.through(r.b, 1).write(claimed(0, "c"), accepted)
	p.write(claimed(0, "stale"), kerr.NotLeaderForPartition.Code)
	r.expectLog(ledger, r.b.awaitLeases("ann:held")[0].Partition, "a", "b", "c")
}

func TestALookalikeAtAFormerClaimLeaderDoesNotTakeItsPartitionBack(t *testing.T) {
	r := newClaimRig(t, ruleConfig{}, long)
	stale := r.a.plain("copy")
	stale.write(claimed(0, "a"), accepted)
	first := r.a.partitionOf("copy")
	r.move(claimTopic, 0, 1)
	moved := stale.through(r.a, 1)
	moved.write(claimed(0, "b"), accepted)
	stale.acks = 0 // so it never hears of the new leader
	stale.send(claimed(0, "elsewhere"))
	r.a.awaitLeases("copy:held", "copy:held")
	moved.write(claimed(0, "c"), accepted)
	r.expectLog(ledger, first, "a", "b", "c")
}

func TestAReloadCanPointAClaimTopicElsewhereOrDropIt(t *testing.T) {
	r := newClaimRig(t, ruleConfig{}, long)
	r.b.Stop()
	p := r.a.plain("ann")
	p.write(claimed(0, "a"), accepted)
	first := r.a.partitionOf("ann")
	r.a.reload(ruleList{{Topic: open, ClaimTopic: claimTopic}})
	p.write(claimed(0, "b"), accepted)
	r.expectLog(ledger, first, "a")
	r.expectLog(open, r.a.awaitLeases("ann:held")[0].Partition, "b")
	r.a.reload(ruleList{{Topic: open}})
	p.write(claimed(0, "too large for the claim topic"), kerr.MessageTooLarge.Code)
}

func TestClaimedWritesWithoutAcksAllLandThoughTheClientLeaves(t *testing.T) {
	r := newClaimRig(t, ruleConfig{}, long)
	p := r.a.plain("ann")
	p.acks = 0
	var want []string
	for i := range 50 {
		want = append(want, fmt.Sprint(i))
		p.send(claimed(0, want[i]), batch{open, 0, 0, want[i]})
	}
	p.close()
	r.expectLog(ledger, r.a.awaitLeases("ann:grace")[0].Partition, want...)
	testkit.Eventually(t, "the other topic's records", func() bool { return r.kafka.PartitionInfo(open, 0).HighWatermark == 50 })
	r.expectLog(open, 0, want...)
}

func TestAFailedClaimedWriteHoldsBackItsRequestAndThoseBehindIt(t *testing.T) {
	r := newClaimRig(t, ruleConfig{}, long)
	p := r.a.idempotent("ann")
	r.failWrites(1, retry)
	p.send(batch{open, 0, 0, "x"}, claimed(0, "a"))
	p.send(batch{open, 0, 1, "y"})
	p.send(claimed(1, "b"))
	p.expect(retry, retry)
	p.expect(retry)
	p.expect(retry)
	r.expectLog(open, 0)
	p.send(batch{open, 0, 0, "x"}, claimed(0, "a"))
	p.send(claimed(1, "b"), batch{open, 0, 1, "y"})
	p.expect(accepted, accepted)
	p.expect(accepted, accepted)
	r.expectLog(open, 0, "x", "y")
	r.expectLog(ledger, r.a.partitionOf("ann"), "a", "b")
}

func TestARefusedClaimIsNotOvertakenWhenAPartitionComesFree(t *testing.T) {
	r := newClaimRig(t, ruleConfig{}, short)
	holders := r.fill()
	p := r.b.idempotent("ann")
	p.send(batch{open, 0, 0, "x"}, claimed(0, "a"))
	p.expect(refused, retry)
	holders[0].close()
	testkit.Eventually(t, "a free partition", func() bool { leases, _ := r.b.List(); return len(leases) == 2 })
	p.write(claimed(1, "b"), retry)
	p.write(batch{open, 0, 1, "y"}, retry)
	p.through(r.a, 0).write(claimed(1, "b"), retry)
	p.write(claimed(0, "a"), accepted)
	p.write(claimed(1, "b"), accepted)
	r.expectLog(ledger, r.b.partitionOf("ann"), "holder0", "a", "b")
	r.expectLog(open, 0)
}

func TestAClaimIsNotWrittenIfAnotherLeaseRefusesItsRequest(t *testing.T) {
	r := newClaimRig(t, ruleConfig{}, long)
	r.a.plain("direct").through(r.a, 1).write(at(0, "direct"), accepted)
	p := r.b.idempotent("ann")
	p.send(claimed(0, "a"), at(0, "refused"))
	p.expect(refused, retry)
	r.expectLog(ledger, r.b.partitionOf("ann"))
}

func TestAClaimWriterCannotAlsoWriteStraightToItsPartition(t *testing.T) {
	r := newClaimRig(t, ruleConfig{}, long)
	p := r.a.idempotent("ann")
	p.write(claimed(0, "a"), accepted)
	straight := batch{ledger, r.a.partitionOf("ann"), 0, "would pass for a duplicate"}
	p.write(straight, refused)
	p.through(r.b, 1).write(straight, refused)
}

func TestClaimWritersWaitInTheOrderInWhichTheyCame(t *testing.T) {
	r := newClaimRig(t, ruleConfig{Mode: "wait"}, short)
	holders := r.fill()
	quitter, first, second := r.a.idempotent("quitter"), r.b.idempotent("first"), r.a.idempotent("second")
	for i, p := range []*producer{quitter, first, second} {
		p.timeout = time.Millisecond
		p.write(claimed(0, p.name), retry)
		r.a.awaitClaimLine(i + 1)
	}
	quitter.close()
	r.a.awaitClaimLine(2)
	holders[1].close()
	testkit.Eventually(t, "a free partition", func() bool { leases, _ := r.a.List(); return len(leases) == 2 })
	second.write(claimed(0, "second"), retry)
	first.timeout, second.timeout = testkit.Patience, testkit.Patience
	first.write(claimed(0, "first"), accepted)
	second.send(claimed(0, "second"))
	first.close()
	second.expect(accepted)
	r.expectLog(ledger, r.a.partitionOf("second"), "holder1", "first", "second")
	r.a.awaitClaimLine(0)
}

func TestARevokedClaimWriterIsRefusedAndNotMoved(t *testing.T) {
	r := newClaimRig(t, ruleConfig{}, long)
	for _, p := range []*producer{r.a.idempotent("ann"), r.a.plain("bob")} {
		p.write(claimed(0, "a"), accepted)
		if _, err := r.a.Revoke(testkit.Context(t), ledger, r.a.partitionOf(p.name), "test"); err != nil {
			t.Fatal(err)
		}
		if message := p.write(claimed(1, "b"), refused); !strings.Contains(message, "was revoked") {
			t.Errorf("%s was told %q", p.name, message)
		}
		r.a.awaitNoHolder()
	}
}

func TestADrainReleasesAWaitingClaimWriter(t *testing.T) {
	r := newClaimRig(t, ruleConfig{Mode: "wait"}, long)
	r.fill()
	p := r.b.plain("ann")
	p.send(claimed(0, "a"))
	r.b.awaitClaimLine(1)
	r.b.Drain()
	p.expect(retry)
}

func TestAProxyWithoutTheClaimRuleFailsClosedUntilItsReload(t *testing.T) {
	r := newClaimRig(t, ruleConfig{}, long)
	behind := r.serve(ruleList{{Topic: "led*"}})
	p := behind.idempotent("ann")
	p.write(claimed(0, "a"), retry)
	if code := p.addToTransaction(claimTopic); code != kerr.CoordinatorLoadInProgress.Code {
		t.Errorf("AddPartitionsToTxn got code %d", code)
	}
	for _, n := range []*node{r.a, behind} {
		admin, ctx := kadm.NewClient(testkit.Client(t, []string{n.address})), testkit.Context(t)
		deleted, _ := admin.DeleteTopics(ctx, claimTopic)
		grown, _ := admin.UpdatePartitions(ctx, 2, claimTopic)
		altered, _ := admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: "retention.ms", Value: new("1")}}, claimTopic)
		for _, err := range []error{deleted.Error(), grown.Error(), altered[0].Err} {
			if !errors.Is(err, kerr.PolicyViolation) {
				t.Errorf("a change to the claim topic got %v", err)
			}
		}
	}
	behind.reload(slices.Clone(r.config))
	p.write(claimed(0, "a"), accepted)
	behind.reload(slices.Clone(r.config))
	p.write(claimed(1, "b"), accepted)
	r.expectLog(ledger, behind.partitionOf("ann"), "a", "b")
	r.expectLog(claimTopic, 0)
}

func TestATopicInUseIsNotTakenOverAsAClaimTopic(t *testing.T) {
	r := &claimRig{rig: newRig(t, long)}
	p := r.serve(ruleList{{Topic: ledger, ClaimTopic: open}}).plain("ann")
	if message := p.write(batch{open, 0, 0, "a"}, retry); !strings.Contains(message, "it has 3 partitions and needs 1") {
		t.Errorf("the refusal reads %q", message)
	}
}

func TestBadClaimedWritesTakeNoLease(t *testing.T) {
	r := newClaimRig(t, ruleConfig{}, long)
	p := r.a.plain("ann")
	p.write(batch{claimTopic, 1, 0, "a"}, kerr.UnknownTopicOrPartition.Code)
	p.send(claimed(0, "a"), claimed(0, "b"))
	p.expect(kerr.InvalidRequest.Code, kerr.InvalidRequest.Code)
	r.failWrites(1, kerr.InvalidRecord.Code)
	p.write(claimed(0, "a"), kerr.InvalidRecord.Code)
	r.a.awaitLeases()
	p.write(claimed(0, "a"), accepted)
}

func TestClaimRulesThatCannotWorkAreRefused(t *testing.T) {
	for want, config := range map[string]ruleList{
		"is a glob":               {{Topic: "a*", ClaimTopic: "c"}},
		"scope partition":         {{Topic: "a", Scope: "topic", ClaimTopic: "c"}},
		"exclusive or wait":       {{Topic: "a", Mode: "fence", ClaimTopic: "c"}},
		"enforce true":            {{Topic: "a", Enforce: new(false), ClaimTopic: "c"}},
		"the earlier rule":        {{Topic: "*"}, {Topic: "a", ClaimTopic: "c"}},
		"already the claim topic": {{Topic: "a", ClaimTopic: "c"}, {Topic: "b", ClaimTopic: "c"}},
		"is a leased topic":       {{Topic: "a", ClaimTopic: "a"}},
		`"c d"`:                   {{Topic: "a", ClaimTopic: "c d"}},
	} {
		if err := config.validate(); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "claim_topic") {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestAClaimWriterThatLostItsLeaseClaimsAgainOnTheSameConnection(t *testing.T) {
	r := newClaimRig(t, ruleConfig{IdleTimeout: time.Second}, long)
	p := r.a.idempotent("ann")
	p.write(claimed(0, "a"), accepted)
	partition := r.a.partitionOf("ann")
	r.a.awaitLeases("ann:grace")
	p.write(claimed(1, "b"), accepted)
	p.write(claimed(2, "c"), accepted)
	r.expectLog(ledger, partition, "a", "b", "c")
}

func TestTheRestOfARequestIsHeldBackIfItsLeaseGoesDuringTheClaimedWrite(t *testing.T) {
	for name, c := range map[string]struct {
		rule ruleConfig
		lose func(*claimRig)
	}{
		"revoked": {ruleConfig{}, func(r *claimRig) { r.a.revoke(open, 0) }},
		"fenced":  {ruleConfig{Mode: "fence", Fencing: new(false)}, func(r *claimRig) { r.a.plain("bob").write(batch{open, 1, 0, "b"}, accepted) }},
		"idle":    {ruleConfig{IdleTimeout: time.Second}, func(r *claimRig) { r.a.awaitLeases("ann:held", "ann:grace") }},
	} {
		t.Run(name, func(t *testing.T) {
			r := newClaimRig(t, ruleConfig{}, long)
			c.rule.Scope = "topic"
			r.leaseOpen(c.rule)
			p, during := r.a.idempotent("ann"), r.stallWrite()
			p.send(claimed(0, "a"), batch{open, 0, 0, "late"})
			during(func() { c.lose(r) })
			p.expect(accepted, retry)
			r.expectLog(open, 0)
		})
	}
}

func TestALandedBatchBesideAClaimedOneIsAcknowledgedWithoutItsLease(t *testing.T) {
	r := newClaimRig(t, ruleConfig{}, long)
	r.leaseOpen(ruleConfig{})
	p := r.a.idempotent("ann")
	p.send(claimed(0, "a"), batch{open, 0, 0, "x"})
	p.expect(accepted, accepted)
	r.a.revoke(open, 0)
	p.send(claimed(0, "a"), batch{open, 0, 0, "x"})
	p.expect(accepted, accepted)
	r.expectLog(open, 0, "x")
}

func TestAHeldClaimFollowsAReloadOfItsRule(t *testing.T) {
	r := newClaimRig(t, ruleConfig{Mode: "wait"}, long)
	r.fill()
	p := r.b.idempotent("ann")
	p.send(claimed(0, "a"))
	r.b.awaitClaimLine(1)
	r.config[0].Mode = "exclusive"
	r.b.reload(r.config)
	expectText(t, p.expect(refused), "has none to give")
}

func TestLookalikesThatFollowTheClaimTopicsLeaderAreRefusedAndNotSwapped(t *testing.T) {
	r := newClaimRig(t, ruleConfig{}, long)
	lookalikes := []*producer{r.a.plain("copy"), r.a.plain("copy")}
	for _, p := range lookalikes {
		p.write(claimed(0, "first half"), accepted)
	}
	r.move(claimTopic, 0, 1)
	for _, p := range lookalikes {
		expectText(t, p.through(r.a, 1).write(claimed(0, "second half"), refused), "cannot tell which")
	}
}

func TestAClaimedWriteWithoutAcksIsRepeatedWhereAnotherWouldBeToldToRetry(t *testing.T) {
	t.Parallel()
	for _, failure := range []*kerr.Error{kerr.NotEnoughReplicas, kerr.InvalidProducerEpoch, kerr.OutOfOrderSequenceNumber} {
		t.Run(failure.Message, func(t *testing.T) {
			r := newClaimRig(t, ruleConfig{}, long)
			p := r.a.plain("unacked")
			p.write(claimed(0, "one"), accepted)
			r.failWrites(2, failure.Code)
			p.acks = 0
			p.send(claimed(0, "two"))
			p.acks = -1
			p.write(claimed(0, "three"), accepted)
			r.expectLog(ledger, r.a.partitionOf("unacked"), "one", "two", "three")
		})
	}
}
