package engine

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/groups"
	"penstock/policy/queue/internal/stored"
)

// trial is a world with consumers of both kinds, who do as a seed says.
type trial struct {
	*world
	random  *rand.Rand
	readers [testLanes]*reader
	// unread has what each reader has polled and not worked on.
	unread [testLanes][]item
	// tailed is how far the HTTP partition has been read, and overHTTP what is held from it.
	tailed   int
	overHTTP []item
	joins    int
	// calm ends the faults.
	calm bool

	keys           []string
	acked          map[int]bool
	attempts, sent map[int]int
	checked        map[place]int
	// latest is the last record of each key that was sent.
	latest map[string]int
}

func TestNothingIsLostOrReorderedUnderRandomFaults(t *testing.T) {
	for seed := range uint64(60) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			x := &trial{
				world: newWorld(t, func(s *Settings) {
					s.KeyOrder, s.MaxRetries, s.MaxInFlight, s.AckTimeout, s.Backoff = seed%3 > 0, 3, 8, 20*time.Second, time.Second
				}),
				random: rand.New(rand.NewPCG(seed, 1)), acked: map[int]bool{}, attempts: map[int]int{}, sent: map[int]int{}, checked: map[place]int{}, latest: map[string]int{},
			}
			x.readSize = 1 + x.random.IntN(30)
			x.lazy = true
			for range 600 {
				x.act()
			}
			x.calm, x.lazy = true, false
			for range 20_000 {
				if x.act(); x.finished() {
					break
				}
			}
			dead := x.dead()
			if distinct := slices.Compact(slices.Sorted(slices.Values(dead))); len(distinct) != len(dead) {
				t.Fatalf("the dead letters are %v", dead)
			}
			for n := range x.keys {
				if !x.acked[n] && !slices.Contains(dead, n) {
					t.Fatalf("record %d is lost; the state is %s", n, x.state)
				}
			}
			if !x.finished() || len(x.engine.keys.all) > 0 || x.engine.flightBytes != 0 || x.engine.keys.windowBytes != 0 {
				t.Errorf("the engine still holds %d keys and %d bytes; the state is %s", len(x.engine.keys.all), x.engine.flightBytes+x.engine.keys.windowBytes, x.state)
			}
		})
	}
}

func (x *trial) finished() bool {
	state := x.stored()
	return int(state.Unsent[0]) == len(x.keys) && int64(state.InFlight)+state.Retrying() == 0
}

func (x *trial) odds(in int) bool { return !x.calm && x.random.IntN(in) == 0 }

func (x *trial) act() {
	x.now = x.now.Add(time.Duration(x.random.IntN(1000)) * time.Millisecond)
	if x.odds(8) {
		for range x.random.IntN(12) {
			key := []string{"hot", "hot", "hot", "a", "b", "c", "d", ""}[x.random.IntN(8)]
			x.produce(key)
			x.keys = append(x.keys, key)
		}
	}
	if lane := x.random.IntN(testLanes + 1); lane < testLanes {
		x.actAsReader(lane)
	} else {
		x.actOverHTTP()
	}
	if x.odds(12) {
		x.crash()
	} else if x.round(); x.odds(6) {
		x.save()
	}
	x.checkSent()
	x.checkPlace()
}

// checkPlace finds a record that the group would miss if it stopped being a queue now.
func (x *trial) checkPlace() {
	dead := x.logs[place{"dead", 0}]
	for _, first := range x.stored().Unfinished() {
		for n := range int(first) {
			if !x.acked[n] && !slices.ContainsFunc(dead, func(r *kgo.Record) bool { return r != nil && string(r.Value) == strconv.Itoa(n) }) {
				x.t.Fatalf("record %d is unfinished; the state is %s", n, x.state)
			}
		}
	}
}

// crash ends a run within a write, or before the state that follows it. The next may not get far either.
func (x *trial) crash() {
	x.learn()
	step := x.step()
	if x.odds(2) && step.MustStore {
		x.finish(step)
		step = x.step()
	}
	if x.odds(3) {
		x.write(step.Records)
		x.engine.Written(x.now)
		x.writeCursorsInPart()
	} else {
		x.writeInPart(step.Records)
	}
	for x.load(); x.odds(4); x.load() {
		x.writeCursorsInPart()
	}
	x.save()
	x.checkCopies()
}

func (x *trial) writeCursorsInPart() {
	_, cursors := x.engine.Save()
	x.writeInPart(cursors)
}

// writeInPart writes a beginning of each partition's records.
func (x *trial) writeInPart(records []*kgo.Record) {
	cut := map[place]bool{}
	for _, record := range records {
		at := place{record.Topic, record.Partition}
		if cut[at] = cut[at] || x.odds(3); !cut[at] {
			x.append(record)
		}
	}
}

// checkCopies finds a record that is in two places at once, and a FIFO whose count is wrong.
func (x *trial) checkCopies() {
	places := x.dead()
	for _, list := range x.engine.openDeliveries() {
		for _, d := range list {
			places = append(places, int(d.Offset))
		}
	}
	for _, l := range x.engine.fifos {
		before := len(places)
		x.must(x.engine.scanFIFO("log", l.partition, l.FIFO, func(record *kgo.Record) error {
			places = append(places, x.item(record, stored.ReadEntry).n)
			return nil
		}))
		if int(l.Count) != len(places)-before {
			x.t.Fatalf("line %d has %v; the state is %s", l.partition, places[before:], x.state)
		}
	}
	if slices.Sort(places); len(slices.Compact(slices.Clone(places))) != len(places) {
		x.t.Fatalf("the records %v are unfinished; the state is %s", places, x.state)
	}
}

func (x *trial) ack(j item) string {
	switch {
	case x.odds(40):
		return "reject"
	case x.odds(5):
		return "nack"
	}
	x.acked[j.n] = true
	return "ack"
}

func (x *trial) actAsReader(lane int) {
	r := x.readers[lane]
	switch {
	case r == nil:
		x.joins++
		x.readers[lane], x.unread[lane] = x.join(fmt.Sprint("member ", x.joins), int32(lane)), nil
	case x.odds(30):
		r.crash()
		x.readers[lane] = nil
	case x.odds(25):
		r.leave()
		x.readers[lane] = nil
	case x.odds(20):
		r.skip()
		x.unread[lane] = nil
	case x.odds(4): // it dawdles
	default:
		items := slices.Concat(x.unread[lane], r.poll())
		for len(items) > 0 && !x.odds(6) {
			r.commit(items[0], x.ack(items[0]))
			items = items[1:]
		}
		x.unread[lane] = items
	}
}

func (x *trial) actOverHTTP() {
	log := x.logs[place{"log", stored.HTTP}]
	for _, record := range log[x.tailed:] {
		if record != nil && len(record.Value) > 0 && !x.odds(15) { // or the reply is lost
			x.overHTTP = append(x.overHTTP, x.item(record, stored.ReadEntry))
		}
	}
	x.tailed = len(log)
	x.overHTTP = slices.DeleteFunc(x.overHTTP, func(j item) bool {
		if x.odds(2) {
			return false
		}
		x.request(stored.Request{Verb: stored.Acknowledge, Acks: []stored.Ack{{Lane: stored.OverHTTP, Below: j.at + 1, Type: groups.AckType(x.ack(j))}}})
		return true
	})
	if id := fmt.Sprint("pull ", len(x.requests)); x.odds(2) {
		if x.request(stored.Request{Verb: stored.StartPull, ID: id, Count: 1 + x.random.IntN(5), TimeoutMillis: 2000}); x.odds(10) {
			x.round()
			x.request(stored.Request{Verb: stored.CancelPull, ID: id})
		}
	}
}

// takenBack counts a record's copies in the FIFOs.
func (x *trial) takenBack(n int) (count int) {
	value := strconv.Itoa(n)
	for partition := stored.Moved; partition < stored.LogPartitions; partition++ {
		for _, record := range x.logs[place{"log", partition}] {
			if record != nil && string(record.Value) == value {
				count++
			}
		}
	}
	return count
}

// checkSent looks at the deliveries that are new, in the order of their records.
func (x *trial) checkSent() {
	var sent []item
	for lane := range int32(testLanes + 1) {
		at, decode := place{"queue", lane}, stored.ReadDelivery
		if lane == testLanes {
			at, decode = place{"log", stored.HTTP}, stored.ReadEntry
		}
		for _, record := range x.logs[at][x.checked[at]:] {
			if record != nil && len(record.Value) > 0 {
				sent = append(sent, x.item(record, decode))
			}
		}
		x.checked[at] = len(x.logs[at])
	}
	slices.SortFunc(sent, func(a, b item) int { return cmp.Or(a.n-b.n, a.attempt-b.attempt) })
	for _, j := range sent {
		if j.attempt < x.attempts[j.n] || j.attempt > x.settings.MaxRetries+1 {
			x.t.Fatalf("record %d was sent as attempt %d after %d", j.n, j.attempt, x.attempts[j.n])
		}
		if x.sent[j.n]++; x.sent[j.n] > 1+x.takenBack(j.n) {
			x.t.Fatalf("record %d was sent again although it had not been taken back", j.n)
		}
		x.attempts[j.n] = j.attempt
		key := x.keys[j.n]
		if key == "" || !x.settings.KeyOrder {
			continue
		}
		if j.n < x.latest[key] {
			x.t.Fatalf("record %d was sent after %d, which has its key", j.n, x.latest[key])
		}
		for before := x.latest[key]; before < j.n; before++ {
			if x.keys[before] == key && !x.acked[before] && !slices.Contains(x.dead(), before) {
				x.t.Fatalf("record %d was sent before %d, which has its key, had ended", j.n, before)
			}
		}
		x.latest[key] = j.n
	}
}
