package subscription

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/control"
	"penstock/internal/kafka"
	"penstock/internal/setting"
)

// Type says how a group's members share its records.
type Type string

// The types. The first two keep a partition's order, and the others are queues.
const (
	Exclusive Type = "exclusive"
	Failover  Type = "failover"
	Shared    Type = "shared"
	KeyShared Type = "key_shared"
)

// Types lists them all, with the default first.
func Types() []Type { return []Type{Exclusive, Failover, Shared, KeyShared} }

// IsQueue reports whether records reach the members through a queue topic.
func (t Type) IsQueue() bool { return t == Shared || t == KeyShared }

// defaultSeatTimeout is the session timeout that Kafka's own clients have.
const defaultSeatTimeout = 45 * time.Second

// Rule gives a type to the groups that it matches.
type Rule struct {
	Group setting.Pattern `yaml:"group"`
	Type  Type            `yaml:"type"`
	// Enforce is true unless set. False only logs and counts what would be refused.
	Enforce *bool `yaml:"enforce"`
	// AckTimeout is how long a queue waits for a record's fate, and how long an
	// ordered group keeps the place of a silent consumer over HTTP.
	AckTimeout time.Duration `yaml:"ack_timeout"`
	Queue      `yaml:",inline"`
}

// Config is the list of rules. The first that matches a group applies.
type Config []Rule

// Validate fills in defaults and reports the first mistake.
func (c Config) Validate() error {
	for i := range c {
		if err := c[i].validate(c[:i]); err != nil {
			return setting.Under(err, i)
		}
	}
	return nil
}

func (r *Rule) validate(earlier Config) error {
	switch {
	case r.Group == "":
		return setting.Invalid("group", "a group id or a glob is required")
	case len(r.Group) > math.MaxInt16:
		return setting.Invalid("group", "a group id has at most %d bytes, and this has %d", math.MaxInt16, len(r.Group))
	}
	for _, other := range earlier {
		if other.Group == r.Group || other.Group == "*" || !r.Group.IsGlob() && other.Group.Match(string(r.Group)) {
			return setting.Invalid("group", "%q is never reached, because the entry for %q comes first; move it up or remove it", r.Group, other.Group)
		}
	}
	if err := setting.Choose("type", &r.Type, Types()...); err != nil {
		return err
	}
	if r.Enforce = cmp.Or(r.Enforce, new(true)); !*r.Enforce && r.Type != Exclusive {
		return setting.Invalid("enforce", "only an exclusive group can be tried out; a %s group refuses nobody", r.Type)
	}
	if r.AckTimeout != 0 && r.AckTimeout < minAckTimeout {
		return setting.Invalid("ack_timeout", "use at least %v", minAckTimeout)
	}
	if r.Type.IsQueue() {
		return r.validateQueue(earlier)
	}
	if key := r.firstGiven(); key != "" {
		return setting.Invalid(key, "is for the types shared and key_shared, and this group is %s", r.Type)
	}
	r.AckTimeout = cmp.Or(r.AckTimeout, defaultSeatTimeout)
	return nil
}

func (r *Rule) enforced() bool { return r.Enforce == nil || *r.Enforce }

// match returns the rule for a group, or nil if it has none.
func (c Config) match(group string) *Rule {
	for i := range c {
		if c[i].Group.Match(group) {
			return &c[i]
		}
	}
	return nil
}

// HasQueues reports whether any rule needs a dispatcher.
func (c Config) HasQueues() bool {
	return slices.ContainsFunc(c, func(r Rule) bool { return r.Type.IsQueue() })
}

// Governs lists what a proxy without these rules must not serve.
func (c Config) Governs() []control.Scope {
	var scopes []control.Scope
	for _, rule := range c {
		if rule.enforced() {
			scopes = append(scopes, control.Scope{Kind: control.Group, Pattern: rule.Group})
		}
		if rule.Type.IsQueue() {
			scopes = append(scopes, control.Scope{Kind: control.ManagedOffsets, Pattern: rule.Group})
		}
		for _, topic := range rule.Writes() {
			scopes = append(scopes, control.Scope{Kind: control.OwnedTopic, Pattern: setting.Pattern(topic)})
		}
	}
	return scopes
}

// Needs lists the rights that the proxy's own identity needs for these rules,
// apart from those on the topics of a queue.
func (c Config) Needs() []kafka.ACL {
	if len(c) == 0 {
		return nil
	}
	// A broker describes a KIP-848 group only to those who may describe every
	// topic that is assigned in it.
	needs := kafka.TopicACLs("*", kmsg.ACLOperationDescribe)
	for _, rule := range c {
		needs = append(needs, kafka.GroupACLs(string(rule.Group), kmsg.ACLOperationDescribe)...)
	}
	return needs
}
