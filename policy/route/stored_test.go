package route

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"

	"penstock/internal/testkit"
	"penstock/policy/route/internal/stream"
	"penstock/policy/route/internal/table"
)

func TestWhatFormat1StoredIsReadWhole(t *testing.T) {
	type shelved[T any] struct {
		Format int
		Value  T
	}
	var got struct {
		Origin shelved[origin] `json:"route/origin/split:65d29b32"`
		Seat   shelved[seat]   `json:"route/seat/archive/2"`
	}
	text, err := os.ReadFile("testdata/control1.json")
	if err == nil {
		err = json.Unmarshal(text, &got)
	}
	want := got
	want.Origin = shelved[origin]{origins().Format, origin{SourceID: "000102030405060708090a0b0c0d0e0f", Places: []stream.Place{{From: 3, Next: 5}, {}}}}
	want.Seat = shelved[seat]{seats().Format, seat{Route: "split:65d29b32", Partition: 1}}
	if diff := cmp.Diff(want, got); diff != "" || err != nil {
		t.Errorf("%v\n%s", err, diff)
	}
	route := &table.Route{Config: table.Config{Name: "split", Source: "payments"}}
	if keys := jobName(storedName(route), 1) + " " + origins().Prefix + storedName(route) + " " + seats().Prefix; keys != "route:split:65d29b32:1 route/origin/split:65d29b32 route/seat/" {
		t.Errorf("the keys are now %s", keys)
	}
}

func TestWhereARouteBeganIsReadWhole(t *testing.T) {
	samples := testkit.ReadSamples(t, "begun1.txt")
	testkit.ExpectShelved(samples, samples.State(), beginnings(), "split:65d29b32")
}
