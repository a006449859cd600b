package subscription

import (
	"encoding/json"
	"testing"

	"penstock/internal/groups/catalog"
	"penstock/internal/groups/pauses"
	"penstock/internal/groups/subscriptions"
	"penstock/internal/testkit"
	"penstock/policy/subscription/internal/httpbatch"
	"penstock/policy/subscription/internal/members"
	"penstock/policy/subscription/internal/membership"
	"penstock/policy/subscription/internal/overrides"
)

func TestStoredMembersRulesAndPausesAreReadWhole(t *testing.T) {
	samples := testkit.ReadSamples(t, "format1.txt")
	state := samples.State()

	known, err := membership.Decode(samples.Value(members.KeyPrefix + "billing"))
	if err != nil {
		t.Fatal(err)
	}
	known[1].Batch = httpbatch.Decode(known[1].Batch).Encode()
	again, err := known.Encode()
	samples.ExpectWhole(members.KeyPrefix+"billing", again, err)

	// The keys of a queue are validated in its own feature.
	rules := (&catalog.Catalog{ValidateQueue: func(*subscriptions.Rule, subscriptions.Config) error { return nil }}).Load(nil, state)
	for _, rule := range rules.Rules {
		text, err := json.Marshal(map[string]any{"format": catalog.Definitions().Format, "value": rule})
		samples.ExpectWhole(catalog.Definitions().Prefix+string(rule.Group), string(text), err)
	}
	for group, err := range rules.Unusable {
		t.Errorf("%s: %v", group, err)
	}
	testkit.ExpectStored(samples, state, catalog.Revision(), "")

	for group, want := range map[string]pauses.Phase{"billing": pauses.RollCall, "mailers": pauses.Revoking, "audit": pauses.Quiet} {
		testkit.ExpectStored(samples, state, pauses.All(), group)
		if got := pauses.Of(state, group).Phase; got != want {
			t.Errorf("%s is in the phase %s, want %s", group, got, want)
		}
	}
	testkit.ExpectStored(samples, state, overrides.Assignments(), "billing")
	testkit.ExpectStored(samples, state, overrides.Members(), overrides.MemberKey("billing", "m-1"))
}

func TestStoredWaitersAreReadWhole(t *testing.T) {
	samples := testkit.ReadSamples(t, "waiters1.txt")
	testkit.ExpectStored(samples, samples.State(), overrides.OpaqueAssignors(), "billing")
	testkit.ExpectStored(samples, samples.State(), overrides.Waiters(), overrides.MemberKey("billing", "w1"))
}
