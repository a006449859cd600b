package view

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/setting"
	"penstock/sow/internal/define"
	"penstock/sow/internal/maintain/state"
	"penstock/sow/internal/rowheader"
)

const testRowBytes = 1000

// columns reads pairs of a name and an expression.
func columns(words ...string) (pairs setting.Pairs) {
	for pair := range slices.Chunk(words, 2) {
		pairs = append(pairs, setting.Pair{Key: pair[0], Value: pair[1]})
	}
	return pairs
}

func joinOn(key ...string) define.JoinDefinitions {
	return define.JoinDefinitions{{Table: "right", Key: key, As: "r"}}
}

// compile defines a view on the table left, which is indexed in place, unless
// the rule names another source. The table made has a maintainer.
func compile(t testing.TB, rule define.Definition) *define.Table {
	t.Helper()
	if rule.Name = "view"; rule.Source == "" {
		rule.Source = "left"
	}
	tables, err := define.Compile([]define.Definition{rule, {Name: "left"}, {Name: "right"}, {Name: "made", Source: "topic"}}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return tables[0]
}

// spell gives an engine's part of a store, an entry to a line.
func spell(store state.Store) (text string) {
	for key, value := range store.Range([]byte("a"), nil) {
		text += fmt.Sprintf("%q %q\n", key, value)
	}
	return text
}

// rig feeds an engine, and spells what comes out.
type rig struct {
	*Engine
	t        *testing.T
	offset   int64
	rejected []string
}

func newRig(t *testing.T, rule define.Definition) *rig {
	t.Helper()
	r := &rig{t: t}
	r.Engine = New(compile(t, rule), testRowBytes, state.InMemory(), func(record *kgo.Record, err error) {
		r.rejected = append(r.rejected, fmt.Sprintf("%s/%s: %v", record.Topic, record.Key, err))
	})
	return r
}

// input reads "key=value", or "key" for a tombstone. Each record is a
// millisecond later than the last.
func (r *rig) input(topic, text string) Input {
	r.offset++
	key, value, hasValue := strings.Cut(text, "=")
	in := Input{Record: &kgo.Record{Topic: topic, Key: []byte(key), Offset: r.offset, Timestamp: time.UnixMilli(r.offset)}, Reason: rowheader.Deleted}
	if hasValue {
		in.Value, in.JSON = []byte(value), []byte(value)
	}
	return in
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) left(texts ...string) *rig {
	r.t.Helper()
	for _, text := range texts {
		r.must(r.Apply(r.input("left", text)))
	}
	return r
}

func (r *rig) leftAt(partition int32, timestamp int64, text string) *rig {
	r.t.Helper()
	in := r.input("left", text)
	in.Partition, in.Timestamp = partition, time.UnixMilli(timestamp)
	r.must(r.Apply(in))
	return r
}

func (r *rig) right(texts ...string) *rig {
	r.t.Helper()
	for _, text := range texts {
		r.must(r.ApplyJoined(0, r.input("right", text)))
	}
	return r
}

// writes checks the changes that are due, each "key=value" or "key reason".
func (r *rig) writes(want ...string) {
	r.t.Helper()
	var got []string
	for change := range r.Changes() {
		if change.Value == nil {
			got = append(got, change.Key+" "+change.Reason)
		} else {
			got = append(got, change.Key+"="+string(change.Value))
		}
	}
	if !slices.Equal(got, want) {
		r.t.Fatalf("\n got %q\nwant %q", got, want)
	}
}

// rejects checks how the rejections since the last call begin.
func (r *rig) rejects(want ...string) {
	r.t.Helper()
	if !slices.EqualFunc(r.rejected, want, strings.HasPrefix) {
		r.t.Fatalf("\nrejected %q\n    want %q", r.rejected, want)
	}
	r.rejected = nil
}
