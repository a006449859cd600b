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
	"penstock/policy/queue/internal/stored"
	"penstock/proxy"
)

// floorsStreak is the longest gap within one member's questions about its lanes.
const floorsStreak = 500 * time.Millisecond

// floors is the dispatcher's last answer on a connection, or why it gave none. sarama
// asks about each lane in turn, and must not wait for the dispatcher each time.
type floors struct {
	queue   *link
	state   stored.State
	silence error
	asked   []int32
	used    time.Time
}

func (f *floors) serves(q *queue, lanes []int32) bool {
	return f.queue == q.link && len(lanes) == 1 && !slices.Contains(f.asked, lanes[0]) && time.Since(f.used) < floorsStreak
}

// offsetFinder is given the broker's offsets by partition, and calls done, on the loop, with those that the client is to get.
type offsetFinder func(committed map[int32]int64, done func(map[int32]int64, error))

// offsetFetch answers for the lanes of a queue, and for the source of a former one.
func (h *handler) offsetFetch(r *proxy.Request) proxy.Verdict {
	fetch, verdict, ok := groups.ReadOffsetFetch(r, h.m.deps.Cluster, h.access, func(group string) bool {
		return h.m.find(group) != nil || pending(h.m.deps.Control.State(), group) != nil
	})
	if !ok {
		return verdict
	}
	// Consumers ask about one group. In a tool's request for several, the first queue is steered.
	group := fetch.Groups[0]
	if q := h.m.find(group); q != nil {
		right := h.access.Group(group, kmsg.ACLOperationRead)
		if right == gate.Pending {
			return proxy.Park
		}
		h.steer(r, fetch, q.Queue, h.laneStarts(q, string(r.ClientID()), right == gate.Granted))
	} else if began := pending(h.m.deps.Control.State(), group); began != nil {
		h.steer(r, fetch, began.Source, h.formerPlace(group, began))
	}
	return proxy.Forward
}

// steer holds the reply until the offsets in a topic have been found, and puts them in.
func (h *handler) steer(r *proxy.Request, fetch groups.OffsetFetch, topic string, find offsetFinder) {
	var asked, answered bool
	var found map[int32]int64
	var failure error
	r.OnReply(func(reply *proxy.Reply) proxy.Verdict {
		if asked && !answered {
			return proxy.Park
		}
		decoded, err := reply.Decode()
		if err != nil {
			return reply.Close(err)
		}
		response, committed := decoded.(*kmsg.OffsetFetchResponse), map[int32]int64{}
		put := func(a groups.Answered) int64 {
			if a.Group == fetch.Groups[0] && a.Topic == topic {
				committed[a.Partition] = a.Offset
				if offset, known := found[a.Partition]; known {
					return offset
				}
			}
			return a.Offset
		}
		switch fetch.Steer(response, put); {
		case len(committed) == 0:
			return proxy.Forward
		case !asked:
			asked = true
			find(committed, func(offsets map[int32]int64, err error) { answered, found, failure = true, offsets, err })
			if !answered {
				return proxy.Park
			}
			fetch.Steer(response, put)
		}
		if failure != nil {
			h.conn.Logger().Warn("a consumer must ask for its offsets again", zap.String("group", fetch.Groups[0]), zap.Error(failure))
			fetch.Defer(response)
		}
		reply.Replace(response)
		return proxy.Forward
	})
}

// laneStarts tells a lane's new owner where to begin: past the copies that have
// been taken back, and never at the lane's end for want of a commit. The reply
// waits until the dispatcher has seen who has gone, or the newcomer would read the
// very record that crashed the last owner.
func (h *handler) laneStarts(q *queue, client string, mayJoin bool) offsetFinder {
	return func(committed map[int32]int64, done func(map[int32]int64, error)) {
		maps.DeleteFunc(committed, func(lane int32, _ int64) bool { return lane < 0 || lane >= q.rule.Lanes })
		lanes := slices.Sorted(maps.Keys(committed))
		finish := func(starts map[int32]int64, err error) {
			h.floors.asked, h.floors.used = append(h.floors.asked, lanes...), time.Now()
			done(starts, err)
		}
		answer := func() {
			switch {
			case h.floors.silence == nil:
				for lane, offset := range committed {
					committed[lane] = h.floors.state.Lanes[lane].Resume(offset)
				}
				finish(committed, nil)
			case mayJoin:
				// An error is the last resort, since sarama gives up after a few.
				go func() {
					starts, err := q.skip(context.Background(), client, committed)
					h.conn.Resume(func() { finish(starts, err) })
				}()
			default:
				finish(nil, h.floors.silence)
			}
		}
		if len(lanes) == 0 {
			done(nil, nil)
			return
		} else if h.floors.serves(q, lanes) {
			answer()
			return
		}
		rejoined := h.member.takeRejoined(q.group)
		go func() {
			state, err := q.syncBriefly(lanes, rejoined)
			h.conn.Resume(func() {
				if h.floors = (floors{queue: q.link, state: state, silence: err}); err != nil {
					h.conn.Logger().Warn("a member of a queue gets no records until its dispatcher runs", zap.String("group", q.group), zap.Error(err))
				}
				answer()
			})
		}()
	}
}

// formerPlace stands in until a former queue's place is in Kafka, which takes none from outside while the group has members.
func (h *handler) formerPlace(group string, began *origin) offsetFinder {
	return func(_ map[int32]int64, done func(map[int32]int64, error)) {
		go func() {
			ctx, cancel := context.WithTimeout(context.Background(), sendTimeout)
			defer cancel()
			var place map[int32]int64
			state, err := h.m.lastState(ctx, began)
			if err == nil {
				place, _, err = h.m.groupPlace(ctx, group, began.Source, state)
			}
			h.conn.Resume(func() { done(place, err) })
		}()
	}
}
