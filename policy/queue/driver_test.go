package queue

import (
	"slices"
	"strings"
	"testing"

	"penstock/internal/groups/registry"
	"penstock/internal/groups/subscriptions"
)

func TestAQueueRefusesTheChangesThatItCannotFollow(t *testing.T) {
	s := newSite(t, newKafka(t))
	for want, change := range map[string]registry.Change{
		"it reads its source alone":       {Kind: registry.Bind},
		"delete it to give up its place":  {Kind: registry.Unbind},
		"no record blocks it":             {Kind: registry.Skip},
		"is in its source, which is jobs": {Kind: registry.Reset, Topic: s.Queue},
		"is in the config file":           {Kind: registry.Delete},
	} {
		if err := (driver{s.m}).Prepare(t.Context(), &registry.Group{Name: group, Rule: &s.rule}, change); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
		if err := (driver{s.m}).Prepare(t.Context(), &registry.Group{Name: "plain"}, change); err != nil {
			t.Errorf("a plain group got %v", err)
		}
	}
}

func TestAQueuesOwnTopicsNeedOnlyRightsOnItsSourceEvenAfterItsRuleIsGone(t *testing.T) {
	s := newSite(t, newKafka(t))
	for _, rule := range []*subscriptions.Rule{&s.rule, nil} {
		g := &registry.Group{Name: group, Rule: rule, Topics: []string{s.Queue, s.Dead, "other"}}
		if (driver{s.m}).Inspect(g); !g.Exists || !slices.Equal(g.Topics, []string{"other", source}) {
			t.Errorf("with the rule %v: exists is %v, and the topics are %v", rule, g.Exists, g.Topics)
		}
	}
}
