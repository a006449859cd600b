package engine

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"penstock/policy/queue/internal/stored"
)

func TestAQueueFollowsOnlyTheOffsetsThatOthersHaveCommittedSinceItLooked(t *testing.T) {
	w := newWorld(t, defaults)
	// The state of an earlier version cannot tell how old this one is.
	w.sourceCommits = map[int32]stored.SourceCommit{0: {Offset: 2}}
	w.produceMany(3)
	r := w.join("a", 0)
	r.commit(r.expect("0#1 1#1 2#1")[1], "nack")
	w.sourceCommits = map[int32]stored.SourceCommit{0: {Offset: 1, Own: true}}
	if w.pass(0); !slices.Equal(w.stored().Unfinished(), []int64{1}) || w.stored().Retrying() != 1 {
		t.Fatalf("the state is %s", w.state)
	}

	w.produceMany(2)
	w.sourceCommits = map[int32]stored.SourceCommit{0: {Offset: 4}}
	w.pass(time.Minute)
	w.restart()
	w.pass(time.Minute)
	if r.expect("4#1"); w.stored().InFlight != 1 || w.stored().Retrying() != 0 {
		t.Errorf("the state is %s", w.state)
	}

	// A tool resets the group to an offset that it has had before.
	for _, commit := range []stored.SourceCommit{{Offset: 5, Own: true}, {Offset: 4}} {
		w.sourceCommits = map[int32]stored.SourceCommit{0: commit}
		w.pass(0)
	}
	r.expect("4#1")
}

func TestThePositionMovesOnThoughSomeRecordIsAlwaysRetrying(t *testing.T) {
	const count, waiting = 1000, 100
	w := newWorld(t, func(s *Settings) { s.Backoff = waiting * time.Second })
	r := w.join("a", 0)
	for range count {
		w.produce("")
		w.pass(time.Second)
		for _, j := range r.poll() {
			r.commit(j, map[int]string{1: "nack"}[j.attempt])
		}
	}
	state := w.stored()
	if first := state.Unfinished()[0]; first > count-waiting || first < count-2*waiting || len(state.Waiting[stored.FirstRetry].Sources) > 32 {
		t.Errorf("the place is %d, and the state is %s", first, w.state)
	}
}

func TestRetriesOutliveTheLog(t *testing.T) {
	for name, harm := range map[string]func(*world, string){"cleared": (*world).clear, "made again": (*world).remake} {
		for _, count := range []int{3, 300} {
			t.Run(name+" "+strconv.Itoa(count), func(t *testing.T) {
				w := newWorld(t, func(s *Settings) { s.Backoff = time.Hour })
				w.produceMany(count)
				r := w.join("a", 0)
				for range count {
					for _, j := range r.poll() {
						r.commit(j, map[int]string{0: "nack"}[j.n%2])
					}
					w.pass(0)
				}
				harm(w, "log")
				if w.remade["log"] {
					w.requests = nil
				}
				w.restart()
				again := map[int]int{}
				for range count {
					w.pass(0)
					for _, j := range r.poll() {
						again[j.n] = j.attempt
						r.commit(j, "")
					}
				}
				for n := 0; n < count; n += 2 {
					if again[n] != 2 {
						t.Fatalf("record %d came as attempt %d", n, again[n])
					}
				}
				if count == 3 && len(again) != 2 {
					t.Errorf("these came again: %v", again)
				}
			})
		}
	}
}

func TestKeyOrderHoldsWhenMoreScatteredDeliveriesAreDeletedThanTheStateLists(t *testing.T) {
	const keys = maxHeldSpans + 10
	w := newWorld(t, func(s *Settings) { s.KeyOrder, s.MaxInFlight = true, 10_000 })
	w.readSize = 10_000
	r := w.join("a", 0)
	w.engine.members["a"].credit = w.settings.MaxInFlight
	for key := range keys {
		w.produce(strconv.Itoa(key))
		w.produce(strconv.Itoa(key))
	}
	if w.pass(0); len(r.poll()) != keys {
		t.Fatalf("%d records are in flight", w.stored().InFlight)
	}
	w.remake("queue")
	w.restart()
	r.position = 0
	w.pass(0)
	w.engine.lanes[0].Cleared = 0
	done := map[int]bool{}
	for items := r.poll(); len(items) > 0; items = r.poll() {
		for _, j := range items {
			if j.n%2 == 1 && !done[j.n-1] {
				t.Fatalf("record %d came before the first of its key was done", j.n)
			}
		}
		for _, j := range items {
			done[j.n] = true
		}
		r.commit(items[len(items)-1], "")
		w.pass(0)
	}
	if len(done) != 2*keys {
		t.Errorf("%d of %d records came", len(done), 2*keys)
	}
}
