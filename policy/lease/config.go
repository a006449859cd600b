package lease

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"penstock/feature"
	"penstock/internal/setting"
	"penstock/policy/lease/internal/rules"
	"penstock/policy/lease/internal/stored"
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

type settings struct {
	Rules ruleList `yaml:"leases" reload:"live"`

	set *rules.Set // made by Validate
}

func (s *settings) Validate(*feature.Config) error {
	if err := s.Rules.validate(); err != nil {
		return setting.Under(err, "leases")
	}
	s.set = s.Rules.resolve()
	return nil
}

// ruleList has the leased topics. The first rule that matches a topic applies.
type ruleList []ruleConfig

// ruleConfig puts the topics that match a name or a glob under leases. Its
// fields' names and order are part of the policy fingerprint.
type ruleConfig struct {
	Topic setting.Pattern `yaml:"topic"`
	Scope string          `yaml:"scope"`
	Mode  stored.Mode     `yaml:"mode"`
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
	// TransactionalIDs are the only ones under which clients may write, unless it is nil.
	TransactionalIDs []setting.Pattern `yaml:"transactional_ids" json:",omitzero"`
}

// validate reports the first mistake, and fills in the defaults.
func (c ruleList) validate() error {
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

func (r *ruleConfig) validate() error {
	if err := setting.CheckTopicPattern("topic", r.Topic); err != nil {
		return err
	}
	if err := setting.Choose("scope", &r.Scope, scopePartition, scopeTopic); err != nil {
		return err
	}
	if err := setting.Choose("mode", &r.Mode, stored.ModeExclusive, stored.ModeWait, stored.ModeFence, stored.ModeShared); err != nil {
		return err
	}
	full := r.resolve()
	r.Grace, r.RestartGrace, r.Lockout, r.Enforce, r.Fencing = &full.Grace, &full.RestartGrace, full.Lockout, &full.Enforced, &full.Fencing
	switch {
	case *r.RestartGrace < 0 || *r.RestartGrace > maxDuration:
		return setting.Invalid("restart_grace", "%s is out of range; use 0s to 24h", *r.RestartGrace)
	case *r.Grace < 0 || *r.Grace > maxDuration:
		return setting.Invalid("grace", "%s is out of range; use 0s to 24h", *r.Grace)
	case r.IdleTimeout != 0 && (r.IdleTimeout < time.Second || r.IdleTimeout > maxDuration):
		return setting.Invalid("idle_timeout", "%s is out of range; use 1s to 24h, or 0s for none", r.IdleTimeout)
	case r.Lockout < time.Second || r.Lockout > maxDuration:
		return setting.Invalid("lockout", "%s is out of range; use 1s to 24h", r.Lockout)
	case full.Shared() && r.IdleTimeout != 0:
		return setting.Invalid("idle_timeout", "mode shared has no holder to time out; remove the key")
	case full.Shared() && r.TransactionalIDs != nil:
		return setting.Invalid("transactional_ids", "mode shared has no holder to fence; remove the key")
	case slices.Contains(r.TransactionalIDs, ""):
		return setting.Invalid("transactional_ids", "an entry is empty; remove it, and write [] to refuse every transactional producer")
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

func (c ruleList) validateClaim(i int) error {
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
	case r.Scope != scopePartition || r.Mode == stored.ModeFence || r.Mode == stored.ModeShared || !*r.Enforce:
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

// resolve fills in the defaults.
func (r *ruleConfig) resolve() *rules.Rule {
	return &rules.Rule{
		Topic: r.Topic, ClaimTopic: r.ClaimTopic, Mode: r.Mode, Principals: r.Principals, TransactionalIDs: r.TransactionalIDs,
		Grace: *cmp.Or(r.Grace, new(defaultGrace)), RestartGrace: *cmp.Or(r.RestartGrace, new(defaultRestartGrace)),
		IdleTimeout: r.IdleTimeout, Lockout: cmp.Or(r.Lockout, defaultLockout),
		WholeTopic: r.Scope == scopeTopic, RequireIdempotence: r.RequireIdempotence,
		Enforced: r.Enforce == nil || *r.Enforce, Fencing: r.Fencing == nil || *r.Fencing,
	}
}

func (c ruleList) resolve() *rules.Set {
	all := make([]rules.Rule, len(c))
	for i := range c {
		all[i] = *c[i].resolve()
	}
	return rules.NewSet(all)
}
