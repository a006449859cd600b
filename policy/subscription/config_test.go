package subscription

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/control"
	"penstock/internal/groups/subscriptions"
	"penstock/internal/kafka"
)

func TestTheFirstMatchingRuleApplies(t *testing.T) {
	config := subscriptions.Config{{Group: "pay-test", Enforce: new(false)}, {Group: "pay-?"}, {Group: "pay-*"}}
	if err := config.Validate(); err != nil {
		t.Fatal(err)
	}
	for group, want := range map[string]*subscriptions.Rule{"pay-test": &config[0], "pay-1": &config[1], "pay-eu": &config[2], "pay": nil} {
		if got := config.Match(group); got != want {
			t.Errorf("%s: got %v, want %v", group, got, want)
		}
	}
	if rule := config[1]; rule.Type != subscriptions.Exclusive || !*rule.Enforce {
		t.Errorf("defaults: got %+v", rule)
	}
	policy := (&settings{config}).Policy()
	if got, want := policy.Governs, []control.Scope{{Kind: control.Group, Pattern: "pay-?"}, {Kind: control.Group, Pattern: "pay-*"}}; !slices.Equal(got, want) {
		t.Errorf("governs %v, want %v", got, want)
	}
	describe := kafka.ACL{Resource: kmsg.ACLResourceTypeGroup, Name: "pay-", Prefixed: true, Operation: kmsg.ACLOperationDescribe}
	if needs, none := policy.Needs(nil).ACLs, new(settings).Policy().Needs(nil).ACLs; !slices.Contains(needs, describe) || len(none) > 0 {
		t.Errorf("needs %v, and %v without rules", needs, none)
	}
}
