package subscription

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate"
	"penstock/proxy"
)

// This file has what a Faust worker needs once it has had an assignment.

const (
	// faustGrace is how long a worker is left to begin new joins.
	faustGrace = time.Minute
	// faustOffsetDelay is well over the second for which a worker polls.
	faustOffsetDelay = 3 * time.Second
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
func (h *waitHandler) keepsAttempt(join *kmsg.JoinGroupRequest) bool {
	return h.faust != nil && join.Version >= 4 && time.Since(h.since) > faustGrace
}

// delayOffsets keeps a worker from skipping records after a reset to offset 0,
// the one offset that it does not seek to. A poll from before the rebalance runs
// on into it. That poll throws away what it brings, and then reads the group's
// offsets, below which the worker drops records. So offsets are told only after
// the reset, and when that poll has ended.
func (h *waitHandler) delayOffsets(r *proxy.Request) proxy.Verdict {
	if h.faust == nil {
		return proxy.Forward
	}
	if h.m.overrides.Withholds(h.faust.group) {
		request, verdict := proxy.DecodeRequest[kmsg.Request](r)
		if request == nil {
			return verdict
		}
		if reply := gate.DeferOffsets(request, func(group string) bool { return group == h.faust.group }); reply != nil {
			return r.Answer(reply)
		}
	}
	wait := faustOffsetDelay - time.Since(h.faust.joined)
	if h.async.parked = wait > 0; !h.async.parked {
		return proxy.Forward
	}
	time.AfterFunc(wait, func() { h.conn.Resume(func() { h.async.parked = false }) })
	return proxy.Park
}
