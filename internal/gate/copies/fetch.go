package copies

import (
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate"
	"penstock/internal/gate/fetches"
	"penstock/proxy"
	"penstock/wire"
)

// fetchSession is the session that a connection opened. Its later requests do not name their
// topics again, and a broker takes them from any connection, so no other session is let through.
type fetchSession struct {
	id     int32
	copies map[string]bool
}

func (s *fetchSession) setID(id int32) { s.id = id }

// fetch does not allocate, unless it opens a session, asks the broker or refuses. It reads the clock only for a copy.
func (h *handler) fetch(r *proxy.Request) proxy.Verdict {
	scan := wire.ScanFetch(r.Body(), r.Version())
	session, full := h.fetchSession, fetches.IsFull(scan.SessionEpoch)
	switch {
	case scan.SessionEpoch == fetches.OpeningEpoch:
		session = &fetchSession{copies: map[string]bool{}}
	case full:
		session = nil
	case session == nil || session.id != scan.SessionID || len(session.copies) > maxCopies:
		return fetches.EndSession(r)
	}
	refused := h.checkFetch(&scan, session)
	if err := scan.Err(); err != nil {
		return r.Close(fmt.Errorf("read a Fetch request: %w", err))
	}
	if verdict, ok := h.rights.finish(r); !ok {
		return verdict
	}
	if refused {
		if h.fetchSession = nil; full {
			return h.refuseFetch(r)
		}
		return fetches.EndSession(r)
	}
	if h.fetchSession = session; scan.SessionEpoch == fetches.OpeningEpoch {
		fetches.OnSessionID(r, session.setID)
	}
	return proxy.Forward
}

// checkFetch reports whether a topic of the request, or of its session if that is not nil, is refused.
// It adds the request's copies to the session.
func (h *handler) checkFetch(scan *wire.FetchScanner, session *fetchSession) (refused bool) {
	for name, id := range fetches.Topics(scan) {
		topic, refusal := h.rights.name(name, id)
		refused = refused || refusal.Code != 0
		if topic == "" || !h.rights.revision.isCopy(topic) {
			continue
		}
		if session == nil {
			refused = h.refusesRead(topic) || refused
		} else if !session.copies[topic] {
			session.copies[strings.Clone(topic)] = true
		}
	}
	if session != nil {
		for topic := range session.copies {
			refused = h.refusesRead(topic) || refused
		}
	}
	return refused
}

func (h *handler) refusesRead(topic string) bool {
	return h.rights.check(topic, [16]byte{}, kmsg.ACLOperationRead).Code != 0
}

// refuseFetch lets no session open, so that the client goes on naming what it was refused.
func (h *handler) refuseFetch(r *proxy.Request) proxy.Verdict {
	request, verdict := proxy.DecodeRequest[*kmsg.FetchRequest](r)
	if request == nil {
		return verdict
	}
	request.SessionEpoch = fetches.FinalEpoch
	return withhold(h, r, request, &request.Topics, func(t kmsg.FetchRequestTopic) gate.Refusal {
		return h.rights.check(t.Topic, t.TopicID, kmsg.ACLOperationRead)
	}, func(reply *kmsg.FetchResponse, t kmsg.FetchRequestTopic, why gate.Refusal) {
		topic := kmsg.FetchResponseTopic{Topic: t.Topic, TopicID: t.TopicID}
		for _, asked := range t.Partitions {
			p := kmsg.NewFetchResponseTopicPartition()
			p.Partition, p.ErrorCode, p.HighWatermark = asked.Partition, why.Code, -1
			p.RecordBatches = []byte{} // some clients cannot read null here
			topic.Partitions = append(topic.Partitions, p)
		}
		reply.Topics = append(reply.Topics, topic)
	})
}
