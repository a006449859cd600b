package sequence

import (
	"math"
	"testing"
	"time"

	"penstock/policy/lease/internal/stored"
)

func batch(sequence int32) Batch {
	return Batch{Resource: stored.Resource{Topic: "t"}, ProducerID: 7, Sequence: sequence}
}

func TestLaterBatchesWaitForTheLowestRefusedOne(t *testing.T) {
	for _, first := range []int32{0, 5, math.MaxInt32} {
		var gaps Gaps
		var now time.Time
		second, third := (first+1)&math.MaxInt32, (first+2)&math.MaxInt32
		gaps.Refused(batch(first), now)
		gaps.Refused(batch(second), now)
		newEpoch, newProducer, otherPartition := batch(second), batch(second), batch(second)
		newEpoch.Epoch, newProducer.ProducerID, otherPartition.Partition = 1, 8, 1
		for b, want := range map[Batch]Order{
			batch(first): Oldest, batch(second): Ahead, batch(third): Ahead,
			newEpoch: Unrelated, newProducer: Unrelated, otherPartition: Unrelated,
		} {
			if got := gaps.Check(b, now); got != want {
				t.Errorf("after %d, %+v: got %d, want %d", first, b, got, want)
			}
		}
		if gaps.Forget(batch(first).Resource); !gaps.Empty() {
			t.Error("the gap outlived Forget")
		}
	}
}

func TestAGapGivesWayOnlyToAPatientRetry(t *testing.T) {
	var gaps Gaps
	var start time.Time
	late := start.Add(patience)
	gaps.Refused(batch(0), start)
	if gaps.Check(batch(1), late) != Ahead {
		t.Error("a batch that was only slow to arrive got through")
	}
	gaps.Refused(batch(1), late)
	if gaps.Check(batch(1), late) != Oldest {
		t.Error("a client that has settled batch 0 elsewhere is stuck")
	}
	gaps.Refused(batch(0), late)
	if gaps.Check(batch(1), late) != Ahead {
		t.Error("the gap gave way while the client was still retrying batch 0")
	}
}

func TestGapsAreBoundedAndIgnorePlainProducers(t *testing.T) {
	var gaps Gaps
	if !gaps.Refused(Batch{ProducerID: stored.NoID}, time.Time{}) || !gaps.Empty() {
		t.Error("a plain batch opened a gap")
	}
	b := batch(0)
	for b.Partition = range int32(maxGaps + 1) {
		if fits := gaps.Refused(b, time.Time{}); fits != (b.Partition < maxGaps) {
			t.Fatalf("gap %d: fits is %v", b.Partition, fits)
		}
	}
}
