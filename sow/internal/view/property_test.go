package view

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"penstock/sow/internal/define"
	"penstock/sow/internal/disk"
	"penstock/sow/internal/maintain/state"
	"penstock/sow/internal/rowheader"
)

const (
	modelPartitions = 2
	modelTTL        = 40
)

// fact is a row of either table. Q is in hundredths, so the model needs no decimals.
type fact struct {
	G, Q int
	Bad  bool
}

func hundredths(n int) string { return strconv.FormatFloat(float64(n)/100, 'f', -1, 64) }

func (f fact) json() string {
	if f.Bad {
		return "{"
	}
	return fmt.Sprintf(`{"g":%d,"q":%s}`, f.G, hundredths(f.Q))
}

// modelTopic is a source's log, with what each record means.
type modelTopic struct {
	records []*kgo.Record
	facts   map[*kgo.Record]fact
	starts  [modelPartitions]int64
}

// rows works out the table from the whole log, as of a time before which rows have expired.
func (m *modelTopic) rows(expired int64) map[string]fact {
	var last [modelPartitions]map[string]*kgo.Record
	for p := range last {
		last[p] = map[string]*kgo.Record{}
	}
	for _, record := range m.records {
		last[record.Partition][string(record.Key)] = record
	}
	rows, times := map[string]fact{}, map[string]int64{}
	for p := range last {
		for key, record := range last[p] {
			if at := record.Timestamp.UnixMilli(); record.Offset >= m.starts[p] && at > expired && at >= times[key] {
				if rows[key], times[key] = m.facts[record], at; record.Value == nil {
					delete(rows, key)
				}
			}
		}
	}
	maps.DeleteFunc(rows, func(_ string, f fact) bool { return f.Bad })
	return rows
}

// modelRows has the left table twice, since a view's TTL is for its source only.
type modelRows struct{ left, joinedLeft, right map[string]fact }

type modelView struct {
	rule      define.Definition
	recompute func(in modelRows) map[string]string
}

func eachRow(row func(l fact, r *fact) string) func(in modelRows) map[string]string {
	return func(in modelRows) map[string]string {
		rows := map[string]string{}
		for key, l := range in.left {
			var other *fact
			if r, found := in.right[strconv.Itoa(l.G)]; found {
				other = &r
			}
			if value := row(l, other); value != "" {
				rows[key] = value
			}
		}
		return rows
	}
}

var modelColumns = columns("n", "COUNT(*)", "sum", "SUM(/q)", "least", "MIN(/q)", "most", "MAX(/q)")

func eachGroup(group func(l fact, r *fact) string, always ...string) func(in modelRows) map[string]string {
	return func(in modelRows) map[string]string {
		rows, members := map[string]string{}, map[string][]int{}
		for _, key := range always {
			rows[key] = `{"n":0,"sum":null,"least":null,"most":null}`
		}
		for key, name := range eachRow(group)(in) {
			members[name] = append(members[name], in.left[key].Q)
		}
		for name, qs := range members {
			sum := 0
			for _, q := range qs {
				sum += q
			}
			rows[name] = fmt.Sprintf(`{"n":%d,"sum":%s,"least":%s,"most":%s}`, len(qs), hundredths(sum), hundredths(slices.Min(qs)), hundredths(slices.Max(qs)))
		}
		return rows
	}
}

func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

func modelViews() map[string]modelView {
	positive := eachRow(func(l fact, _ *fact) string { return when(l.Q > 0, l.json()) })
	return map[string]modelView{
		"filter":            {define.Definition{Filter: "/q > 0"}, positive},
		"maintained source": {define.Definition{Source: "made", Filter: "/q > 0"}, positive},
		"select": {define.Definition{Select: columns("twice", "/g * 2")}, eachRow(func(l fact, _ *fact) string {
			return fmt.Sprintf(`{"twice":%d}`, 2*l.G)
		})},
		"groups": {define.Definition{GroupBy: []string{"/g"}, Select: modelColumns}, eachGroup(func(l fact, _ *fact) string {
			return strconv.Itoa(l.G)
		})},
		"total": {define.Definition{Filter: "/g = 1", Select: modelColumns}, eachGroup(func(l fact, _ *fact) string {
			return when(l.G == 1, totalKey)
		}, totalKey)},
		"join": {define.Definition{Joins: joinOn("/g")}, eachRow(func(l fact, r *fact) string {
			other := "null"
			if r != nil {
				other = r.json()
			}
			return fmt.Sprintf(`{"g":%d,"q":%s,"r":%s}`, l.G, hundredths(l.Q), other)
		})},
		// The second key reads the first join's field, and the third join is of the source.
		"three joins": {define.Definition{
			Joins: define.JoinDefinitions{
				{Table: "right", Key: []string{"/g"}, As: "r"}, {Table: "right", Key: []string{"/r/g"}, As: "s"}, {Table: "left", Key: []string{"/s/g"}, As: "t"},
			},
			Select: columns("r", "/r/q", "s", "/s/q", "t", "/t/q"),
		}, func(in modelRows) map[string]string {
			return eachRow(func(l fact, _ *fact) string {
				shown := []any{"null", "null", "null"}
				for i, table := range []map[string]fact{in.right, in.right, in.joinedLeft} {
					var found bool
					if l, found = table[strconv.Itoa(l.G)]; !found {
						break
					}
					shown[i] = hundredths(l.Q)
				}
				return fmt.Sprintf(`{"r":%s,"s":%s,"t":%s}`, shown...)
			})(in)
		}},
		"join, filter and groups": {
			define.Definition{Joins: joinOn("/g"), Filter: "/r IS NULL OR /r/q < /q", GroupBy: []string{"/r/g"}, Select: modelColumns},
			eachGroup(func(l fact, r *fact) string {
				if r == nil {
					return "null"
				}
				return when(r.Q < l.Q, strconv.Itoa(r.G))
			}),
		},
	}
}

// simulation runs an engine against random changes, with a topic that outlives it.
type simulation struct {
	t      *testing.T
	random *rand.Rand
	view   *define.Table
	engine *Engine
	// store is in dir, unless that is nil. saved is how many records of each table its last Save had, and
	// written has the view's records since then.
	store               state.Store
	dir                 *disk.Dir
	saved               map[*modelTopic]int
	written             []*kgo.Record
	now, maxRecentBytes int64
	left, right         modelTopic
	topic               map[string]string
}

func (s *simulation) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *simulation) feed(to *modelTopic, record *kgo.Record) {
	in := Input{Record: record, JSON: record.Value, Reason: rowheader.Deleted}
	if to == &s.left {
		s.must(s.engine.Apply(in))
	}
	for i, join := range s.view.Joins {
		if s.topicOf(join) == to {
			s.must(s.engine.ApplyJoined(i, in))
		}
	}
}

func (s *simulation) topicOf(join *define.Join) *modelTopic {
	if join.Table == s.view.From {
		return &s.left
	}
	return &s.right
}

func (s *simulation) write(to *modelTopic, keys int) {
	key := s.random.IntN(keys)
	record := &kgo.Record{
		Key: []byte(strconv.Itoa(key)), Partition: s.random.Int32N(modelPartitions), Offset: int64(len(to.records)),
		Timestamp: time.UnixMilli(s.now - s.random.Int64N(10)),
	}
	if s.view.From.Maintained() {
		record.Partition = int32(key % modelPartitions)
	}
	if s.random.IntN(4) > 0 {
		f := fact{G: s.random.IntN(4), Q: 15 * (s.random.IntN(9) - 3), Bad: s.random.IntN(20) == 0}
		record.Value, to.facts[record] = []byte(f.json()), f
	}
	to.records = append(to.records, record)
	s.feed(to, record)
}

func (s *simulation) truncate(of *modelTopic) {
	p := s.random.IntN(modelPartitions)
	of.starts[p] = max(of.starts[p], int64(len(of.records)-s.random.IntN(8)))
	s.trim()
}

func (s *simulation) trim() {
	s.must(s.engine.Trim(s.left.starts[:]))
	for i, join := range s.view.Joins {
		s.must(s.engine.TrimJoined(i, s.topicOf(join).starts[:]))
	}
}

func (s *simulation) close() {
	if store, onDisk := s.store.(*state.Disk); onDisk {
		store.Close()
	}
}

// restart loses what was not written or saved, and reads the partitions in another order.
func (s *simulation) restart() {
	s.close()
	var note []byte
	if s.store = state.InMemory(); s.dir != nil {
		var err error
		s.store, note, err = state.OpenDisk(s.dir, "view", "state", "", 2000)
		s.must(err)
	}
	s.engine = New(s.view, testRowBytes, s.store, func(*kgo.Record, error) {})
	if s.maxRecentBytes > 0 {
		s.engine.outputs.maxRecentBytes = s.maxRecentBytes
	}
	if note == nil {
		s.saved, s.written = nil, nil
		for key, value := range s.topic {
			s.written = append(s.written, &kgo.Record{Key: []byte(key), Value: []byte(value)})
		}
	}
	for _, record := range s.written {
		s.must(s.engine.LoadOutput(record))
	}
	s.trim()
	for _, part := range s.random.Perm(2 * modelPartitions) {
		from, partition := []*modelTopic{&s.left, &s.right}[part%2], part/2
		for _, record := range from.records[s.saved[from]:] {
			if int(record.Partition) == partition && record.Offset >= from.starts[partition] {
				s.feed(from, record)
			}
		}
	}
}

func (s *simulation) publish() {
	s.engine.Expire(time.UnixMilli(s.now))
	for change := range s.engine.Changes() {
		s.written = append(s.written, &kgo.Record{Key: []byte(change.Key), Value: change.Value})
		if before := s.topic[change.Key]; before == string(change.Value) {
			s.t.Fatalf("key %s was written as it was: %q", change.Key, before)
		}
		if s.topic[change.Key] = string(change.Value); change.Value == nil {
			delete(s.topic, change.Key)
		} else if !json.Valid(change.Value) {
			s.t.Fatalf("key %s is not JSON: %s", change.Key, change.Value)
		}
	}
	if store, onDisk := s.store.(*state.Disk); onDisk && s.random.IntN(4) == 0 {
		s.must(store.Save([]byte("saved")))
		s.saved, s.written = map[*modelTopic]int{&s.left: len(s.left.records), &s.right: len(s.right.records)}, nil
	}
}

func (s *simulation) step() {
	s.now++
	switch n := s.random.IntN(100); {
	case n < 3:
		s.restart()
	case n < 5:
		s.truncate(&s.left)
	case n < 7:
		s.truncate(&s.right)
	case n < 35:
		s.write(&s.right, 4)
	default:
		s.write(&s.left, 12)
	}
}

func TestIncrementalRowsEqualARecomputationThroughRestarts(t *testing.T) {
	for name, model := range modelViews() {
		for seed := range uint64(10) {
			t.Run(fmt.Sprint(name, " ", seed), func(t *testing.T) {
				model.rule.TTL = time.Duration(seed%2) * modelTTL * time.Millisecond
				s := &simulation{
					t: t, random: rand.New(rand.NewPCG(seed, 5)), view: compile(t, model.rule), now: 1000, topic: map[string]string{},
					left: modelTopic{facts: map[*kgo.Record]fact{}}, right: modelTopic{facts: map[*kgo.Record]fact{}},
				}
				if onDisk := seed >= 8; onDisk {
					s.dir = disk.NewDir(t.TempDir(), zap.NewNop())
					defer s.close()
				}
				if seed%3 == 0 {
					s.maxRecentBytes = 2 * dirtyKeyCost
				}
				s.restart()
				for step := range 300 {
					if s.step(); s.random.IntN(3) == 0 {
						continue
					}
					s.publish()
					var expired int64
					if model.rule.TTL > 0 {
						expired = s.now - modelTTL
					}
					if want := model.recompute(modelRows{s.left.rows(expired), s.left.rows(0), s.right.rows(0)}); !maps.Equal(s.topic, want) {
						t.Fatalf("after step %d\n got %v\nwant %v", step, s.topic, want)
					}
				}
				s.publish()
				kept := spell(s.store)
				s.close()
				s.dir, s.store = nil, nil
				s.restart()
				if s.publish(); spell(s.store) != kept {
					t.Errorf("the engine kept\n%s\nand a new one has\n%s", kept, spell(s.store))
				}
			})
		}
	}
}
