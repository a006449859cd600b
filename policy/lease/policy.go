package lease

import (
	"fmt"

	"penstock/feature"
	"penstock/internal/control"
	"penstock/internal/leased"
	"penstock/internal/setting"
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
