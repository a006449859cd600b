package lease

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/feature"
	"penstock/internal/control"
	"penstock/internal/kafka"
	"penstock/policy/lease/internal/claim"
	"penstock/policy/lease/internal/rules"
	"penstock/policy/lease/internal/stamp"
	"penstock/policy/lease/internal/stored"
)

// needs has the rights to look up producers and transactions, to fence a transactional holder, and to write for claim topics.
func (s *settings) needs(*kafka.Client) (needs feature.Needs) {
	if len(s.Rules) == 0 {
		return needs
	}
	for _, rule := range s.set.All {
		topic := string(rule.Topic)
		if rule.Shared() || !rule.Enforced {
			needs.ACLs = append(needs.ACLs, kafka.Optional("GET /v1/leased-topics leaves out a topic whose rule is shared or not enforced",
				kafka.TopicACLs(topic, kmsg.ACLOperationDescribe))...)
			continue
		}
		needs.ACLs = slices.Concat(needs.ACLs, kafka.TopicACLs(topic, kmsg.ACLOperationRead), transactionACLs(&rule))
		if rule.ClaimTopic != "" {
			needs.ACLs = slices.Concat(needs.ACLs, kafka.TopicACLs(topic, kmsg.ACLOperationWrite),
				kafka.TopicACLs(rule.ClaimTopic, kmsg.ACLOperationCreate, kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationDescribe))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.set.ByClaimTopic)) {
		needs.Topics = append(needs.Topics, claim.TopicSpec(name))
	}
	needs.Observed = s.holdersACLs
	return needs
}

// transactionACLs has the rights on the ids of a rule's transactional writers, which are optional unless the rule names them.
func transactionACLs(rule *rules.Rule) (acls []kafka.ACL) {
	operation, without := kmsg.ACLOperationWrite, "the transactional holder of a lease is not fenced, so a write that a frozen proxy has held can follow those of the next holder"
	if rule.ClaimTopic != "" {
		without = "a transactional producer cannot write to a claim topic"
	} else if !rule.Fences() {
		operation, without = kmsg.ACLOperationDescribe, "the transactional holder of a lease counts as a newcomer once its producer id has changed"
	}
	if rule.TransactionalIDs == nil {
		return kafka.Optional(without+"; list the ids of such producers in transactional_ids, or leave that list empty to refuse them",
			kafka.ACLs(kmsg.ACLResourceTypeTransactionalId, "", operation))
	}
	for _, id := range rule.TransactionalIDs {
		acls = append(acls, kafka.ACLs(kmsg.ACLResourceTypeTransactionalId, string(id), operation)...)
	}
	return acls
}

// holdersACLs has the rights to fence the transactional producers that were the last to write to a partition.
func (s *settings) holdersACLs(log *control.State) (acls []kafka.ACL) {
	for key, entry := range log.Range(stamp.Prefix) {
		// A client chose the id, so it is no glob. As a literal ACL, "*" would be one.
		state, err := stamp.Decode(entry.Value)
		if err == nil && state.Transaction != nil && state.Transaction.ID != "*" && s.set.Enforced(stored.TopicOf(key)).Fences() {
			acls = append(acls, kafka.ACL{Resource: kmsg.ACLResourceTypeTransactionalId, Name: state.Transaction.ID, Operation: kmsg.ACLOperationWrite})
		}
	}
	return acls
}
