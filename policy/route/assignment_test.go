package route

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"

	"penstock/policy/route/internal/routing"
)

func TestAnAssignmentOfFormat1IsReadWhole(t *testing.T) {
	type stored struct {
		Format int
		Value  assignment
	}
	var got map[string]stored
	text, err := os.ReadFile("testdata/control1.json")
	if err == nil {
		err = json.Unmarshal(text, &got)
	}
	want := stored{assignments().Format, assignment{Route: "split:65d29b32", Partition: 1}}
	if diff := cmp.Diff(want, got[assignments().Prefix+"archive/2"]); diff != "" || err != nil {
		t.Errorf("%v\n%s", err, diff)
	}
	route := routing.Config{Name: "split", Source: "payments"}
	if name := routing.JobName(route.StoredName(), 1); name != "route:split:65d29b32:1" {
		t.Errorf("the job is now %s", name)
	}
}
