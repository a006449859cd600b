package stamp

import (
	"math"

	"penstock/wire"
	"penstock/wire/records"
)

// span is how many records a generation covers. It is half of all sequences, so
// that one from before the base is never taken for one far after it.
const span = 1 << 30

// Client is an idempotent producer's stream of sequences.
type Client struct {
	Principal  string `json:"principal"`
	ProducerID int64  `json:"producer_id"`
	Epoch      int16  `json:"epoch"`
	// ClaimTopic is the claim topic whose sequences these are, if any.
	ClaimTopic string `json:"claim,omitempty"`
}

// Writer is whom a generation is for: an idempotent client on any connection, or
// the one connection that counts for a plain producer.
type Writer struct {
	Client Client `json:"client,omitzero"`
	// Base is the client's sequence that is stamped as zero.
	Base int32 `json:"base,omitempty"`
	// Counter names the request that asked for a counted generation. No other can
	// take it up, since only that request's connection knows the count.
	Counter uint64 `json:"counter,omitempty"`
}

// Generation is one epoch of a partition's producer id.
type Generation struct {
	ProducerID int64 `json:"producer_id"`
	Epoch      int16 `json:"epoch"`
	Writer
}

// Idempotent reports whether the sequences are a client's own, less a base.
func (w Writer) Idempotent() bool { return w.Client.Principal != "" }

// HasWriter reports whether anyone may stamp with the generation.
func (w Writer) HasWriter() bool { return w.Idempotent() || w.Counter != 0 }

func (w Writer) distance(sequence int32) int32 { return (sequence - w.Base) & math.MaxInt32 }

// Covers reports whether a client's batch belongs in the generation.
func (w Writer) Covers(producerID int64, epoch int16, sequence int32) bool {
	return w.Idempotent() && w.Client.ProducerID == producerID && w.Client.Epoch == epoch && sequence >= 0 && w.distance(sequence) < span
}

// Translate gives the stamp for a client's sequence. It is the same on any proxy.
func (g Generation) Translate(sequence int32) records.Stamp {
	return records.Stamp{ProducerID: g.ProducerID, ProducerEpoch: g.Epoch, BaseSequence: g.distance(sequence)}
}

// Count numbers a plain producer's records. It only rises and never wraps, even
// for a batch that lies about its size, so the broker never sees a sequence twice.
type Count int64

// Spent reports that the generation has no sequence left.
func (c Count) Spent() bool { return c >= span }

// Take gives the stamp for the next batch. The count must not be spent.
func (c *Count) Take(g Generation, batch wire.BatchHeader) records.Stamp {
	stamp := records.Stamp{ProducerID: g.ProducerID, ProducerEpoch: g.Epoch, BaseSequence: int32(*c)}
	*c += Count(max(batch.LastOffsetDelta, 0)) + 1
	return stamp
}
