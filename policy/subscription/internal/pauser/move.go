package pauser

import (
	"context"
	"errors"
	"slices"
	"strings"

	"penstock/internal/groups"
	"penstock/policy/subscription/internal/httpbatch"
	"penstock/policy/subscription/internal/members"
	"penstock/policy/subscription/internal/membership"
)

// Move commits the offsets that plan gives. Members that are running are paused
// for it, and carry on from the new position.
func (p *Pauser) Move(ctx context.Context, group string, plan groups.Planner, dryRun bool) (moves []groups.Move, _ error) {
	prepare := func() error {
		current, err := p.Bindings.Offsets(ctx, group)
		if err == nil {
			moves, err = plan(ctx, current)
		}
		return err
	}
	// A mistake is found before anybody is disturbed.
	if err := prepare(); err != nil || dryRun {
		return moves, err
	}
	if err := p.checkFaustRewind(ctx, group, moves); err != nil {
		return nil, err
	}
	err := errHTTPMembers
	if !p.hasHTTPMembers(group) {
		err = groups.Commit(ctx, p.Cluster, group, groups.Committer{}, groups.Destinations(moves))
	}
	if groups.IsStaleMember(err) || errors.Is(err, errHTTPMembers) {
		err = p.whileQuiet(ctx, group, false, func() error {
			// Members commit as they let go, so the offsets are read again.
			if err := errors.Join(p.dropBatches(ctx, group), prepare()); err != nil {
				return err
			}
			return p.Overrides.Commit(ctx, group, groups.Destinations(moves), func() bool { return p.Overrides.Withholds(group) })
		})
	}
	if err != nil {
		return nil, err
	}
	p.Logger.Failure(group, p.Bindings.Sync(ctx, group))
	return moves, nil
}

var errHTTPMembers = errors.New("the group has a consumer over HTTP")

func (p *Pauser) hasHTTPMembers(group string) bool {
	known, _, _ := p.Members.Read(group)
	return slices.ContainsFunc(known, membership.Member.OverHTTP)
}

// dropBatches voids what consumers over HTTP hold, and what they are gathering.
func (p *Pauser) dropBatches(ctx context.Context, group string) error {
	if !p.hasHTTPMembers(group) {
		return nil
	}
	return p.Members.Update(ctx, group, func(found members.Observed) membership.Group {
		next := slices.Clone(found.Group)
		for i := range next {
			if next[i].OverHTTP() {
				next[i].Batch = httpbatch.New(nil, nil, nil).Encode()
			}
		}
		return next
	})
}

// checkFaustRewind refuses to take workers with tables back to offset 0. As they
// finish restoring a table they may throw away what they have fetched, and they
// go back for it only to a higher offset.
func (p *Pauser) checkFaustRewind(ctx context.Context, group string, moves []groups.Move) error {
	at := slices.IndexFunc(moves, func(move groups.Move) bool { return move.To == 0 && move.From != nil && *move.From > 0 })
	if at < 0 {
		return nil
	}
	described, err := groups.DescribeConsumers(ctx, p.Cluster.Kafka(), group)
	isChangelog := func(topic string) bool { return strings.HasSuffix(topic, "-changelog") }
	if described.Assignor != groups.FaustAssignor || !slices.ContainsFunc(described.Members, func(member groups.Member) bool { return slices.ContainsFunc(member.Topics, isChangelog) }) {
		return err
	}
	return groups.Refuse(groups.Conflict, "the members of %q are Faust workers with tables, which may skip records when they read partition %d of %s from offset 0; "+
		"reset to offset 1 or later; nothing was changed", group, moves[at].Partition, moves[at].Topic)
}
