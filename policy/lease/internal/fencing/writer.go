package fencing

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/internal/control"
	"penstock/policy/lease/internal/stamp"
	"penstock/wire"
)

// PartitionWriter is how one connection writes to one fenced partition. It is replaced
// only while no reply is due, so a reply always concerns the present one.
type PartitionWriter struct {
	// A transactional producer's generation has no writer, and nothing is stamped.
	generation stamp.Generation
	count      stamp.Count
	producerID int64 // the client's

	key               string
	position, checked int64

	// spent says that the broker will take nothing more in this generation, and
	// epochRejected that it has turned down the epoch itself.
	spent, epochRejected bool
	// sequenceRejected says that the broker found a sequence out of order. That is looked
	// into once. After that it is sequenceChecked, and goes to the client as its own error.
	sequenceRejected, sequenceChecked bool
}

// current reports whether the partition's state is still the one that the writer
// was made from. A stale writer is safe, but would cost its client a retry.
func (p *PartitionWriter) current(log *control.State) bool {
	if next := log.Next(); next != p.checked {
		if entry, _ := log.Get(p.key); entry.Generation != p.position {
			return false
		}
		p.checked = next
	}
	return true
}

// suits reports whether the writer can stamp a batch. Where nothing is fenced any
// more, only an idempotent stream goes on, for the sake of its retries.
func (p *PartitionWriter) suits(batch *wire.BatchHeader, fenced bool) bool {
	switch {
	case p.spent || p.sequenceRejected && fenced || batch.Magic != 2:
		return false
	case p.generation.Idempotent():
		return !batch.Transactional() && p.generation.Covers(batch.ProducerID, batch.ProducerEpoch, batch.BaseSequence)
	case p.generation.HasWriter():
		return fenced && batch.ProducerID < 0 && !p.count.Spent()
	}
	return fenced && batch.Transactional() && batch.ProducerID == p.producerID
}

// noteResult takes a batch's error code, and reports whether the stamp is its cause.
func (p *PartitionWriter) noteResult(code int16) bool {
	if code == 0 || !p.generation.HasWriter() {
		return false
	}
	// After any error a count no longer says where the broker stands.
	p.spent = p.spent || !p.generation.Idempotent()
	switch code {
	case kerr.InvalidProducerEpoch.Code, kerr.ProducerFenced.Code, kerr.UnknownProducerID.Code:
		p.spent, p.epochRejected = true, true
		return true
	case kerr.OutOfOrderSequenceNumber.Code:
		p.sequenceRejected = !p.sequenceChecked
		return p.sequenceRejected
	}
	return false
}
