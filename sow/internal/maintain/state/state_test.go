package state

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"go.uber.org/zap"

	"penstock/sow/internal/disk"
)

func openDisk(t *testing.T, dir *disk.Dir) (*Disk, string) {
	t.Helper()
	store, note, err := OpenDisk(dir, "table", "state", "1", 1000)
	if err != nil {
		t.Fatal(err)
	}
	return store, string(note)
}

func inBothForms(t *testing.T, test func(*testing.T, Store)) {
	t.Run("memory", func(t *testing.T) { test(t, InMemory()) })
	t.Run("disk", func(t *testing.T) {
		store, _ := openDisk(t, disk.NewDir(t.TempDir(), zap.NewNop()))
		defer store.Close()
		test(t, store)
	})
}

func TestATimelineGivesItsEarliestEntry(t *testing.T) {
	type entry struct {
		at int64
		id string
	}
	inBothForms(t, func(t *testing.T, store Store) {
		random, timeline, model := rand.New(rand.NewPCG(1, 2)), NewTimeline(store, 't'), map[entry]bool{}
		store.Set([]byte("s"), nil)
		store.Set([]byte("u"), nil)
		for step := range 4000 {
			var want entry
			if len(model) > 0 {
				want = slices.MinFunc(slices.Collect(maps.Keys(model)), func(a, b entry) int { return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.id, b.id)) })
			}
			if at, id, found := timeline.First(); found != (len(model) > 0) || want != (entry{at, string(id)}) {
				t.Fatalf("step %d gave %q at %d, not %v", step, id, at, want)
			}
			some := entry{random.Int64N(100) - 50, fmt.Sprint(random.IntN(4))}
			switch luck := random.IntN(100) + step/400%2*40; {
			case luck == 0:
				timeline = NewTimeline(store, 't')
			case luck < 70:
				timeline.Add(some.at, []byte(some.id))
				model[some] = true
			case luck < 90:
				want = some
				fallthrough
			default:
				timeline.Remove(want.at, []byte(want.id))
				delete(model, want)
			}
			if timeline.Has(some.at, []byte(some.id)) != model[some] {
				t.Fatalf("step %d is wrong about %v", step, some)
			}
		}
	})
}

func TestEachGivesAPrefixToALoopThatWrites(t *testing.T) {
	inBothForms(t, func(t *testing.T, store Store) {
		const count = 2*chunkEntries + 1
		for _, prefix := range []string{"a\xfe", "a\xff", "b"} {
			for i := range count {
				store.Set(fmt.Appendf([]byte(prefix), "%04d", i), fmt.Append(nil, i))
			}
		}
		seen := 0
		for key, value := range Each(store, 'a', 0xff) {
			if store.Delete(append([]byte("a\xff"), key...)); string(key) != fmt.Sprintf("%04d", seen) || string(value) != fmt.Sprint(seen) {
				t.Fatalf("entry %d is %q=%q", seen, key, value)
			}
			seen++
		}
		if seen != count {
			t.Errorf("it gave %d entries of %d", seen, count)
		}
		store.Clear()
		for key := range store.Range(nil, nil) {
			t.Fatalf("Clear left %q", key)
		}
	})
}

func TestADiskOpensAsItWasSavedOrElseEmpty(t *testing.T) {
	dir := disk.NewDir(t.TempDir(), zap.NewNop())
	store, _ := openDisk(t, dir)
	reopen := func(wantNote, wantValue string) {
		t.Helper()
		store.Close()
		var note string
		store, note = openDisk(t, dir)
		if value, _ := store.Get([]byte("k")); note != wantNote || string(value) != wantValue {
			t.Errorf("it has the note %q and the value %q", note, value)
		}
	}
	store.Set([]byte("k"), []byte("saved"))
	if err := store.Save([]byte("first")); err != nil {
		t.Fatal(err)
	}
	store.Set([]byte("k"), []byte("later"))
	reopen("first", "saved")
	for i := range 100 {
		if store.Set(fmt.Append(nil, "many", i), make([]byte, 100)); store.Bytes() > 1000 {
			t.Fatalf("it holds %d bytes in memory", store.Bytes())
		}
	}
	reopen("", "")
	store.Close()
}
