// Package rules has the lease rules with their defaults filled in, and finds a
// topic's. Nothing in it changes once it is made, so any goroutine may use it.
package rules

import (
	"slices"
	"time"

	"penstock/internal/setting"
	"penstock/policy/lease/internal/stored"
)

// Rule is one entry of the config's leases.
type Rule struct {
	Topic      setting.Pattern
	ClaimTopic string
	Mode       stored.Mode
	Principals []setting.Pattern
	// TransactionalIDs is nil if any will do.
	TransactionalIDs []setting.Pattern

	Grace, RestartGrace, IdleTimeout, Lockout         time.Duration
	WholeTopic, RequireIdempotence, Enforced, Fencing bool
}

// Shared reports that the rule makes no leases, and only says who may write.
func (r *Rule) Shared() bool { return r.Mode == stored.ModeShared }

// Fences reports whether writes under the rule are stamped. r may be nil.
func (r *Rule) Fences() bool { return r != nil && r.Fencing && !r.Shared() }

// GraceFor is how long a lease's holder may stay away.
func (r *Rule) GraceFor(lease *stored.Lease) time.Duration {
	if lease.Interrupted {
		return max(r.Grace, r.RestartGrace)
	}
	return r.Grace
}

// Leased returns what the lease that covers a partition is on.
func (r *Rule) Leased(partition stored.Resource) stored.Resource {
	if r.WholeTopic {
		partition.Partition = stored.WholeTopic
	}
	partition.Trial = !r.Enforced
	return partition
}

// makes reports whether a lease on resource is one that the rule would make.
func (r *Rule) makes(resource stored.Resource) bool {
	return !r.Shared() && resource.Trial != r.Enforced && (resource.Partition == stored.WholeTopic) == r.WholeTopic
}

// AllowsPrincipal reports whether the rule lets a principal write at all.
func (r *Rule) AllowsPrincipal(principal string) bool {
	return len(r.Principals) == 0 || slices.ContainsFunc(r.Principals, func(p setting.Pattern) bool { return p.Match(principal) })
}

// Allows reports whether a producer is of a kind that may write at all.
func (r *Rule) Allows(principal string, producerID int64) bool {
	return r.AllowsPrincipal(principal) && (producerID >= 0 || !r.RequireIdempotence)
}

// AllowsTransaction reports whether the rule lets a client write under a transactional id.
func (r *Rule) AllowsTransaction(id string) bool {
	return r.TransactionalIDs == nil || slices.ContainsFunc(r.TransactionalIDs, func(p setting.Pattern) bool { return p.Match(id) })
}
