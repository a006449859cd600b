package fetches

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/proxy"
)

// PassTail moves a group's offset past the gap in which a partition ends, if the
// offset is in it. Most clients commit only past records that they were given, and
// would otherwise show lag for ever.
func (e *Editor) PassTail(topic string, partition int32, offset int64) int64 {
	if !e.topics.Load().has(topic) {
		return offset
	}
	offset = e.source.Tail(topic, partition).pass(offset)
	return e.tails.find(topicPartition{topic, partition}, time.Now()).pass(offset)
}

// offsetMover applies PassTail to the partitions of a request or a reply.
type offsetMover struct {
	editor  *Editor
	changed bool
}

func (m *offsetMover) move(topic string, id [16]byte, partition int32, offset *int64, leaderEpoch *int32) {
	if topic == "" {
		topic, _ = m.editor.cluster.TopicName(id) // a partition with a known tail has a known id
	}
	if passed := m.editor.PassTail(topic, partition, *offset); passed != *offset {
		// The gap may be of a later epoch, and a client would take that for a truncation.
		*offset, *leaderEpoch, m.changed = passed, -1, true
	}
}

func (e *Editor) editCommit(r *proxy.Request) proxy.Verdict {
	decoded, err := r.Decode()
	request, ok := decoded.(*kmsg.OffsetCommitRequest)
	if !ok || err != nil {
		return r.Close(err)
	}
	m := offsetMover{editor: e}
	for _, t := range request.Topics {
		for i := range t.Partitions {
			p := &t.Partitions[i]
			m.move(t.Topic, t.TopicID, p.Partition, &p.Offset, &p.LeaderEpoch)
		}
	}
	if m.changed {
		r.Replace(request)
	}
	return proxy.Forward
}

// editCommitted is for a gap that came after the commit, as a takeover's marker does.
func (e *Editor) editCommitted(r *proxy.Reply) proxy.Verdict {
	decoded, err := r.Decode()
	reply, ok := decoded.(*kmsg.OffsetFetchResponse)
	if !ok || err != nil {
		return r.Close(err)
	}
	m := offsetMover{editor: e}
	for _, t := range reply.Topics { // up to v7
		for i := range t.Partitions {
			p := &t.Partitions[i]
			m.move(t.Topic, [16]byte{}, p.Partition, &p.Offset, &p.LeaderEpoch)
		}
	}
	for _, group := range reply.Groups {
		for _, t := range group.Topics {
			for i := range t.Partitions {
				p := &t.Partitions[i]
				m.move(t.Topic, t.TopicID, p.Partition, &p.Offset, &p.LeaderEpoch)
			}
		}
	}
	if m.changed {
		r.Replace(reply)
	}
	return proxy.Forward
}
