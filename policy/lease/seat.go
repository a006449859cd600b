package lease

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/control"
	"penstock/policy/lease/internal/ledger"
	"penstock/proxy"
)

// seat is a connection's own note of a seat that it has, or has asked for. Only
// the control log says whether it counts.
type seat struct {
	resource ledger.Resource
	key      string
	ticket   *ticket

	// grant is the log position at which this seat started a lease, or zero.
	grant int64
	// proven says that the broker has not turned the seat's writes down. Until
	// then, unanswered counts those whose replies are being watched.
	proven     bool
	unanswered int

	// What the log said at position, for proxy self, and how much of the log had
	// been read when that was last checked.
	self       string
	checked    int64
	position   int64
	listed     bool
	producerID int64
}

// admits reports whether the log lets this seat carry a producer's batch. It
// costs a comparison while the log is unchanged, and a lookup after a change to
// some other lease.
func (s *seat) admits(v view, producerID int64) bool {
	if v.state.Next() != s.checked || v.self != s.self {
		if entry, _ := v.state.Get(s.key); entry.Generation != s.position || v.self != s.self {
			s.reread(v)
		}
		s.self, s.checked = v.self, v.state.Next()
	}
	return s.listed && s.producerID == producerID && s.ticket.use()
}

func (s *seat) reread(v view) {
	record, position, err := v.lease(s.key)
	s.position, s.listed = position, false
	if err == nil && record != nil {
		s.producerID = record.Holder.ID
		s.listed = slices.ContainsFunc(record.Seats, func(listed ledger.Seat) bool {
			return listed.Proxy == v.self && listed.Ticket == s.ticket.id
		})
	}
	if s.listed {
		s.ticket.waiting.Store(false)
	}
}

// seatOn returns the connection's seat on a lease, which may be new.
func (h *handler) seatOn(leased ledger.Resource, p ledger.Producer) *seat {
	s := h.seats[leased]
	if s == nil {
		s = &seat{resource: leased, key: leased.Key(), ticket: h.tickets.issue(ticketUse{leased, p})}
		h.seats[leased] = s
	}
	return s
}

// vacate gives a seat up. If it was its lease's last, the grace begins.
func (h *handler) vacate(s *seat) { h.endSeat(s, proxy.ByClient) }

// endSeat gives the longer grace to what the proxy disconnected. A broker's failure
// often takes a writer down too, and its successor must not wait for that; but a
// claimant's successor can take another partition.
func (h *handler) endSeat(s *seat, by proxy.Party) {
	delete(h.seats, s.resource)
	h.tickets.cancel(s.ticket, by == proxy.ByProxy || by == proxy.ByBroker && s.ticket.producer.Claim != "")
	h.chores.add(s.key)
}

// withdraw gives up seats under which nothing was written. A lease that one of
// them started, and that no other connection can have joined, ends with no grace.
// But one who has waited keeps its place, or its grace if its turn had come.
func (h *handler) withdraw(seats []*seat) {
	v, _ := h.view()
	var edits []edit
	for _, s := range seats {
		record, position, err := v.lease(s.key)
		if err == nil && record != nil && record.Unused(s.grant) && !s.proven && s.unanswered == 0 && !s.ticket.producer.Pools {
			edits = append(edits, ending(s.resource, position, record, (*ledger.Record).End))
		}
	}
	for len(edits) > 0 {
		command, count := pack(edits)
		packed := edits[:count]
		h.log.Submit(command, func(result control.Result, err error) {
			if err == nil && result.Won {
				h.report.withdrawn(packed)
			}
		})
		edits = edits[count:]
	}
	for _, s := range seats {
		if h.seats[s.resource] == s && !s.ticket.waiting.Load() {
			h.vacate(s)
		}
	}
}

// watch withdraws the seats of those writes that the broker turns down.
func (h *handler) watch(r *proxy.Request, writes map[replyKey]*seat) {
	for _, s := range writes {
		s.unanswered++
	}
	r.OnReply(func(reply *proxy.Reply) proxy.Verdict {
		rejected := rejections(reply)
		var unused []*seat
		for key, s := range writes {
			s.unanswered--
			if s.proven = s.proven || !rejected[key]; !s.proven && s.unanswered == 0 {
				unused = append(unused, s)
			}
		}
		h.withdraw(unused)
		return proxy.Forward
	})
}

func rejections(reply *proxy.Reply) map[replyKey]bool {
	decoded, _ := reply.Decode()
	response, ok := decoded.(*kmsg.ProduceResponse)
	if !ok {
		return nil
	}
	rejected := make(map[replyKey]bool)
	for _, topic := range response.Topics {
		for _, partition := range topic.Partitions {
			rejected[replyKey{topic.Topic, topic.TopicID, partition.Partition}] = isRejection(partition.ErrorCode)
		}
	}
	return rejected
}

// isRejection reports whether code ends a write's chances on this connection.
// After other errors the write may have landed, or the client will retry here.
func isRejection(code int16) bool {
	switch code {
	case 0, kerr.DuplicateSequenceNumber.Code, kerr.UnknownServerError.Code:
		return false
	case kerr.NotLeaderForPartition.Code, kerr.UnknownTopicOrPartition.Code, kerr.UnknownTopicID.Code, kerr.CorruptMessage.Code:
		return true
	}
	return !kerr.IsRetriable(kerr.ErrorForCode(code))
}
