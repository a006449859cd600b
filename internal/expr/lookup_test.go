package expr

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

var sampleJSON = []string{
	`null`, `true`, `false`, `0`, `-0.0`, `7`, `7.0`, `70e-1`, `-7`, `-7.01`, `7.1`, `70`, `0.07`, `12345678901234567890123`, `1e200`, `-1e200`, `1e-200`, `-1e-200`, `2e-200`,
	`""`, `"7"`, `"7.0"`, `"+7"`, `"70"`, `"-7"`, `"a"`, `"a\u0000"`, `"a\u0000b"`, `"ab"`, `"b"`, `"true"`, `"é"`,
	`[]`, `[7]`, `[7,7]`, `[-7,70]`, `["7","a"]`, `[["ab"],true]`, `[null]`, `{}`, `{"a":1}`, `{"a":1,"b":2}`, `{"b":2,"a":1.0}`, `{"ab":[]}`,
	"[" + strings.Repeat("1,", maxElementKeys) + "7]",
}

func FuzzSortKeysCompareAsTheirValues(f *testing.F) {
	for i, a := range sampleJSON {
		f.Add(a, sampleJSON[(i+1)%len(sampleJSON)])
	}
	f.Fuzz(func(t *testing.T, a, b string) {
		x, errX := FromJSON([]byte(a))
		for _, other := range append(slices.Clone(sampleJSON), b) {
			y, errY := FromJSON([]byte(other))
			if errX != nil || errY != nil {
				continue
			}
			// What follows a key must not count.
			got, want := bytes.Compare(append(AppendSortKey(nil, x), 0xff), append(AppendSortKey(nil, y), 0xff)), Compare(x, y)
			if got != want || want < 0 && bytes.Compare(append(AppendSortKey(nil, x), 0xff), AppendSortKey(nil, y)) >= 0 {
				t.Fatalf("%s against %s gives %d, not %d", a, other, got, want)
			}
		}
	})
}

func TestALookupHoldsEveryMatch(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	constant := func() string {
		return pick("NULL", "TRUE", "FALSE", "0", "7", "-7", "7.05", "70", "''", "'7'", "'70'", "'a'", "'ab'", "'z'")
	}
	var condition func(depth int) string
	condition = func(depth int) string {
		if depth > 0 && random.IntN(3) > 0 {
			return fmt.Sprintf("(%s %s %s)", condition(depth-1), pick("AND", "OR"), condition(depth-1))
		}
		operator := pick("=", "<", "<=", ">", ">=")
		return pick("/a "+operator+" "+constant(), constant()+" "+operator+" /a", "/a IS NULL", "/a IN ("+constant()+", "+constant()+")",
			"/a BETWEEN "+constant()+" AND "+constant(), "/a LIKE "+pick("'a%'", "'7%'", "'-_'", "'tr%'", "'ab'", "7"))
	}
	var record Record
	var keys [][]byte
	left := 0
	for range 3000 {
		filter, err := Compile(condition(2))
		if err != nil || len(filter.Lookups()) == 0 {
			t.Fatalf("%s has no look-up, or %v", filter, err)
		}
		for _, lookup := range filter.Lookups() {
			for _, value := range sampleJSON {
				record.Reset([]byte(`{"a":` + value + `}`))
				keys = lookup.Subject.IndexKeys(keys[:0], &record)
				found := slices.ContainsFunc(lookup.Ranges, func(r Range) bool {
					return slices.ContainsFunc(keys, func(key []byte) bool { return r.Contains(key) && (!r.Exact || bytes.Equal(key, r.From)) })
				})
				if !found && filter.Match(&record) {
					t.Fatalf("%s matches %s, which its look-up misses", filter, value)
				} else if !found {
					left++
				}
			}
		}
	}
	if left < 3000*len(sampleJSON)/2 {
		t.Errorf("the look-ups left out only %d values", left)
	}
}
