package queue

import (
	"context"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate"
	"penstock/internal/groups"
	"penstock/internal/kafka"
	"penstock/policy/queue/internal/client"
	"penstock/policy/queue/internal/stored"
	"penstock/proxy"
)

// Wants asks for the requests by which members come, stay, go and commit.
func (m *manager) Wants(key kmsg.Key) proxy.Interest {
	switch key {
	case kmsg.JoinGroup, kmsg.SyncGroup, kmsg.Heartbeat, kmsg.ConsumerGroupHeartbeat, kmsg.LeaveGroup, kmsg.OffsetCommit, kmsg.TxnOffsetCommit, kmsg.OffsetFetch:
		if len(*m.queues.Load()) > 0 || gate.AboutOffsets(key) && m.anyPending.Load() {
			return proxy.Whole
		}
	default:
	}
	return proxy.Ignore
}

// Open starts a connection's handler.
func (m *manager) Open(conn *proxy.Conn) proxy.Handler {
	return &handler{m: m, conn: conn, access: gate.AccessOf(m.host.Cluster, conn)}
}

type handler struct {
	m      *manager
	conn   *proxy.Conn
	access *gate.Access
	// parked is true while work is done for a request, and outcome is then set to what came of that.
	parked   bool
	outcome  *error
	lastSync lastSync
	member   member
}

func (h *handler) Close() { h.member.reset() }

func (h *handler) Request(r *proxy.Request) proxy.Verdict {
	if h.parked {
		return proxy.Park
	}
	if r.Key() == kmsg.OffsetFetch {
		return h.offsetFetch(r)
	}
	outcome := h.outcome
	h.outcome = nil
	group, err := groups.GroupOf(r)
	if err != nil {
		return r.Close(err)
	}
	q := h.m.find(group)
	if q == nil && gate.AboutOffsets(r.Key()) {
		return h.formerCommit(group, outcome)
	} else if q == nil {
		return proxy.Forward
	}
	decoded, verdict := proxy.DecodeRequest[kmsg.Request](r)
	if decoded == nil {
		return verdict
	}
	switch request := decoded.(type) {
	case *kmsg.JoinGroupRequest:
		h.lastSync = lastSync{}
		for _, protocol := range request.Protocols {
			if err := q.checkNames(groups.ReadSubscription(protocol.Metadata).Topics); err != nil {
				return r.Answer(gate.JoinGroupRefusal(request, h.refusal(r, q, err)))
			}
		}
		h.member.join(request)
	case *kmsg.SyncGroupRequest:
		h.followClassic(r, request.MemberID, request.Generation, q)
	case *kmsg.HeartbeatRequest:
		h.followClassic(r, request.MemberID, request.Generation, q)
	case *kmsg.ConsumerGroupHeartbeatRequest:
		return h.heartbeat(r, q, request, outcome)
	case *kmsg.LeaveGroupRequest:
		if outcome == nil {
			return h.leave(q, willingLeavers(request))
		}
	case *kmsg.OffsetCommitRequest:
		offsets := commitsOf(request)
		verdict := h.commit(r, q, offsets, outcome, func(code int16) kmsg.Response { return gate.CommitRefusal(request, code) })
		if verdict == proxy.Forward {
			h.followCommit(r, q, committerOf(request), offsets)
		}
		return verdict
	case *kmsg.TxnOffsetCommitRequest:
		return h.commit(r, q, txnCommitsOf(request), outcome, func(code int16) kmsg.Response { return gate.TxnCommitRefusal(request, code) })
	}
	return proxy.Forward
}

// willingLeavers leaves out a member that its own client has found to hang.
func willingLeavers(request *kmsg.LeaveGroupRequest) (ids []string) {
	if request.MemberID != "" {
		return []string{request.MemberID}
	}
	for _, member := range request.Members {
		if reason := kafka.OrEmpty(member.Reason); !strings.Contains(reason, "poll timeout") && member.MemberID != "" {
			ids = append(ids, member.MemberID)
		}
	}
	return ids
}

// leave tells the dispatcher that a member's going is no crash. The member goes
// whether or not that succeeds.
func (h *handler) leave(q *queue, ids []string) proxy.Verdict {
	h.member.reset()
	switch answer := h.access.Group(q.group, kmsg.ACLOperationRead); {
	case answer == gate.Pending:
		return proxy.Park
	case answer != gate.Granted || len(ids) == 0 || len(ids) > int(q.rule.Lanes):
		return proxy.Forward
	}
	return h.send(q, stored.Request{Verb: stored.Leave, Members: ids})
}

// send parks the request until another is in the queue's log.
func (h *handler) send(q *queue, request stored.Request) proxy.Verdict {
	return h.park(func() error {
		ctx, cancel := context.WithTimeout(context.Background(), client.SendTimeout)
		defer cancel()
		_, err := q.client.Send(ctx, request)
		return err
	})
}

// park holds the request while work is done off the loop.
func (h *handler) park(work func() error) proxy.Verdict {
	h.parked = true
	go func() {
		err := work()
		h.conn.Resume(func() { h.parked, h.outcome = false, &err })
	}()
	return proxy.Park
}

// onReply has a request's reply looked at on its way.
func onReply[T kmsg.Response](r *proxy.Request, look func(T)) {
	r.OnReply(proxy.EditReply(func(reply T) bool {
		look(reply)
		return false
	}))
}
