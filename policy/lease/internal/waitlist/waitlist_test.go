package waitlist_test

import (
	"slices"
	"testing"
	"time"

	"penstock/internal/control"
	"penstock/internal/testkit"
	"penstock/policy/lease/internal/waitlist"
)

func TestALineCountsOnlyLivePlacesAndIsSweptOfTheRest(t *testing.T) {
	n := testkit.NewNode(t, testkit.Kafka(t), func(c *control.Config) { c.HeartbeatTimeout = testkit.Patience })
	n.Join()
	self, _ := n.Control.Self()
	apply := func(command control.Command) *control.State {
		result, err := n.Control.Apply(testkit.Context(t), command)
		if err != nil || !result.Won {
			t.Fatalf("apply %+v: %v", command, err)
		}
		return result.State
	}
	const dead, damaged = "claim/files/dead", "claim/files/damaged"
	state := apply(control.Command{Put: []control.Put{
		{Key: dead, Value: `{"v":1,"proxy":"gone"}`}, {Key: damaged, Value: "{"},
		{Key: "claim/files/stored", Value: `{"v":1,"proxy":"` + string(self) + `"}`},
	}})
	var places waitlist.Places
	began, first, second := time.Now(), "claim/files/stored", waitlist.NewPlace("files")
	state = apply(*waitlist.Find(state, self, "files", second).Enter)
	for ahead, key := range []string{first, second} {
		places.Keep(key, began.Add(time.Duration(ahead)*time.Minute))
		if got := waitlist.Find(state, self, "files", key); got != (waitlist.Position{Ahead: ahead}) {
			t.Errorf("%s stands at %+v", key, got)
		}
	}
	if got := waitlist.Find(state, self, "file", waitlist.NewPlace("file")); got.Ahead != 0 {
		t.Errorf("another topic's line has %d places", got.Ahead)
	}
	for after, want := range [][]string{{damaged, dead}, {damaged, dead, first}} {
		if got := places.Sweep(state, self, began.Add(time.Duration(after)*time.Minute)).Delete; !slices.Equal(got, want) {
			t.Errorf("the sweep after %d minutes deletes %q, want %q", after, got, want)
		}
	}
}
