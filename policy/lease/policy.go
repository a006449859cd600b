package lease

import (
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/feature"
	"penstock/internal/control"
	"penstock/internal/kafka"
	"penstock/internal/leased"
	"penstock/internal/setting"
	"penstock/policy/lease/internal/claim"
	"penstock/policy/lease/internal/rules"
	"penstock/policy/lease/internal/stored"
)

func (s *settings) Policy() feature.Policy {
	return feature.Policy{
		Value: feature.NilIfEmpty(s.Rules), Rank: 1, Summary: fmt.Sprint("leases: ", len(s.Rules)), Governs: s.governs(), Needs: s.needs,
	}
}

func (s *settings) governs() (scopes []control.Scope) {
	for _, rule := range s.set.All {
		if rule.Enforced && (!rule.Shared() || rule.RequireIdempotence || len(rule.Principals) > 0) {
			scopes = append(scopes, control.Scope{Kind: control.RestrictedTopic, Pattern: rule.Topic})
		}
		if rule.ClaimTopic != "" {
			scopes = append(scopes, control.Scope{Kind: control.RedirectedTopic, Pattern: setting.Pattern(rule.ClaimTopic)})
		}
	}
	return scopes
}

// needs has the rights to look up producers and transactions, to fence a transactional holder, and to write
// for claim topics. It leaves out Write on the transactional ids of those who claim, which only the operator knows.
func (s *settings) needs(*kafka.Client) (needs feature.Needs) {
	if len(s.Rules) == 0 {
		return needs
	}
	acls := []kafka.ACL{{Resource: kmsg.ACLResourceTypeTransactionalId, Name: "*", Operation: kmsg.ACLOperationDescribe}}
	if slices.ContainsFunc(s.set.All, func(rule rules.Rule) bool { return rule.Fences() && rule.Enforced }) {
		acls = append(acls, kafka.ACL{Resource: kmsg.ACLResourceTypeTransactionalId, Name: "*", Operation: kmsg.ACLOperationWrite})
	}
	for _, rule := range s.set.All {
		acls = append(acls, kafka.TopicACLs(string(rule.Topic), kmsg.ACLOperationRead)...)
		if rule.ClaimTopic != "" {
			acls = append(acls, kafka.TopicACLs(rule.ClaimTopic, kmsg.ACLOperationCreate, kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationDescribe)...)
			acls = append(acls, kafka.TopicACLs(string(rule.Topic), kmsg.ACLOperationWrite)...)
		}
	}
	needs.ACLs = acls
	for _, name := range slices.Sorted(maps.Keys(s.set.ByClaimTopic)) {
		needs.Topics = append(needs.Topics, claim.TopicSpec(name))
	}
	return needs
}

var _ leased.Rules = (*settings)(nil)

func (s *settings) Leases(topic string) bool {
	rule := s.set.Match(topic)
	return s.set.ByClaimTopic[topic] != nil || rule != nil && !rule.Shared()
}

func (s *settings) LeasesPartitions(topic string) bool {
	return s.set.Making(stored.Resource{Topic: topic}) != nil
}

func (s *settings) ClaimTargets() map[string]string {
	targets := make(map[string]string, len(s.set.ByClaimTopic))
	for name, rule := range s.set.ByClaimTopic {
		targets[name] = string(rule.Topic)
	}
	return targets
}
