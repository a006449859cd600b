// Package pauser takes the partitions from a group's running members, to pause the group
// or to move its offsets. A Pauser is safe for any goroutine.
package pauser

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"penstock/internal/backoff"
	"penstock/internal/control"
	"penstock/internal/groups"
	"penstock/internal/groups/bindings"
	"penstock/internal/groups/pauses"
	"penstock/internal/kafka"
	"penstock/policy/subscription/internal/members"
	"penstock/policy/subscription/internal/overrides"
	"penstock/policy/subscription/internal/report"
)

const releaseTime = 10 * time.Second

// Pauser runs this proxy's pauses, resets and skips.
type Pauser struct {
	Cluster   *kafka.Client
	Log       *control.Log
	Bindings  *bindings.Store
	Members   *members.Store
	Overrides *overrides.Store
	Logger    *report.Logger
	// RollCallTime is how long to wait to hear from a member.
	RollCallTime time.Duration

	// running has the ids of this proxy's operations.
	running sync.Map
}

// Pause takes every partition from a group's members until it is resumed, and returns
// when they have let go. If that takes too long, the pause stays in force.
func (p *Pauser) Pause(ctx context.Context, group string) error {
	return p.whileQuiet(ctx, group, true, func() error { return nil })
}

// whileQuiet runs work while no member of a group has a partition. Unless untilResume
// is set, the group is then left paused or running as it was.
func (p *Pauser) whileQuiet(ctx context.Context, group string, untilResume bool, work func() error) (err error) {
	id := rand.Text()
	p.running.Store(id, true)
	// If that fails, the pause is ended as an orphan. The work has been done all the same.
	var wasPaused bool
	defer func() {
		_, refused := errors.AsType[*groups.Error](err)
		p.Logger.Failure(group, p.finish(ctx, group, id, refused && !wasPaused))
	}()
	err = pauses.Edit(ctx, p.Log, group, func(self control.ProxyID, now *pauses.Pause) (*pauses.Pause, error) {
		next := pauses.Pause{Phase: pauses.RollCall, Holder: self, Operation: id}
		if wasPaused = now != nil && now.UntilResume; wasPaused {
			next.Phase, next.UntilResume = now.Phase, true
		}
		return &next, pauses.CheckFree(p.Log.State(), group, now)
	})
	advance := func(to pauses.Phase) error {
		return pauses.Edit(ctx, p.Log, group, func(_ control.ProxyID, now *pauses.Pause) (*pauses.Pause, error) {
			if now == nil || now.Operation != id {
				return nil, errors.New("this proxy lost its hold on the group")
			}
			if now.UntilResume = now.UntilResume || untilResume; now.Phase != pauses.Quiet {
				now.Phase = to
			}
			return now, nil
		})
	}
	for _, step := range []func() error{
		func() error { return p.rollCall(ctx, group) },
		func() error { return advance(pauses.Revoking) },
		func() error { return p.awaitRevocation(ctx, group, untilResume) },
		func() error { return advance(pauses.Quiet) },
		work,
		func() error {
			if err := advance(pauses.Quiet); err != nil {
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

// finish ends an operation on a group, even if its caller has gone. With undo,
// the pause that it began ends too.
func (p *Pauser) finish(ctx context.Context, group, id string, undo bool) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTime)
	defer cancel()
	defer p.running.Delete(id)
	return pauses.Edit(ctx, p.Log, group, func(_ control.ProxyID, now *pauses.Pause) (*pauses.Pause, error) {
		if now == nil || now.Operation != id {
			return now, nil
		}
		now.UntilResume = now.UntilResume && !undo
		return afterOperation(now), nil
	})
}

// afterOperation is what is left of a pause when its operation has ended.
func afterOperation(pause *pauses.Pause) *pauses.Pause {
	if !pause.UntilResume {
		return nil
	}
	return &pauses.Pause{Phase: pause.Phase, UntilResume: true}
}

// rollCall waits until some proxy has heard from each member. A proxy cannot
// take the others' partitions, nor keep their commits from undoing a reset.
func (p *Pauser) rollCall(ctx context.Context, group string) error {
	since := map[string]time.Time{}
	return p.watchMembers(ctx, group, "to send a heartbeat", func(described groups.Description) (pending []groups.Member, _ error) {
		var absent []groups.Member
		for _, member := range described.Members {
			if member.Classic && described.Protocol == groups.KIP848 {
				return nil, groups.Refuse(groups.Conflict, "the member %s uses the classic protocol in a KIP-848 group, and cannot be paused; stop it first", member)
			}
			if noted, _ := overrides.Members().Get(p.Log.State(), overrides.MemberKey(group, member.ID)); noted != nil || member.Epoch == groups.StaticLeaveEpoch {
				continue
			}
			// A classic member sends no heartbeat while it waits for a rebalance.
			if pending = append(pending, member); since[member.ID].IsZero() || described.Protocol == groups.Classic && !described.Stable() {
				since[member.ID] = time.Now()
			} else if time.Since(since[member.ID]) > p.RollCallTime {
				absent = append(absent, member)
			}
		}
		if absent != nil {
			return nil, groups.Refuse(groups.Conflict, "no proxy has heard from %s in %v; a member that has stopped, or does not come through a proxy, must leave the group first; nothing was changed",
				nameMembers(absent), p.RollCallTime)
		}
		return pending, nil
	})
}

func (p *Pauser) awaitRevocation(ctx context.Context, group string, untilResume bool) error {
	what := "to give up its partitions, so nothing was changed"
	if untilResume {
		what = "to give up its partitions; the pause stays in force"
	}
	return p.watchMembers(ctx, group, what, func(described groups.Description) ([]groups.Member, error) {
		return p.Overrides.Holders(group, described), nil
	})
}

func checkPausable(group string, described groups.Description) error {
	for _, member := range described.Members {
		if member.Immovable() {
			return groups.Refuse(groups.Conflict, "the member %s keeps its partitions through a rebalance, and its assignor %q has data of its own, "+
				"so they cannot be taken away; stop the members first; nothing was changed", member, described.Assignor)
		}
	}
	return described.RefuseNonConsumer(group, "its members cannot be paused")
}

// watchMembers looks at a group until nobody is pending.
func (p *Pauser) watchMembers(ctx context.Context, group, what string, look func(groups.Description) ([]groups.Member, error)) (err error) {
	var pending []groups.Member
	for range backoff.Constant(overrides.PollInterval).Attempts(ctx) {
		var described groups.Description
		if described, err = groups.Describe(ctx, p.Cluster, group); err != nil {
			continue
		}
		if err = checkPausable(group, described); err == nil {
			pending, err = look(described)
		}
		if err != nil || len(pending) == 0 {
			return err
		}
	}
	if pending == nil {
		return err
	}
	return fmt.Errorf("the group is still waiting for %s %s", nameMembers(pending), what)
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

// EndOrphanedPauses lets a group run again whose reset was cut short, by its
// proxy's death or by a control log that failed.
func (p *Pauser) EndOrphanedPauses() {
	self, acting := p.Log.Self()
	state := p.Log.State()
	for _, group := range pauses.All().Names(state) {
		pause := pauses.Of(state, group)
		_, running := p.running.Load(pause.Operation)
		if acting && pause.Holder != "" && (!state.Alive(pause.Holder) || pause.Holder == self && !running) {
			p.Log.Submit(pauses.All().Set(state, group, afterOperation(pause)), func(control.Result, error) {}) // the next look tries again
		}
	}
}
