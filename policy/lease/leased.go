package lease

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/control"
	"penstock/internal/kafka"
	"penstock/internal/leased"
	"penstock/internal/setting"
	"penstock/policy/lease/internal/rules"
	"penstock/policy/lease/internal/stored"
)

// TokenPrincipal is the principal of those who write with a token of the HTTP
// API. They are one holder, whatever their proxies and producer ids.
func TokenPrincipal(token string) string { return leased.TokenPrefix + token }

// Leases reports whether a write to the topic may take a lease.
func (c Config) Leases(topic string) bool {
	set := c.resolve()
	rule := set.Match(topic)
	return set.ByClaimTopic[topic] != nil || rule != nil && !rule.Shared()
}

// LeasesPartitions reports whether each partition of the topic has one writer at a time.
func (c Config) LeasesPartitions(topic string) bool {
	return c.resolve().Making(stored.Resource{Topic: topic}) != nil
}

// Governs lists the topics that the rules govern.
func (c Config) Governs() []control.Scope {
	var scopes []control.Scope
	for _, rule := range c.resolve().All {
		if rule.Enforced && (!rule.Shared() || rule.RequireIdempotence || len(rule.Principals) > 0) {
			scopes = append(scopes, control.Scope{Kind: control.RestrictedTopic, Pattern: rule.Topic})
		}
		if rule.ClaimTopic != "" {
			scopes = append(scopes, control.Scope{Kind: control.RedirectedTopic, Pattern: setting.Pattern(rule.ClaimTopic)})
		}
	}
	return scopes
}

// Needs lists the rights that the proxy's own identity uses for these rules: to look up
// producers and transactions, to fence a transactional holder, and to write for claim topics.
// It leaves out Write on the transactional ids of those who claim, which only the operator knows.
func (c Config) Needs() []kafka.ACL {
	if len(c) == 0 {
		return nil
	}
	all := c.resolve().All
	needs := []kafka.ACL{{Resource: kmsg.ACLResourceTypeTransactionalId, Name: "*", Operation: kmsg.ACLOperationDescribe}}
	if slices.ContainsFunc(all, func(rule rules.Rule) bool { return rule.Fences() && rule.Enforced }) {
		needs = append(needs, kafka.ACL{Resource: kmsg.ACLResourceTypeTransactionalId, Name: "*", Operation: kmsg.ACLOperationWrite})
	}
	for _, rule := range all {
		needs = append(needs, kafka.TopicACLs(string(rule.Topic), kmsg.ACLOperationRead)...)
		if rule.ClaimTopic != "" {
			needs = append(needs, kafka.TopicACLs(rule.ClaimTopic, kmsg.ACLOperationCreate, kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationDescribe)...)
			needs = append(needs, kafka.TopicACLs(string(rule.Topic), kmsg.ACLOperationWrite)...)
		}
	}
	return needs
}
