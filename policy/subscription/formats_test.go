package subscription

import (
	"encoding/json"
	"testing"

	"penstock/internal/testkit"
	"penstock/policy/subscription/internal/batch"
	"penstock/policy/subscription/internal/membership"
)

func TestStoredMembersRulesAndPausesAreReadWhole(t *testing.T) {
	samples := testkit.ReadSamples(t, "format1.txt")
	state := samples.State()

	members, err := membership.Decode(samples.Value(keyPrefix + "billing"))
	if err != nil {
		t.Fatal(err)
	}
	members[1].Batch = batch.Decode(members[1].Batch).Encode()
	again, err := members.Encode()
	samples.ExpectWhole(keyPrefix+"billing", again, err)

	book := newRulebook(nil, state)
	for _, rule := range book.all {
		text, err := json.Marshal(map[string]any{"format": definitions().Format, "value": rule})
		samples.ExpectWhole(definitions().Prefix+string(rule.Group), string(text), err)
	}
	for group, err := range book.unusable {
		t.Errorf("%s: %v", group, err)
	}
	testkit.ExpectStored(samples, state, editions(), "")

	for group, want := range map[string]phase{"billing": rollCall, "mailers": revoking, "audit": quiet} {
		testkit.ExpectStored(samples, state, pauses(), group)
		if got := pauseOf(state, group).Phase; got != want {
			t.Errorf("%s is in the phase %s, want %s", group, got, want)
		}
	}
	testkit.ExpectStored(samples, state, overrides(), "billing")
	testkit.ExpectStored(samples, state, notes(), noteName("billing", "m-1"))
}

func TestStoredWaitersAreReadWhole(t *testing.T) {
	samples := testkit.ReadSamples(t, "waiters1.txt")
	testkit.ExpectStored(samples, samples.State(), opaqueAssignors(), "billing")
	testkit.ExpectStored(samples, samples.State(), waiters(), noteName("billing", "w1"))
}
