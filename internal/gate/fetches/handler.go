package fetches

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate"
	"penstock/internal/gate/filters"
	"penstock/proxy"
	"penstock/wire"
)

const (
	// Older fetches know neither record batches nor transactions.
	firstBatchVersion = 4

	readCommitted = 1
)

type handler struct {
	editor    *Editor
	conn      *proxy.Conn
	access    *gate.Access
	reader    *filters.Connection
	snapshots Snapshots
	topics    *topicSet
	session   session
	// gaps has the gap at which the last reply ended, for each partition that has
	// one. KafkaJS, sarama and kafka-python ask for those offsets again.
	gaps map[partitionRef]lastReply
	// committedNext has the next fetch go as read_committed: see editedFetch.chooseIsolation.
	committedNext bool
	listing       *listing
	share         *shareFetch
	// plainShare is the set of which the connection's share session is known to have no topic.
	plainShare *topicSet
	// stopFiltering is set while a reply is with the workers.
	stopFiltering context.CancelFunc
	member        member
	// These tell whose snapshot a hiddenGap is from.
	snapshotsRead map[topicPartition]snapshotRead
	uncommitted   map[topicPartition]time.Time
	// awaited counts the fetches whose replies are due, of which the first outdated were sent before a change to the filters.
	awaited, outdated int
	// onFetchReply is dropOutdated, which would otherwise be allocated for each fetch.
	onFetchReply func(*proxy.Reply) proxy.Verdict
}

// lastReply is a gap, and what the broker said of the partition with it.
type lastReply struct {
	Gap
	// seen is the part of it that the broker's batches covered. Only that counts for
	// other clients, since this one can mislead the proxy about its session's offsets.
	seen                                Gap
	highWatermark, lastStable, logStart int64
}

func (h *handler) Close() {
	if h.snapshots.Close(); h.stopFiltering != nil {
		h.stopFiltering()
	}
}

// handling is what a fetch needs.
type handling int8

const (
	passOn      handling = iota // untouched, with a reply that is streamed
	awaitTopic                  // a topic id is being resolved
	lostSession                 // it is in a session that this connection did not open
	needsEdit                   // a registered topic may have a part in it
)

func (h *handler) Request(r *proxy.Request) proxy.Verdict {
	if h.reader.Begin(r.ClientID()) {
		h.outdate()
	}
	switch {
	case r.Key() == kmsg.Heartbeat, r.Key() == kmsg.ConsumerGroupHeartbeat:
		return h.heartbeat(r)
	case r.Key() == kmsg.OffsetCommit:
		return h.commitOffsets(r)
	case r.Key() == kmsg.OffsetFetch:
		return h.fetchOffsets(r)
	case r.Key() == kmsg.ShareFetch:
		return h.fetchShared(r)
	}
	verdict := h.fetch(r)
	if verdict == proxy.Forward {
		h.awaited++
		r.OnReplyStart(h.onFetchReply) // last, and so the first to see it
	}
	return verdict
}

func (h *handler) fetch(r *proxy.Request) proxy.Verdict {
	switch {
	case h.snapshots.Preparing():
		return proxy.Park
	case h.editor.topics.Load().empty() && !h.reader.Bound():
		h.topics = nil
		return proxy.Forward
	case !r.Complete():
		return proxy.NeedWhole
	case r.Version() < firstBatchVersion:
		return h.fetchMessageSets(r)
	}
	scan := wire.ScanFetch(r.Body(), r.Version())
	switch need := h.classify(&scan, r.Version()); {
	case need == awaitTopic:
		return proxy.Park
	case scan.Err() != nil:
		return r.Close(fmt.Errorf("read a Fetch request: %w", scan.Err()))
	case need == lostSession:
		return h.endSession(r, scan.SessionID)
	case need == passOn:
		if scan.SessionEpoch == OpeningEpoch {
			h.learnSession(r)
		}
		return proxy.Forward
	}
	request, verdict := proxy.DecodeRequest[*kmsg.FetchRequest](r)
	if request == nil {
		return verdict
	}
	return h.edit(r, request)
}

// classify runs for every fetch, so it does not allocate.
func (h *handler) classify(scan *wire.FetchScanner, version int16) handling {
	if current := h.editor.topics.Load(); current != h.topics {
		h.topics, h.gaps = current, nil
		h.session.abandon(h.session.id)
	}
	involved := h.session.state == proxySession || h.session.orphan != 0
	for name, id := range Topics(scan) {
		answer := gate.Granted
		if version >= wire.FirstTopicIDVersion {
			if name, answer = h.access.TopicName(id); answer == gate.Pending {
				return awaitTopic
			}
		}
		involved = involved || answer != gate.Granted || h.topics.has(name) || !h.reader.Decide(name).Plain()
	}
	switch full := IsFull(scan.SessionEpoch); {
	case !full && !h.session.admits(scan.SessionID, version):
		return lostSession
	case involved || !full && (len(h.session.edited) > 0 || h.session.filtered):
		return needsEdit
	case full:
		h.session = session{version: version}
	}
	h.session.mixed = true
	return passOn
}

// fetchMessageSets passes a fetch of the old formats on, unless it would get around a filter.
func (h *handler) fetchMessageSets(r *proxy.Request) proxy.Verdict {
	if !h.reader.Bound() {
		return proxy.Forward
	}
	request, verdict := proxy.DecodeRequest[*kmsg.FetchRequest](r)
	if request == nil {
		return verdict
	}
	for _, t := range request.Topics {
		if !h.reader.Decide(t.Topic).Plain() {
			return r.Close(fmt.Errorf("the topic %q is filtered, which takes a client of Kafka 0.11 or later", t.Topic))
		}
	}
	return proxy.Forward
}

// learnSession takes the id from the broker's reply, and never from the client, which could name another connection's.
func (h *handler) learnSession(r *proxy.Request) {
	awaited := new(opening)
	h.session.opening = awaited
	OnSessionID(r, func(id int32) {
		if s := &h.session; s.opening == awaited && id != 0 {
			s.state, s.id, s.opening = brokerSession, id, nil
		}
	})
}

func (h *handler) endSession(r *proxy.Request, id int32) proxy.Verdict {
	h.session.abandon(id)
	return EndSession(r)
}

func (h *handler) edit(r *proxy.Request, request *kmsg.FetchRequest) proxy.Verdict {
	full := IsFull(request.SessionEpoch)
	if !full && h.session.state == proxySession {
		// Merging again, after a park, changes nothing.
		if h.session.merge(request) > maxSessionPartitions {
			return h.endSession(r, request.SessionID)
		}
		request.Topics, request.ForgottenTopics = h.session.whole(), nil
	}
	x := h.locate(request)
	if h.snapshots.Preparing() {
		return proxy.Park
	}
	switch {
	case full:
		h.openSession(r, x)
	case h.session.state == brokerSession && !x.snapshots && !x.refuses:
		h.continueBrokerSession(x)
	case h.session.state == proxySession && (x.snapshots || h.snapshots.Serving()):
		x.sessionID, x.changed = h.session.id, true
		request.SessionID, request.SessionEpoch = 0, FinalEpoch
	default:
		return h.endSession(r, request.SessionID)
	}
	if len(x.unresolved) > 0 && h.session.state != proxySession {
		// The broker may learn the id later, and then serve it unasked.
		h.session = session{}
	}
	return x.forward(r)
}

func (h *handler) openSession(r *proxy.Request, x *editedFetch) {
	request := x.request
	if id := h.session.toClose(request.SessionID); id != request.SessionID {
		request.SessionID, x.changed = id, true
	}
	if x.snapshots && request.SessionEpoch == OpeningEpoch {
		h.session.takeOver(request)
		x.sessionID, request.SessionEpoch = h.session.id, FinalEpoch
		return
	}
	if x.refuses { // in a session, a broker would not list the partition again
		request.SessionEpoch, x.changed = FinalEpoch, true
	}
	if h.session = (session{version: request.Version, edited: x.edited, mixed: x.mixed, filtered: x.filtered}); request.SessionEpoch == OpeningEpoch {
		h.learnSession(r)
	}
}

// continueBrokerSession adds the partitions that the request does not name again.
func (h *handler) continueBrokerSession(x *editedFetch) {
	for ref, before := range h.session.edited {
		if _, named := x.edited[ref]; !named {
			before.inRequest = nil
			x.edited[ref] = before
		}
	}
	for ref := range forgottenBy(x.request) {
		delete(x.edited, ref)
		delete(h.gaps, ref)
	}
	x.mixed, x.filtered = x.mixed || h.session.mixed, x.filtered || h.session.filtered
	if h.session.edited, h.session.mixed, h.session.filtered = x.edited, x.mixed, x.filtered; len(x.edited) > maxSessionPartitions {
		h.session = session{}
	}
}

// locate finds the registered and the filtered topics among a request's partitions, and their snapshots.
func (h *handler) locate(request *kmsg.FetchRequest) *editedFetch {
	x := &editedFetch{handler: h, request: request, edited: map[partitionRef]position{}, unresolved: map[topicRef]bool{}}
	fromReplica := request.ReplicaID >= 0 || request.ReplicaState.ID >= 0
	for _, t := range request.Topics {
		topic, name, named := topicRef{t.Topic, t.TopicID}, t.Topic, true
		if request.Version >= wire.FirstTopicIDVersion {
			name, named = h.editor.cluster.TopicName(t.TopicID)
		}
		var decision filters.Decision
		if named {
			decision = h.reader.Decide(name)
		} else {
			x.unresolved[topic] = true
		}
		if !named || !h.topics.has(name) && decision.Plain() {
			x.mixed = true
			continue
		}
		x.filtered, x.refuses = x.filtered || !decision.Plain(), x.refuses || decision.Err != nil
		for i, p := range t.Partitions {
			ref, at := partitionRef{topic, p.Partition}, position{topic: name, asked: p, inRequest: &t.Partitions[i], Decision: decision, from: p.FetchOffset}
			if at.Filter != nil {
				at.from = h.gaps[ref].pass(at.from)
			}
			if !fromReplica && at.Err == nil {
				at.snapshot = h.snapshots.Locate(name, p.Partition, at.from, at.Filter)
			}
			// Of a partition that is named twice, a broker takes the last.
			x.edited[ref], x.snapshots = at, x.snapshots || at.snapshot != nil
		}
	}
	return x
}
