package feature

import (
	"context"

	"penstock/internal/control"
	"penstock/internal/format"
	"penstock/internal/gate/copies"
	"penstock/internal/kafka"
)

// Policy is what a feature's settings mean for the rest of the proxy and for its peers.
// The zero Policy suits a feature on which proxies need not agree.
type Policy struct {
	// Value is hashed, as JSON, into the fingerprint. It is nil when the settings ask for nothing.
	// A proxy with any policy joins the control log, and so needs rights of its own in Kafka.
	Value any
	// Rank orders the policies in the fingerprint, so that the list of features is free to change.
	Rank int
	// Summary is printed by penstock check, as in "leases: 2".
	Summary string

	// The rest is for Penstock's own features, and may change in any release.

	// Governs lists what a peer that lacks this policy must not serve.
	Governs []control.Scope
	// Outputs are the topics that belong to the feature. No two features may name the same.
	Outputs []Output
	// Needs says what the settings need of the cluster. It does no I/O.
	Needs func(own *kafka.Client) Needs
}

// NilIfEmpty makes a Policy.Value of a list of rules.
func NilIfEmpty[L ~[]R, R any](rules L) any {
	if len(rules) == 0 {
		return nil
	}
	return rules
}

// An Output is a topic that belongs to a feature.
type Output struct {
	Topic string
	// From has the names or globs of the topics whose records fill it.
	From []string
	// Owner and Setting word a clash, as in "the table orders.sow", and place it in the config.
	Owner   string
	Setting []any
}

// Needs is what penstock check --connect tries.
type Needs struct {
	// ACLs are the rights of the proxy's own identity.
	ACLs []kafka.ACL
	// Observed, if set, adds the rights that only the control log shows to be needed.
	Observed func(*control.State) []kafka.ACL
	// Topics are those that the proxy creates, with the settings that a cluster might refuse.
	Topics []kafka.TopicSpec
	// Copies are kept as closed as their sources.
	Copies []copies.Copy
	// Check, if set, tells check --connect what the config would do to what is stored. It writes nothing.
	Check func(ctx context.Context, registry *format.Registry, report func(ok bool, finding string))
	// Jobs is set if the feature runs any.
	Jobs bool
}

// AddTopics adds topics that hold copies of records, with the settings that they must have.
func (n *Needs) AddTopics(require map[string]string, names ...string) {
	for _, name := range names {
		n.Topics = append(n.Topics, kafka.TopicSpec{Name: name, Require: require, Prefer: kafka.CopySettings()})
	}
}
