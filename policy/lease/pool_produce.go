package lease

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/krecord"
	"penstock/policy/lease/internal/ledger"
	"penstock/proxy"
	"penstock/wire"
)

// maxBlindAttempts bounds the tries at a write whose stamp keeps being overtaken.
const maxBlindAttempts = 32

// blindWrite is a pool's write with acks=0. The proxy sends it with acks=1 and waits, since
// the pool's next batch may come on another connection, or through another proxy, and get
// to the broker first. That would turn this one's stamp down, and nobody would repeat it.
type blindWrite struct {
	attempts int
	sent     bool
	reply    *kmsg.ProduceResponse
}

// decideInTurn decides a request of a pool's connection.
func (h *handler) decideInTurn(r *proxy.Request) proxy.Verdict {
	m := h.member
	switch {
	case m.forwarded || m.blind.sent:
		return proxy.Park
	case m.blind.reply != nil:
		if verdict, decided := h.concludeBlindWrite(r); decided {
			return verdict
		}
	case m.turn == nil:
		partition, needsTurn := h.stampedPartition(r)
		if !needsTurn || h.pending != nil {
			return h.decideProduce(r)
		}
		if !r.ExpectsReply() && !r.Complete() {
			return proxy.NeedWhole
		}
		m.askTurn(partition)
	}
	if !h.takeTurn() {
		return proxy.Park
	}
	// This comes first, so that it sees the reply after the pen has.
	r.OnReply(func(*proxy.Reply) proxy.Verdict {
		h.endTurn(true)
		h.conn.Resume(nil)
		return proxy.Forward
	})
	verdict := h.decideProduce(r)
	switch {
	case verdict == proxy.Park || verdict == proxy.NeedWhole:
	case verdict != proxy.Forward:
		h.endTurn(true)
	case r.ExpectsReply() || h.claimed[m.partition] != "": // the courier waits for a claimed write itself
		m.forwarded = true
	default:
		return h.sendBlindWrite(r)
	}
	return verdict
}

// stampedPartition returns the partition of a request that has only one, if a plain producer's pool writes there with a pen.
func (h *handler) stampedPartition(r *proxy.Request) (partition ledger.Resource, stamped bool) {
	scan := wire.ScanProduce(r.Body(), r.Version())
	if !scan.Next() {
		return partition, false
	}
	partition = ledger.Resource{Topic: string(scan.Topic), Partition: scan.Partition}
	if h.claimed[partition] == "" {
		h.member.noteWriteElsewhere()
	}
	batch, err := wire.ParseBatchHeader(scan.Records)
	alone := !scan.Next() && scan.Err() == nil
	return partition, alone && err == nil && batch.ProducerID < 0 && h.rules.Load().find(partition.Topic).fences()
}

func (h *handler) sendBlindWrite(r *proxy.Request) proxy.Verdict {
	request, err := decodeAs[*kmsg.ProduceRequest](r)
	if err != nil {
		return r.Close(err)
	}
	h.unstamp(r)
	blind := &h.member.blind
	request.Acks, blind.sent = 1, true
	blind.attempts++
	r.Ask(request, func(response kmsg.Response) {
		blind.sent, blind.reply = false, response.(*kmsg.ProduceResponse) // the reply to a Produce
	})
	return proxy.Park
}

// unstamp leaves a plain producer's one batch as the client sent it, to be judged again.
func (h *handler) unstamp(r *proxy.Request) {
	if scan := wire.ScanProduce(r.Body(), r.Version()); scan.Next() {
		h.stamper.Stamp(scan.Records, krecord.Stamp{ProducerID: ledger.NoID, ProducerEpoch: -1, BaseSequence: -1})
	}
}

// stampFailed notes the result of a write with acks=0, and reports whether its stamp was turned down.
func (h *handler) stampFailed(partition ledger.Resource, code int16) bool {
	p := h.pens.open[partition]
	if p == nil || !p.blame(code) {
		return false
	}
	h.fencing.bounced(partition, p.Generation, code)
	return true
}

// concludeBlindWrite does not decide a write that is to be tried again.
func (h *handler) concludeBlindWrite(r *proxy.Request) (verdict proxy.Verdict, decided bool) {
	m := h.member
	reply, code := m.blind.reply, kerr.UnknownServerError.Code
	if m.blind.reply = nil; len(reply.Topics) > 0 && len(reply.Topics[0].Partitions) > 0 {
		code = reply.Topics[0].Partitions[0].ErrorCode
	}
	if h.stampFailed(m.partition, code) && m.blind.attempts < maxBlindAttempts {
		return verdict, false
	}
	m.blind.attempts = 0
	if h.endTurn(true); code != 0 {
		return r.Answer(reply), true
	}
	return r.Drop(), true
}
