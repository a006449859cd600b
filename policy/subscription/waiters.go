package subscription

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"penstock/internal/control"
	"penstock/internal/groups"
)

// This file keeps the line of consumers that wait outside a group.

type queuedWaiter struct {
	waiter
	name string
	rank int64
}

// line lists those that wait outside a group at live proxies, in their order.
func (m *Manager) line(group string) (line []queuedWaiter) {
	state := m.log.State()
	for key, entry := range state.Range(waiters().Prefix + noteName(group, "")) {
		name := strings.TrimPrefix(key, waiters().Prefix)
		if w, _ := waiters().Get(state, name); w != nil && state.Alive(w.Proxy) {
			if w.WasMember {
				entry.Generation *= -1 // the last to have been a member goes first
			}
			line = append(line, queuedWaiter{*w, name, entry.Generation})
		}
	}
	slices.SortFunc(line, func(a, b queuedWaiter) int { return cmp.Compare(a.rank, b.rank) })
	return line
}

// Waiting lists the consumers that wait outside a group, in their order.
func (m *Manager) Waiting(group string) (members []groups.Member) {
	for _, w := range m.line(group) {
		_, id := splitNoteName(w.name)
		members = append(members, groups.Member{ID: "waiting:" + id, Instance: w.Instance, Client: w.Client, Host: w.Address, Assigned: map[string][]int32{}})
	}
	return members
}

func (m *Manager) addWaiter(ctx context.Context, name string, w waiter) error {
	var acting bool
	if w.Proxy, acting = m.log.Self(); !acting {
		return errors.New("this proxy is not a live member of the control log")
	}
	m.waiting.Store(name, true)
	state := m.log.State()
	if stored, _ := waiters().Get(state, name); stored != nil && stored.Proxy == w.Proxy {
		return nil
	}
	return m.store(ctx, waiters().Set(state, name, &w))
}

func (m *Manager) dropWaiter(name string) { m.waiting.Delete(name) }

// dropDepartedWaiters removes the entries of this proxy's waiters that have got
// in or gone, and those of dead proxies.
func (m *Manager) dropDepartedWaiters() {
	self, acting := m.log.Self()
	state := m.log.State()
	for _, name := range waiters().Names(state) {
		w, _ := waiters().Get(state, name)
		_, present := m.waiting.Load(name)
		if acting && w != nil && (w.Proxy == self && !present || !state.Alive(w.Proxy) && m.log.IsLeader()) {
			m.log.Submit(waiters().Set(state, name, nil), func(control.Result, error) {}) // the next look tries again
		}
	}
}
