package engine

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/policy/queue/internal/stored"
)

// crashAfter writes those of the next step's records that lands picks, and stores no state.
func (w *world) crashAfter(lands func(*kgo.Record) bool) {
	w.t.Helper()
	w.learn()
	w.write(slices.DeleteFunc(w.step().Records, func(r *kgo.Record) bool { return !lands(r) }))
	w.restart()
}

func everything(*kgo.Record) bool { return true }

func TestOnlyWhatAWriteLeftOutIsSentAfterACrash(t *testing.T) {
	w := newWorld(t, defaults)
	a, b := w.join("a", 0), w.join("b", 1)
	w.produceMany(4)
	w.crashAfter(func(r *kgo.Record) bool { return r.Partition == 1 })
	w.restart()
	b.expect("1#1 3#1")
	w.pass(0)
	a.expect("0#1 2#1")
	b.expect("")
}

func TestAMembersCrashIsSeenInDeliveriesThatNoStateHas(t *testing.T) {
	w := newWorld(t, defaults)
	w.lazy = true
	first := w.join("a", 0)
	w.produce("")
	w.crashAfter(everything)
	first.expect("0#1")
	first.crash()
	second := w.join("b", 0)
	second.expect("")
	w.pass(6 * time.Second)
	second.expect("0#2")
}

func TestASuspectThatNoStateHasStaysAlone(t *testing.T) {
	w := newWorld(t, defaults)
	w.produceMany(2)
	w.join("a", 0).crash()
	w.paused = true
	r := w.join("b", 0)
	w.paused = false
	w.produce("")
	w.crashAfter(everything)
	w.pass(0)
	r.expect("0#1")
}

func TestATimeoutThatNoStateHasIsChargedOnceAndStallsItsMember(t *testing.T) {
	w := newWorld(t, defaults)
	w.produce("")
	hung, healthy := w.join("hung", 0), w.join("healthy", 1)
	w.now = w.now.Add(5 * time.Minute)
	w.crashAfter(everything)
	w.pass(6 * time.Second)
	if state := w.stored(); state.InFlight != 1 || state.Retrying() != 0 || state.Lanes[0].Stale == 0 {
		t.Fatalf("the state is %s", w.state)
	}
	// A new run tests the stalled member at once, at no cost.
	if items := slices.Concat(hung.poll(), healthy.poll()); len(items) != 2 || items[1].attempt != 2 {
		t.Errorf("the deliveries are %v", items)
	}
}

func (w *world) deadLetter(count int) {
	w.produceMany(count)
	r := w.join("a", 0)
	for _, j := range r.poll() {
		r.commit(j, "reject")
	}
	r.leave()
	w.pass(0)
}

func TestARedriveThatACrashCutShortRepeatsNoLetter(t *testing.T) {
	for _, chosen := range [][]int64{nil, {0, 1, 2, 3}} {
		w := newWorld(t, defaults)
		w.deadLetter(4)
		w.request(stored.Request{Verb: stored.Redrive, ID: "all", Offsets: chosen, Below: 4})
		w.learn()
		w.finish(w.step())
		w.crashAfter(func(r *kgo.Record) bool { return string(r.Value) < "2" })
		if !slices.Equal(w.dead(), []int{2, 3}) {
			t.Fatalf("the dead letters are %v", w.dead())
		}
		r := w.join("b", 0)
		w.pass(0)
		if r.expect("0#1 1#1 2#1 3#1"); w.stored().Dead.Removals[0].Count != 4 || w.stored().Retrying() != 0 {
			t.Errorf("the state is %s", w.state)
		}
	}
}

func TestABatchThatNoStateHasIsServedOnce(t *testing.T) {
	w := newWorld(t, defaults)
	w.deadLetter(2)
	w.request(stored.Request{Verb: stored.StartPull, ID: "letter", Count: 1, Dead: true})
	w.crashAfter(everything)
	w.restart()
	w.pass(0)
	if state := w.stored(); !slices.Equal(w.dead(), []int{1}) || state.InFlight != 1 || len(state.Pulls) > 0 {
		t.Errorf("the state is %s", w.state)
	}
}

func TestARecordThatIsTooLargeIsDeadLetteredOnceThroughACrash(t *testing.T) {
	w := newWorld(t, func(s *Settings) { s.BatchLimit = 1 << 20 })
	r := w.join("a", 0)
	w.produce("")
	w.append(&kgo.Record{Topic: "source", Value: make([]byte, 1<<20)})
	w.crashAfter(func(r *kgo.Record) bool { return r.Topic == "dead" })
	w.pass(0)
	if r.expect("0#1"); !slices.Equal(w.dead(), []int{1}) {
		t.Errorf("the dead letters are %v", w.dead())
	}
}

// In format 1, what lay beyond a lane's From and a FIFO's count was committed with the state.
func TestAStateOfFormat1HasNoTail(t *testing.T) {
	w := newWorld(t, defaults)
	w.produceMany(4)
	source := w.logs[place{"source", 0}]
	w.append(stored.NewItem(source[0]).Delivery("queue", 0))
	w.append(stored.NewItem(source[1]).Entry("log", stored.Moved))
	w.append(stored.NewItem(source[2]).DeadLetter("dead", "g", "why"))
	w.state = []byte(`{"format":1,"read":[3],"lanes":{"0":{"from":0,"owner":"a"}},"waiting":{"2":{"next":0,"count":1}},"dead":{"next":0,"count":1}}`)
	w.restart()
	if w.join("a", 0).expect("0#1 1#1 3#1"); !slices.Equal(w.dead(), []int{2}) || w.stored().Retrying() != 0 {
		t.Errorf("the state is %s", w.state)
	}
}

func TestDeletedDeliveriesComeAgainInOrderWithTheirAttempts(t *testing.T) {
	for name, harm := range map[string]func(*world){
		"cleared":         func(w *world) { w.clear("queue") },
		"cleared at rest": func(w *world) { w.clear("queue"); w.restart() },
		"made again":      func(w *world) { w.remake("queue"); clear(w.commits); w.restart() },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, func(s *Settings) { s.KeyOrder = true })
			for key := range strings.FieldsSeq("a b a") {
				w.produce(key)
			}
			r := w.join("a", 0)
			r.commit(r.expect("0#1 1#1")[0], "nack")
			w.pass(0)
			w.pass(6 * time.Second)
			harm(w)
			w.pass(0)
			w.pass(0)
			// The consumer finds its place gone, jumps to the end, and commits that.
			r.position = w.ends("queue", 1)[0]
			w.commits[0] = r.position
			w.pass(0)
			r.commit(r.expect("1#1 0#2")[1], "")
			w.pass(0)
			r.expect("2#1")
		})
	}
}

func TestDeletedLettersAreNoLongerCounted(t *testing.T) {
	w := newWorld(t, defaults)
	w.deadLetter(3)
	w.starts[place{"dead", 0}] = 1
	if w.restart(); !slices.Equal(w.dead(), []int{1, 2}) {
		t.Errorf("the dead letters are %v", w.dead())
	}
	w.starts[place{"dead", 0}] = 2
	w.must(w.engine.Apply(w.now, Events{DeadStart: 2}))
	if w.save(); !slices.Equal(w.dead(), []int{2}) {
		t.Errorf("the dead letters are %v", w.dead())
	}
}

func TestASourceThatWasMadeAgainIsNotTakenForSent(t *testing.T) {
	w := newWorld(t, defaults)
	r := w.join("a", 0)
	w.produce("")
	w.learn()
	w.write(w.step().Records)
	w.remake("source")
	w.produce("another")
	w.restart()
	w.pass(0)
	r.expect("0#1 0#1")
}
