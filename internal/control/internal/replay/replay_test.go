package replay

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// summary is all that can be seen of a state.
type summary struct {
	Next, Departure int64
	Entries         map[string]Entry
	Proxies         []Proxy
}

func summarize(s *State) summary {
	return summary{s.next, s.departure, maps.Collect(s.Range("")), append([]Proxy{}, s.Proxies()...)}
}

func join(id ProxyID, read int64) Record {
	return Record{Type: TypeJoin, Proxy: id, Sequence: 1, Read: read, Profile: &Profile{TimeoutMillis: 10_000}}
}

func claim(id ProxyID, sequence int64, key Text, generation int64) Record {
	return Record{Type: TypeCommand, Proxy: id, Sequence: sequence, Command: &Command{
		If: []Condition{{key, generation}}, Put: []Put{{key, Text(id)}},
	}}
}

func expire(id ProxyID, sequence int64, target ProxyID, seen int64) Record {
	return Record{Type: TypeExpire, Proxy: id, Sequence: sequence, Expire: &Expiry{target, seen}}
}

func TestOnlyTheRightfulRecordWins(t *testing.T) {
	var m Machine
	for _, step := range []struct {
		what         string
		record       Record
		counted, won bool
	}{
		{"a joins", join("a", 0), true, true},
		{"b joins", join("b", 0), true, true},
		{"the first claim", claim("a", 2, "k", 0), true, true},
		{"the second claim", claim("b", 2, "k", 0), true, false},
		{"a stranger's claim", claim("c", 2, "free", 0), false, false},
		{"a heartbeat that overtakes a command", Record{Type: TypeHeartbeat, Proxy: "a", Sequence: 4}, true, true},
		{"the overtaken command", claim("a", 3, "free", 0), false, false},
		{"an expiry that missed the heartbeat", expire("b", 3, "a", 2), true, false},
		{"an expiry that saw it", expire("b", 4, "a", 4), true, true},
		{"a command of the expired proxy", claim("a", 5, "free", 0), false, false},
		{"a duplicate of its join", join("a", 0), false, false},
		{"a takeover at the right generation", claim("b", 5, "k", 3), true, true},
		{"a duplicate of it", claim("b", 5, "k", 12), false, false},
		{"a join that has seen the departure", join("d", 9), true, true},
	} {
		if got := m.Apply(step.record); got.Counted != step.counted || got.Won != step.won {
			t.Errorf("%s: got %+v, want counted=%v won=%v", step.what, got, step.counted, step.won)
		}
	}
	if diff := cmp.Diff(map[string]Entry{"k": {"b", 12}}, summarize(m.State()).Entries); diff != "" {
		t.Error(diff)
	}
}

func TestACommandIsAllOrNothing(t *testing.T) {
	var m Machine
	m.Apply(join("a", 0))
	m.Apply(claim("a", 2, "taken", 0))
	before := m.State()
	command := &Command{If: []Condition{{"free", 0}, {"taken", 1}}, Delete: []Text{"taken"}, Put: []Put{{"free", "v"}}}
	m.Apply(Record{Type: TypeCommand, Proxy: "a", Sequence: 3, Command: command})
	if diff := cmp.Diff(summarize(before).Entries, summarize(m.State()).Entries); diff != "" {
		t.Errorf("a command with one false condition changed something: %s", diff)
	}
	command.If[1].Generation = 2
	m.Apply(Record{Type: TypeCommand, Proxy: "a", Sequence: 4, Command: command})
	if diff := cmp.Diff(map[string]Entry{"free": {"v", 4}}, summarize(m.State()).Entries); diff != "" {
		t.Error(diff)
	}
	if _, found := before.Get("taken"); !found {
		t.Error("an earlier state changed")
	}
}

func TestALargeStateIsCheapToReadAndToChange(t *testing.T) {
	var m Machine
	m.Apply(join("a", 0))
	sequence := int64(1)
	put := func(key Text) {
		sequence++
		m.Apply(Record{Type: TypeCommand, Proxy: "a", Sequence: sequence, Command: &Command{Put: []Put{{key, "v"}}}})
	}
	for i := range 10_000 {
		put(Text(fmt.Sprint("lease/", i)))
	}
	state, key := m.State(), []byte("lease/5000")
	if n := testing.AllocsPerRun(100, func() {
		if _, found := state.Get(string(key)); !found || !state.Alive("a") {
			t.Fatal("the entry or its writer is missing")
		}
	}); n != 0 {
		t.Errorf("a read allocates %v times", n)
	}
	if n := testing.AllocsPerRun(100, func() { put("lease/5000"); state = m.State() }); n > 20 {
		t.Errorf("a change allocates %v times", n)
	}
}

// randomLog has losing commands, duplicates, departures, and snapshots whose
// chunks are interleaved, repeated and sometimes left unfinished. It also gives
// the offsets that complete snapshots cover.
func randomLog(random *rand.Rand) (log [][]byte, covered []int64) {
	var m Machine
	var writing [][]Record
	keys := []Text{"a", "b%41", "\xff\x00", "é", ""}
	for len(log) < 300 {
		state := m.State()
		live := append(state.Proxies(), Proxy{ID: "stranger"})
		writer, other := live[random.IntN(len(live))], live[random.IntN(len(live))]
		r := Record{Type: TypeHeartbeat, Proxy: writer.ID, Sequence: writer.Sequence + random.Int64N(3)}
		switch dice := random.IntN(20); {
		case dice < 2:
			r = join(ProxyID(fmt.Sprint("p", len(log))), m.Next()-random.Int64N(5))
		case dice == 2:
			r = expire(r.Proxy, r.Sequence, other.ID, other.Sequence-random.Int64N(2))
		case dice == 3 && len(log) > 0:
			if again, _ := Decode(log[random.IntN(len(log))], ""); again.Type != TypeSnapshot {
				r = again
			}
		case dice == 4 && len(writing) < 3:
			writing = append(writing, state.Snapshot(writer.ID, 200+len(writing)))
		case dice < 12 && len(writing) > 0:
			i := random.IntN(len(writing))
			if r = writing[i][0]; random.IntN(5) > 0 {
				writing[i] = writing[i][1:]
			}
			if len(writing[i]) == 0 {
				covered = append(covered, r.Chunk.Covers)
			}
			if len(writing[i]) == 0 || random.IntN(20) == 0 {
				writing = append(writing[:i], writing[i+1:]...)
			}
		case dice < 19:
			key := keys[random.IntN(len(keys))]
			entry, _ := state.Get(string(key))
			r = claim(r.Proxy, r.Sequence, key, entry.Generation*random.Int64N(2))
			r.Command.Delete = keys[:random.IntN(2)]
		}
		m.Apply(r)
		log = append(log, r.Encode())
	}
	return log, covered
}

func mustDecode(t *testing.T, data []byte) Record {
	t.Helper()
	r, err := Decode(data, "")
	if err != nil {
		t.Fatalf("%s: %v", data, err)
	}
	return r
}

func decodeAll(t *testing.T, stored [][]byte) (log []Record) {
	t.Helper()
	for _, data := range stored {
		log = append(log, mustDecode(t, data))
	}
	return log
}

// replayFrom reads a log that was trimmed to start, and gives nil if it cannot.
func replayFrom(t *testing.T, log []Record, start int64) *State {
	t.Helper()
	var m *Machine
	if start == 0 {
		m = &Machine{}
	}
	loader := Loader{Start: start}
	for offset := start; m == nil; offset++ {
		if offset == int64(len(log)) {
			return nil
		}
		var err error
		if m, err = loader.Add(offset, log[offset]); err != nil {
			t.Fatal(err)
		}
	}
	for _, r := range log[m.Next():] {
		m.Apply(r)
	}
	return m.State()
}

func TestATrimmedLogReplaysToTheSameState(t *testing.T) {
	trims := 0
	for seed := range uint64(25) {
		stored, covered := randomLog(rand.New(rand.NewPCG(seed, 1)))
		log := decodeAll(t, stored)
		want := summarize(replayFrom(t, log, 0))
		for _, start := range covered {
			trims++
			state := replayFrom(t, log, start)
			if state == nil {
				t.Fatalf("seed %d: no snapshot was found from offset %d", seed, start)
			}
			if got := summarize(state); !reflect.DeepEqual(want, got) {
				t.Fatalf("seed %d, trimmed to %d: %s", seed, start, cmp.Diff(want, got))
			}
		}
		if replayFrom(t, log, int64(len(log))-1) != nil {
			t.Fatalf("seed %d: a log trimmed past its snapshots was replayed", seed)
		}
	}
	if trims < 100 {
		t.Errorf("only %d trims were tried", trims)
	}
}

func samples(t testing.TB) [][]byte {
	t.Helper()
	data, err := os.ReadFile("testdata/format1.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	return bytes.Split(bytes.TrimSpace(data), []byte("\n"))
}

func TestStoredRecordsKeepTheirMeaning(t *testing.T) {
	log := samples(t)
	want := summary{
		Next: 10, Departure: 10,
		Entries: map[string]Entry{"group/100%\xff": {`{"v":1}`, 4}},
		Proxies: []Proxy{{ID: "a", Joined: 1, Sequence: 5, Profile: Profile{
			Address: "proxy-a:19092", TimeoutMillis: 10_000, RunsJobs: true, Fingerprint: "f2", Governs: []Scope{{"group", "billing*"}},
		}}},
	}
	for _, start := range []int64{0, 5} {
		if diff := cmp.Diff(want, summarize(replayFrom(t, decodeAll(t, log), start))); diff != "" {
			t.Errorf("from offset %d: %s", start, diff)
		}
	}
	for _, stored := range log {
		if again := mustDecode(t, stored).Encode(); !bytes.Equal(again, stored) {
			t.Errorf("got %s, want %s", again, stored)
		}
	}
}

func TestAStoredProfileKeepsWhatItsProxyHolds(t *testing.T) {
	stored, err := os.ReadFile("testdata/holder1.json")
	if err != nil {
		t.Fatal(err)
	}
	record := mustDecode(t, stored)
	if got := record.Profile; got.Admin != "https://proxy-a:19080" || !cmp.Equal(got.Holds, []string{"orders.sow", "prices"}) {
		t.Errorf("got %+v", got)
	}
	if again := record.Encode(); !bytes.Equal(again, bytes.TrimSpace(stored)) {
		t.Errorf("got %s, want %s", again, stored)
	}
}

func TestDecodeSaysWhatIsWrong(t *testing.T) {
	for data, want := range map[string]string{
		`hello`: "not a penstock record",
		`{}`:    "not a penstock record",
		`{"format":2,"type":["a","new","shape"]}`:                              "format 2 and this penstock reads up to 1",
		`{"format":1,"type":"vote","proxy":"a"}`:                               `known type ("vote")`,
		`{"format":1,"type":"join","proxy":"a"}`:                               "damaged",
		`{"format":1,"type":"leave"}`:                                          "damaged",
		`{"format":1,"type":"command","proxy":"a","command":{"delete":["%"]}}`: "damaged",
	} {
		if _, err := Decode([]byte(data), ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", data, err, want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, sample := range samples(f) {
		f.Add(sample)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var text Text
		if escaped, _ := Text(data).MarshalText(); text.UnmarshalText(escaped) != nil || text != Text(data) {
			t.Fatalf("%q came back as %q", data, text)
		}
		// Any bytes may also turn up as the content of a snapshot.
		if m, err := new(Loader).Add(0, Record{Type: TypeSnapshot, Chunk: &Chunk{Count: 1, Data: data}}); (m == nil) == (err == nil) {
			t.Fatalf("a whole snapshot gave %v and %v", m, err)
		}
		r, err := Decode(data, "")
		if err != nil {
			return
		}
		var direct, stored Machine
		direct.Apply(join(r.Proxy, 0))
		stored.Apply(join(r.Proxy, 0))
		if direct.Apply(r) != stored.Apply(mustDecode(t, r.Encode())) ||
			!reflect.DeepEqual(summarize(direct.State()).Entries, summarize(stored.State()).Entries) {
			t.Fatalf("%s changed its meaning when written again", data)
		}
	})
}
