package engine

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"penstock/policy/queue/internal/stored"
)

// The ways in which a member can go in good order and come back.
func restarts() map[string]func(r *reader, id string) *reader {
	return map[string]func(*reader, string) *reader{
		"under a new id": func(r *reader, id string) *reader {
			r.leave()
			r.pass(time.Second)
			r.now = r.now.Add(time.Second)
			return r.join(id, r.lane)
		},
		"under the same id": func(r *reader, _ string) *reader {
			r.leave()
			return r.join(r.id, r.lane)
		},
		"without leaving": func(r *reader, _ string) *reader {
			r.request(stored.Request{Verb: stored.Sync, Lanes: []int32{r.lane}, Members: []string{r.id}})
			return r.join(r.id, r.lane)
		},
		"as a static member": func(r *reader, id string) *reader {
			r.crash()
			r.static = map[string]bool{id: true}
			return r.join(id, r.lane)
		},
	}
}

func TestARecordThatIsGivenBackAgainAndAgainAloneBecomesADeadLetter(t *testing.T) {
	const poison = 5
	for name, restart := range restarts() {
		for size := range int32(testLanes) {
			t.Run(fmt.Sprint(name, " among ", size+1), func(t *testing.T) {
				w := newWorld(t, func(s *Settings) { s.MaxRetries = 2 })
				var readers []*reader
				for lane := range size + 1 {
					w.static = map[string]bool{fmt.Sprint(lane): name == "as a static member"}
					readers = append(readers, w.join(fmt.Sprint(lane), lane))
				}
				// Other records never cease. Each worker commits only whole batches.
				for turn := 0; turn < 200 && len(w.dead()) == 0; turn++ {
					w.produceMany(2)
					w.pass(time.Second)
					for i, r := range readers {
						if items := r.poll(); slices.ContainsFunc(items, func(j item) bool { return j.n == poison }) {
							readers[i] = restart(r, fmt.Sprint(i, "/", turn))
						} else if len(items) > 0 {
							r.commit(items[len(items)-1], "")
						}
					}
				}
				if !slices.Equal(w.dead(), []int{poison}) || w.engine.Outcomes[Retried] != 2 {
					t.Errorf("the dead letters are %v, after %d retries", w.dead(), w.engine.Outcomes[Retried])
				}
			})
		}
	}
}

func TestTwoRollingRestartsCostARecordNothingThoughEveryWorkerBreaksItOff(t *testing.T) {
	w := newWorld(t, func(s *Settings) { s.MaxRetries = 0 })
	w.produce("")
	for roll := range 2 {
		// The new workers get no lanes until the old have gone, which is the worst case.
		for lane := range int32(testLanes) {
			w.join(fmt.Sprint(roll, "/", lane), lane)
		}
		for range testLanes {
			w.pass(time.Minute)
			for lane, kept := range w.stored().Lanes {
				if len(kept.Out) > 0 {
					(&reader{world: w, id: fmt.Sprint(roll, "/", lane)}).leave()
				}
			}
		}
		if w.pass(time.Minute); len(w.members) > 0 {
			t.Fatalf("the record never came to %v", w.members)
		}
	}
	w.join("last", 0).expect("0#1")
}

func TestWorkersThatLeaveAfterOneJobMakeNoDeadLetters(t *testing.T) {
	const count = 20
	w := newWorld(t, func(s *Settings) { s.MaxRetries = 0 })
	w.produceMany(count)
	for turn := range count {
		r := w.join(fmt.Sprint(turn), 0)
		w.pass(time.Second)
		r.commit(r.poll()[0], "")
		w.pass(0) // it is sent the next, and never looks at it
		r.leave()
		w.pass(time.Second)
	}
	if len(w.dead()) > 0 || w.engine.Outcomes[Acked] != count {
		t.Errorf("%d records were acknowledged, and the dead letters are %v", w.engine.Outcomes[Acked], w.dead())
	}
}

func TestWhatAMemberSkipsWhileNoDispatcherRunsComesAgain(t *testing.T) {
	w := newWorld(t, defaults)
	w.produceMany(3)
	first := w.join("a", 0)
	first.commit(first.expect("0#1 1#1 2#1")[0], "")
	first.crash()
	second := &reader{world: w, id: "b"}
	w.members["b"] = []int32{0}
	second.skip()
	w.restart()
	w.pass(0)
	second.expect("1#1 2#1")
}

func TestALeaverThatALateViewGivesALaneHasNotCrashed(t *testing.T) {
	w := newWorld(t, func(s *Settings) { s.MaxRetries = 0 })
	w.members["b"] = nil
	w.produce("")
	w.join("a", 0).expect("0#1")
	w.members["a"], w.members["b"] = nil, []int32{0}
	w.request(stored.Request{Verb: stored.Leave, Members: []string{"b"}})
	w.pass(0)
	delete(w.members, "b")
	w.pass(0)
	w.join("c", 0).expect("0#1")
}

// A leave is in the log before the broker has it.
func TestALeaverWhoseLanesAreAskedAboutHasNotCrashed(t *testing.T) {
	leave, sync := stored.Request{Verb: stored.Leave, Members: []string{"a"}}, stored.Request{Verb: stored.Sync, Lanes: []int32{0}}
	for _, requests := range [][]stored.Request{{leave, sync}, {sync, leave}} {
		w := newWorld(t, func(s *Settings) { s.MaxRetries = 0 })
		w.produce("")
		r := w.join("a", 0)
		for _, request := range requests {
			w.request(request)
		}
		w.pass(0)
		w.pass(0)
		r.crash()
		w.pass(0)
		w.join("b", 0).expect("0#1")
	}
}

func TestALeaverThatTheDispatcherSeesOnlyAfterItsGoodbyeHasNotCrashed(t *testing.T) {
	w := newWorld(t, func(s *Settings) { s.MaxRetries = 0 })
	w.produce("")
	w.members["a"] = []int32{0}
	w.request(stored.Request{Verb: stored.Leave, Members: []string{"a"}})
	w.pass(0)
	delete(w.members, "a")
	w.pass(0)
	w.join("b", 0).expect("0#1")
}
