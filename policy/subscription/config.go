package subscription

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/text/unicode/norm"

	"penstock/feature"
	"penstock/internal/control"
	"penstock/internal/groups/subscriptions"
	"penstock/internal/kafka"
	"penstock/internal/setting"
)

type settings struct {
	Rules subscriptions.Config `yaml:"subscriptions" reload:"live"`
}

var _ subscriptions.Source = (*settings)(nil)

// Subscriptions is subscriptions.Source.
func (s *settings) Subscriptions() subscriptions.Config { return s.Rules }

func (s *settings) Validate(config *feature.Config) error {
	for _, rule := range s.Rules {
		if !norm.NFC.IsNormalString(string(rule.Group)) {
			config.Warn("the group %+q has an accent as a character of its own, as macOS may paste it, and matches only clients that spell it so", rule.Group)
		}
	}
	return setting.Under(s.Rules.Validate(), "subscriptions")
}

func (s *settings) Policy() feature.Policy {
	policy := feature.Policy{Value: feature.NilIfEmpty(s.Rules), Rank: 2, Summary: fmt.Sprint("subscriptions: ", len(s.Rules)), Needs: s.needs}
	for _, rule := range s.Rules {
		if rule.Enforced() {
			policy.Governs = append(policy.Governs, control.Scope{Kind: control.Group, Pattern: rule.Group})
		}
	}
	return policy
}

func (s *settings) needs(*kafka.Client) (needs feature.Needs) {
	if slices.ContainsFunc(s.Rules, func(rule subscriptions.Rule) bool { return !rule.IsQueue() }) {
		// A broker describes a KIP-848 group only to those who may describe every topic that is assigned in it.
		needs.ACLs = kafka.Optional("the consumers of a subscription cannot use group.protocol=consumer, and penstock groups describe lacks their offsets; "+
			"grant it on each topic that they read", kafka.TopicACLs("", kmsg.ACLOperationDescribe))
	}
	for _, rule := range s.Rules {
		needs.ACLs = append(needs.ACLs, kafka.GroupACLs(string(rule.Group), kmsg.ACLOperationDescribe)...)
	}
	return needs
}
