package engine

import (
	"fmt"
	"slices"

	"penstock/internal/groups"
	"penstock/policy/queue/internal/stored"
)

func (e *Engine) applyRequest(request Request) error {
	e.state.Requests, e.changed = request.Offset+1, true
	// Only an extension is looked for afterwards; other acknowledgements can wait for the next checkpoint.
	e.awaited = e.awaited || request.Verb == stored.Reset || slices.ContainsFunc(request.Acks, func(v stored.Ack) bool { return v.Type == groups.Extend })
	switch request.Verb {
	case stored.Acknowledge:
		for _, ack := range request.Acks {
			e.applyAck(ack)
		}
	case stored.Leave:
		for _, id := range request.Members {
			if m := e.members[id]; m != nil {
				m.orderly = true // a view from before may yet give it other lanes
			} else {
				e.unseenLeavers = append(e.unseenLeavers, id)
			}
		}
		for _, l := range e.lanes {
			l.Left = l.Left || l.Owner != "" && slices.Contains(request.Members, l.Owner)
		}
	case stored.Sync:
		e.asked, e.needsView = append(e.asked, request.Lanes...), true
		e.forgetSeen(request.Positions)
		for _, number := range request.Lanes {
			if l := e.lane(number); l != nil && l.Owner != "" && (l.Left || slices.Contains(request.Members, l.Owner)) {
				l.Left, e.back[l.Owner] = true, true
			}
		}
	case stored.Skip:
		e.skip(request.Positions, request.Commits)
	case stored.StartPull:
		e.open(request)
	case stored.CancelPull:
		e.cancel(request.ID)
	case stored.Redrive, stored.Purge:
		e.beginRemoval(request.Request)
	case stored.Reset:
		e.reset(request.Positions)
	default:
		return fmt.Errorf("the queue's log has a request to %q, which this penstock does not know; upgrade this proxy", request.Verb)
	}
	return nil
}

// reset leaves alone what is out or waits for a retry.
func (e *Engine) reset(places map[int32]int64) {
	for partition, offset := range places {
		if partition >= 0 && int(partition) < len(e.state.Read) {
			e.state.Read[partition] = offset
			delete(e.state.Lost, partition)
			delete(e.state.Sent, partition)
			e.keys.forget(partition)
		}
	}
	e.offered, e.restart, e.mustStore = nil, true, true
}
