// Package pauses owns the control log's record of which groups are paused. It only
// stores that; whoever delivers a group's records acts on it. Any goroutine may use it.
package pauses

import (
	"context"

	"penstock/internal/control"
	"penstock/internal/groups"
)

// Phase is how far a pause has got.
type Phase string

const (
	// RollCall has proxies note the members that they hear from. Nothing else changes.
	RollCall Phase = "roll_call"
	// Revoking gives members empty assignments. They may still commit.
	Revoking Phase = "revoking"
	// Quiet refuses their commits too.
	Quiet Phase = "quiet"
)

// Pause is one that an operator has asked for, or that a reset or a skip needs.
type Pause struct {
	Phase Phase `json:"phase"`
	// UntilResume is false if the pause ends with the operation.
	UntilResume bool `json:"kept,omitempty"`
	// Holder is the proxy that runs an operation on the group, and Operation is that one's id.
	Holder    control.ProxyID `json:"holder,omitempty"`
	Operation string          `json:"work,omitempty"`
}

// All has the pauses, by group.
func All() control.Collection[Pause] {
	return control.Collection[Pause]{Prefix: "group/steering/pause/", Format: 1}
}

// Of gives a group's pause, or nil. It takes one that it cannot read for one in force.
func Of(state *control.State, group string) *Pause {
	found, err := All().Get(state, group)
	if err != nil {
		return &Pause{Phase: Revoking, UntilResume: true}
	}
	return found
}

// Withholds reports whether p, which may be nil, keeps the partitions from the group's members.
func (p *Pause) Withholds() bool { return p != nil && p.Phase != RollCall }

// Paused reports whether a group has been paused and not resumed.
func Paused(state *control.State, group string) bool {
	p := Of(state, group)
	return p.Withholds() && p.UntilResume
}

// CheckFree refuses a group on which a live proxy runs an operation.
func CheckFree(state *control.State, group string, p *Pause) error {
	if p != nil && state.Alive(p.Holder) {
		return groups.Refuse(groups.Conflict, "a pause, reset or skip of the group %q is under way; try again when it has ended", group)
	}
	return nil
}

// Edit stores what change makes of a group's pause. Nil stands for none.
func Edit(ctx context.Context, log *control.Log, group string, change func(self control.ProxyID, now *Pause) (*Pause, error)) error {
	return log.Edit(ctx, func(self control.ProxyID, state *control.State) (control.Command, error) {
		next, err := change(self, Of(state, group))
		return All().Set(state, group, next), err
	})
}

// Resume ends a pause. The members get partitions at their next heartbeats.
func Resume(ctx context.Context, log *control.Log, group string) error {
	// A proxy with no policy need not make a control log to learn that there is no pause.
	if _, err := log.Sync(ctx); (err == nil || log.Ready() == nil) && Of(log.State(), group) == nil {
		return nil
	}
	return Edit(ctx, log, group, func(_ control.ProxyID, now *Pause) (*Pause, error) { return nil, CheckFree(log.State(), group, now) })
}
