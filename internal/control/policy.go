package control

import (
	"slices"
	"time"
)

// The kinds of scope, each with what a proxy does while a peer has such a scope and it has not.
// The strings are stored, and shown in the status.
const (
	// RestrictedTopic limits who may write. Produce is refused.
	RestrictedTopic Kind = "leased_topic"
	// CheckedTopic limits what may be written. Produce is refused.
	CheckedTopic Kind = "inspected_topic"
	// RedirectedTopic has its writes sent elsewhere. Produce and AddPartitionsToTxn are refused, and the topic is preserved.
	RedirectedTopic Kind = "claim_topic"
	// OwnedTopic is written only by proxies. Clients may not change it, and its fetches are edited.
	OwnedTopic Kind = "owned_topic"
	// EditedTopic may be written by clients. Its fetches are edited.
	EditedTopic Kind = "edited_topic"
	// Group limits the members of a consumer group. Joins are refused.
	Group Kind = "group"
	// ManagedOffsets is a group whose offsets the proxy answers for. Requests about them are refused.
	ManagedOffsets Kind = "queue"
)

// filteredPrefix opens the kind of a topic that has a filter for its readers. No record of it is served.
const filteredPrefix = "filtered_topic:"

// FilteredTopic is a kind of its own for each digest, since one filter is no stand-in for another.
func FilteredTopic(digest string) Kind { return Kind(filteredPrefix + digest) }

// Policy is what a proxy tells its peers about its config.
type Policy struct {
	// Fingerprint is equal on proxies whose policies are. A proxy with an empty
	// one has no policy: it creates and writes nothing, and only follows the log.
	Fingerprint string
	Governs     []Scope
}

// Configure sets the policy, before Run and at every reload.
func (l *Log) Configure(policy Policy) {
	policy.Governs = slices.Clone(policy.Governs)
	l.setPolicy(func() { l.configured = policy })
}

// SetRuntimePolicies says whether an owner has policies that were defined at run time. They
// make a member of a proxy whose config has none.
func (l *Log) SetRuntimePolicies(owner string, has bool) {
	l.setPolicy(func() {
		if delete(l.runtimeOwners, owner); has {
			l.runtimeOwners[owner] = true
		}
	})
}

func (l *Log) setPolicy(change func()) {
	l.mu.Lock()
	before := l.policy
	change()
	if l.policy = l.configured; len(l.runtimeOwners)+l.editors > 0 && l.policy.Fingerprint == "" {
		l.policy.Fingerprint = "run-time"
	}
	if l.policy.Fingerprint == before.Fingerprint && slices.Equal(l.policy.Governs, before.Governs) {
		l.mu.Unlock()
		return
	}
	if l.me != nil {
		l.me.heartbeatDue = time.Time{}
	}
	l.compareWithPeers()
	l.mu.Unlock()
	l.wakeReader.Send()
	l.wakeMember.Send()
}

func (l *Log) hasPolicy() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.policy.Fingerprint != ""
}
