package subscription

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

const keyPrefix = "group/members/"

// register reads and changes groups in the control log.
type register struct {
	cluster    *kafka.Client
	log        *control.Log
	ticketLife time.Duration

	mu sync.Mutex
	// firstSeen holds, by group, when this proxy first saw each of its marks.
	// Ages come from here, so that no two machines' clocks are compared.
	firstSeen map[string]map[string]time.Time
}

func newRegister(deps Deps, ticketLife time.Duration) *register {
	return &register{cluster: deps.Cluster, log: deps.Control, ticketLife: ticketLife, firstSeen: map[string]map[string]time.Time{}}
}

// read returns a group as this proxy last saw it, without waiting.
func (r *register) read(name string) (group membership.Group, generation int64, err error) {
	entry, _ := r.log.State().Get(keyPrefix + name)
	group, err = membership.Decode(entry.Value)
	return group, entry.Generation, err
}

// survey is all that a change to a group may be based on.
type survey struct {
	membership.View
	group  membership.Group
	roster groups.Roster
	self   string
}

// update stores what change makes of a group. If another proxy gets there
// first, it surveys the group again and calls change again.
func (r *register) update(ctx context.Context, name string, change func(survey) membership.Group) error {
	ctx, cancel := context.WithTimeout(ctx, r.ticketLife)
	defer cancel()
	for {
		self, ok := r.log.Self()
		if !ok {
			return cmp.Or(r.log.Ready(), errors.New("this proxy is not a live member of the control log"))
		}
		group, generation, err := r.read(name)
		if err != nil {
			return err
		}
		ages := r.ages(name, group.Marks())
		roster, err := groups.Members(ctx, r.cluster.Kafka(), name)
		if err != nil {
			return err
		}
		if entry, _ := r.log.State().Get(keyPrefix + name); entry.Generation != generation {
			continue
		}
		view := membership.View{Classic: roster.Protocol != groups.KIP848, Ages: ages, TicketLife: r.ticketLife}
		for _, m := range roster.Members {
			view.Listed = append(view.Listed, membership.Listed{
				ID: m.ID, Instance: m.Instance, Client: m.Client, Host: m.Host, Replaceable: m.Classic || m.Epoch == groups.StaticLeaveEpoch,
			})
		}
		next := change(survey{View: view, group: group, roster: roster, self: string(self)})
		if won, err := r.replace(ctx, name, generation, group, next); won || err != nil {
			return err
		}
	}
}

// replace writes next if the group is still at the given generation.
func (r *register) replace(ctx context.Context, name string, generation int64, old, next membership.Group) (won bool, err error) {
	if slices.Equal(old, next) {
		return true, nil
	}
	key := keyPrefix + name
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
	result, err := r.log.Apply(ctx, command)
	return result.Won, err
}

func (r *register) ages(name string, marks []string) map[string]time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(marks) == 0 {
		delete(r.firstSeen, name)
		return nil
	}
	now := time.Now()
	seen, ages := map[string]time.Time{}, map[string]time.Duration{}
	for _, mark := range marks {
		seen[mark] = cmp.Or(r.firstSeen[name][mark], now)
		ages[mark] = now.Sub(seen[mark])
	}
	r.firstSeen[name] = seen
	return ages
}

// forgetDeleted drops the ages of groups that have left the control log.
func (r *register) forgetDeleted() {
	r.mu.Lock()
	defer r.mu.Unlock()
	state := r.log.State()
	maps.DeleteFunc(r.firstSeen, func(name string, _ map[string]time.Time) bool {
		_, found := state.Get(keyPrefix + name)
		return !found
	})
}
