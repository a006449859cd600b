package subscription

import (
	"context"
	"errors"
	"slices"

	"penstock/internal/groups"
	"penstock/internal/wake"
	"penstock/policy/subscription/internal/batch"
	"penstock/policy/subscription/internal/membership"
)

// Move commits the offsets that plan gives. Members that are running are paused
// for it, and carry on from the new place.
func (m *Manager) Move(ctx context.Context, group string, plan groups.Planner, dryRun bool) (moves []groups.Move, _ error) {
	prepare := func() error {
		current, err := m.groups.Offsets(ctx, group)
		if err == nil {
			moves, err = plan(ctx, current)
		}
		return err
	}
	// A mistake is found before anybody is disturbed.
	if err := prepare(); err != nil || dryRun {
		return moves, err
	}
	if err := m.checkFaustRewind(ctx, group, moves); err != nil {
		return nil, err
	}
	err := errSeated
	if !m.hasSeats(group) {
		err = groups.Commit(ctx, m.cluster, group, groups.Committer{}, groups.Destinations(moves))
	}
	if groups.Outdated(err) || errors.Is(err, errSeated) {
		err = m.whileQuiet(ctx, group, false, func() error {
			// Members commit as they let go, so the offsets are read again.
			if err := errors.Join(m.dropBatches(ctx, group), prepare()); err != nil {
				return err
			}
			return m.commit(ctx, group, groups.Destinations(moves), func() bool { return m.withholds(group) })
		})
	}
	if err != nil {
		return nil, err
	}
	m.report.upkeep(group, m.groups.Keep(ctx, group))
	return moves, nil
}

var errSeated = errors.New("the group has a consumer over HTTP")

func (m *Manager) hasSeats(group string) bool {
	known, _, _ := m.register.read(group)
	return slices.ContainsFunc(known, membership.Member.OverHTTP)
}

// dropBatches voids what consumers over HTTP hold, and what they are gathering.
func (m *Manager) dropBatches(ctx context.Context, group string) error {
	if !m.hasSeats(group) {
		return nil
	}
	return m.register.update(ctx, group, func(found survey) membership.Group {
		next := slices.Clone(found.group)
		for i := range next {
			if next[i].OverHTTP() {
				next[i].Batch = batch.New(nil, nil).Encode()
			}
		}
		return next
	})
}

// commit stores offsets for a group whose members have no partitions. The broker
// takes them only in the name of one of those members. It stops trying, with no
// error, when they are no longer wanted.
func (m *Manager) commit(ctx context.Context, group string, offsets groups.Offsets, wanted func() bool) error {
	for {
		roster, err := groups.Members(ctx, m.cluster.Kafka(), group)
		if err != nil || !wanted() {
			return err
		}
		var as groups.Committer
		for _, member := range roster.Members {
			if !member.Classic && member.Epoch > joinEpoch {
				as = groups.Committer{Member: member.ID, Generation: member.Epoch}
			}
		}
		if last, _ := overrides().Get(m.log.State(), group); last.withheld() && roster.Protocol == groups.Classic && len(roster.Members) > 0 {
			as = groups.Committer{Member: roster.Members[0].ID, Instance: roster.Members[0].Instance, Generation: last.Generation}
		}
		if err = groups.Commit(ctx, m.cluster, group, as, offsets); !groups.Outdated(err) || !wake.Pause(ctx, lookInterval) {
			return err
		}
	}
}
