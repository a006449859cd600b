package lease

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/control"
	"penstock/internal/kafka"
	"penstock/policy/lease/internal/ledger"
)

// TokenPrincipal is the principal of those who write with a token of the HTTP
// API. They are one holder, whatever their proxies and producer ids.
func TokenPrincipal(token string) string { return ledger.TokenPrefix + token }

// Leases reports whether a write to the topic may take a lease.
func (c Config) Leases(topic string) bool {
	for _, rule := range c {
		if rule.ClaimTopic == topic {
			return true
		}
	}
	for _, rule := range c {
		if rule.Topic.Match(topic) {
			return !rule.shared()
		}
	}
	return false
}

// LeasesPartitions reports whether each partition of the topic has one writer at a time.
func (c Config) LeasesPartitions(topic string) bool {
	for _, rule := range c {
		if rule.Topic.Match(topic) {
			return rule.keeps(ledger.Resource{})
		}
	}
	return false
}

// Governs lists the topics that the rules govern.
func (c Config) Governs() []control.Scope {
	var scopes []control.Scope
	for _, rule := range c {
		if rule.enforced() && (!rule.shared() || rule.RequireIdempotence || len(rule.Principals) > 0) {
			scopes = append(scopes, control.Scope{Kind: control.LeasedTopic, Pattern: rule.Topic})
		}
		scopes = append(scopes, rule.claimScopes()...)
	}
	return scopes
}

// Needs lists the rights that the proxy's own identity uses for these rules:
// to look up producers and transactions, and to fence a transactional holder.
func (c Config) Needs() []kafka.ACL {
	if len(c) == 0 {
		return nil
	}
	needs := []kafka.ACL{{Resource: kmsg.ACLResourceTypeTransactionalId, Name: "*", Operation: kmsg.ACLOperationDescribe}}
	if slices.ContainsFunc(c, func(rule Rule) bool { return rule.fences() && rule.enforced() }) {
		needs = append(needs, kafka.ACL{Resource: kmsg.ACLResourceTypeTransactionalId, Name: "*", Operation: kmsg.ACLOperationWrite})
	}
	for _, rule := range c {
		needs = append(needs, kafka.TopicACLs(string(rule.Topic), kmsg.ACLOperationRead)...)
		needs = append(needs, rule.claimNeeds()...)
	}
	return needs
}
