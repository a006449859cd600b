package job

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"penstock/internal/control"
)

func TestAPlanIsEvenCompleteAndStable(t *testing.T) {
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 2))
		proxies := []control.ProxyID{"a", "b", "c", "d"}
		owners, candidates := map[string]control.ProxyID{}, map[string][]control.ProxyID{}
		for i := range random.IntN(12) {
			job, first := fmt.Sprint("job", i), random.IntN(4)
			candidates[job] = proxies[first : first+1+random.IntN(4-first)]
			if random.IntN(2) == 0 {
				owners[job] = proxies[random.IntN(4)]
			}
		}
		wanted := plan(owners, candidates)
		load := map[control.ProxyID]int{}
		for _, owner := range wanted {
			load[owner]++
		}
		for job, able := range candidates {
			if !slices.Contains(able, wanted[job]) || slices.ContainsFunc(able, func(p control.ProxyID) bool { return load[p]+1 < load[wanted[job]] }) {
				t.Fatalf("seed %d: %s is on %q of %v, with loads %v", seed, job, wanted[job], able, load)
			}
		}
		if !maps.Equal(wanted, plan(owners, candidates)) || !maps.Equal(wanted, plan(wanted, candidates)) {
			t.Fatalf("seed %d: the plan does not hold still", seed)
		}
	}
}

func storedProgress(t testing.TB) []byte {
	data, err := os.ReadFile("testdata/progress1.json")
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestStoredProgressKeepsItsMeaning(t *testing.T) {
	want := Progress{
		Format: 1, Revision: "r1", Build: "B7", OutputID: "0a0b", OutputPartitions: 3,
		Sources: []Position{{Topic: "in", ID: "0102", Offsets: []int64{7, 0}}}, Notes: map[string]string{"n": "v"},
	}
	if got, err := decodeProgress(string(storedProgress(t))); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	if got := ProgressPartition("123456789"); got != 0xCBF43926%16 {
		t.Errorf("the job's partition moved to %d", got)
	}
	if _, err := decodeProgress(`{"format":3,"sources":{}}`); err == nil || !strings.Contains(err.Error(), "upgrade this proxy") {
		t.Errorf("a newer format gave %v", err)
	}
}

func FuzzDecodeProgress(f *testing.F) {
	f.Add(storedProgress(f))
	f.Fuzz(func(t *testing.T, data []byte) {
		progress, err := decodeProgress(string(data))
		if err != nil || len(data) == 0 {
			return
		}
		if again, err := decodeProgress(encode(progress)); err != nil || encode(again) != encode(progress) {
			t.Fatalf("%+v came back as %+v, %v", progress, again, err)
		}
	})
}
