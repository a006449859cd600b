package queue

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"penstock/internal/gate"
	"penstock/internal/groups"
	"penstock/policy/queue/internal/stored"
	"penstock/proxy"
)

// commit is one partition of a commit. Newer versions name the topic by its id.
type commit struct {
	topic     string
	id        [16]byte
	partition int32
	offset    int64
	metadata  *string
}

func commitsOf(request *kmsg.OffsetCommitRequest) (commits []commit) {
	for _, t := range request.Topics {
		for _, p := range t.Partitions {
			commits = append(commits, commit{t.Topic, t.TopicID, p.Partition, p.Offset, p.Metadata})
		}
	}
	return commits
}

func txnCommitsOf(request *kmsg.TxnOffsetCommitRequest) (commits []commit) {
	for _, t := range request.Topics {
		for _, p := range t.Partitions {
			commits = append(commits, commit{t.Topic, t.TopicID, p.Partition, p.Offset, p.Metadata})
		}
	}
	return commits
}

// commit records a commit's nacks and rejects before it goes on, since the next
// commit overwrites their metadata. If that fails, so does the commit.
func (h *handler) commit(r *proxy.Request, q *queue, commits []commit, sent *error, refusal func(code int16) kmsg.Response) proxy.Verdict {
	if sent != nil && *sent == nil {
		return proxy.Forward
	} else if sent != nil {
		h.conn.Logger().Warn("cannot record a nack, so its commit is refused", zap.String("group", q.group), zap.Error(*sent))
		return r.Answer(refusal(kerr.CoordinatorLoadInProgress.Code))
	}
	var verdicts []stored.Ack
	answer := gate.Granted
	for _, c := range commits {
		verdict, found := stored.ReadMetadata(groups.OrEmpty(c.metadata))
		if found && c.topic == "" && answer == gate.Granted {
			c.topic, answer = h.access.TopicName(c.id)
		}
		if found && c.topic == q.Queue && len(verdicts) < int(q.rule.Lanes) && c.partition >= 0 {
			verdict.Lane, verdict.Below = c.partition, c.offset
			verdicts = append(verdicts, verdict)
		}
	}
	if verdicts != nil {
		answer = cmp.Or(answer, h.access.Group(q.group, kmsg.ACLOperationRead), h.access.Topic(q.Queue, kmsg.ACLOperationRead))
	}
	switch {
	case answer == gate.Pending:
		return proxy.Park
	case answer != gate.Granted:
		return r.Answer(refusal(answer.Code()))
	case verdicts == nil:
		return proxy.Forward
	}
	return h.send(q, stored.Request{Verb: stored.Acknowledge, Acks: verdicts})
}

// followCommit spares a dispatcher on this proxy the wait for its next question about a commit that the broker has taken.
func (h *handler) followCommit(r *proxy.Request, q *queue, as *groups.Committer, asked []commit) {
	local := q.local.Load()
	if local != nil {
		local.expect()
	}
	onReply(r, func(reply kmsg.Response) {
		for _, t := range reply.(*kmsg.OffsetCommitResponse).Topics {
			if slices.ContainsFunc(t.Partitions, func(p kmsg.OffsetCommitResponseTopicPartition) bool { return p.ErrorCode != 0 }) {
				h.member.steady = false
				return
			}
		}
		if q.committer.Store(as); local != nil {
			local.tell(asked)
		}
	})
}
