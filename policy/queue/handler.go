package queue

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"penstock/internal/gate"
	"penstock/internal/groups"
	"penstock/policy/queue/internal/stored"
	"penstock/proxy"
)

// sendTimeout is how long a client's request waits for the queue's log.
const sendTimeout = 5 * time.Second

// Wants asks for the requests by which members come, go and commit.
func (m *Manager) Wants(key kmsg.Key) proxy.Interest {
	switch key {
	case kmsg.JoinGroup, kmsg.ConsumerGroupHeartbeat, kmsg.LeaveGroup, kmsg.OffsetCommit, kmsg.TxnOffsetCommit, kmsg.OffsetFetch:
		if len(*m.queues.Load()) > 0 {
			return proxy.Whole
		}
	default:
	}
	return proxy.Ignore
}

// Open starts a connection's handler.
func (m *Manager) Open(conn *proxy.Conn) proxy.Handler {
	return &handler{m: m, conn: conn, access: gate.NewAccess(m.deps.Cluster, conn)}
}

type handler struct {
	m      *Manager
	conn   *proxy.Conn
	access *gate.Access
	// sending is true while a request is parked for the queue's log, and sent is
	// then set to what came of that.
	sending bool
	sent    *error
	floors  floors
}

func (*handler) Close() {}

func (h *handler) Request(r *proxy.Request) proxy.Verdict {
	if h.sending {
		return proxy.Park
	}
	if r.Key() == kmsg.OffsetFetch {
		return h.offsetFetch(r)
	}
	sent := h.sent
	h.sent = nil
	group, err := groups.Named(r)
	if err != nil {
		return r.Close(err)
	}
	q := h.m.find(group)
	if q == nil {
		return proxy.Forward
	}
	decoded, err := r.Decode()
	if err != nil {
		return r.Close(err)
	}
	switch request := decoded.(type) {
	case *kmsg.JoinGroupRequest:
		h.floors = floors{}
		for _, protocol := range request.Protocols {
			if why := h.checkTopics(r, q, groups.ReadSubscription(protocol.Metadata).Topics); why.Code != 0 {
				return r.Answer(gate.JoinGroupRefusal(request, why))
			}
		}
	case *kmsg.ConsumerGroupHeartbeatRequest:
		if why := h.checkTopics(r, q, request.SubscribedTopicNames); why.Code != 0 && request.MemberEpoch >= 0 {
			return r.Answer(gate.HeartbeatRefusal(request, why))
		} else if request.MemberEpoch < 0 && sent == nil {
			return h.leave(q, []string{request.MemberID})
		}
	case *kmsg.LeaveGroupRequest:
		if sent == nil {
			return h.leave(q, willingLeavers(request))
		}
	case *kmsg.OffsetCommitRequest:
		commits := commitsOf(request)
		verdict := h.commit(r, q, commits, sent, func(code int16) kmsg.Response { return gate.CommitRefusal(request, code) })
		if local := q.local.Load(); verdict == proxy.Forward && local != nil {
			local.expect()
			r.OnReply(func(reply *proxy.Reply) proxy.Verdict { return tell(local, commits, reply) })
		}
		return verdict
	case *kmsg.TxnOffsetCommitRequest:
		return h.commit(r, q, txnCommitsOf(request), sent, func(code int16) kmsg.Response { return gate.TxnCommitRefusal(request, code) })
	}
	return proxy.Forward
}

// checkTopics refuses a member that would read the source around the queue.
func (h *handler) checkTopics(r *proxy.Request, q *queue, topics []string) gate.Refusal {
	if !slices.Contains(topics, q.Source) {
		return gate.Refusal{}
	}
	h.conn.Logger().Warn("refused a member that subscribes to a queue's source; it must subscribe to the queue topic",
		zap.String("group", q.group), zap.String("source", q.Source), zap.String("queue_topic", q.Queue), zap.ByteString("client_id", r.ClientID()))
	return gate.Refusal{
		Code:    kerr.PolicyViolation.Code,
		Message: fmt.Sprintf("group %q is a queue; subscribe to its queue topic, which the proxy's log names, and not to %s", q.group, q.Source),
	}
}

// willingLeavers leaves out a member that its own client has found to hang.
func willingLeavers(request *kmsg.LeaveGroupRequest) (ids []string) {
	if request.MemberID != "" {
		return []string{request.MemberID}
	}
	for _, member := range request.Members {
		if reason := groups.OrEmpty(member.Reason); !strings.Contains(reason, "poll timeout") && member.MemberID != "" {
			ids = append(ids, member.MemberID)
		}
	}
	return ids
}

// leave tells the dispatcher that a member's going is no crash. The member goes
// whether or not that succeeds.
func (h *handler) leave(q *queue, ids []string) proxy.Verdict {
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
	h.sending = true
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), sendTimeout)
		defer cancel()
		_, err := q.send(ctx, request)
		h.conn.Resume(func() { h.sending, h.sent = false, &err })
	}()
	return proxy.Park
}
