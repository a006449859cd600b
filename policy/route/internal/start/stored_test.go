package start

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"

	"penstock/internal/testkit"
	"penstock/policy/route/internal/stream"
)

func TestAStartPointOfFormat1IsReadWhole(t *testing.T) {
	type stored struct {
		Format int
		Value  point
	}
	var got map[string]stored
	text, err := os.ReadFile("../../testdata/control1.json")
	if err == nil {
		err = json.Unmarshal(text, &got)
	}
	want := stored{startPoints().Format, point{SourceID: "000102030405060708090a0b0c0d0e0f", Positions: []stream.Position{{From: 3, Next: 5}, {}}}}
	if diff := cmp.Diff(want, got[startPoints().Prefix+"split:65d29b32"]); diff != "" || err != nil {
		t.Errorf("%v\n%s", err, diff)
	}
}

func TestWhereARouteBeganIsReadWhole(t *testing.T) {
	samples := testkit.ReadSamples(t, "begun1.txt")
	testkit.ExpectStored(samples, samples.State(), progressRefs(), "split:65d29b32")
}
