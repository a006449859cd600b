package mergepatch

import (
	"strings"
	"testing"

	"penstock/internal/expr"
)

func TestAPatchMergesObjectsAndReplacesAllElse(t *testing.T) {
	for _, c := range [][3]string{
		{`{"id":1,"p":3,"l":[1,2],"o":{"a":1}}`, `{"id":1,"l":[7],"o":{"b":2},"p":null}`, `{"id":1,"l":[7],"o":{"a":1,"b":2}}`},
		{``, `{"id":1,"o":{"gone":null}}`, `{"id":1,"o":{}}`},
		{`{"big":9007199254740993, "z":null}`, `{"\u007a2":1.50}`, `{"big":9007199254740993,"z":null,"z2":1.50}`},
		{`[1]`, `{"a":[null]}`, `{"a":[null]}`},
		{`{"a":1}`, `"text"`, `"text"`},
	} {
		if got, err := Apply(nil, []byte(c[0]), []byte(c[1])); err != nil || string(got) != c[2] {
			t.Errorf("%s with %s gave %s, %v", c[0], c[1], got, err)
		}
	}
	for _, patch := range []string{`{"a":`, strings.Repeat(`{"a":`, maxDepth+2) + "1" + strings.Repeat("}", maxDepth+2)} {
		if got, err := Apply(nil, []byte(`{}`), []byte(patch)); err == nil {
			t.Errorf("%.20s gave %.20s", patch, got)
		}
	}
}

func TestADiffHoldsOnlyWhatChanged(t *testing.T) {
	patch, exact, err := Diff(nil, []byte(`{"a":1,"b":{"c":2,"d":3},"e":4}`), []byte(`{"a":1,"b":{"c":2,"d":5}}`))
	if err != nil || !exact || string(patch) != `{"b":{"d":5},"e":null}` {
		t.Errorf("got %s, %v, %v", patch, exact, err)
	}
	if patch, exact, _ := Diff(nil, []byte(`{"a":1}`), []byte(`{"a":null}`)); exact {
		t.Errorf("%s was said to make a null", patch)
	}
}

func FuzzDiff(f *testing.F) {
	f.Add([]byte(`{"a":1,"b":{"c":[2],"d":null}}`), []byte(`{"b":{"c":{},"d":null},"e":"x"}`))
	f.Add([]byte(`[1]`), []byte(`{"a":{"b":null},"a":2}`))
	f.Fuzz(func(t *testing.T, from, to []byte) {
		patch, exact, err := Diff(nil, from, to)
		if err != nil || !exact {
			return
		}
		patched, err := Apply(nil, from, patch)
		got, _ := expr.FromJSON(patched)
		if want, _ := expr.FromJSON(to); err != nil || expr.Compare(got, want) != 0 {
			t.Fatalf("%s with %s gave %s, %v, and not %s", from, patch, patched, err, to)
		}
	})
}
