package queue

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"penstock/internal/gate"
	"penstock/internal/groups"
	"penstock/internal/kafka"
	"penstock/policy/queue/internal/client"
	"penstock/policy/queue/internal/commits"
	"penstock/policy/queue/internal/lifecycle"
	"penstock/policy/queue/internal/stored"
	"penstock/proxy"
)

func commitsOf(request *kmsg.OffsetCommitRequest) (offsets []commits.Commit) {
	for _, t := range request.Topics {
		for _, p := range t.Partitions {
			offsets = append(offsets, commits.Commit{Topic: t.Topic, TopicID: t.TopicID, Partition: p.Partition, Offset: p.Offset, Metadata: p.Metadata})
		}
	}
	return offsets
}

func txnCommitsOf(request *kmsg.TxnOffsetCommitRequest) (offsets []commits.Commit) {
	for _, t := range request.Topics {
		for _, p := range t.Partitions {
			offsets = append(offsets, commits.Commit{Topic: t.Topic, TopicID: t.TopicID, Partition: p.Partition, Offset: p.Offset, Metadata: p.Metadata})
		}
	}
	return offsets
}

// commit records a commit's nacks and rejects before it goes on, since the next
// commit overwrites their metadata. If that fails, so does the commit.
func (h *handler) commit(r *proxy.Request, q *queue, offsets []commits.Commit, sent *error, refusal func(code int16) kmsg.Response) proxy.Verdict {
	if sent != nil && *sent == nil {
		return proxy.Forward
	} else if sent != nil {
		h.conn.Logger().Warn("cannot record a nack, so its commit is refused", zap.String("group", q.group), zap.Error(*sent))
		return r.Answer(refusal(kerr.CoordinatorLoadInProgress.Code))
	}
	var acks []stored.Ack
	answer := gate.Granted
	for _, c := range offsets {
		ack, found := stored.ReadMetadata(kafka.OrEmpty(c.Metadata))
		if found && c.Topic == "" && answer == gate.Granted {
			c.Topic, answer = h.access.TopicName(c.TopicID)
		}
		if found && c.Topic == q.Queue && len(acks) < int(q.rule.Lanes) && c.Partition >= 0 {
			ack.Lane, ack.Below = c.Partition, c.Offset
			acks = append(acks, ack)
		}
	}
	if acks != nil {
		answer = cmp.Or(answer, h.access.Group(q.group, kmsg.ACLOperationRead), h.access.Topic(q.Queue, kmsg.ACLOperationRead))
	}
	switch {
	case answer == gate.Pending:
		return proxy.Park
	case answer != gate.Granted:
		return r.Answer(refusal(answer.Code()))
	case acks == nil:
		return proxy.Forward
	}
	return h.send(q, stored.Request{Verb: stored.Acknowledge, Acks: acks})
}

// followCommit spares a dispatcher on this proxy the wait for its next question about a commit that the broker has taken.
func (h *handler) followCommit(r *proxy.Request, q *queue, as *groups.Committer, asked []commits.Commit) {
	local := q.client.Local.Load()
	if local != nil {
		local.Expect()
	}
	onReply(r, func(reply *kmsg.OffsetCommitResponse) {
		for _, t := range reply.Topics {
			if slices.ContainsFunc(t.Partitions, func(p kmsg.OffsetCommitResponseTopicPartition) bool { return p.ErrorCode != 0 }) {
				h.member.steady = false
				return
			}
		}
		if q.client.Committer.Store(as); local != nil {
			local.Tell(asked)
		}
	})
}

// formerCommit holds a commit of a group that has just lost its queue until that has been recalled.
// A failure does not stop it, since the group may be reading the source by now.
func (h *handler) formerCommit(group string, outcome *error) proxy.Verdict {
	if outcome != nil && *outcome != nil {
		h.conn.Logger().Warn("cannot note that a queue has lost its rule; if that comes back, this commit counts as an acknowledgement",
			zap.String("group", group), zap.Error(*outcome))
	}
	began := lifecycle.Pending(h.m.host.Control.State(), group)
	if _, done := h.m.positions.Recalled.Load(group); done || began == nil || outcome != nil {
		return proxy.Forward
	}
	return h.park(func() error {
		ctx, cancel := context.WithTimeout(context.Background(), client.SendTimeout)
		defer cancel()
		return h.m.positions.Recall(ctx, group, began)
	})
}
