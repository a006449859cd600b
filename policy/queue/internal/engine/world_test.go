package engine

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/policy/queue/internal/stored"
)

const testLanes = 4

type place struct {
	topic     string
	partition int32
}

// world is Kafka, the group and the clock around an engine. A nil record is the
// marker of a fence.
type world struct {
	t        *testing.T
	settings Settings
	now      time.Time
	logs     map[place][]*kgo.Record
	state    []byte
	engine   *Engine
	// offered is how far the source has been given to this engine.
	offered int64
	members map[string][]int32
	static  map[string]bool
	commits map[int32]int64
	// sourceCommits has the group's offsets in the source.
	sourceCommits map[int32]stored.SourceCommit
	requests      []Request
	// readSize is the most that one read gives.
	readSize int
	paused   bool
	// starts has the log start offsets, and remade the topics that the next run finds made again.
	starts map[place]int64
	remade map[string]bool
	// lazy has a state stored only when the engine says that it must be.
	lazy bool
}

func newWorld(t *testing.T, adjust func(*Settings)) *world {
	w := &world{
		t: t, now: time.Unix(1_700_000_000, 0), logs: map[place][]*kgo.Record{}, members: map[string][]int32{}, commits: map[int32]int64{}, readSize: 50,
		starts: map[place]int64{}, remade: map[string]bool{},
		settings: Settings{
			Topics: stored.Topics{Source: "source", Queue: "queue", Dead: "dead", Log: "log", Keys: "keys"}, Group: "g", MaxInFlight: 1000, MaxRetries: 5, BatchLimit: 10 << 20,
			AckTimeout: 5 * time.Minute, Backoff: 5 * time.Second, MaxBackoff: 15 * time.Minute,
		},
		state: stored.Encode(stored.State{Format: stored.StateFormat, Read: []int64{0}}),
	}
	adjust(&w.settings)
	w.restart()
	return w
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) append(record *kgo.Record) {
	at := place{record.Topic, record.Partition}
	record.Offset = int64(len(w.logs[at]))
	w.logs[at] = append(w.logs[at], record)
}

// produce adds a record whose value is its offset.
func (w *world) produce(key string) int {
	n := len(w.logs[place{"source", 0}])
	record := &kgo.Record{Topic: "source", Value: []byte(strconv.Itoa(n)), Timestamp: w.now}
	if key != "" {
		record.Key = []byte(key)
	}
	w.append(record)
	return n
}

func (w *world) read(topic string, partition int32, offset int64) ([]*kgo.Record, int64, error) {
	log := w.logs[place{topic, partition}]
	if offset > int64(len(log)) || offset < w.starts[place{topic, partition}] {
		return nil, 0, fmt.Errorf("offset %d is outside %s/%d", offset, topic, partition)
	}
	next := min(offset+int64(w.readSize), int64(len(log)))
	return slices.DeleteFunc(slices.Clone(log[offset:next]), func(r *kgo.Record) bool { return r == nil }), next, nil
}

func (w *world) ends(topic string, count int32) (ends []int64) {
	for partition := range count {
		ends = append(ends, int64(len(w.logs[place{topic, partition}])))
	}
	return ends
}

func (w *world) stored() stored.State {
	state, err := stored.Decode[stored.State](w.state)
	w.must(err)
	return state
}

func (w *world) offsets(topic string, count int32) Range {
	found := Range{Ends: w.ends(topic, count), Remade: w.remade[topic]}
	for partition := range count {
		found.Starts = append(found.Starts, w.starts[place{topic, partition}])
	}
	return found
}

// clear is DeleteRecords up to a topic's ends.
func (w *world) clear(topic string) {
	for at, log := range w.logs {
		if at.topic == topic {
			w.starts[at] = int64(len(log))
		}
	}
}

func (w *world) remake(topic string) {
	maps.DeleteFunc(w.logs, func(at place, _ []*kgo.Record) bool { return at.topic == topic })
	w.remade[topic] = true
}

// restart drops the engine, and makes another from what was written.
func (w *world) restart() {
	w.t.Helper()
	w.load()
	w.save()
}

func (w *world) load() {
	w.t.Helper()
	for at, log := range w.logs {
		if at.topic != "source" {
			w.logs[at] = append(log, nil)
		}
	}
	inputs := Inputs{
		State: w.stored(), Cursors: map[string][]byte{}, Source: w.offsets("source", 1), Queue: w.offsets("queue", testLanes),
		Log: w.offsets("log", stored.LogPartitions), Dead: w.offsets("dead", 1), Keys: w.offsets("keys", 1),
	}
	clear(w.remade)
	for _, record := range w.logs[place{"keys", 0}] {
		if record != nil {
			if delete(inputs.Cursors, string(record.Key)); record.Value != nil {
				inputs.Cursors[string(record.Key)] = record.Value
			}
		}
	}
	var err error
	w.engine, err = Load(w.settings, w.read, inputs, w.now)
	w.must(err)
	w.offered = w.engine.state.Read[0]
}

func (w *world) save() {
	state, cursors := w.engine.Save()
	w.write(cursors)
	w.state = stored.Encode(state)
}

func (w *world) write(records []*kgo.Record) {
	for _, record := range records {
		w.append(record)
	}
}

func (w *world) request(request stored.Request) {
	w.requests = append(w.requests, Request{request, int64(len(w.requests)), w.now})
}

func (w *world) learn() {
	w.t.Helper()
	w.must(w.engine.Apply(w.now, Events{
		GroupView: &GroupView{Members: maps.Clone(w.members), Settled: true, Static: w.static, SourceCommits: w.sourceCommits},
		Commits:   w.commits, Starts: w.offsets("queue", testLanes).Starts, Requests: w.requests[w.engine.Next():],
	}))
	if w.engine.NeedsRecords() {
		var records []*kgo.Record
		records, w.offered, _ = w.read("source", 0, w.offered)
		w.engine.Offer(records)
	}
}

func (w *world) step() Step {
	w.t.Helper()
	step, err := w.engine.Step(w.now, w.paused, w.ends("source", 1))
	w.must(err)
	return step
}

// finish reports whether the step may have held back deliveries.
func (w *world) finish(step Step) bool {
	w.write(step.Records)
	if w.engine.Written(w.now); !w.lazy || step.MustStore || step.Awaited {
		w.save()
	}
	if step.Restart {
		w.restart()
	}
	return step.MustStore && !step.Restart
}

// round is one of the dispatcher's.
func (w *world) round() {
	w.t.Helper()
	if w.learn(); w.finish(w.step()) {
		w.finish(w.step())
	}
}

func (w *world) pass(d time.Duration) {
	w.t.Helper()
	w.now = w.now.Add(d)
	w.round()
	w.round() // what was put in a FIFO can now be read from it
}

// reader is a Kafka consumer of one lane.
type reader struct {
	*world
	id       string
	lane     int32
	position int64
}

// join does what the proxy does for a lane's new owner.
func (w *world) join(id string, lane int32) *reader {
	w.members[id] = []int32{lane}
	w.request(stored.Request{Verb: stored.Sync, Lanes: []int32{lane}})
	for w.stored().Synced < int64(len(w.requests)) {
		w.round()
	}
	return &reader{w, id, lane, w.stored().Lanes[lane].Resume(w.commits[lane])}
}

// item is a delivery as a consumer sees it.
type item struct {
	n, attempt int
	at         int64
}

func (w *world) item(record *kgo.Record, decode func(*kgo.Record) (stored.Item, error)) item {
	decoded, err := decode(record)
	w.must(err)
	return item{int(decoded.Offset), decoded.Attempt, record.Offset}
}

func (r *reader) poll() (items []item) {
	log := r.logs[place{"queue", r.lane}]
	for _, record := range log[r.position:] {
		if record != nil {
			items = append(items, r.item(record, stored.ReadDelivery))
		}
	}
	r.position = int64(len(log))
	return items
}

func (r *reader) commit(j item, metadata string) {
	if ack, found := stored.ReadMetadata(metadata); found {
		ack.Lane, ack.Below = r.lane, j.at+1
		r.request(stored.Request{Verb: stored.Acknowledge, Acks: []stored.Ack{ack}})
	}
	r.commits[r.lane] = j.at + 1
}

func (r *reader) crash() { delete(r.members, r.id) }

func (r *reader) leave() {
	r.request(stored.Request{Verb: stored.Leave, Members: []string{r.id}})
	r.crash()
}

// skip is what the proxy does for a member whose Sync gets no answer. The member commits where it begins.
func (r *reader) skip() {
	r.position = r.ends("queue", testLanes)[r.lane]
	r.request(stored.Request{Verb: stored.Skip, Positions: map[int32]int64{r.lane: r.position}, Commits: map[int32]int64{r.lane: r.commits[r.lane]}})
	r.commits[r.lane] = r.position
}

func (r *reader) expect(want string) []item {
	r.t.Helper()
	items, got := r.poll(), ""
	for _, j := range items {
		got += fmt.Sprintf(" %d#%d", j.n, j.attempt)
	}
	if got != "" && got[1:] != want || got == "" && want != "" {
		r.t.Fatalf("%s got%s, want %q", r.id, got, want)
	}
	return items
}

// dead lists the letters that have not been taken out.
func (w *world) dead() (numbers []int) {
	state := w.stored().Dead
	for _, record := range w.logs[place{"dead", 0}][state.Next:] {
		if record != nil && !stored.Covers(state.Gone, record.Offset) {
			numbers = append(numbers, w.item(record, stored.ReadDeadLetter).n)
		}
	}
	if int(state.Count) != len(numbers) {
		w.t.Fatalf("%d dead letters are counted, and there are %v", state.Count, numbers)
	}
	return numbers
}
