package admission

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/policy/lease/internal/pool"
	"penstock/policy/lease/internal/stored"
	"penstock/proxy"
	"penstock/wire"
)

// JoinPool does nothing for a connection that is not a pool's, or has joined.
func (h *Handler) JoinPool(r *proxy.Request) {
	if h.Pool == nil && pool.Recognises(h.conn, r) {
		h.Pool = h.interceptor.pools.Join(h.conn, h.Leases.Identify(string(r.ClientID()), stored.NoID), h.stamps)
		h.Leases.PoolWritesElsewhere, h.delivery = h.Pool.WritesElsewhere, h.NewDelivery(sendWithAcks)
	}
}

// decideInTurn decides a request of a pool's connection.
func (h *Handler) decideInTurn(r *proxy.Request) proxy.Verdict {
	partition, asked := h.Pool.Partition()
	switch {
	case h.Pool.Forwarded:
		return proxy.Park
	case h.delivery.phase != idle:
		return h.deliver(r, partition)
	case !asked:
		var needsTurn bool
		if partition, needsTurn = h.stampedPartition(r); !needsTurn || h.pending != nil {
			return h.decide(r)
		}
		if !r.ExpectsReply() && !r.Complete() {
			return proxy.NeedWhole
		}
		h.Pool.AskTurn(partition)
	}
	if !h.Pool.TakeTurn() {
		return proxy.Park
	}
	// This comes first, so that it sees the reply after the PartitionWriter has.
	r.OnReply(func(*proxy.Reply) proxy.Verdict {
		h.Pool.EndTurn(true)
		h.conn.Resume(nil)
		return proxy.Forward
	})
	verdict := h.decide(r)
	switch {
	case verdict == proxy.Park || verdict == proxy.NeedWhole:
	case verdict != proxy.Forward:
		h.Pool.EndTurn(true)
	case r.ExpectsReply() || h.Leases.Claimed[partition] != "": // a claimed write has a Delivery further on
		h.Pool.Forwarded = true
	default:
		return h.deliver(r, partition)
	}
	return verdict
}

// stampedPartition returns the partition of a request that has only one, if a plain producer's batch is stamped there.
func (h *Handler) stampedPartition(r *proxy.Request) (partition stored.Resource, stamped bool) {
	scanned := r.Produce()
	if len(scanned.Partitions) == 0 {
		return partition, false
	}
	first := &scanned.Partitions[0]
	partition = stored.Resource{Topic: first.Topic, Partition: first.Partition}
	if h.Leases.Claimed[partition] == "" {
		h.Pool.NoteWriteElsewhere()
	}
	batch, err := wire.ParseBatchHeader(first.Records)
	alone := len(scanned.Partitions) == 1 && scanned.Err == nil
	return partition, alone && err == nil && batch.ProducerID < 0 && h.enforcedRule(first.Topic).Fences()
}

// deliver waits for a pool's write with acks=0. The pool's next batch may come on another
// connection, or through another proxy, and get to the broker first. That would turn this one's stamp down.
func (h *Handler) deliver(r *proxy.Request, partition stored.Resource) proxy.Verdict {
	verdict, done := h.delivery.Advance(r, partition, true)
	if verdict != proxy.Park {
		h.Pool.EndTurn(true)
	}
	switch {
	case !done:
		return verdict
	case h.delivery.code != 0:
		return r.Answer(kmsg.NewPtrProduceResponse()) // which closes the connection, as a broker would
	}
	return r.Drop()
}

// sendWithAcks writes a request on the client's own connection, with acks=1.
func sendWithAcks(r *proxy.Request, done func(code int16)) proxy.Verdict {
	request, verdict := proxy.DecodeRequest[*kmsg.ProduceRequest](r)
	if request == nil {
		return verdict
	}
	request.Acks = 1
	r.Ask(request, func(response kmsg.Response) {
		code := kerr.UnknownServerError.Code
		if reply := response.(*kmsg.ProduceResponse); len(reply.Topics) > 0 && len(reply.Topics[0].Partitions) > 0 {
			code = reply.Topics[0].Partitions[0].ErrorCode
		}
		done(code)
	})
	return proxy.Park
}
