// Package subscriptions defines the entries of the config key subscriptions, each of
// which gives some consumer groups a type. A validated Rule is read-only, and safe for any goroutine.
package subscriptions

import (
	"cmp"
	"math"
	"slices"
	"time"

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

const (
	minAckTimeout = time.Second
	// defaultSessionTimeout is that of Kafka's own clients.
	defaultSessionTimeout = 45 * time.Second
)

// Rule gives a type to the groups that it matches.
type Rule struct {
	Group setting.Pattern `yaml:"group"`
	Type  Type            `yaml:"type"`
	// Enforce is true unless set. False only logs and counts what would be refused.
	Enforce *bool `yaml:"enforce"`
	// AckTimeout is how long a queue waits for a record's acknowledgement, and how long an
	// ordered group keeps the place of a silent consumer over HTTP.
	AckTimeout time.Duration `yaml:"ack_timeout"`
	Queue      `yaml:",inline"`
}

// Config is the list of rules. The first that matches a group applies.
type Config []Rule

// Validate fills in defaults and reports the first mistake. It leaves the keys of a queue to whoever serves that.
func (c Config) Validate() error {
	for i := range c {
		if err := c[i].Validate(c[:i]); err != nil {
			return setting.Under(err, i)
		}
	}
	return nil
}

// Validate is Config.Validate for a rule that follows others.
func (r *Rule) Validate(earlier Config) error {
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
	if r.IsQueue() {
		return nil
	}
	if key := r.firstGiven(); key != "" {
		return setting.Invalid(key, "is for the types shared and key_shared, and this group is %s", r.Type)
	}
	r.AckTimeout = cmp.Or(r.AckTimeout, defaultSessionTimeout)
	return nil
}

// Enforced is false for a rule that only reports.
func (r *Rule) Enforced() bool { return r.Enforce == nil || *r.Enforce }

// Match returns the rule for a group, or nil if it has none.
func (c Config) Match(group string) *Rule {
	for i := range c {
		if c[i].Group.Match(group) {
			return &c[i]
		}
	}
	return nil
}

// IsQueue reports whether r, which may be nil, is a queue's.
func (r *Rule) IsQueue() bool { return r != nil && (r.Type == Shared || r.Type == KeyShared) }

// Queues lists the rules of queues.
func (c Config) Queues() Config {
	return slices.DeleteFunc(slices.Clone(c), func(r Rule) bool { return !r.IsQueue() })
}

// A Source is the settings of the feature that declares the key.
type Source interface{ Subscriptions() Config }
