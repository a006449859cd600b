package fetch

import (
	"context"
	"fmt"
	"maps"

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
	server  *Server
	conn    *proxy.Conn
	access  *gate.Access
	catalog *catalog
	session session
	cursors map[tablePartition]*cursor
	// stopWaiting is set while a request is parked for a snapshot.
	stopWaiting context.CancelFunc
}

func (h *handler) Close() {
	if h.stopWaiting != nil {
		h.stopWaiting()
	}
	for _, c := range h.cursors {
		c.pin.release(outcomeAbandoned)
	}
}

// route is the way that a fetch takes.
type route int8

const (
	passOn      route = iota // untouched, with a reply that is streamed
	awaitTopic               // a topic id is being resolved
	lostSession              // it is in a session that this connection did not open
	lookCloser               // a table may have a part in it
)

func (h *handler) Request(r *proxy.Request) proxy.Verdict {
	if h.stopWaiting != nil {
		return proxy.Park
	}
	if r.Version() < firstBatchVersion {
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
	return h.tableFetch(r, request)
}

// route runs for every fetch, so it does not allocate.
func (h *handler) route(scan *wire.FetchScanner, version int16) route {
	if current := h.server.catalog.Load(); current != h.catalog {
		h.catalog = current
		h.forgetOtherTables()
		h.session.abandon(h.session.id)
	}
	involved := h.session.state == proxySession || h.session.orphan != 0
	for scan.Next() {
		var known bool
		if version < firstTopicIDVersion {
			_, known = h.catalog.topics[string(scan.Topic)]
		} else if name, answer := h.access.TopicName(scan.TopicID); answer == gate.Pending {
			return awaitTopic
		} else {
			_, known = h.catalog.topics[name]
			known = known || answer != gate.Granted
		}
		involved = involved || known
	}
	switch full := isFull(scan.SessionEpoch); {
	case !full && !h.session.admits(scan.SessionID, scan.SessionEpoch, version):
		return lostSession
	case involved || !full && len(h.session.maintained) > 0:
		return lookCloser
	case full:
		h.session.restart(scan.SessionEpoch, version)
	}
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

func (h *handler) tableFetch(r *proxy.Request, request *kmsg.FetchRequest) proxy.Verdict {
	full := isFull(request.SessionEpoch)
	if !full && h.session.state == proxySession {
		// Merging again, after a park, changes nothing.
		if h.session.merge(request) > maxSessionPartitions {
			return h.endSession(r, request.SessionID)
		}
		request.Topics, request.ForgottenTopics = h.session.whole(), nil
	}
	x := h.survey(request)
	if len(x.arrivals) > 0 {
		h.pinWhenCurrent(x.arrivals)
		return proxy.Park
	}
	switch {
	case full:
		h.openSession(x)
	case h.session.state == brokerSession && len(x.pinned) == 0:
		h.continueBrokerSession(x)
	case h.session.state == proxySession && (len(x.pinned) > 0 || h.holdsPins()):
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
	if len(x.pinned) > 0 && request.SessionEpoch == openingEpoch {
		h.session.takeOver(request)
		x.sessionID, request.SessionEpoch = h.session.id, sessionlessEpoch
		return
	}
	h.session.restart(request.SessionEpoch, request.Version)
	h.session.maintained = x.maintained
}

func (h *handler) continueBrokerSession(x *exchange) {
	maps.Copy(x.maintained, h.session.maintained)
	for ref := range forgottenBy(x.request) {
		delete(x.maintained, ref)
	}
	if h.session.maintained = x.maintained; len(x.maintained) > maxSessionPartitions {
		h.session = session{}
	}
}

// survey finds the tables among a request's partitions, and moves their cursors.
func (h *handler) survey(request *kmsg.FetchRequest) *exchange {
	x := &exchange{
		handler: h, request: request,
		pinned: map[partitionRef]shift{}, maintained: map[partitionRef]struct{}{}, unresolved: map[topicRef]bool{},
	}
	for _, t := range request.Topics {
		ref, name, named := topicRef{t.Topic, t.TopicID}, t.Topic, true
		if request.Version >= firstTopicIDVersion {
			name, named = h.server.cluster.TopicName(t.TopicID)
		}
		if !named && h.catalog.anyMaintained {
			x.unresolved[ref] = true
		}
		topic, known := h.catalog.topics[name]
		if !known {
			continue
		}
		for _, p := range t.Partitions {
			x.add(topic, partitionRef{ref, p.Partition}, p)
		}
	}
	return x
}
