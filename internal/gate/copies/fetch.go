package copies

import (
	"encoding/binary"
	"fmt"
	"strings"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate"
	"penstock/proxy"
	"penstock/wire"
)

// With either epoch, a Fetch names all its partitions, and the first asks for a session (KIP-227).
// In a ShareFetch they open and close the session.
const (
	openingEpoch = 0
	finalEpoch   = -1
)

// fetchSession is the session that a connection opened. Its later requests do not name their
// topics again, and a broker takes them from any connection, so no other session is let through.
type fetchSession struct {
	id     int32
	copies map[string]bool
}

// fetch does not allocate, unless it opens a session, asks the broker or refuses.
func (h *handler) fetch(r *proxy.Request) proxy.Verdict {
	scan := wire.ScanFetch(r.Body(), r.Version())
	session, full := h.fetchSession, scan.SessionEpoch == openingEpoch || scan.SessionEpoch == finalEpoch
	switch {
	case scan.SessionEpoch == openingEpoch:
		session = &fetchSession{copies: map[string]bool{}}
	case full:
		session = nil
	case session == nil || session.id != scan.SessionID || len(session.copies) > maxCopies:
		return endFetchSession(r)
	}
	refused := false
	for scan.Next() {
		topic, refusal := h.name(unsafe.String(unsafe.SliceData(scan.Topic), len(scan.Topic)), scan.TopicID) // only looked up
		refused = refused || refusal.Code != 0
		if topic == "" || !h.edition.isCopy(topic) {
			continue
		}
		if session == nil {
			refused = h.refusesRead(topic) || refused
		} else if !session.copies[topic] {
			session.copies[strings.Clone(topic)] = true
		}
	}
	if err := scan.Err(); err != nil {
		return r.Close(fmt.Errorf("read a Fetch request: %w", err))
	}
	if session != nil {
		for topic := range session.copies {
			refused = h.refusesRead(topic) || refused
		}
	}
	if verdict, ok := h.settle(r); !ok {
		return verdict
	}
	if refused {
		if h.fetchSession = nil; full {
			return h.refuseFetch(r)
		}
		return endFetchSession(r)
	}
	if h.fetchSession = session; scan.SessionEpoch == openingEpoch {
		r.OnReplyStart(session.learnID)
	}
	return proxy.Forward
}

func (h *handler) refusesRead(topic string) bool {
	return h.judge(topic, [16]byte{}, kmsg.ACLOperationRead).Code != 0
}

func (s *fetchSession) learnID(r *proxy.Reply) proxy.Verdict {
	const idAt, idEnd = 6, 10 // after the throttle time and the error code
	if len(r.Body()) < idEnd {
		return proxy.NeedWhole
	}
	s.id = int32(binary.BigEndian.Uint32(r.Body()[idAt:]))
	return proxy.Forward
}

// endFetchSession has the client send a full request, as after an eviction.
func endFetchSession(r *proxy.Request) proxy.Verdict {
	return r.Answer(&kmsg.FetchResponse{ErrorCode: kerr.FetchSessionIDNotFound.Code})
}

// refuseFetch lets no session open, so that the client goes on naming what it was refused.
func (h *handler) refuseFetch(r *proxy.Request) proxy.Verdict {
	decoded, err := r.Decode()
	request, ok := decoded.(*kmsg.FetchRequest)
	if !ok || err != nil {
		return r.Close(err)
	}
	request.SessionEpoch = finalEpoch
	return withhold(h, r, request, &request.Topics, func(t kmsg.FetchRequestTopic) gate.Refusal {
		return h.judge(t.Topic, t.TopicID, kmsg.ACLOperationRead)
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
