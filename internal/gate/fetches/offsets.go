package fetches

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate"
	"penstock/proxy"
)

// OffsetCommit and OffsetFetch name topics by id from this version on.
const firstOffsetsByIDVersion = 10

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
	editor *Editor
	// committer is set for a commit, which also passes what a filter hides from that client.
	committer *handler
	changed   bool
}

// nameOf gives "" for an id that is not known.
func (e *Editor) nameOf(topic string, id [16]byte) string {
	if topic == "" {
		topic, _ = e.cluster.TopicName(id)
	}
	return topic
}

func (m *offsetMover) move(at topicPartition, offset *int64, leaderEpoch *int32) {
	passed := *offset
	if m.committer != nil {
		passed = m.committer.hiddenGap(at, time.Now()).pass(passed)
	}
	if passed = m.editor.PassTail(at.topic, at.number, passed); passed != *offset {
		// The gap may be of a later epoch, and a client would take that for a truncation.
		*offset, *leaderEpoch, m.changed = passed, -1, true
	}
}

// resolved reports whether every id has been looked up. If not, park the request.
func (h *handler) resolved(ids [][16]byte) bool {
	pending := false
	for _, id := range ids {
		_, answer := h.access.TopicName(id)
		pending = pending || answer == gate.Pending
	}
	return !pending
}

func (h *handler) commitOffsets(r *proxy.Request) proxy.Verdict {
	request, verdict := proxy.DecodeRequest[*kmsg.OffsetCommitRequest](r)
	if request == nil {
		return verdict
	}
	var ids [][16]byte
	for _, t := range request.Topics {
		ids = append(ids, t.TopicID)
	}
	if r.Version() >= firstOffsetsByIDVersion && !h.resolved(ids) {
		return proxy.Park
	}
	m := offsetMover{editor: h.editor, committer: h}
	for _, t := range request.Topics {
		for i := range t.Partitions {
			p := &t.Partitions[i]
			m.move(topicPartition{h.editor.nameOf(t.Topic, t.TopicID), p.Partition}, &p.Offset, &p.LeaderEpoch)
		}
	}
	if m.changed {
		r.Replace(request)
	}
	return proxy.Forward
}

// listing is the topics that the reply to a parked OffsetFetch will name by id.
type listing struct {
	ids    [][16]byte
	asking bool
}

func (h *handler) fetchOffsets(r *proxy.Request) proxy.Verdict {
	if r.Version() >= firstOffsetsByIDVersion {
		if h.listing == nil {
			request, verdict := proxy.DecodeRequest[*kmsg.OffsetFetchRequest](r)
			if request == nil {
				return verdict
			}
			h.listing = h.list(request)
		}
		if h.listing.asking || !h.resolved(h.listing.ids) {
			return proxy.Park
		}
		h.listing = nil
	}
	if r.OnReply(proxy.EditReply(h.editor.editCommitted)); h.reader.Bound() {
		r.OnReply((&startRaiser{handler: h}).raise)
	}
	return proxy.Forward
}

// list tries a request out if it is for all of a group's topics, since a reply
// cannot wait for its ids to be looked up.
func (h *handler) list(request *kmsg.OffsetFetchRequest) *listing {
	l := &listing{}
	for _, group := range request.Groups {
		l.asking = l.asking || group.Topics == nil
		for _, t := range group.Topics {
			l.ids = append(l.ids, t.TopicID)
		}
	}
	if l.asking {
		h.conn.Ask(request, func(answer kmsg.Response) {
			l.asking = false
			for _, group := range answer.(*kmsg.OffsetFetchResponse).Groups {
				for _, t := range group.Topics {
					l.ids = append(l.ids, t.TopicID)
				}
			}
		})
	}
	return l
}

// editCommitted is for a gap that came after the commit, as a takeover's marker does.
func (e *Editor) editCommitted(reply *kmsg.OffsetFetchResponse) (changed bool) {
	m := offsetMover{editor: e}
	e.eachCommitted(reply, m.move)
	return m.changed
}

func (e *Editor) eachCommitted(reply *kmsg.OffsetFetchResponse, visit func(at topicPartition, offset *int64, leaderEpoch *int32)) {
	for _, t := range reply.Topics { // up to v7
		for i := range t.Partitions {
			p := &t.Partitions[i]
			if p.ErrorCode == 0 {
				visit(topicPartition{t.Topic, p.Partition}, &p.Offset, &p.LeaderEpoch)
			}
		}
	}
	for _, group := range reply.Groups {
		for _, t := range group.Topics {
			for i := range t.Partitions {
				p := &t.Partitions[i]
				if p.ErrorCode == 0 {
					visit(topicPartition{e.nameOf(t.Topic, t.TopicID), p.Partition}, &p.Offset, &p.LeaderEpoch)
				}
			}
		}
	}
}
