// Package members owns the control log's list of each exclusive or failover group's
// members, and knows which of them are connected to this proxy. Package membership makes
// the decisions. Everything here is safe for any goroutine.
package members

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"penstock/internal/control"
	"penstock/internal/groups"
	"penstock/internal/kafka"
	"penstock/policy/subscription/internal/membership"
)

// KeyPrefix and a group id make the key of its members.
const KeyPrefix = "group/members/"

// Store reads and changes groups in the control log.
type Store struct {
	cluster         *kafka.Client
	log             *control.Log
	reservationLife time.Duration

	mu sync.Mutex
	// firstSeen holds, by group, when this proxy first saw each of its AgeKeys.
	// Ages come from here, so that no two machines' clocks are compared.
	firstSeen map[string]map[string]time.Time
}

// NewStore does no I/O.
func NewStore(cluster *kafka.Client, log *control.Log, reservationLife time.Duration) *Store {
	return &Store{cluster: cluster, log: log, reservationLife: reservationLife, firstSeen: map[string]map[string]time.Time{}}
}

// Read returns a group as this proxy last saw it, without waiting.
func (s *Store) Read(name string) (group membership.Group, generation int64, err error) {
	entry, _ := s.log.State().Get(KeyPrefix + name)
	group, err = membership.Decode(entry.Value)
	return group, entry.Generation, err
}

// Observed is all that a change to a group may be based on.
type Observed struct {
	membership.View
	Group     membership.Group
	Described groups.Description
	Self      string
}

// Update stores what change makes of a group. If another proxy gets there
// first, it observes the group again and calls change again.
func (s *Store) Update(ctx context.Context, name string, change func(Observed) membership.Group) error {
	ctx, cancel := context.WithTimeout(ctx, s.reservationLife)
	defer cancel()
	for {
		self, ok := s.log.Self()
		if !ok {
			return cmp.Or(s.log.Ready(), errors.New("this proxy is not a live member of the control log"))
		}
		group, generation, err := s.Read(name)
		if err != nil {
			return err
		}
		ages := s.ages(name, group.AgeKeys())
		described, err := groups.DescribeConsumers(ctx, s.cluster.Kafka(), name)
		if err != nil {
			return err
		}
		if entry, _ := s.log.State().Get(KeyPrefix + name); entry.Generation != generation {
			continue
		}
		view := membership.View{Classic: described.Protocol != groups.KIP848, Ages: ages, ReservationLife: s.reservationLife}
		for _, m := range described.Members {
			view.Listed = append(view.Listed, membership.Listed{
				ID: m.ID, Instance: m.Instance, Client: m.Client, Host: m.Host, Replaceable: m.Classic || m.Epoch == groups.StaticLeaveEpoch,
			})
		}
		next := change(Observed{View: view, Group: group, Described: described, Self: string(self)})
		if won, err := s.replace(ctx, name, generation, group, next); won || err != nil {
			return err
		}
	}
}

// replace writes next if the group is still at the given generation.
func (s *Store) replace(ctx context.Context, name string, generation int64, old, next membership.Group) (won bool, err error) {
	if slices.Equal(old, next) {
		return true, nil
	}
	key := KeyPrefix + name
	command := control.Command{If: []control.Condition{{Key: key, Generation: generation}}}
	if len(next) == 0 {
		command.Delete = []string{key}
	} else {
		value, err := next.Encode()
		if err != nil {
			return false, err
		}
		command.Put = []control.Put{{Key: key, Value: value}}
	}
	result, err := s.log.Apply(ctx, command)
	return result.Won, err
}

func (s *Store) ages(name string, keys []string) map[string]time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(keys) == 0 {
		delete(s.firstSeen, name)
		return nil
	}
	now := time.Now()
	seen, ages := map[string]time.Time{}, map[string]time.Duration{}
	for _, key := range keys {
		seen[key] = cmp.Or(s.firstSeen[name][key], now)
		ages[key] = now.Sub(seen[key])
	}
	s.firstSeen[name] = seen
	return ages
}

// forgetDeleted drops the ages of groups that have left the control log.
func (s *Store) forgetDeleted() {
	s.mu.Lock()
	defer s.mu.Unlock()
	state := s.log.State()
	maps.DeleteFunc(s.firstSeen, func(name string, _ map[string]time.Time) bool {
		_, found := state.Get(KeyPrefix + name)
		return !found
	})
}

// FirstIsOverHTTP reports whether a group's most senior member is a consumer over HTTP.
func (s *Store) FirstIsOverHTTP(group string) bool {
	known, _, _ := s.Read(group)
	return len(known) > 0 && known[0].OverHTTP()
}
