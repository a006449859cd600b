package lease

import (
	"errors"
	"math/rand/v2"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/policy/lease/internal/ledger"
	"penstock/policy/lease/internal/stamp"
	"penstock/proxy"
	"penstock/wire"
)

// pen is how one connection writes to one fenced partition. It is replaced only
// while no reply is due, so a reply always concerns the present pen.
type pen struct {
	// A transactional producer's pen has no writer, and stamps nothing.
	stamp.Generation
	count      stamp.Count
	producerID int64 // the client's

	key               string
	position, checked int64

	// spent says that the broker will take nothing more in this generation, and
	// burnt that it has turned down the epoch itself.
	spent, burnt bool
	// doubted says that the broker found a sequence out of order. That is looked
	// into once. After that it is excused, and goes to the client as its own error.
	doubted, excused bool
}

// current reports whether the partition's record is still the one that the pen
// was made from. A stale pen is safe, but would cost its client a retry.
func (p *pen) current(v view) bool {
	if next := v.state.Next(); next != p.checked {
		if entry, _ := v.state.Get(p.key); entry.Generation != p.position {
			return false
		}
		p.checked = next
	}
	return true
}

// suits reports whether the pen can write a batch. Where nothing is fenced any
// more, only an idempotent stream goes on, for the sake of its retries.
func (p *pen) suits(batch wire.BatchHeader, fenced bool) bool {
	switch {
	case p.spent || p.doubted && fenced || batch.Magic != 2:
		return false
	case p.Idempotent():
		return !batch.Transactional() && p.Covers(batch.ProducerID, batch.ProducerEpoch, batch.BaseSequence)
	case p.HasWriter():
		return fenced && batch.ProducerID < 0 && !p.count.Spent()
	}
	return fenced && batch.Transactional() && batch.ProducerID == p.producerID
}

// stroke is a batch that is to be stamped once its whole request has passed.
type stroke struct {
	pen     *pen
	records []byte
	header  wire.BatchHeader
}

// pens is one connection's side of fencing.
type pens struct {
	open    map[ledger.Resource]*pen
	strokes []stroke
	// connection names this connection in transactional producers' records.
	connection uint64
	// unanswered counts the requests that were written with a pen.
	unanswered int
	onReply    func(*proxy.Reply) proxy.Verdict
	// examined has the position of each record that was looked at for a stream to resume.
	examined map[ledger.Resource]int64
	scratch  []byte
}

func newPens() pens { return pens{open: make(map[ledger.Resource]*pen), connection: newToken()} }

// newToken returns a number that is not zero, and that no other proxy will draw.
func newToken() uint64 { return rand.Uint64() | 1 } // unique, not secret

// canStamp notes the stroke for a batch in the steady state. It reports false if
// the batch needs an admission.
func (h *handler) canStamp(s stroke, fenced bool) bool {
	if s.pen == nil {
		return !fenced
	}
	if s.pen.doubted || !s.pen.suits(s.header, fenced) || fenced && !s.pen.current(view{state: h.log.State()}) {
		return false
	}
	h.pens.strokes = append(h.pens.strokes, s)
	return true
}

func (r *Rule) fences() bool { return r != nil && !r.shared() && r.fencing() }

// dropStrokes lets go of the request's memory.
func (h *handler) dropStrokes() {
	clear(h.pens.strokes)
	h.pens.strokes = h.pens.strokes[:0]
}

// stamp makes the noted strokes in a request that is about to be forwarded.
func (h *handler) stamp(r *proxy.Request) {
	for _, s := range h.pens.strokes {
		if s.pen.Idempotent() {
			h.stamper.Stamp(s.records, s.pen.Translate(s.header.BaseSequence))
		} else if s.pen.HasWriter() {
			h.stamper.Stamp(s.records, s.pen.count.Take(s.pen.Generation, s.header))
		}
	}
	if len(h.pens.strokes) == 0 || !r.ExpectsReply() {
		return
	}
	if h.pens.onReply == nil {
		h.pens.onReply = h.readReply
	}
	h.pens.unanswered++
	r.OnReply(h.pens.onReply)
}

// readReply keeps from the client the errors that only a stamp caused. They
// would have it give up, or reset sequences that are not at fault.
func (h *handler) readReply(reply *proxy.Reply) proxy.Verdict {
	if h.pens.unanswered--; h.pens.unanswered == 0 && h.pending != nil {
		h.conn.Resume(nil)
	}
	if wire.ProduceSucceeded(reply.Body(), reply.Version()) {
		return proxy.Forward
	}
	decoded, err := reply.Decode()
	response, ok := decoded.(*kmsg.ProduceResponse)
	if !ok {
		return reply.Close(errors.Join(errors.New("malformed Produce reply"), err))
	}
	for _, topic := range response.Topics {
		if reply.Version() >= firstVersionWithTopicIDs {
			topic.Topic, _ = h.cluster.TopicName(topic.TopicID)
		}
		for i := range topic.Partitions {
			result := &topic.Partitions[i]
			resource := ledger.Resource{Topic: topic.Topic, Partition: result.Partition}
			if p := h.pens.open[resource]; p != nil && p.blame(result.ErrorCode) {
				h.fencing.bounced(resource, p.Generation, result.ErrorCode)
				result.ErrorCode = kerr.NotEnoughReplicas.Code
				result.ErrorMessage = new("the broker did not take Penstock's stamp, and wrote nothing; retry")
			}
		}
	}
	reply.Replace(response)
	return proxy.Forward
}

// blame notes a batch's result, and reports whether the stamp is its cause.
func (p *pen) blame(code int16) bool {
	if code == 0 || !p.HasWriter() {
		return false
	}
	// After any error a count no longer says where the broker stands.
	p.spent = p.spent || !p.Idempotent()
	switch code {
	case kerr.InvalidProducerEpoch.Code, kerr.ProducerFenced.Code, kerr.UnknownProducerID.Code:
		p.spent, p.burnt = true, true
		return true
	case kerr.OutOfOrderSequenceNumber.Code:
		p.doubted = !p.excused
		return p.doubted
	}
	return false
}
