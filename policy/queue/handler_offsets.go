package queue

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"penstock/internal/gate"
	"penstock/internal/groups"
	"penstock/policy/queue/internal/client"
	"penstock/policy/queue/internal/lifecycle"
	"penstock/policy/queue/internal/stored"
	"penstock/proxy"
)

// syncReuseTime is the longest gap within one member's questions about its lanes.
const syncReuseTime = 500 * time.Millisecond

// lastSync is the dispatcher's last answer on a connection, or why it gave none. sarama
// asks about each lane in turn, and must not wait for the dispatcher each time.
type lastSync struct {
	queue *client.Client
	state stored.State
	err   error
	asked []int32
	used  time.Time
}

func (f *lastSync) serves(q *queue, lanes []int32) bool {
	return f.queue == q.client && len(lanes) == 1 && !slices.Contains(f.asked, lanes[0]) && time.Since(f.used) < syncReuseTime
}

// offsetFetch answers for the lanes of a queue, and for the source of a former one.
func (h *handler) offsetFetch(r *proxy.Request) proxy.Verdict {
	fetch, verdict, ok := groups.ReadOffsetFetch(r, h.m.host.Cluster, h.access, func(group string) bool {
		return h.m.find(group) != nil || lifecycle.Pending(h.m.host.Control.State(), group) != nil
	})
	if !ok {
		return verdict
	}
	// Consumers ask about one group. In a tool's request for several, only the first queue's offsets are changed.
	group := fetch.Groups[0]
	if q := h.m.find(group); q != nil {
		right := h.access.Group(group, kmsg.ACLOperationRead)
		if right == gate.Pending {
			return proxy.Park
		}
		h.amend(r, fetch, q.Queue, h.laneStarts(q, string(r.ClientID()), right == gate.Granted))
	} else if began := lifecycle.Pending(h.m.host.Control.State(), group); began != nil {
		h.amend(r, fetch, began.Source, h.formerPosition(group, began))
	}
	return proxy.Forward
}

// offsetFinder is groups.OffsetFinder for one group and topic.
type offsetFinder func(committed map[int32]int64, done func(map[int32]int64, error))

func (h *handler) amend(r *proxy.Request, fetch groups.OffsetFetch, topic string, find offsetFinder) {
	group := fetch.Groups[0]
	fetch.Amend(r, func(g, t string, _ int64) bool { return g == group && t == topic }, func(committed map[string]groups.Offsets, done func(map[string]groups.Offsets, error)) {
		find(committed[group][topic], func(offsets map[int32]int64, err error) {
			if err != nil {
				h.conn.Logger().Warn("a consumer must ask for its offsets again", zap.String("group", group), zap.Error(err))
			}
			done(map[string]groups.Offsets{group: {topic: offsets}}, err)
		})
	})
}

// laneStarts tells a lane's new owner where to begin: past the copies that have
// been taken back, and never at the lane's end for want of a commit. The reply
// waits until the dispatcher has seen who has gone, or the newcomer would read the
// very record that crashed the last owner.
func (h *handler) laneStarts(q *queue, clientID string, mayJoin bool) offsetFinder {
	return func(committed map[int32]int64, done func(map[int32]int64, error)) {
		maps.DeleteFunc(committed, func(lane int32, _ int64) bool { return lane < 0 || lane >= q.rule.Lanes })
		lanes := slices.Sorted(maps.Keys(committed))
		finish := func(starts map[int32]int64, err error) {
			h.lastSync.asked, h.lastSync.used = append(h.lastSync.asked, lanes...), time.Now()
			done(starts, err)
		}
		answer := func() {
			switch {
			case h.lastSync.err == nil:
				for lane, offset := range committed {
					committed[lane] = h.lastSync.state.Lanes[lane].Resume(offset)
				}
				finish(committed, nil)
			case mayJoin:
				// An error is the last resort, since sarama gives up after a few.
				go func() {
					starts, err := q.client.Skip(context.Background(), clientID, committed)
					h.conn.Resume(func() { finish(starts, err) })
				}()
			default:
				finish(nil, h.lastSync.err)
			}
		}
		if len(lanes) == 0 {
			done(nil, nil)
			return
		} else if h.lastSync.serves(q, lanes) {
			answer()
			return
		}
		rejoined := h.member.takeRejoined(q.group)
		go func() {
			state, err := q.client.SyncBriefly(lanes, rejoined)
			h.conn.Resume(func() {
				if h.lastSync = (lastSync{queue: q.client, state: state, err: err}); err != nil {
					h.conn.Logger().Warn("a member of a queue gets no records until its dispatcher runs", zap.String("group", q.group), zap.Error(err))
				}
				answer()
			})
		}()
	}
}

// formerPosition answers until a former queue's position is in Kafka, which takes none from outside while the group has members.
func (h *handler) formerPosition(group string, began *lifecycle.Creation) offsetFinder {
	return func(_ map[int32]int64, done func(map[int32]int64, error)) {
		go func() {
			ctx, cancel := context.WithTimeout(context.Background(), client.SendTimeout)
			defer cancel()
			var position map[int32]int64
			state, err := h.m.lifecycle.LastState(ctx, began)
			if err == nil {
				position, _, err = h.m.positions.Offsets(ctx, group, began.Source, state)
			}
			h.conn.Resume(func() { done(position, err) })
		}()
	}
}
