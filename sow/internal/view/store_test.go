package view

import (
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/testkit"
	"penstock/sow/internal/define"
	"penstock/sow/internal/maintain/state"
)

var errBroken = errors.New("the disk is broken")

// failingStore finds nothing once it has been read so many times.
type failingStore struct {
	state.Store
	reads int
}

func (s *failingStore) Get(key []byte) ([]byte, bool) {
	if s.reads--; s.reads < 0 {
		return nil, false
	}
	return s.Store.Get(key)
}

func (s *failingStore) Range(from, to []byte) iter.Seq2[[]byte, []byte] {
	if s.reads--; s.reads < 0 {
		return func(func(_, _ []byte) bool) {}
	}
	return s.Store.Range(from, to)
}

func (s *failingStore) Err() error {
	if s.reads < 0 {
		return errBroken
	}
	return nil
}

func TestNoRowComesOfAFailedRead(t *testing.T) {
	for _, rule := range []define.Definition{{}, {GroupBy: []string{"/r"}, Select: modelColumns}} {
		rule.Joins, rule.TTL = joinOn("/c"), 6*time.Millisecond
		view := compile(t, rule)
		run := func(store state.Store) (written []string, _ error) {
			r := &rig{t: t, Engine: New(view, testRowBytes, store, func(*kgo.Record, error) {})}
			for _, text := range []string{"1=7", `a={"c":1,"q":1}`, `b={"c":1,"q":2}`, `c={"c":2,"q":3}`, "2=7", "a", "1=8", "2", `b={"c":2}`, "3=1"} {
				if in := r.input("", text); text[0] < 'a' {
					_ = r.ApplyJoined(0, in) // Changes must notice by itself
				} else {
					_ = r.Apply(in)
				}
				r.Expire(time.UnixMilli(r.offset))
				for change := range r.Changes() {
					written = append(written, change.Key+"="+string(change.Value))
				}
			}
			return written, r.Err()
		}
		whole, _ := run(state.InMemory())
		for reads, err := 0, errBroken; err != nil; reads++ {
			var written []string
			written, err = run(&failingStore{state.InMemory(), reads})
			if len(written) > len(whole) || !slices.Equal(written, whole[:len(written)]) || err == nil && len(written) < len(whole) {
				t.Fatalf("after %d reads it wrote %q, with the error %v, and not a beginning of %q", reads, written, err, whole)
			}
		}
	}
}

func TestTheStateIsStoredAsItsFormatSays(t *testing.T) {
	samples := testkit.ReadSamples(t, fmt.Sprintf("state%d.txt", Format))
	for name, rule := range map[string]define.Definition{
		"rows":   {Joins: joinOn("/c"), TTL: time.Hour},
		"groups": {GroupBy: []string{"/c"}, Select: columns("n", "COUNT(/q)", "sum", "SUM(/q)", "least", "MIN(/q)")},
	} {
		r := newRig(t, rule)
		if len(rule.Joins) > 0 {
			r.right(`x={"v":1}`, "y")
		}
		in := r.input("left", `a={"c":"x","q":1.5}`)
		in.Headers = []kgo.RecordHeader{{Key: "__key_schema_id", Value: []byte("7")}}
		r.must(r.Apply(in))
		r.left(`b={"c":"x","q":-2}`, "c").must(r.Trim([]int64{1}))
		for range r.Changes() {
			continue
		}
		text, err := json.Marshal(strings.Split(strings.TrimSpace(spell(r.store)), "\n"))
		samples.ExpectWhole(name, string(text), err)
	}
}
