package fencing

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/kafka"
	"penstock/policy/lease/internal/hold"
	"penstock/policy/lease/internal/leasing"
	"penstock/policy/lease/internal/produce"
	"penstock/policy/lease/internal/stamp"
	"penstock/proxy"
)

// Request gets its stamps for a Produce request that the connection's writers do not
// suit as they are. Its methods wait and refuse as those of a leasing.Acquisition do.
type Request struct {
	manager *Manager
	stamps  *Conn
	hold    *hold.Request

	version         int16
	transactionalID string
	idCheck         idCheck
	// counter names the request in the generations that it starts for a plain producer.
	counter uint64

	writes  []*write // in the request's order
	byLease map[*leasing.Write]*write
}

// write adds fencing's part to a write.
type write struct {
	*leasing.Write
	contents stamp.Contents
	history  history
	plan     plan
	freshID  *int64 // a producer id for the partition, if it needs one
}

// Begin returns a Request with no writes.
func (c *Conn) Begin(request *kmsg.ProduceRequest, held *hold.Request) *Request {
	return &Request{
		manager: c.manager, stamps: c, hold: held, version: request.Version, transactionalID: kafka.OrEmpty(request.TransactionID),
		counter: newToken(), byLease: make(map[*leasing.Write]*write),
	}
}

// Add takes the request's next write. It does not keep batch.
func (q *Request) Add(leased *leasing.Write, batch []byte) {
	w := &write{Write: leased}
	if w.Idempotent() {
		w.contents = stamp.Summarize(w.Header, batch)
	}
	q.writes, q.byLease[leased] = append(q.writes, w), w
}

// client is w's stream of sequences.
func (w *write) client() stamp.Client {
	p := w.Attempt.Producer
	return stamp.Client{Principal: p.Principal, ProducerID: w.ProducerID, Epoch: w.Epoch, ClaimTopic: p.ClaimTopic}
}

// Acknowledges reports whether Forward answers for w, which is in its partition already.
func (q *Request) Acknowledges(w *leasing.Write) bool { return q.byLease[w].plan.action == acknowledge }

// Forward stamps an admitted request, and takes out the batches that the proxy acknowledges itself.
func (q *Request) Forward(r *proxy.Request) proxy.Verdict {
	c := q.stamps
	defer c.ClearQueue()
	found := make(map[produce.Address]bool)
	partitions := r.Produce().Partitions
	for i, w := range q.writes {
		if i >= len(partitions) || w.plan.action == changeState {
			return r.Close(errors.New("an admitted write has no stamp"))
		}
		if w.plan.action == useState {
			c.pending = append(c.pending, pendingStamp{q.writerFor(w), partitions[i].Records, w.Header})
		} else if w.plan.action == leaveUnstamped || w.Rule.Fences() {
			c.SetWriter(w.Resource, nil)
		}
		if w.plan.action == acknowledge {
			found[w.Address] = true
		}
	}
	if len(found) == len(q.writes) && len(found) > 0 {
		response := kmsg.NewPtrProduceResponse()
		q.addAcknowledgements(response)
		return r.Answer(response)
	}
	if c.Stamp(r); len(found) == 0 {
		return proxy.Forward
	}
	rest, verdict := produce.Without(r, found)
	if rest == nil {
		return verdict
	}
	r.Replace(rest)
	r.OnReply(proxy.EditReply(q.addAcknowledgements))
	return proxy.Forward
}

func (q *Request) writerFor(w *write) *PartitionWriter {
	p := q.stamps.Writer(w.Resource)
	if p == nil || !w.plan.keeps(p) {
		p = &PartitionWriter{generation: w.plan.state.Generation, key: stamp.Key(w.Resource)}
		q.stamps.SetWriter(w.Resource, p)
	}
	p.position, p.producerID = w.plan.position, w.ProducerID
	p.sequenceRejected, p.sequenceChecked = false, p.sequenceChecked || p.sequenceRejected
	return p
}

func (q *Request) addAcknowledgements(response *kmsg.ProduceResponse) (changed bool) {
	for _, w := range q.writes {
		if w.plan.action == acknowledge {
			result := kmsg.NewProduceResponseTopicPartition()
			result.BaseOffset = w.history.offset
			produce.AddResult(response, w.Address, result)
		}
	}
	return true
}
