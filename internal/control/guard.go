package control

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate"
	"penstock/proxy"
)

// Guard tells clients to retry writes and joins that a live peer governs and
// this proxy would let through unchecked. It wants nothing while configs agree.
// The topics that peers own are left to the cluster's guard.
func (l *Log) Guard() proxy.Selective {
	g := &guard{log: l}
	g.writes.Judge = func(topic string) gate.Refusal {
		return refuseIf(l.rollout.Load().HasTopic(topic), topic, kerr.NotEnoughReplicas)
	}
	g.writes.Refused = l.metrics.refusals.Inc
	return g
}

type guard struct {
	log    *Log
	writes gate.WriteGate
}

func (g *guard) judge(kind Kind, name string) gate.Refusal {
	return refuseIf(g.log.Lacks(kind, name), name, kerr.CoordinatorLoadInProgress)
}

func refuseIf(lacking bool, name string, retry *kerr.Error) gate.Refusal {
	if !lacking {
		return gate.Refusal{}
	}
	return gate.Refusal{
		Code:    retry.Code,
		Message: fmt.Sprintf("another penstock proxy has a policy for %q that this one lacks; retry until their configs agree", name),
	}
}

func (g *guard) Wants(key kmsg.Key) proxy.Interest {
	switch peers := g.log.rollout.Load(); {
	case key == kmsg.Produce && (peers.refusesProduce || g.writes.Holding()):
		return proxy.Early
	case (key == kmsg.JoinGroup || key == kmsg.ConsumerGroupHeartbeat) && peers.refusesJoins, key == kmsg.AddPartitionsToTxn && peers.refusesAddPartitions,
		peers.refusesOffsets && gate.AboutOffsets(key), g.waitsForLog(key):
		return proxy.Whole
	}
	return proxy.Ignore
}

func (g *guard) ProduceTopics([]byte) proxy.TopicSet { return g.log.rollout.Load() }

// HasTopic reports whether the guard refuses writes to the topic.
func (r *rollout) HasTopic(name string) bool {
	return r.lacks(RestrictedTopic, name) || r.lacks(RedirectedTopic, name) || r.lacks(CheckedTopic, name)
}

// waitsForLog reports whether a request must wait for the log's first reading.
// Policies that were defined at run time are known only from there.
func (g *guard) waitsForLog(key kmsg.Key) bool {
	joins, reads := key == kmsg.JoinGroup || key == kmsg.SyncGroup || key == kmsg.ConsumerGroupHeartbeat, key == kmsg.Fetch || key == kmsg.ShareFetch
	return (joins || reads || gate.AboutOffsets(key)) && g.log.unread.Err() == nil
}

func (g *guard) Open(conn *proxy.Conn) proxy.Handler {
	return &guardHandler{guard: g, conn: conn, filter: g.writes.Open(gate.AccessOf(g.log.config.Cluster, conn))}
}

type guardHandler struct {
	*guard
	conn   *proxy.Conn
	filter *gate.WriteFilter
}

func (h *guardHandler) Idle() bool { return h.filter.Idle() }

func (h *guardHandler) Close() { h.filter.Close() }

func (h *guardHandler) Request(r *proxy.Request) proxy.Verdict {
	if r.Key() == kmsg.Produce {
		return h.filter.Request(r)
	}
	if h.waitsForLog(r.Key()) {
		context.AfterFunc(h.log.unread, func() { h.conn.Resume(nil) })
		return proxy.Park
	}
	request, verdict := proxy.DecodeRequest[kmsg.Request](r)
	if request == nil {
		return verdict
	}
	// A nack that nobody recorded would pass for an acknowledgement, and a member that
	// was not told where to begin might skip records.
	reply := gate.DeferOffsets(request, func(group string) bool { return h.log.Lacks(ManagedOffsets, group) })
	switch request := request.(type) {
	case *kmsg.AddPartitionsToTxnRequest:
		for _, topic := range request.Topics {
			if why := h.judge(RedirectedTopic, topic.Topic); why.Code != 0 {
				reply = gate.AddPartitionsRefusal(request, func(string) int16 { return why.Code })
				break
			}
		}
	case *kmsg.JoinGroupRequest:
		if why := h.judge(Group, request.Group); why.Code != 0 && request.ProtocolType == "consumer" {
			reply = gate.JoinGroupRefusal(request, why)
		}
	case *kmsg.ConsumerGroupHeartbeatRequest:
		// Only epoch 0 joins. Members that are in already may stay, and leave.
		if why := h.judge(Group, request.Group); why.Code != 0 && request.MemberEpoch == 0 {
			reply = gate.HeartbeatRefusal(request, why)
		}
	}
	if reply == nil {
		return proxy.Forward
	}
	h.log.metrics.refusals.Inc()
	return r.Answer(reply)
}
