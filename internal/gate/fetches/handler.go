package fetches

import (
	"fmt"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate"
	"penstock/proxy"
	"penstock/wire"
)

const (
	// Older fetches know neither record batches nor transactions.
	firstBatchVersion   = 4
	firstTopicIDVersion = 13

	readCommitted = 1
)

type handler struct {
	editor    *Editor
	conn      *proxy.Conn
	access    *gate.Access
	snapshots Snapshots
	topics    *topicSet
	session   session
	// gaps has the gap at which the last reply ended, for each partition that has
	// one. KafkaJS, sarama and kafka-python ask for those offsets again.
	gaps map[partitionRef]lastReply
	// committedNext has the next fetch go as read_committed: see exchange.chooseIsolation.
	committedNext bool
	listing       *listing
	share         *shareFetch
	// plainShare is the set of which the connection's share session is known to have no topic.
	plainShare *topicSet
}

// lastReply is a gap, and what the broker said of the partition with it.
type lastReply struct {
	Gap
	// seen is the part of it that the broker's batches covered. Only that counts for
	// other clients, since this one can mislead the proxy about its session's offsets.
	seen                                Gap
	highWatermark, lastStable, logStart int64
}

func (h *handler) Close() { h.snapshots.Close() }

// route is the way that a fetch takes.
type route int8

const (
	passOn      route = iota // untouched, with a reply that is streamed
	awaitTopic               // a topic id is being resolved
	lostSession              // it is in a session that this connection did not open
	lookCloser               // a registered topic may have a part in it
)

func (h *handler) Request(r *proxy.Request) proxy.Verdict {
	switch {
	case r.Key() == kmsg.OffsetCommit:
		return h.commitOffsets(r)
	case r.Key() == kmsg.OffsetFetch:
		return h.fetchOffsets(r)
	case r.Key() == kmsg.ShareFetch:
		return h.fetchShared(r)
	case h.snapshots.Preparing():
		return proxy.Park
	case r.Version() < firstBatchVersion:
		return proxy.Forward
	}
	scan := wire.ScanFetch(r.Body(), r.Version())
	switch way := h.route(&scan, r.Version()); {
	case way == awaitTopic:
		return proxy.Park
	case scan.Err() != nil:
		return r.Close(fmt.Errorf("read a Fetch request: %w", scan.Err()))
	case way == lostSession:
		return h.endSession(r, scan.SessionID)
	case way == passOn:
		return proxy.Forward
	}
	decoded, err := r.Decode()
	request, ok := decoded.(*kmsg.FetchRequest)
	if !ok || err != nil {
		return r.Close(err)
	}
	return h.edit(r, request)
}

// route runs for every fetch, so it does not allocate.
func (h *handler) route(scan *wire.FetchScanner, version int16) route {
	if current := h.editor.topics.Load(); current != h.topics {
		h.topics, h.gaps = current, nil
		h.session.abandon(h.session.id)
	}
	involved := h.session.state == proxySession || h.session.orphan != 0
	for scan.Next() {
		name, answer := unsafe.String(unsafe.SliceData(scan.Topic), len(scan.Topic)), gate.Granted // only looked up
		if version >= firstTopicIDVersion {
			if name, answer = h.access.TopicName(scan.TopicID); answer == gate.Pending {
				return awaitTopic
			}
		}
		involved = involved || answer != gate.Granted || h.topics.has(name)
	}
	switch full := isFull(scan.SessionEpoch); {
	case !full && !h.session.admits(scan.SessionID, scan.SessionEpoch, version):
		return lostSession
	case involved || !full && len(h.session.edited) > 0:
		return lookCloser
	case full:
		h.session.restart(scan.SessionEpoch, version)
	}
	h.session.mixed = true
	return passOn
}

// endSession makes the client send a full request, as a broker does after it has
// evicted a session.
func (h *handler) endSession(r *proxy.Request, id int32) proxy.Verdict {
	h.session.abandon(id)
	reply := kmsg.NewPtrFetchResponse()
	reply.ErrorCode = kerr.FetchSessionIDNotFound.Code
	return r.Answer(reply)
}

func (h *handler) edit(r *proxy.Request, request *kmsg.FetchRequest) proxy.Verdict {
	full := isFull(request.SessionEpoch)
	if !full && h.session.state == proxySession {
		// Merging again, after a park, changes nothing.
		if h.session.merge(request) > maxSessionPartitions {
			return h.endSession(r, request.SessionID)
		}
		request.Topics, request.ForgottenTopics = h.session.whole(), nil
	}
	x := h.survey(request)
	if h.snapshots.Preparing() {
		return proxy.Park
	}
	switch {
	case full:
		h.openSession(x)
	case h.session.state == brokerSession && !x.snapshots:
		h.continueBrokerSession(x)
	case h.session.state == proxySession && (x.snapshots || h.snapshots.Serving()):
		x.sessionID, x.changed = h.session.id, true
		request.SessionID, request.SessionEpoch = 0, sessionlessEpoch
	default:
		return h.endSession(r, request.SessionID)
	}
	if len(x.unresolved) > 0 && h.session.state != proxySession {
		// The broker may learn the id later, and then serve it unasked.
		h.session = session{}
	}
	return x.forward(r)
}

func (h *handler) openSession(x *exchange) {
	request := x.request
	if id := h.session.toClose(request.SessionID); id != request.SessionID {
		request.SessionID, x.changed = id, true
	}
	if x.snapshots && request.SessionEpoch == openingEpoch {
		h.session.takeOver(request)
		x.sessionID, request.SessionEpoch = h.session.id, sessionlessEpoch
		return
	}
	h.session.restart(request.SessionEpoch, request.Version)
	h.session.edited, h.session.mixed = x.edited, x.mixed
}

// continueBrokerSession adds the partitions that the request does not name again.
func (h *handler) continueBrokerSession(x *exchange) {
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
	x.mixed = x.mixed || h.session.mixed
	if h.session.edited, h.session.mixed = x.edited, x.mixed; len(x.edited) > maxSessionPartitions {
		h.session = session{}
	}
}

// survey finds the registered topics among a request's partitions, and their snapshots.
func (h *handler) survey(request *kmsg.FetchRequest) *exchange {
	x := &exchange{handler: h, request: request, edited: map[partitionRef]place{}, unresolved: map[topicRef]bool{}}
	fromReplica := request.ReplicaID >= 0 || request.ReplicaState.ID >= 0
	for _, t := range request.Topics {
		topic, name, named := topicRef{t.Topic, t.TopicID}, t.Topic, true
		if request.Version >= firstTopicIDVersion {
			name, named = h.editor.cluster.TopicName(t.TopicID)
		}
		if !named {
			x.unresolved[topic] = true
		}
		if !named || !h.topics.has(name) {
			x.mixed = true
			continue
		}
		for i, p := range t.Partitions {
			at := place{topic: name, asked: p, inRequest: &t.Partitions[i]}
			if !fromReplica {
				at.snapshot = h.snapshots.Locate(name, p.Partition, p.FetchOffset)
			}
			// Of a partition that is named twice, a broker takes the last.
			x.edited[partitionRef{topic, p.Partition}], x.snapshots = at, x.snapshots || at.snapshot != nil
		}
	}
	return x
}
