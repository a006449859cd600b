package lease

import (
	"context"
	"fmt"
)

// Topic is a topic that exists and has a lease rule.
type Topic struct {
	Topic      string `json:"topic"`
	Partitions int    `json:"partitions"`
	Scope      string `json:"scope"`
	Mode       string `json:"mode"`
	Enforce    bool   `json:"enforce"`
	ClaimTopic string `json:"claim_topic,omitempty"`
}

// Topics lists, by name, the topics that this proxy's rules match.
func (m *Manager) Topics(ctx context.Context) ([]Topic, error) {
	set, topics := m.leases.Rules(), []Topic{}
	if len(set.All) == 0 {
		return topics, nil
	}
	all, err := m.cluster.Admin().ListTopics(ctx)
	if err != nil {
		return nil, fmt.Errorf("list the topics: %w", err)
	}
	for _, found := range all.Sorted() {
		if rule := set.Match(found.Topic); rule != nil && found.Err == nil && set.ByClaimTopic[found.Topic] == nil && !m.cluster.Owns(found.Topic) {
			scope := scopePartition
			if rule.WholeTopic {
				scope = scopeTopic
			}
			topics = append(topics, Topic{found.Topic, len(found.Partitions), scope, string(rule.Mode), rule.Enforced, rule.ClaimTopic})
		}
	}
	return topics, nil
}
