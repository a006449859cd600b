package index

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"penstock/internal/expr"
	"penstock/internal/testkit"
	"penstock/sow/internal/disk"
	"penstock/sow/internal/rowheader"
)

func record(partition int32, offset int64, key string, value []byte) *kgo.Record {
	return &kgo.Record{Partition: partition, Offset: offset, Key: append([]byte{}, key...), Value: value, Timestamp: time.UnixMilli(offset)}
}

func apply(t *testing.T, x *Index, start int64, records ...*kgo.Record) {
	t.Helper()
	last := records[len(records)-1]
	if err := x.Apply(t.Context(), last.Partition, records, nil, start, last.Offset+1); err != nil {
		t.Fatal(err)
	}
}

func describe(rows func(func(Row) bool)) []string {
	described := []string{}
	for row := range rows {
		described = append(described, fmt.Sprintf("%s=%s@%d", row.Key(), string(row.ValueBytes()), row.Offset()))
	}
	return described
}

// Each snapshot is checked at the very end, so later writes must not reach it.
func TestSnapshotsAgreeWithAModel(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	x := New(nil, 1<<30)
	x.Grow(1)
	model := map[string]*kgo.Record{}
	var checks []func()
	var start int64
	for offset := int64(0); offset < 10000; offset += 1 + random.Int64N(3) {
		number := random.IntN(500)
		next := record(0, offset, strings.Repeat("k", number%90)+fmt.Sprint(number), fmt.Appendf(nil, "%0*d", offset%7*1000, offset))
		if model[string(next.Key)] = next; random.IntN(4) == 0 {
			next.Value = nil
		}
		if random.IntN(1000) == 0 {
			start += random.Int64N(offset - start + 1)
		}
		apply(t, x, start, next)
		if random.IntN(200) != 0 {
			continue
		}
		maps.DeleteFunc(model, func(_ string, r *kgo.Record) bool { return r.Value == nil || r.Offset < start })
		live, snapshot, log := slices.Collect(maps.Values(model)), x.Snapshot(), x.Log(0)
		checks = append(checks, func() { checkSnapshots(t, live, next, snapshot, log) })
	}
	for _, check := range checks {
		check()
	}
}

func checkSnapshots(t *testing.T, live []*kgo.Record, last *kgo.Record, snapshot Snapshot, log *Log) {
	t.Helper()
	expect := func(records []*kgo.Record) []string {
		expected := []string{}
		for _, r := range records {
			expected = append(expected, fmt.Sprintf("%s=%s@%d", r.Key, r.Value, r.Offset))
		}
		return expected
	}
	slices.SortFunc(live, func(a, b *kgo.Record) int { return slices.Compare(a.Key, b.Key) })
	if got, want := describe(snapshot.Rows()), expect(live); !slices.Equal(got, want) || snapshot.Len() != len(live) {
		t.Fatalf("by key: got %v, want %v", got, want)
	}
	if rows := slices.Collect(snapshot.OfKey(string(last.Key))); last.Value == nil && len(rows) > 0 || last.Value != nil && (len(rows) != 1 || rows[0].Offset() != last.Offset) {
		t.Fatalf("the key %s has the rows %q", last.Key, rows)
	}
	slices.SortFunc(live, func(a, b *kgo.Record) int { return int(a.Offset - b.Offset) })
	if last.Value == nil {
		live = append(live, last)
	}
	if got, want := describe(log.From(log.Start)), expect(live); !slices.Equal(got, want) || log.End != last.Offset+1 {
		t.Fatalf("by offset, up to %d: got %v, want %v", log.End, got, want)
	}
}

func TestATableThatIsLargeEnoughToPrefetchHasTheSameRows(t *testing.T) {
	const rows = 2 * minRowsToPrefetch
	x, random, latest := New(nil, 1<<30), rand.New(rand.NewPCG(1, 2)), map[string]int64{}
	x.Grow(1)
	on, _ := expr.Compile("TIMESTAMP()")
	if err := x.SetIndexes(Table{}, []*expr.Expr{on}); err != nil {
		t.Fatal(err)
	}
	for offset := int64(0); offset < 2*rows; {
		var batch []*kgo.Record
		for range 1 + random.IntN(2000) {
			key := fmt.Sprint(random.IntN(rows))
			batch, latest[key] = append(batch, record(0, offset, key, []byte("v"))), offset
			offset++
		}
		apply(t, x, 0, batch...)
	}
	byTime, _ := x.Snapshot().Index(on)
	for _, tree := range []Tree{x.Snapshot().ByKey(), byTime} {
		got := map[string]int64{}
		for row := range tree.Rows(nil, nil) {
			got[row.Key()] = row.Offset()
		}
		if !maps.Equal(got, latest) || len(got) < minRowsToPrefetch {
			t.Errorf("got %d rows, want %d", len(got), len(latest))
		}
	}
}

func TestAKeyHasARowInEachOfItsPartitions(t *testing.T) {
	x := New(nil, 1<<20)
	x.Grow(2)
	apply(t, x, 0, record(0, 9, "k", []byte("newer")), record(0, 10, "", []byte{}), &kgo.Record{Offset: 11, Value: []byte("keyless")})
	apply(t, x, 0, record(1, 5, "k", []byte("older")))
	if got, want := describe(x.Snapshot().Rows()), []string{"=@10", "k=newer@9", "k=older@5"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if got, want := describe(x.Snapshot().OfKey("k")), []string{"k=newer@9", "k=older@5"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAFeedRemovesNoKeyThatHasMovedToAnotherPartition(t *testing.T) {
	onDisk, err := Open(disk.NewDir(t.TempDir(), zap.NewNop()), "t", "topic", false, nil, 1<<20)
	if err != nil {
		t.Fatal(err)
	}
	defer onDisk.Close(ErrFull, false)
	for _, x := range []*Index{New(nil, 1<<20), onDisk} {
		x.Grow(2)
		apply(t, x, 0, record(0, 0, "moved", []byte("v")), record(0, 1, "move", []byte("v")))
		apply(t, x, 0, record(1, 7, "moved", []byte("v")))
		_, feed := x.Follow(1 << 20)
		tombstones := []*kgo.Record{record(0, 2, "moved", nil), record(0, 3, "move", nil)}
		for _, tombstone := range tombstones {
			rowheader.Add(tombstone, rowheader.Reason, []byte(rowheader.Rebuild))
		}
		apply(t, x, 0, tombstones...)
		if set, _ := feed.poll(); len(set.Changes) != 2 || set.Changes[0].New == "" || set.Changes[0].New.Offset() != 7 || set.Changes[1].New != "" {
			t.Errorf("the feed has %q", set.Changes)
		}
	}
}

func TestOnlyLiveRowsCountTowardsTheLimit(t *testing.T) {
	x := New(nil, 1000)
	x.Grow(1)
	for offset := range int64(100) {
		apply(t, x, 0, record(0, offset, "k", make([]byte, 500)))
	}
	err := x.Apply(t.Context(), 0, []*kgo.Record{record(0, 100, "other", make([]byte, 500))}, nil, 0, 101)
	if _, end := x.Span(0); !errors.Is(err, ErrFull) || end != 100 {
		t.Errorf("got %v with the end at %d", err, end)
	}
}

func TestAwaitWaitsForEveryPartition(t *testing.T) {
	x := New(nil, 1<<20)
	x.Grow(2)
	apply(t, x, 0, record(0, 4, "a", nil))
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if err := x.Await(ended, []int64{5, 3}); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v while a partition was behind", err)
	}
	result := make(chan error)
	go func() { result <- x.Await(t.Context(), []int64{5, 3}) }()
	apply(t, x, 0, record(1, 2, "b", nil))
	if err := <-result; err != nil {
		t.Fatal(err)
	}
}

func TestTheReportedSizeIsTheLiveHeap(t *testing.T) {
	const rows, payload = 20_000, 12 + 200
	random := rand.New(rand.NewPCG(5, 6))
	before := testkit.LiveHeap()
	x := New(nil, 1<<30)
	x.Grow(1)
	for round, offset := 0, int64(0); round < 2; round++ {
		for _, key := range random.Perm(rows) {
			// The value is a part of a larger buffer, as in a fetch.
			apply(t, x, 0, record(0, offset, fmt.Sprintf("key-%08d", key), make([]byte, 1000)[:200]))
			offset++
		}
		used := testkit.LiveHeap() - before
		_, reported := x.Size()
		t.Logf("%d bytes a row beyond its key and value", used/rows-payload)
		if used/rows-payload > 110 || used > reported*11/10 || used < reported*8/10 {
			t.Errorf("the heap grew by %d bytes a row, and the index reports %d", used/rows, reported/rows)
		}
	}
}
