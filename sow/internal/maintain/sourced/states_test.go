package sourced

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"testing"

	"go.uber.org/zap"

	"penstock/internal/expr"
	"penstock/internal/testkit"
	"penstock/sow/internal/disk"
	"penstock/sow/internal/maintain/applied"
	"penstock/sow/internal/maintain/state"
)

func originAt(partition int32, offset, time int64) applied.Origin {
	return applied.Origin{Position: applied.Position{Partition: applied.Partition{Source: 2, Number: partition}, Offset: offset}, Time: time, Kind: applied.Replaced}
}

func TestRecentKeysGiveEveryOriginThatARecordCompetesWith(t *testing.T) {
	random, recent, model := rand.New(rand.NewPCG(1, 2)), newRecentKeys(), map[string]applied.Origin{}
	for step := range int64(100_000) {
		key, at := fmt.Sprint(random.IntN(3*maxYoungKeys)), 1+step/10+random.Int64N(1000)
		if got, found := recent.get(key, at); found && got != model[key] || !found && model[key].Time >= at {
			t.Fatalf("step %d gave %+v for the time %d, not %+v", step, got, at, model[key])
		}
		if model[key] = originAt(random.Int32N(3), step, at); random.IntN(50) == 0 {
			delete(model, key)
		}
		if recent.set(key, model[key]); step%20_000 == 19_999 {
			var want int64
			maps.DeleteFunc(model, func(_ string, o applied.Origin) bool {
				if o.Time < step/10 {
					want = max(want, o.Time)
				}
				return o.Time < step/10
			})
			if upTo := recent.evict(step / 10); upTo != want || recent.len() != len(model) || recent.earliest() < step/10 {
				t.Fatalf("step %d evicted up to %d, not %d, and kept %d keys, not %d", step, upTo, want, recent.len(), len(model))
			}
		}
	}
	if recent.evict(forEver); recent.bytes() != 0 {
		t.Errorf("no keys take %d bytes", recent.bytes())
	}
}

func TestStoredKeysExpireAndAreEvictedAsInAModel(t *testing.T) {
	onDisk, _, err := state.OpenDisk(disk.NewDir(t.TempDir(), zap.NewNop()), "table", "state", "", 10_000)
	if err != nil {
		t.Fatal(err)
	}
	defer onDisk.Close()
	for _, store := range []state.Store{state.InMemory(), onDisk} {
		p := retention{level: keepsValues, multiPartition: true, hasVersions: true, keepDeletes: 50}
		random, ks, model := rand.New(rand.NewPCG(3, 4)), newKeyStates(p, store), map[string]*keyState{}
		for now := int64(1); now < 3000; now++ {
			k := &keyState{key: fmt.Sprint(random.IntN(200)), Origin: originAt(1, now, now), digest: random.Uint32()}
			if got, err := ks.get([]byte(k.key), now); err != nil || !reflect.DeepEqual(got, model[k.key]) {
				t.Fatalf("at %d the key has %+v, not %+v: %v", now, got, model[k.key], err)
			}
			switch random.IntN(3) {
			case 0:
				k.Kind, k.DeletedAt = applied.Unversioned, now
			case 1:
				k.details = &details{value: []byte{}, version: expr.Text("v"), ownTTL: "1s", deadline: now + 1 + random.Int64N(300), keySchema: "7"}
			}
			ks.put(k, 0)
			model[k.key] = k
			for due := ks.expired(now); due != nil; due = ks.expired(now) {
				if due.details.deadline != now {
					t.Fatalf("%+v expired at %d", due.details, now)
				}
				model[due.key] = model[due.key].afterExpiry()
				ks.put(due.afterExpiry(), 0)
			}
			if random.IntN(20) == 0 {
				ks.evict(now)
				maps.DeleteFunc(model, func(_ string, k *keyState) bool { return ks.neededUntil(k) < now })
				ks = newKeyStates(p, store)
			}
			if next := ks.nextDeadline().UnixMilli(); model[k.key].detailsOrZero().deadline != 0 && (next <= now || next > k.details.deadline) {
				t.Fatalf("at %d the next deadline is %d, and one is %d", now, next, k.details.deadline)
			}
		}
	}
}

func TestTheBytesCountedAreCloseToTheLiveHeap(t *testing.T) {
	const keys = 50_000
	for level, d := range map[level]*details{keepsRecent: nil, keepsKeys: nil, keepsValues: {value: make([]byte, 200), version: expr.Int(7), deadline: 1 << 41}} {
		ks := newKeyStates(retention{level: level, multiPartition: true}, state.InMemory())
		before := testkit.LiveHeap()
		for _, i := range rand.New(rand.NewPCG(5, 6)).Perm(keys) {
			ks.put(&keyState{key: fmt.Sprintf("order-%09d", i), Origin: originAt(1, int64(i), 1<<40), details: d}, 0)
		}
		heap := testkit.LiveHeap() - before
		t.Logf("level %d: %d bytes a key counted, %d live", level, ks.bytes()/keys, heap/keys)
		if ratio := float64(ks.bytes()) / float64(heap); ratio < 0.95 || ratio > 1.05 {
			t.Errorf("level %d: the count is %.2f of the live heap", level, ratio)
		}
	}
}

func TestKeyStatesAreStoredAsTheirFormatSays(t *testing.T) {
	samples := testkit.ReadSamples(t, fmt.Sprintf("states%d.txt", statesFormat))
	ks := newKeyStates(retention{level: keepsValues, multiPartition: true, keepDeletes: 50}, state.InMemory())
	row := &keyState{key: "row", Origin: originAt(1, 9, 1000), digest: 0x01020304, details: &details{
		value: []byte("{}"), version: expr.Int(7), ownTTL: "1s", deadline: 2000, keySchema: "5",
	}}
	ks.put(row, 0)
	ks.setUnversionedDelete("row", 900)
	gone := row.afterExpiry()
	gone.key = "gone"
	ks.put(gone, 0)
	var entries []string
	for key, value := range ks.store.Range(nil, nil) {
		entries = append(entries, fmt.Sprintf("%q %q", key, value))
	}
	for name, value := range map[string]any{"entries": entries, "note": savedStates{Level: keepsValues, EvictedUpTo: 5, HasMerged: true}} {
		text, err := json.Marshal(value)
		samples.ExpectWhole(name, string(text), err)
	}
}
