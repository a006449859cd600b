package subscription

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"penstock/internal/control"
	"penstock/internal/groups"
	"penstock/internal/wake"
)

const (
	lookInterval = 100 * time.Millisecond
	releaseTime  = 10 * time.Second
)

// Paused reports whether a group has been paused and not resumed.
func (m *Manager) Paused(group string) bool {
	p := pauseOf(m.log.State(), group)
	return p.withholds() && p.Kept
}

// withholds reports whether a pause, a reset or a skip is keeping the partitions from a group's members.
func (m *Manager) withholds(group string) bool { return pauseOf(m.log.State(), group).withholds() }

// Pause takes every partition from a group's members until Resume, and returns
// when they have let go. If that takes too long, the pause stays in force. The
// members of a queue keep their lanes, and are sent nothing more.
func (m *Manager) Pause(ctx context.Context, group string) error {
	if rule := m.Rule(group); rule != nil && rule.Type.IsQueue() {
		return m.editPause(ctx, group, func(control.ProxyID, *pause) (*pause, error) { return &pause{Phase: revoking, Kept: true}, nil })
	}
	return m.whileQuiet(ctx, group, true, func() error { return nil })
}

// Resume ends a pause. The members get partitions at their next heartbeats.
func (m *Manager) Resume(ctx context.Context, group string) error {
	// A proxy with no policy need not make a control log to learn that there is no pause.
	if _, err := m.log.Sync(ctx); (err == nil || m.log.Ready() == nil) && pauseOf(m.log.State(), group) == nil {
		return nil
	}
	return m.editPause(ctx, group, func(_ control.ProxyID, now *pause) (*pause, error) { return nil, m.checkFree(group, now) })
}

func (m *Manager) checkFree(group string, p *pause) error {
	if p != nil && m.log.State().Alive(p.Holder) {
		return groups.Refuse(groups.Conflict, "a pause, reset or skip of the group %q is under way; try again when it has ended", group)
	}
	return nil
}

func (m *Manager) editPause(ctx context.Context, group string, change func(self control.ProxyID, now *pause) (*pause, error)) error {
	return m.log.Edit(ctx, func(self control.ProxyID, state *control.State) (control.Command, error) {
		next, err := change(self, pauseOf(state, group))
		return pauses().Set(state, group, next), err
	})
}

// whileQuiet runs work while no member of a group has a partition. Unless keep
// is set, the group is then left paused or running as it was.
func (m *Manager) whileQuiet(ctx context.Context, group string, keep bool, work func() error) (err error) {
	id := rand.Text()
	m.working.Store(id, true)
	// If that fails, the pause is ended as an orphan. The work has been done all the same.
	var wasKept bool
	defer func() {
		_, refused := errors.AsType[*groups.Error](err)
		m.report.upkeep(group, m.letGo(ctx, group, id, refused && !wasKept))
	}()
	err = m.editPause(ctx, group, func(self control.ProxyID, now *pause) (*pause, error) {
		next := pause{Phase: rollCall, Holder: self, Work: id}
		if wasKept = now != nil && now.Kept; wasKept {
			next.Phase, next.Kept = now.Phase, true
		}
		return &next, m.checkFree(group, now)
	})
	advance := func(to phase) error {
		return m.editPause(ctx, group, func(_ control.ProxyID, now *pause) (*pause, error) {
			if now == nil || now.Work != id {
				return nil, errors.New("this proxy lost its hold on the group")
			}
			if now.Kept = now.Kept || keep; now.Phase != quiet {
				now.Phase = to
			}
			return now, nil
		})
	}
	for _, step := range []func() error{
		func() error { return m.callRoll(ctx, group) },
		func() error { return advance(revoking) },
		func() error { return m.awaitRevocation(ctx, group, keep) },
		func() error { return advance(quiet) },
		work,
		func() error {
			if err := advance(quiet); err != nil {
				return fmt.Errorf("the change may or may not hold, so look before you try again: %w", err)
			}
			return nil
		},
	} {
		if err == nil {
			err = step()
		}
	}
	return err
}

// letGo ends a piece of work on a group, even if its caller has gone. With undo,
// the pause that it began ends too.
func (m *Manager) letGo(ctx context.Context, group, work string, undo bool) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTime)
	defer cancel()
	defer m.working.Delete(work)
	return m.editPause(ctx, group, func(_ control.ProxyID, now *pause) (*pause, error) {
		if now == nil || now.Work != work {
			return now, nil
		}
		now.Kept = now.Kept && !undo
		return now.released(), nil
	})
}

func (p *pause) released() *pause {
	if !p.Kept {
		return nil
	}
	return &pause{Phase: p.Phase, Kept: true}
}

// callRoll waits until some proxy has heard from each member. A proxy cannot
// steer the others, nor keep their commits from undoing a reset.
func (m *Manager) callRoll(ctx context.Context, group string) error {
	since := map[string]time.Time{}
	return m.watchMembers(ctx, group, "to send a heartbeat", func(roster groups.Roster) (pending []groups.Member, _ error) {
		var absent []groups.Member
		for _, member := range roster.Members {
			if member.Classic && roster.Protocol == groups.KIP848 {
				return nil, groups.Refuse(groups.Conflict, "the member %s uses the classic protocol in a KIP-848 group, and cannot be paused; stop it first", member)
			}
			if noted, _ := notes().Get(m.log.State(), noteName(group, member.ID)); noted != nil || member.Epoch == groups.StaticLeaveEpoch {
				continue
			}
			// A classic member sends no heartbeat while it waits for a rebalance.
			if pending = append(pending, member); since[member.ID].IsZero() || roster.Protocol == groups.Classic && !roster.Stable() {
				since[member.ID] = time.Now()
			} else if time.Since(since[member.ID]) > m.timing.rollCall {
				absent = append(absent, member)
			}
		}
		if absent != nil {
			return nil, groups.Refuse(groups.Conflict, "no proxy has heard from %s in %v; a member that has stopped, or does not come through a proxy, must leave the group first; nothing was changed",
				nameMembers(absent), m.timing.rollCall)
		}
		return pending, nil
	})
}

func (m *Manager) awaitRevocation(ctx context.Context, group string, kept bool) error {
	what := "to give up its partitions, so nothing was changed"
	if kept {
		what = "to give up its partitions; the pause stays in force"
	}
	return m.watchMembers(ctx, group, what, func(roster groups.Roster) ([]groups.Member, error) { return m.holders(group, roster), nil })
}

// holders lists the members that may still be reading.
func (m *Manager) holders(group string, roster groups.Roster) []groups.Member {
	busy := slices.DeleteFunc(slices.Clone(roster.Members), func(member groups.Member) bool {
		subscribed := !member.Classic && (len(member.Topics) > 0 || member.Regex != "")
		return len(member.Assigned) == 0 && !member.Revoking && !subscribed
	})
	last, _ := overrides().Get(m.log.State(), group)
	if len(busy) == 0 && (!roster.Stable() || roster.Protocol == groups.Classic && !last.withheld()) {
		return roster.Members // the broker does not say which of them it is waiting for
	}
	return busy
}

func checkPausable(group string, roster groups.Roster) error {
	for _, member := range roster.Members {
		if member.Immovable() {
			return groups.Refuse(groups.Conflict, "the member %s keeps its partitions through a rebalance, and its assignor %q has data of its own, "+
				"so they cannot be taken away; stop the members first; nothing was changed", member, roster.Assignor)
		}
	}
	return roster.RefuseForeign(group, "its members cannot be paused")
}

// watchMembers looks at a group until nobody is pending.
func (m *Manager) watchMembers(ctx context.Context, group, what string, look func(groups.Roster) ([]groups.Member, error)) error {
	var pending []groups.Member
	for {
		roster, err := groups.Describe(ctx, m.cluster, group)
		if err == nil {
			if err := checkPausable(group, roster); err != nil {
				return err
			}
			if pending, err = look(roster); err != nil || len(pending) == 0 {
				return err
			}
		}
		if wake.Pause(ctx, lookInterval) {
			continue
		}
		if pending == nil {
			return err
		}
		return fmt.Errorf("the group is still waiting for %s %s", nameMembers(pending), what)
	}
}

func nameMembers(members []groups.Member) string {
	const most = 10
	var names []string
	for _, member := range members[:min(len(members), most)] {
		names = append(names, member.String())
	}
	if len(members) > most {
		names = append(names, fmt.Sprintf("%d more", len(members)-most))
	}
	return "the member " + strings.Join(names, " and ")
}
