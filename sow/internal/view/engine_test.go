package view

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/testkit"
	"penstock/sow/internal/define"
	"penstock/sow/internal/rowheader"
)

func TestARowEntersAndLeavesAFilterWithTheReason(t *testing.T) {
	r := newRig(t, define.Definition{Filter: "/q > 5"})
	r.left(`k={"q":9}`).writes(`k={"q":9}`)
	r.left(`k={"q":2}`).writes("k match")
	r.left(`k={"q":1}`).writes()
	r.left(`k={"q": 8}`).writes(`k={"q": 8}`)
	r.left("k").writes("k deleted")
	r.left("k", "unknown").writes()

	r.left(`k={"q":9}`).writes(`k={"q":9}`)
	expiry := r.input("left", "k")
	expiry.Reason = rowheader.Expired
	r.must(r.Apply(expiry))
	r.writes("k expired")
}

func TestAChangeThatAltersNoOutputWritesNothing(t *testing.T) {
	r := newRig(t, define.Definition{Select: columns("id", "KEY()", "total", "/p * /q")})
	r.left(`k={"p":2,"q":3}`).writes(`k={"id":"k","total":6}`)
	r.left(`k={"p":3,"q":2,"note":"x"}`).writes()
	r.left(`k={"p":3}`).writes(`k={"id":"k","total":null}`)
}

func TestARowPassesThroughWithItsBytesHeadersAndTimestamp(t *testing.T) {
	r := newRig(t, define.Definition{Filter: "/q > 5"})
	send := func(trace string) (changes []Change) {
		in := r.input("left", `k={"q":9}`)
		in.Value, in.Headers = []byte("\x00encoded"), []kgo.RecordHeader{{Key: "trace", Value: []byte(trace)}}
		r.must(r.Apply(in))
		clear(in.Value)
		clear(in.Headers[0].Value)
		for change := range r.Changes() {
			changes = append(changes, change)
		}
		return changes
	}
	for i, step := range []struct {
		trace  string
		writes int
	}{{"a", 1}, {"a", 0}, {"b", 1}} {
		changes := send(step.trace)
		if len(changes) != step.writes {
			t.Fatalf("step %d wrote %+v", i, changes)
		}
		for _, c := range changes {
			if string(c.Value) != "\x00encoded" || string(c.Headers[0].Value) != step.trace || c.Timestamp.UnixMilli() != r.offset {
				t.Errorf("step %d wrote %+v", i, c)
			}
		}
	}
}

func TestAFilterOnTheKeyAloneTakesAnyBytes(t *testing.T) {
	r := newRig(t, define.Definition{Filter: "KEY() LIKE 'a%'"})
	r.left("a1=not JSON", "a2=", "b=1").writes("a1=not JSON", "a2=")
	r.rejects()
}

func TestUpdatesBetweenTwoWritesBecomeTheLast(t *testing.T) {
	r := newRig(t, define.Definition{Source: "made"})
	r.left("back=1", "gone=1").writes("back=1", "gone=1")
	for i := range 100 {
		r.left(fmt.Sprint("k=", i))
	}
	r.left("brief=1", "brief", "back=2", "back", "back=1", "gone=2", "gone").writes("k=99", "gone deleted")
}

func TestARowThatCannotBeUsedIsRejectedAndLeaves(t *testing.T) {
	r := newRig(t, define.Definition{Select: columns("a", "/a", "again", "/a")})
	r.left(`k={"a":1}`, `j={"a":1}`, `i={"a":1}`).writes(`k={"a":1,"again":1}`, `j={"a":1,"again":1}`, `i={"a":1,"again":1}`)
	r.left(`k={"a":`, `j={"a":"`+strings.Repeat("x", testRowBytes/2)+`"}`)
	undecodable := r.input("left", "i=?")
	undecodable.JSON, undecodable.DecodeErr = nil, errors.New("no such schema")
	r.must(r.Apply(undecodable))
	r.writes("k match", "j match", "i match")
	r.rejects("left/k: the value is not JSON", "left/j: the view's row has 10", "left/i: no such schema")
	r.left(`k={"a":2}`).writes(`k={"a":2,"again":2}`)
}

func TestAKeyInTwoPartitionsFollowsTheLaterRow(t *testing.T) {
	r := newRig(t, define.Definition{Filter: "/q > 5"})
	r.leftAt(0, 20, `k={"q":6}`).writes(`k={"q":6}`)
	r.leftAt(1, 10, `k={"q":7}`).writes()
	r.leftAt(2, 20, `k={"q":1}`).writes("k match")
	r.leftAt(2, 30, "k").writes()
	r.leftAt(0, 40, `k={"q":8}`).writes(`k={"q":8}`)
	r.leftAt(1, 50, "k").writes("k deleted")
	r.leftAt(0, 45, `k={"q":9}`).writes()
}

func TestRowsBelowTheLogStartLeave(t *testing.T) {
	r := newRig(t, define.Definition{Joins: joinOn("/c")})
	r.right("x=1").left(`a={}`, `b={"c":"x"}`).writes(`a={"r":null}`, `b={"c":"x","r":1}`)
	r.must(r.Trim([]int64{3}))
	r.writes("a deleted")
	r.must(r.TrimJoined(0, []int64{2}))
	r.writes(`b={"c":"x","r":null}`)

	// These were fetched before the broker deleted them.
	r.must(r.TrimJoined(0, []int64{100}))
	r.right("x=2").writes()
	r.must(r.Trim([]int64{100}))
	r.left("late={}").writes("b deleted")
}

func TestATTLCountsFromEachRowsLastTimestamp(t *testing.T) {
	r := newRig(t, define.Definition{TTL: time.Second, GroupBy: []string{"/g"}, Select: columns("n", "COUNT(*)")})
	expire := func(now, next int64) {
		t.Helper()
		if got := r.Expire(time.UnixMilli(now)); got.IsZero() != (next == 0) || next != 0 && got.UnixMilli() != next {
			t.Fatalf("at %d the next expiry is %v, want %d", now, got, next)
		}
	}
	r.leftAt(0, 100, `a={"g":"x"}`).leftAt(0, 200, `b={"g":"x"}`).writes(`x={"n":2}`)
	r.leftAt(0, 500, `a={"g":"x"}`)
	expire(1199, 1200)
	r.writes()
	expire(1200, 1500)
	r.writes(`x={"n":1}`)
	r.leftAt(0, 1, `late={"g":"y"}`)
	expire(1500, 0)
	r.writes("x expired")
}

func TestANewEngineWritesOnlyTheDifferences(t *testing.T) {
	r := newRig(t, define.Definition{Filter: "/q > 5"})
	for _, text := range []string{`same={"q":6}`, `changed={"q":6}`, `left={"q":6}`, `compacted={"q":6}`, `old={"q":6}`, "old"} {
		r.must(r.LoadOutput(r.input("view", text).Record))
	}
	r.left(`same={"q":7}`, `same={"q":6}`, `changed={"q":7}`, `left={"q":1}`, `new={"q":9}`, `brief={"q":9}`, "brief")
	r.writes("compacted deleted", `changed={"q":7}`, "left match", `new={"q":9}`)
}

func TestTheStateStopsAtItsLimit(t *testing.T) {
	r := newRig(t, define.Definition{Source: "made", Filter: "/q > 5", MaxMemoryBytes: 10_000})
	for i := range 1000 {
		r.left(fmt.Sprintf(`miss%d={"q":1}`, i), fmt.Sprintf(`brief%d={"q":9}`, i), fmt.Sprint("brief", i))
	}
	var err error
	for i := 0; i < 1000 && err == nil; i++ {
		err = r.Apply(r.input("left", fmt.Sprintf(`%d={"q":9}`, i)))
	}
	if !errors.Is(err, ErrFull) {
		t.Fatalf("got %v with %d bytes", err, r.Bytes())
	}

	r = newRig(t, define.Definition{Joins: joinOn("/c"), MaxMemoryBytes: 60_000})
	for i := range 100 {
		r.left(fmt.Sprintf(`%d={"c":1}`, i))
	}
	err = r.ApplyJoined(0, r.input("right", `1="`+strings.Repeat("x", 900)+`"`))
	if !errors.Is(err, ErrFull) || r.Bytes() > 62_000 {
		t.Fatalf("a wide joined row gave %v with %d bytes", err, r.Bytes())
	}
}

func TestTheBytesCountedAreCloseToTheLiveHeap(t *testing.T) {
	const rows = 20_000
	sums := columns("n", "COUNT(*)", "sum", "SUM(/q)", "most", "MAX(/q)")
	for name, rule := range map[string]define.Definition{
		"filter":      {Filter: "/q >= 0"},
		"ttl":         {Filter: "/q >= 0", TTL: time.Hour},
		"join":        {Joins: joinOn("/g")},
		"few groups":  {GroupBy: []string{"/g"}, Select: sums},
		"many groups": {GroupBy: []string{"/q"}, Select: sums},
	} {
		r := newRig(t, rule)
		before := testkit.LiveHeap()
		for i := range rows {
			r.left(fmt.Sprintf(`key%05d={"g":%d,"q":%[1]d,"pad":"%0[3]*d"}`, i, i%10, 170, 0))
		}
		for range r.Changes() {
			continue
		}
		heap := testkit.LiveHeap() - before
		t.Logf("%s: %d bytes a row counted, %d live", name, r.Bytes()/rows, heap/rows)
		if ratio := float64(r.Bytes()) / float64(heap); ratio < 0.95 || ratio > 1.05 {
			t.Errorf("%s: the count is %.2f of the live heap", name, ratio)
		}
	}
}
