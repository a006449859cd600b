package overrides

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"penstock/internal/control"
	"penstock/internal/groups"
)

// RankedWaiter is a Waiter with its key.
type RankedWaiter struct {
	Waiter
	Name string
	rank int64
}

// Ranked lists those that wait outside a group at live proxies, in their order.
func (s *Store) Ranked(group string) (ranked []RankedWaiter) {
	state := s.Log.State()
	for key, entry := range state.Range(Waiters().Prefix + MemberKey(group, "")) {
		name := strings.TrimPrefix(key, Waiters().Prefix)
		if w, _ := Waiters().Get(state, name); w != nil && state.Alive(w.Proxy) {
			if w.WasMember {
				entry.Generation *= -1 // the last to have been a member goes first
			}
			ranked = append(ranked, RankedWaiter{*w, name, entry.Generation})
		}
	}
	slices.SortFunc(ranked, func(a, b RankedWaiter) int { return cmp.Compare(a.rank, b.rank) })
	return ranked
}

// Waiting lists the consumers that wait outside a group, in their order.
func (s *Store) Waiting(group string) (members []groups.Member) {
	for _, w := range s.Ranked(group) {
		_, id := splitMemberKey(w.Name)
		members = append(members, groups.Member{ID: "waiting:" + id, Instance: w.Instance, Client: w.Client, Host: w.Address, Assigned: map[string][]int32{}})
	}
	return members
}

// AddWaiter stores a consumer that waits at this proxy.
func (s *Store) AddWaiter(ctx context.Context, name string, w Waiter) error {
	var acting bool
	if w.Proxy, acting = s.Log.Self(); !acting {
		return errors.New("this proxy is not a live member of the control log")
	}
	s.waiting.Store(name, true)
	state := s.Log.State()
	if stored, _ := Waiters().Get(state, name); stored != nil && stored.Proxy == w.Proxy {
		return nil
	}
	return s.Apply(ctx, Waiters().Set(state, name, &w))
}

// DropWaiter leaves the entry to DropDepartedWaiters.
func (s *Store) DropWaiter(name string) { s.waiting.Delete(name) }

// DropDepartedWaiters removes the entries of this proxy's waiters that have got
// in or gone, and those of dead proxies.
func (s *Store) DropDepartedWaiters() {
	self, acting := s.Log.Self()
	state := s.Log.State()
	for _, name := range Waiters().Names(state) {
		w, _ := Waiters().Get(state, name)
		_, present := s.waiting.Load(name)
		if acting && w != nil && (w.Proxy == self && !present || !state.Alive(w.Proxy) && s.Log.IsLeader()) {
			s.Log.Submit(Waiters().Set(state, name, nil), func(control.Result, error) {}) // the next look tries again
		}
	}
}
