package index

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// latestRows works out a table in place from its whole log.
func latestRows(log []*kgo.Record, starts []int64) (rows []string) {
	latest := map[string]*kgo.Record{}
	for partition, start := range starts {
		last := map[string]*kgo.Record{}
		for _, r := range log {
			if int(r.Partition) == partition && r.Offset >= start {
				last[string(r.Key)] = r
			}
		}
		for key, r := range last {
			if latest[key] == nil || !r.Timestamp.Before(latest[key].Timestamp) {
				latest[key] = r
			}
		}
	}
	rows = []string{}
	for _, key := range slices.Sorted(maps.Keys(latest)) {
		if r := latest[key]; r.Value != nil {
			rows = append(rows, fmt.Sprintf("%s=%s@%d", r.Key, r.Value, r.Offset))
		}
	}
	return rows
}

func TestATableInPlaceAndItsFeedHaveEachKeysLatestRecord(t *testing.T) {
	random, x, starts := rand.New(rand.NewPCG(7, 8)), NewInPlace(nil, 1<<30), make([]int64, 3)
	x.Grow(len(starts))
	_, feed := x.Follow(1 << 30)
	followed := map[string]Row{}
	var log []*kgo.Record
	for offset := range int64(1500) {
		next := record(random.Int32N(3), offset, fmt.Sprint(random.IntN(20)), fmt.Append(nil, offset))
		if next.Timestamp = time.UnixMilli(offset/10 + random.Int64N(9)); random.IntN(4) == 0 {
			next.Value = nil
		}
		if random.IntN(40) == 0 {
			starts[next.Partition] = max(starts[next.Partition], offset-random.Int64N(50))
		}
		log = append(log, next)
		apply(t, x, starts[next.Partition], next)
		for batch, _ := feed.poll(); batch != nil; batch, _ = feed.poll() {
			for _, change := range batch.Changes {
				key := max(change.Old, change.New).Key()
				if followed[key] != change.Old {
					t.Fatalf("at %d the feed replaced %q, and its reader has %q", offset, change.Old, followed[key])
				}
				if followed[key] = change.New; change.New == "" {
					delete(followed, key)
				}
			}
		}
		rows, want := slices.Collect(x.Snapshot().Rows()), latestRows(log, starts)
		if got := describe(slices.Values(rows)); !slices.Equal(got, want) || !slices.Equal(slices.Sorted(maps.Values(followed)), slices.Sorted(slices.Values(rows))) {
			t.Fatalf("at %d: got %v, want %v, and the feed gave %v", offset, got, want, describe(maps.Values(followed)))
		}
	}
	for partition := range int32(len(starts)) {
		if err := x.Apply(t.Context(), partition, nil, nil, 1500, 1500); err != nil || len(slices.Collect(x.Log(partition).From(0))) > 0 {
			t.Errorf("partition %d keeps rows below its start, or %v", partition, err)
		}
	}
	if rows, bytes := x.Size(); rows != 0 || bytes != 0 || len(x.superseded.byKey) != 0 {
		t.Errorf("an empty topic leaves %d rows, %d bytes and %d keys", rows, bytes, len(x.superseded.byKey))
	}
}

func TestTombstonesNeverFillAnIndexAndOneThatHidesARowStays(t *testing.T) {
	x := NewInPlace(nil, 10_000)
	x.Grow(2)
	apply(t, x, 0, record(0, 0, "k", []byte("old")))
	apply(t, x, 0, record(1, 1, "k", nil))
	for offset := range int64(5000) {
		apply(t, x, 0, record(1, 2+offset, fmt.Sprint(offset), nil))
	}
	apply(t, x, 0, record(0, 1, "k", []byte("as old")))
	if rows, bytes := x.Size(); rows != 0 || bytes > 3000 {
		t.Errorf("got %d rows in %d bytes", rows, bytes)
	}
}

func TestKeysThatDecodeAlikeAreOneRowAndAreServedAsWritten(t *testing.T) {
	x := NewInPlace(nil, 1<<20)
	x.Grow(1)
	written, key := []*kgo.Record{record(0, 0, "schema 1", []byte("a")), record(0, 1, "schema 2", []byte("b"))}, []byte(`{"id":2}`)
	if err := x.Apply(t.Context(), 0, written, [][]byte{key, key}, 0, 2); err != nil {
		t.Fatal(err)
	}
	if got := describe(x.Snapshot().Rows()); !slices.Equal(got, []string{`{"id":2}=b@1`}) {
		t.Errorf("got %v", got)
	}
	for i, row := range slices.Collect(x.Log(0).From(0)) {
		if row.Body() != NewRow(written[i]).Body() {
			t.Errorf("a consumer would get %q", row.Body())
		}
	}
	if err := x.Apply(t.Context(), 0, []*kgo.Record{record(0, 2, "schema 2", nil)}, [][]byte{key}, 0, 3); err != nil || len(describe(x.Snapshot().Rows())) > 0 {
		t.Errorf("a tombstone left a row, or %v", err)
	}
}
