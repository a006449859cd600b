package fetches

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate/filters"
	"penstock/proxy"
)

// editedFetch is one fetch that involves a registered or filtered topic, from the request to the reply.
type editedFetch struct {
	handler *handler
	request *kmsg.FetchRequest
	// edited has the partitions of such topics, also those that only the
	// broker's session names.
	edited map[partitionRef]position
	// unresolved topics have an id that the broker did not name.
	unresolved map[topicRef]bool
	// mixed is set if other topics have a part, and snapshots if any position has one.
	mixed, snapshots bool
	// sessionID is the proxy's own session, if the client is in one.
	sessionID int32
	changed   bool
	// raised is set if the client reads uncommitted and the broker is asked not to.
	raised bool
	// filtered is set if a filter has a say, and refuses if it lets some partition have no record.
	filtered, refuses bool
	began             time.Time
	// parked is the work on the reply, while that waits.
	parked *replyEdit
}

// position is where a client is in a partition of such a topic.
type position struct {
	topic string
	asked kmsg.FetchRequestTopicPartition
	// inRequest is nil if the request leaves the partition to the broker's session.
	inRequest *kmsg.FetchRequestTopicPartition
	// sent is the offset that the broker has.
	sent     int64
	snapshot Snapshot
	// from is the offset from which the snapshot is read.
	from int64
	filters.Decision
}

func (x *editedFetch) forward(r *proxy.Request) proxy.Verdict {
	x.chooseIsolation()
	x.moveOffsets()
	if x.changed {
		r.Replace(x.request)
	}
	if x.began = time.Now(); x.sessionID != 0 || x.filtered || len(x.edited)+len(x.unresolved) > 0 {
		r.OnReply(x.reply)
	}
	return proxy.Forward
}

// chooseIsolation has the broker say which transactions were aborted, which it
// does only for read_committed. That level holds back the open transactions of
// the other topics too. So a fetch with such topics goes as it came, and only one
// that follows a reply with undecided records is raised.
func (x *editedFetch) chooseIsolation() {
	if len(x.edited) > 0 && x.request.IsolationLevel != readCommitted && (!x.mixed || x.handler.committedNext) {
		x.request.IsolationLevel, x.raised, x.changed = readCommitted, true, true
	}
}

// moveOffsets has the broker wait after a gap that the client asks for again, and
// asks it for next to nothing at a snapshot's end. That answer says whether this
// client may read the partition here.
func (x *editedFetch) moveOffsets() {
	var added []kmsg.FetchRequestTopic
	for ref, at := range x.edited {
		p := at.asked
		p.FetchOffset = x.handler.gaps[ref].pass(p.FetchOffset)
		if at.snapshot != nil {
			p.FetchOffset, p.PartitionMaxBytes = at.snapshot.End(), 1
			x.request.MaxWaitMillis, x.request.MinBytes = 0, 0
		}
		if at.Err != nil {
			p.PartitionMaxBytes, x.changed = 1, true
		}
		moved := p.FetchOffset != at.asked.FetchOffset
		if moved {
			p.LastFetchedEpoch = -1
		}
		if at.inRequest != nil {
			*at.inRequest, x.changed = p, x.changed || moved
		} else if p.FetchOffset != at.sent {
			added = append(added, kmsg.FetchRequestTopic{Topic: ref.name, TopicID: ref.id, Partitions: []kmsg.FetchRequestTopicPartition{p}})
		}
		at.sent = p.FetchOffset
		x.edited[ref] = at
	}
	x.request.Topics, x.changed = append(x.request.Topics, added...), x.changed || added != nil
}
