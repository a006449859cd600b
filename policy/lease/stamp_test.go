package lease

import (
	"context"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/control"
	"penstock/internal/testkit"
	"penstock/policy/lease/internal/orphans"
)

// fencing is the rule under which a newcomer takes over at once.
func fenceMode() ruleList { return ruleList{{Topic: "led*", Mode: "fence"}} }

// stall sends one batch, and all but the last byte of the next. The proxy judges
// both in one read, so the second is on its way, as if the proxy had frozen.
func (p *producer) stall(answered, stalled batch) (thaw func()) {
	p.t.Helper()
	stalled.value += strings.Repeat(".", 8<<10) // only a large request streams
	frames := slices.Concat(p.frame(p.request(answered)), p.frame(p.request(stalled)))
	p.transmit(frames[:len(frames)-1])
	p.expect(accepted)
	return func() { p.transmit(frames[len(frames)-1:]) }
}

// failNextProduce has the broker turn down the next write to the leased topic.
func (r *rig) failNextProduce(code int16) {
	r.kafka.ControlKey(int16(kmsg.Produce), func(request kmsg.Request) (kmsg.Response, error, bool) {
		if request.(*kmsg.ProduceRequest).Topics[0].Topic != ledger {
			return nil, nil, false
		}
		return &kmsg.ProduceResponse{Version: request.GetVersion(), Topics: []kmsg.ProduceResponseTopic{{
			Topic: ledger, Partitions: []kmsg.ProduceResponseTopicPartition{{ErrorCode: code}},
		}}}, nil, true
	})
}

func TestAWriteInFlightCannotFollowTheNextHoldersFirst(t *testing.T) {
	for name, start := range map[string]func(*node, string) *producer{"plain": (*node).plain, "idempotent": (*node).idempotent} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, long)
			a, b := r.node(), r.node()
			a.reload(fenceMode())
			b.reload(fenceMode())
			old := start(a, "ann")
			old.write(at(0, "a0"), accepted)
			thaw := old.stall(at(1, "a1"), at(2, "late"))
			start(b, "bob").write(at(0, "b0"), accepted)
			thaw()
			old.expect(retry)
			a.awaitLeases("bob:held")
			old.write(at(2, "late"), refused)
			a.awaitMetric("stamp_rejections_total", 1)
			r.expectLog(ledger, 0, "a0", "a1", "b0")
		})
	}
}

func TestRetriesThroughAnotherProxyAreNotDuplicatedAcrossTheWrap(t *testing.T) {
	r := newRig(t, long)
	a, b := r.node(), r.node()
	p := a.idempotent("ann")
	p.write(at(math.MaxInt32, "last"), retry)
	p.write(at(math.MaxInt32, "last"), accepted)
	p.write(at(0, "wrapped"), accepted)
	b.awaitLeases("ann:held")
	p = p.through(b, 0)
	p.write(at(math.MaxInt32, "last"), accepted)
	p.write(at(0, "wrapped"), accepted)
	p.write(at(1, "next"), accepted)
	r.expectLog(ledger, 0, "last", "wrapped", "next")
}

func TestAClientsNewEpochOrIDStartsAGeneration(t *testing.T) {
	r := newRig(t, long)
	a := r.node()
	p := a.idempotent("ann")
	p.write(at(0, "first"), accepted)
	p.epoch++
	p.write(at(0, "new epoch"), accepted)
	p.epoch--
	p.write(at(1, "old epoch"), kerr.InvalidProducerEpoch.Code)
	p.id++
	p.write(at(0, "new id"), accepted)
	a.awaitMetric("stamp_changes_total", 3)
	r.expectLog(ledger, 0, "first", "new epoch", "new id")
}

func TestAFormerHoldersRetryIsToldFromNewRecordsWithItsSequences(t *testing.T) {
	r := newRig(t, 0)
	a := r.ruled(ruleConfig{Lockout: time.Second})
	former := a.idempotent("ann")
	former.write(at(0, "a0"), accepted)
	former.close()
	a.awaitEmptyState()
	between := a.plain("bob")
	between.write(at(0, "b"), accepted)

	former = former.through(a, 0)
	former.send(at(0, "a0"), batch{open, 0, 0, "beside"})
	former.expect(accepted, accepted)
	former.write(at(0, "reused"), refused)
	between.close()
	a.awaitLeases(":free")
	former.write(at(0, "a0"), accepted)
	former.write(at(0, "reused"), refused)

	former.close()
	a.awaitEmptyState()
	former = former.through(a, 0)
	former.write(at(0, "a0"), accepted)
	former.write(at(0, "reused"), accepted)
	r.expectLog(ledger, 0, "a0", "b", "reused")
	r.expectLog(open, 0, "beside")
}

func TestAPlainProducerGetsANewGenerationAfterAnErrorOrAReconnect(t *testing.T) {
	r := newRig(t, long)
	a := r.node()
	p := a.plain("ann")
	p.write(at(0, "1"), accepted)
	damaged := p.request(at(0, "damaged"))
	damaged.Topics[0].Partitions[0].Records[17]++
	p.transmit(slices.Concat(p.frame(damaged), p.frame(p.request(at(0, "2")))))
	p.expect(kerr.CorruptMessage.Code)
	p.expect(retry)
	p.write(at(0, "2"), accepted)
	p.close()
	a.awaitNoHolder()
	p = p.through(a, 0)
	p.acks = 0
	p.send(at(0, "3"))
	p.acks = 1
	p.write(at(0, "4"), accepted)
	a.awaitMetric("stamp_changes_total", 3)
	r.expectLog(ledger, 0, "1", "2", "3", "4")
}

func TestAnErrorThatAStampCausedBecomesARetry(t *testing.T) {
	for _, cause := range []*kerr.Error{kerr.InvalidProducerEpoch, kerr.UnknownProducerID, kerr.OutOfOrderSequenceNumber} {
		t.Run(cause.Message, func(t *testing.T) {
			r := newRig(t, long)
			r.describeError.Store(int32(kerr.TopicAuthorizationFailed.Code))
			p := r.node().idempotent("ann")
			p.write(at(0, "a0"), accepted)
			r.failNextProduce(cause.Code)
			p.write(at(1, "a1"), retry)
			p.write(at(1, "a1"), accepted)
			p.write(at(0, "a0"), accepted)
			p.write(at(2, "a2"), accepted)
			r.expectLog(ledger, 0, "a0", "a1", "a2")
		})
	}
}

func TestChangingTheRuleUnderALiveProducerDuplicatesNothing(t *testing.T) {
	r := newRig(t, long)
	a := r.node()
	off, on := ruleList{{Topic: "led*", Fencing: new(false)}}, ruleList{{Topic: "led*"}}
	a.reload(ruleList{{Topic: "other"}})
	p, plain := a.idempotent("ann"), a.plain("bob")
	p.write(at(0, "0"), accepted)
	want := []string{"0"}
	for i, config := range []ruleList{on, off, on, {{Topic: "led*", Mode: "shared"}}, nil, on} {
		a.reload(config)
		value := string(rune('1' + i))
		p.write(at(int32(i), want[i]), accepted) // a retry from before the change
		p.write(at(int32(i+1), value), accepted)
		plain.write(batch{ledger, 1, 0, value}, accepted)
		want = append(want, value)
	}
	r.expectLog(ledger, 0, want...)
	r.expectLog(ledger, 1, want[1:]...)
}

func TestOnlyAnEnforcedLeaseWithFencingIsStamped(t *testing.T) {
	r := newRig(t, long)
	a := r.node()
	p := a.plain("ann")
	for _, rule := range []ruleConfig{{Mode: "shared"}, {Enforce: new(false)}, {Fencing: new(false)}, {}} {
		rule.Topic = "led*"
		a.reload(ruleList{rule})
		p.write(at(0, "x"), accepted)
	}
	var stamped []bool
	client := testkit.Client(t, r.kafka.ListenAddrs(), kgo.ConsumeTopics(ledger))
	for ctx := testkit.Context(t); len(stamped) < 4 && ctx.Err() == nil; {
		client.PollFetches(ctx).EachRecord(func(record *kgo.Record) { stamped = append(stamped, record.ProducerID >= 0) })
	}
	if want := []bool{false, false, false, true}; !slices.Equal(stamped, want) {
		t.Errorf("got %v, want %v", stamped, want)
	}
}

func TestAHandoverGoesAheadUnfencedWithoutTheRightToWriteAMarker(t *testing.T) {
	r := newRig(t, long)
	r.kafka.ControlKey(int16(kmsg.WriteTxnMarkers), func(request kmsg.Request) (kmsg.Response, error, bool) {
		denied := []kmsg.WriteTxnMarkersResponseMarkerTopicPartition{{ErrorCode: kerr.ClusterAuthorizationFailed.Code}}
		return &kmsg.WriteTxnMarkersResponse{Version: request.GetVersion(), Markers: []kmsg.WriteTxnMarkersResponseMarker{{
			Topics: []kmsg.WriteTxnMarkersResponseMarkerTopic{{Topic: ledger, Partitions: denied}},
		}}}, nil, true
	})
	a := r.node()
	a.reload(fenceMode())
	a.plain("ann").write(at(0, "a"), accepted)
	a.rewrite("stamp/ledger/0", `"epoch":0`, `"epoch":32766`)
	a.plain("bob").write(at(0, "b"), accepted)
	a.awaitMetric("unfenced_handovers_total", 1)
	r.expectLog(ledger, 0, "a", "b")
}

func TestAStampOfANewerFormatStopsWrites(t *testing.T) {
	a := newRig(t, long).node()
	p := a.plain("ann")
	p.write(at(0, "a"), accepted)
	a.rewrite("stamp/ledger/0", `"v":1`, `"v":2`)
	if message := p.write(at(0, "b"), retry); !strings.Contains(message, "upgrade this proxy") {
		t.Errorf("got %q", message)
	}
}

func TestStampsAndFormerHoldersOutliveLeasesButNotTopics(t *testing.T) {
	r := newRig(t, 0)
	a := r.node()
	p := a.idempotent("ann")
	p.write(at(0, "a"), accepted)
	p.close()
	a.awaitEmptyState()
	sweep := func(ctx context.Context, before map[string]int64) (after map[string]int64, kept bool) {
		after = orphans.Sweep(ctx, a.identity, a.Control, before)
		_, kept = a.Control.State().Get("stamp/ledger/0")
		if _, remembered := a.Control.State().Get("lease/ledger/0"); remembered != kept {
			t.Errorf("the stamp is kept: %v, and the former holder: %v", kept, remembered)
		}
		return after, kept
	}
	ctx := testkit.Context(t)
	if orphans, kept := sweep(ctx, nil); len(orphans) > 0 || !kept {
		t.Fatalf("with the topic there: orphans %v, kept %v", orphans, kept)
	}
	if _, err := a.Cluster.Admin().DeleteTopic(ctx, ledger); err != nil {
		t.Fatal(err)
	}
	orphans, kept := sweep(ctx, nil)
	if _, still := sweep(ctx, orphans); !kept || still {
		t.Errorf("kept after one sweep: %v; after two: %v", kept, still)
	}
}

func TestANegativeSequenceIsRefusedAndTakesNoLease(t *testing.T) {
	for name, b := range map[string]batch{"direct": at(-1, "a"), "claimed": claimed(-1, "a")} {
		t.Run(name, func(t *testing.T) {
			r := newClaimRig(t, ruleConfig{}, long)
			p := r.a.idempotent("ann")
			p.insist(b, kerr.InvalidRecord.Code)
			expectText(t, p.write(b, kerr.InvalidRecord.Code), "negative sequence")
			if got := r.a.metric("grants_total") + r.a.metric("stamp_changes_total"); got != 0 {
				t.Errorf("got %v leases and stamps", got)
			}
			b.sequence = 0
			p.through(r.a, 1).write(b, accepted)
		})
	}
}

func TestARequestWhoseStampKeepsChangingIsToldToRetry(t *testing.T) {
	r := newRig(t, long)
	a := r.node()
	p := a.idempotent("ann")
	p.write(at(0, "a"), accepted)
	// Each new generation asks where the last one ends, and then finds its plan void.
	entry, _ := a.Control.State().Get("stamp/ledger/0")
	touch := control.Command{Put: []control.Put{{Key: "stamp/ledger/0", Value: entry.Value}}}
	r.kafka.ControlKey(int16(kmsg.ListOffsets), func(request kmsg.Request) (kmsg.Response, error, bool) {
		r.kafka.KeepControl()
		if request.(*kmsg.ListOffsetsRequest).Topics[0].Topic == ledger {
			r.kafka.SleepControl(func() { _, _ = a.Control.Apply(t.Context(), touch) })
		}
		return nil, nil, false
	})
	p.epoch, p.timeout = p.epoch+1, time.Millisecond
	expectText(t, p.write(at(0, "b"), retry), "could not be decided in time")
}

func TestAStampedStreamGoesOnOverANewConnectionAfterItsRuleHasGone(t *testing.T) {
	r := newRig(t, long)
	a := r.node()
	p := a.idempotent("ann")
	p.write(at(0, "first"), accepted)
	for i, config := range []ruleList{{{Topic: "other"}}, nil} {
		a.reload(config)
		p.close()
		p = p.through(a, 0)
		p.write(at(0, "first"), accepted) // a retry, which only its stamp shows to be one
		p.write(at(int32(i+1), "next"), accepted)
	}
	r.expectLog(ledger, 0, "first", "next", "next")
}
