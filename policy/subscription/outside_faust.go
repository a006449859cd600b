package subscription

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate"
	"penstock/internal/groups"
	"penstock/proxy"
)

// This file has what a Faust worker needs once it has had an assignment.

const (
	// faustGrace is how long a worker is left to begin new joins.
	faustGrace = time.Minute
	// faustSettle is well over the second for which a worker polls.
	faustSettle = 3 * time.Second
)

// faustWorker is what a connection knows of the worker at its other end.
type faustWorker struct {
	group string
	// joined is when the broker last accepted its join.
	joined time.Time
}

// keepsAttempt reports whether a waiting worker is to be kept within its present
// attempt to join, by being asked for a member id again and again. It fetches
// nothing between two assignments, and once that has lasted for its
// broker_max_poll_interval it never begins another attempt. The price is that it
// cannot stop in order.
func (h *joinHolder) keepsAttempt(join *kmsg.JoinGroupRequest) bool {
	return h.faust != nil && join.Version >= 4 && time.Since(h.since) > faustGrace
}

// delayOffsets keeps a worker from skipping records after a reset to offset 0,
// the one offset that it does not seek to. A poll from before the rebalance runs
// on into it. That poll throws away what it brings, and then reads the group's
// offsets, below which the worker drops records. So offsets are told only after
// the reset, and when that poll has ended.
func (h *joinHolder) delayOffsets(r *proxy.Request) proxy.Verdict {
	if h.faust == nil {
		return proxy.Forward
	}
	if h.withholds(h.faust.group) {
		request, err := r.Decode()
		if err != nil {
			return r.Close(err)
		}
		if reply := gate.DeferOffsets(request, func(group string) bool { return group == h.faust.group }); reply != nil {
			return r.Answer(reply)
		}
	}
	wait := faustSettle - time.Since(h.faust.joined)
	if h.parked = wait > 0; !h.parked {
		return proxy.Forward
	}
	time.AfterFunc(wait, func() { h.conn.Resume(func() { h.parked = false }) })
	return proxy.Park
}

// checkFaustRewind refuses to take workers with tables back to offset 0. As they
// finish restoring a table they may throw away what they have fetched, and they
// go back for it only to a higher offset.
func (m *Manager) checkFaustRewind(ctx context.Context, group string, moves []groups.Move) error {
	at := slices.IndexFunc(moves, func(move groups.Move) bool { return move.To == 0 && move.From != nil && *move.From > 0 })
	if at < 0 {
		return nil
	}
	roster, err := groups.Members(ctx, m.cluster.Kafka(), group)
	isChangelog := func(topic string) bool { return strings.HasSuffix(topic, "-changelog") }
	if roster.Assignor != groups.FaustAssignor || !slices.ContainsFunc(roster.Members, func(member groups.Member) bool { return slices.ContainsFunc(member.Topics, isChangelog) }) {
		return err
	}
	return groups.Refuse(groups.Conflict, "the members of %q are Faust workers with tables, which may skip records when they read partition %d of %s from offset 0; "+
		"reset to offset 1 or later; nothing was changed", group, moves[at].Partition, moves[at].Topic)
}
