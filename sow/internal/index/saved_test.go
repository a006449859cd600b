package index

import (
	"encoding/json"
	"errors"
	"slices"
	"testing"

	"go.uber.org/zap"

	"penstock/internal/expr"
	"penstock/internal/testkit"
	"penstock/sow/internal/disk"
)

func openWithIndex(t *testing.T, dir *disk.Dir) (*Index, *expr.Expr) {
	t.Helper()
	x, err := Open(dir, "t", "topic", true, nil, 1<<20)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { x.Close(errors.New("the test is over"), false) })
	on, _ := expr.Compile("/n")
	if err := x.SetIndexes(Table{Name: "t"}, []*expr.Expr{on}); err != nil {
		t.Fatal(err)
	}
	return x, on
}

// The sample has a key in two partitions, and one that a tombstone hides.
func TestRowsOnDiskOpenAsTheirFormatSays(t *testing.T) {
	samples, dir := testkit.ReadSamples(t, "rows1.txt"), disk.NewDir(t.TempDir(), zap.NewNop())
	var entries [][2][]byte
	err := json.Unmarshal([]byte(samples.Value("entries")), &entries)
	samples.ExpectWhole("entries", samples.Value("entries"), err)
	db, err := dir.Open("t", "rows", "rows 1 topic true")
	if err != nil {
		t.Fatal(err)
	}
	for _, entry := range entries {
		db.Set(entry[0], entry[1])
	}
	_ = db.Commit() // the rows below would be missing
	db.Close()

	x, on := openWithIndex(t, dir)
	expect := func(what string, got []string, want ...string) {
		t.Helper()
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", what, got, want)
		}
	}
	byValue := func() []string {
		tree, _ := x.Snapshot().Index(on)
		return describe(tree.Rows(nil, nil))
	}
	expect("by key", describe(x.Snapshot().Rows()), `a={"n":"7"}@4`, `b={"n":-2.5}@1`)
	expect("by value", byValue(), `b={"n":-2.5}@1`, `a={"n":"7"}@4`, `a={"n":"7"}@4`)
	expect("the first log", describe(x.Log(0).From(0)), `a={"n":1}@0`, `b={"n":-2.5}@1`, `c={"n":3}@2`)
	expect("the second log", describe(x.Log(1).From(0)), `a={"n":"7"}@4`, `c=@5`)
	if ends := x.Ends(); !slices.Equal(ends, []int64{3, 6}) {
		t.Errorf("it ends at %v", ends)
	}
	if err := x.Apply(t.Context(), 1, nil, nil, 6, 6); err != nil {
		t.Fatal(err)
	}
	expect("once the second partition has gone", byValue(), `b={"n":-2.5}@1`, `a={"n":1}@0`, `c={"n":3}@2`)
}
