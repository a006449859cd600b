package lease

import (
	"slices"
	"strings"
	"time"

	"penstock/internal/setting"
	"penstock/policy/lease/internal/ledger"
)

const (
	defaultGrace = 3 * time.Second
	// defaultRestartGrace is less than the two minutes for which Java's producer, as a successor, would retry.
	defaultRestartGrace = 90 * time.Second
	defaultLockout      = 30 * time.Second
	maxDuration         = 24 * time.Hour

	scopePartition = "partition"
	scopeTopic     = "topic"
)

// Config lists the leased topics. The first rule that matches a topic applies.
type Config []Rule

// Rule puts the topics that match a name or a glob under leases.
type Rule struct {
	Topic setting.Pattern `yaml:"topic"`
	Scope string          `yaml:"scope"`
	Mode  ledger.Mode     `yaml:"mode"`
	// Grace is how long a disconnected holder may come back. Zero is valid.
	Grace *time.Duration `yaml:"grace"`
	// RestartGrace replaces a shorter Grace for a holder that did not disconnect by itself. Zero is valid.
	RestartGrace *time.Duration `yaml:"restart_grace"`
	// IdleTimeout makes a connection that does not write count as closed. Zero
	// means never.
	IdleTimeout time.Duration `yaml:"idle_timeout"`
	// Lockout is how long a fenced or revoked holder has to stay away.
	Lockout            time.Duration `yaml:"lockout"`
	RequireIdempotence bool          `yaml:"require_idempotence"`
	// Principals are the only ones that may write, unless there are none.
	Principals []setting.Pattern `yaml:"principals"`
	// Enforce, if false, only logs and counts what the rule would refuse.
	Enforce *bool `yaml:"enforce"`
	// Fencing, if false, leaves batches unstamped, so the lease is only timed.
	Fencing    *bool  `yaml:"fencing"`
	ClaimTopic string `yaml:"claim_topic"`
}

// Validate reports the first mistake, and fills in the defaults.
func (c Config) Validate() error {
	seen := make(map[setting.Pattern]bool, len(c))
	for i := range c {
		if err := c[i].validate(); err != nil {
			return setting.Under(err, i)
		}
		if seen[c[i].Topic] {
			return setting.Under(setting.Invalid("topic", "%q has an earlier rule, so this one never applies; remove one", c[i].Topic), i)
		}
		seen[c[i].Topic] = true
	}
	for i := range c {
		if err := c.validateClaim(i); err != nil {
			return setting.Under(err, i)
		}
	}
	return nil
}

func (r *Rule) validate() error {
	if err := setting.CheckTopicPattern("topic", r.Topic); err != nil {
		return err
	}
	if err := setting.Choose("scope", &r.Scope, scopePartition, scopeTopic); err != nil {
		return err
	}
	if err := setting.Choose("mode", &r.Mode, ledger.ModeExclusive, ledger.ModeWait, ledger.ModeFence, ledger.ModeShared); err != nil {
		return err
	}
	r.Grace, r.Lockout, r.Enforce, r.Fencing = new(r.grace()), r.lockout(), new(r.enforced()), new(r.fencing())
	r.RestartGrace = new(r.restartGrace())
	switch {
	case *r.RestartGrace < 0 || *r.RestartGrace > maxDuration:
		return setting.Invalid("restart_grace", "%s is out of range; use 0s to 24h", *r.RestartGrace)
	case *r.Grace < 0 || *r.Grace > maxDuration:
		return setting.Invalid("grace", "%s is out of range; use 0s to 24h", *r.Grace)
	case r.IdleTimeout != 0 && (r.IdleTimeout < time.Second || r.IdleTimeout > maxDuration):
		return setting.Invalid("idle_timeout", "%s is out of range; use 1s to 24h, or 0s for none", r.IdleTimeout)
	case r.Lockout < time.Second || r.Lockout > maxDuration:
		return setting.Invalid("lockout", "%s is out of range; use 1s to 24h", r.Lockout)
	case r.shared() && r.IdleTimeout != 0:
		return setting.Invalid("idle_timeout", "mode shared has no holder to time out; remove the key")
	case r.Principals != nil && len(r.Principals) == 0:
		return setting.Invalid("principals", "the list is empty; name a principal, or remove the key to admit all")
	}
	for _, principal := range r.Principals {
		if !principal.IsGlob() && !strings.Contains(string(principal), ":") {
			return setting.Invalid("principals", "%q has no type; write it as Kafka's ACLs do, such as %q", principal, "User:"+principal)
		}
	}
	return nil
}

func (c Config) validateClaim(i int) error {
	r := &c[i]
	if r.ClaimTopic == "" {
		return nil
	}
	if err := setting.CheckTopic("claim_topic", r.ClaimTopic); err != nil {
		return err
	}
	switch {
	case r.Topic.IsGlob():
		return setting.Invalid("claim_topic", "it needs one topic to hand out, and %q is a glob", r.Topic)
	case r.Scope != scopePartition || r.Mode == ledger.ModeFence || r.shared() || !r.enforced():
		return setting.Invalid("claim_topic", "it needs scope partition, mode exclusive or wait, and enforce true")
	}
	for j, other := range c {
		switch {
		case j < i && other.Topic.Match(string(r.Topic)):
			return setting.Invalid("claim_topic", "the earlier rule for %q takes %q; put this rule before it", other.Topic, r.Topic)
		case j < i && other.ClaimTopic == r.ClaimTopic:
			return setting.Invalid("claim_topic", "%q is already the claim topic of %q", r.ClaimTopic, other.Topic)
		case string(other.Topic) == r.ClaimTopic:
			return setting.Invalid("claim_topic", "%q is a leased topic; choose a name of its own", r.ClaimTopic)
		}
	}
	return nil
}

func (r *Rule) grace() time.Duration {
	if r.Grace == nil {
		return defaultGrace
	}
	return *r.Grace
}

func (r *Rule) restartGrace() time.Duration {
	if r.RestartGrace == nil {
		return defaultRestartGrace
	}
	return *r.RestartGrace
}

// graceFor is how long a lease's holder may stay away.
func (r *Rule) graceFor(lease *ledger.Record) time.Duration {
	if lease.Interrupted {
		return max(r.grace(), r.restartGrace())
	}
	return r.grace()
}

func (r *Rule) lockout() time.Duration {
	if r.Lockout == 0 {
		return defaultLockout
	}
	return r.Lockout
}

func (r *Rule) enforced() bool { return r.Enforce == nil || *r.Enforce }
func (r *Rule) fencing() bool  { return r.Fencing == nil || *r.Fencing }
func (r *Rule) shared() bool   { return r.Mode == ledger.ModeShared }

// leased returns what the lease that covers a partition is on.
func (r *Rule) leased(partition ledger.Resource) ledger.Resource {
	if r.Scope == scopeTopic {
		partition.Partition = ledger.WholeTopic
	}
	partition.Trial = !r.enforced()
	return partition
}

// keeps reports whether a lease on resource is one that the rule would make.
func (r *Rule) keeps(resource ledger.Resource) bool {
	return !r.shared() && resource.Trial != r.enforced() && (resource.Partition == ledger.WholeTopic) == (r.Scope == scopeTopic)
}

func (r *Rule) admitsPrincipal(principal string) bool {
	return len(r.Principals) == 0 || slices.ContainsFunc(r.Principals, func(p setting.Pattern) bool { return p.Match(principal) })
}

// admits reports whether a producer is of a kind that may write at all.
func (r *Rule) admits(principal string, producerID int64) bool {
	return r.admitsPrincipal(principal) && (producerID >= 0 || !r.RequireIdempotence)
}

// ClaimTargets maps each claim topic to the topic that its records are written to.
func (c Config) ClaimTargets() map[string]string {
	targets := map[string]string{}
	for _, rule := range c {
		if rule.ClaimTopic != "" {
			targets[rule.ClaimTopic] = string(rule.Topic)
		}
	}
	return targets
}
