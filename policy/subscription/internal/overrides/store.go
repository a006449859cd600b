// Package overrides owns what the control log holds so that the proxy can override a
// group's assignments: the last one of a classic group, the real subscriptions of
// KIP-848 members, and the consumers that wait outside. A Store is safe for any goroutine.
package overrides

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"penstock/internal/backoff"
	"penstock/internal/control"
	"penstock/internal/groups"
	"penstock/internal/groups/catalog"
	"penstock/internal/groups/pauses"
	"penstock/internal/kafka"
	"penstock/policy/subscription/internal/report"
)

// PollInterval is the time between two requests about a group whose members are waited for.
const PollInterval = 100 * time.Millisecond

// Store reads and changes the overrides.
type Store struct {
	Cluster *kafka.Client
	Log     *control.Log
	Catalog *catalog.Catalog
	Logger  *report.Logger
	// Timeout bounds the work on one group.
	Timeout time.Duration

	// waiting has the names of the waiters that are connected to this proxy.
	waiting sync.Map
	// unused holds the keys that the last sweep found of no use, with their generations.
	unused map[string]int64
}

// Withholds reports whether a pause, a reset or a skip is keeping the partitions from a group's members.
func (s *Store) Withholds(group string) bool { return pauses.Of(s.Log.State(), group).Withholds() }

// AnswerRollCall notes a member whose heartbeat the broker has accepted.
func (s *Store) AnswerRollCall(group, member string) {
	state, name := s.Log.State(), MemberKey(group, member)
	if noted, err := Members().Get(state, name); noted == nil && err == nil && pauses.Of(state, group) != nil {
		s.Log.Submit(Members().Set(state, name, &Member{}), func(control.Result, error) {}) // the next heartbeat tries again
	}
}

// Apply applies a command that may be empty, and fails if it loses.
func (s *Store) Apply(ctx context.Context, command control.Command) error {
	if command.If == nil {
		return nil
	}
	result, err := s.Log.Apply(ctx, command)
	if err == nil && !result.Won {
		return errors.New("another proxy changed the group at the same moment")
	}
	return err
}

// Holders lists the members that may still be reading.
func (s *Store) Holders(group string, described groups.Description) []groups.Member {
	busy := slices.DeleteFunc(slices.Clone(described.Members), func(member groups.Member) bool {
		subscribed := !member.Classic && (len(member.Topics) > 0 || member.Regex != "")
		return len(member.Assigned) == 0 && !member.Revoking && !subscribed
	})
	last, _ := Assignments().Get(s.Log.State(), group)
	if len(busy) == 0 && (!described.Stable() || described.Protocol == groups.Classic && !last.IsWithheld()) {
		return described.Members // the broker does not say which of them it is waiting for
	}
	return busy
}

// RequestRebalance is for a classic failover group in which several members have
// partitions, as they may when the rule is new.
func (s *Store) RequestRebalance(ctx context.Context, group string) error {
	ctx, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()
	state := s.Log.State()
	described, err := groups.DescribeConsumers(ctx, s.Cluster.Kafka(), group)
	readers := slices.DeleteFunc(described.Members, func(member groups.Member) bool { return len(member.Assigned) == 0 })
	immovable := slices.ContainsFunc(readers, groups.Member.Immovable)
	several := slices.ContainsFunc(readers, func(member groups.Member) bool { return !member.SameProcess(readers[0]) })
	if last, _ := Assignments().Get(state, group); err != nil || last != nil || described.Protocol != groups.Classic || !several || immovable {
		return err
	}
	return s.Apply(ctx, Assignments().Set(state, group, &Assignment{}))
}

// Commit stores offsets for a group whose members have no partitions. The broker
// takes them only in the name of one of those members. It stops trying, with no
// error, when they are no longer wanted.
func (s *Store) Commit(ctx context.Context, group string, offsets groups.Offsets, wanted func() bool) error {
	return backoff.Constant(PollInterval).Retry(ctx, groups.IsStaleMember, func() error {
		described, err := groups.DescribeConsumers(ctx, s.Cluster.Kafka(), group)
		if err != nil || !wanted() {
			return err
		}
		var as groups.Committer
		for _, member := range described.Members {
			if !member.Classic && member.Epoch > 0 {
				as = groups.Committer{Member: member.ID, Generation: member.Epoch}
			}
		}
		if last, _ := Assignments().Get(s.Log.State(), group); last.IsWithheld() && described.Protocol == groups.Classic && len(described.Members) > 0 {
			as = groups.Committer{Member: described.Members[0].ID, Instance: described.Members[0].Instance, Generation: last.Generation}
		}
		return groups.Commit(ctx, s.Cluster, group, as, offsets)
	})
}
