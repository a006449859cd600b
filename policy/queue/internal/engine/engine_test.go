package engine

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/policy/queue/internal/stored"
)

func defaults(*Settings) {}

func (w *world) produceMany(count int) {
	for range count {
		w.produce("")
	}
}

func TestBackoffDoublesFromFiveSecondsUpToItsLimit(t *testing.T) {
	w := newWorld(t, func(s *Settings) { s.MaxRetries = 11 })
	w.produce("")
	r := w.join("a", 0)
	for i, seconds := range []int{5, 10, 20, 40, 80, 160, 320, 640, 900, 900, 900} {
		r.commit(r.expect(fmt.Sprint("0#", i+1))[0], "nack")
		w.pass(0)
		w.restart()
		w.pass(time.Duration(seconds)*time.Second - time.Millisecond)
		r.expect("")
		w.pass(2 * time.Millisecond)
	}
	r.commit(r.expect("0#12")[0], "nack")
	if w.pass(0); !slices.Equal(w.dead(), []int{0}) {
		t.Errorf("the dead letters are %v", w.dead())
	}
}

func TestARepeatedNackFallsOnNoOtherRecord(t *testing.T) {
	w := newWorld(t, defaults)
	w.produceMany(2)
	r := w.join("a", 0)
	second := r.expect("0#1 1#1")[1]
	// The commits fail, after their nacks are in the log.
	for range 2 {
		r.commit(second, "reject")
		delete(w.commits, 0)
		w.pass(0)
	}
	w.restart()
	r.commit(second, "reject")
	if w.pass(0); !slices.Equal(w.dead(), []int{1}) || w.stored().InFlight != 0 {
		t.Errorf("the dead letters are %v, and the state is %s", w.dead(), w.state)
	}
}

func TestACommitBeyondTheLaneAcknowledgesNothing(t *testing.T) {
	w := newWorld(t, defaults)
	w.commits[0] = 3
	r := w.join("a", 0)
	w.produceMany(4)
	w.pass(0)
	w.restart()
	if w.pass(0); w.stored().InFlight != 4 {
		t.Errorf("the state is %s", w.state)
	}
	r.expect("0#1 1#1 2#1 3#1")
}

func TestACrashChargesOnlyTheRecordThatWasOutAlone(t *testing.T) {
	w := newWorld(t, func(s *Settings) { s.MaxRetries = 0 })
	w.produceMany(3)
	first := w.join("a", 0)
	first.expect("0#1 1#1 2#1")
	first.crash()
	second := w.join("b", 0)
	w.pass(0)
	second.commit(second.expect("0#1")[0], "")
	w.pass(0)
	second.expect("1#1")
	w.restart()
	second.crash()
	third := w.join("c", 0)
	w.pass(0)
	third.expect("2#1")
	third.leave()
	fourth := w.join("d", 0)
	w.pass(0)
	if fourth.expect("2#1"); !slices.Equal(w.dead(), []int{1}) {
		t.Errorf("the dead letters are %v", w.dead())
	}
}

func TestAHungMemberIsProbedAtNoCostToTheRecord(t *testing.T) {
	w := newWorld(t, defaults)
	hung := w.join("hung", 0)
	w.produce("")
	w.pass(0)
	healthy := w.join("healthy", 1)
	w.pass(5 * time.Minute)
	w.pass(6 * time.Second)
	healthy.commit(healthy.expect("0#2")[0], "")
	w.produceMany(2)
	w.pass(0)
	healthy.commit(healthy.expect("1#1 2#1")[1], "")

	w.pass(5 * time.Minute)
	w.produce("")
	w.pass(0)
	hung.expect("0#1 3#1")
	w.pass(5 * time.Minute)
	healthy.expect("3#1")
}

// held gives the most that a member is sent at once, after it has worked for a minute.
func held(t *testing.T, perRecord, commitEvery time.Duration) (most int) {
	w := newWorld(t, defaults)
	w.readSize = 100_000
	w.produceMany(40_000)
	r := w.join("a", 0)
	for end := w.now.Add(time.Minute); w.now.Before(end) && w.offered > w.stored().Read[0]; {
		items := r.poll()
		w.now, most = w.now.Add(max(time.Duration(len(items))*perRecord, commitEvery)), len(items)
		r.commit(items[len(items)-1], "")
		w.round()
	}
	return most
}

func TestCreditFollowsAMembersPace(t *testing.T) {
	for _, c := range []struct {
		perRecord, commitEvery time.Duration
		least, most            int
	}{
		{perRecord: 10 * time.Microsecond, commitEvery: 2 * time.Second, least: 1000, most: 1000},
		{perRecord: 10 * time.Microsecond, commitEvery: 5 * time.Second, least: 1000, most: 1000}, // auto-commit
		{perRecord: 5 * time.Millisecond, least: 150, most: 300},
		{perRecord: time.Second, least: 1, most: 10},
	} {
		if got := held(t, c.perRecord, c.commitEvery); got < c.least || got > c.most {
			t.Errorf("at %v a record and a commit every %v, a member holds %d, want %d to %d", c.perRecord, c.commitEvery, got, c.least, c.most)
		}
	}
}

func TestWhatWaitsForAKeyIsNotKeptInMemory(t *testing.T) {
	w := newWorld(t, func(s *Settings) { s.KeyOrder = true })
	for range 2000 {
		w.produce("stuck")
	}
	last := w.produce("free")
	r := w.join("a", 0)
	for range 50 {
		w.round()
	}
	r.expect(fmt.Sprintf("0#1 %d#1", last))
	if state, kept := w.stored(), len(w.engine.keys.all[digestOf([]byte("stuck"))].cursors[0].window); state.Deferred != 1999 || state.Unsent[0] != 1 || kept > maxWindow {
		t.Errorf("%d records are in memory, and the state is %s", kept, w.state)
	}

	w.request(stored.Request{Verb: stored.Reset, Positions: map[int32]int64{0: 1999}})
	w.pass(0)
	r.commits[0] = r.position
	w.pass(0)
	r.expect("1999#1 2000#1")
}

func TestDeadLettersAreTakenOutOnceEach(t *testing.T) {
	w := newWorld(t, defaults)
	w.readSize = 2
	w.produceMany(4)
	r := w.join("a", 0)
	w.pass(0)
	for _, j := range r.expect("0#1 1#1 2#1 3#1") {
		r.commit(j, "reject")
	}
	w.pass(0)
	end := w.ends("dead", 1)[0]
	w.request(stored.Request{Verb: stored.Purge, ID: "some", Offsets: []int64{2, 2, 99}, Below: end})
	w.pass(0)
	if w.restart(); !slices.Equal(w.dead(), []int{0, 1, 3}) {
		t.Fatalf("the dead letters are %v", w.dead())
	}
	w.request(stored.Request{Verb: stored.Redrive, ID: "all", Below: end})
	w.pass(0)
	r.expect("0#1 1#1 3#1")
	if sweeps := w.stored().Dead.Removals; len(w.dead()) > 0 || sweeps[0].Count != 1 || sweeps[1].Count != 3 || !sweeps[1].Done {
		t.Errorf("the state is %s", w.state)
	}
}

func TestAMemberThatLeavesAndComesBackUnderItsIDIsFed(t *testing.T) {
	w := newWorld(t, defaults)
	w.join("a", 0).leave()
	r := w.join("a", 0)
	w.produce("")
	w.pass(0)
	r.expect("0#1")
}

func TestNeitherALookAtOffsetsNorARestartMakesAHungMemberCostARecord(t *testing.T) {
	w := newWorld(t, func(s *Settings) { s.MaxRetries = 0 })
	w.produceMany(2)
	hung, healthy := w.join("hung", 0), w.join("healthy", 1)
	hung.expect("0#1 1#1")
	w.pass(5 * time.Minute)
	w.request(stored.Request{Verb: stored.Sync, Lanes: []int32{0, 1}})
	w.pass(0)
	hung.expect("")
	for _, want := range []string{"0#1", "1#1"} {
		healthy.commit(healthy.expect(want)[0], "")
		w.pass(0)
	}

	w.pass(5 * time.Minute)
	w.produce("")
	w.pass(0)
	hung.expect("2#1")
	w.restart()
	w.pass(0)
	w.pass(5 * time.Minute)
	healthy.expect("2#1")
}

func TestANewOwnerIsNotGivenARecordThatWasRejectedInACommitThatFailed(t *testing.T) {
	w := newWorld(t, defaults)
	w.produceMany(3)
	first := w.join("a", 0)
	first.commit(first.expect("0#1 1#1 2#1")[1], "reject")
	delete(w.commits, 0)
	w.members["a"] = nil
	second := w.join("b", 0)
	w.pass(0)
	second.expect("2#1 0#1")
}

func TestTheStateStaysSmallAndTheLogCanBeTrimmed(t *testing.T) {
	w := newWorld(t, defaults)
	w.join("a", 0)
	for range firstCredit {
		w.produce("")
		w.pass(0)
	}
	w.request(stored.Request{Verb: stored.StartPull, ID: "empty", Count: 1})
	w.pass(0)
	if state := w.stored(); len(state.Lanes[0].Out) != 1 || state.HTTP.Floor() != 1 {
		t.Errorf("the state is %s", w.state)
	}
}

func TestARecordThatIsTooLargeIsADeadLetterThatCannotBeRedriven(t *testing.T) {
	w := newWorld(t, defaults)
	w.append(&kgo.Record{Topic: "source", Headers: make([]kgo.RecordHeader, maxRecordBytes/8)})
	w.produce("")
	r := w.join("a", 0)
	w.request(stored.Request{Verb: stored.Redrive, ID: "all", Below: w.ends("dead", 1)[0]})
	w.pass(0)
	if r.expect("1#1"); !slices.Equal(w.dead(), []int{0}) {
		t.Errorf("the dead letters are %v", w.dead())
	}
}

func TestAPausedQueueAsksForNoFurtherStep(t *testing.T) {
	w := newWorld(t, func(s *Settings) { s.KeyOrder = true })
	w.round()
	w.engine.keys.unfinished = true
	if step, err := w.engine.Step(w.now, true, nil); err != nil || step.More {
		t.Errorf("got %+v, %v", step, err)
	}
}

func TestChosenLettersAreRedrivenInBoundedStepsAcrossARestart(t *testing.T) {
	const letters, size = 10, maxStepBytes / 2
	w := newWorld(t, defaults)
	w.paused = true
	for offset := range int64(letters) {
		w.append(stored.Item{Record: &kgo.Record{Topic: "source", Offset: offset, Value: make([]byte, size)}, Attempt: 1}.DeadLetter("dead", "g", "why"))
	}
	state := w.stored()
	state.Dead.Count, state.Dead.End = letters, letters
	w.state = stored.Encode(state)
	w.restart()

	w.request(stored.Request{Verb: stored.Redrive, ID: "some", Offsets: []int64{8, 0, 1, 3, 3, 4, 99}, Below: letters})
	w.request(stored.Request{Verb: stored.Redrive, ID: "more", Offsets: []int64{4, 6, 7}, Below: letters})
	for range letters {
		before := w.stored().Retrying()
		w.learn()
		w.finish(w.step())
		if written := w.stored().Retrying() - before; written*size > maxStepBytes {
			t.Fatalf("one step redrove %d letters of %d bytes", written, size)
		}
		w.restart()
	}
	sweeps := w.stored().Dead.Removals
	if !slices.Equal(w.dead(), []int{2, 5, 9}) || sweeps[0].Count != 5 || sweeps[1].Count != 2 || !sweeps[0].Done || !sweeps[1].Done {
		t.Errorf("the state is %s", w.state)
	}
}
