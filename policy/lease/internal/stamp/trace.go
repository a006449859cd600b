package stamp

import (
	"hash/crc32"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/wire"
	"penstock/wire/records"
)

const maxReads = 4

// Contents tells a retried batch from a new one that reuses its sequences.
type Contents struct {
	records int32
	codec   kgo.CompressionCodecType
	sum     uint32
}

// Summarize describes a whole batch. It leaves out the header's timestamps, which
// some clients renew at each attempt.
func Summarize(header wire.BatchHeader, batch []byte) Contents {
	return Contents{header.Records, records.Codec(header), crc32.ChecksumIEEE(batch[min(records.HeaderBytes, len(batch)):])}
}

// matches cannot compare the bytes of a batch that the broker compressed anew.
func (c Contents) matches(stored Contents) bool {
	return c.records == stored.records && (c.codec != stored.codec || c.sum == stored.sum)
}

// Finding is what a partition's log shows of a client's batch.
type Finding struct {
	// Landed means that the batch is there, at Offset, and is replicated.
	Landed bool
	Offset int64
	// Follows means that the batch before it is there.
	Follows bool
}

// Read returns a partition's batches from the one that holds an offset, up to the
// high watermark. The last may be cut short. Outside the log it returns nothing.
type Read func(offset int64) ([]byte, error)

// Trace looks for a client's batch in a generation that the broker no longer
// deduplicates. A generation's records lie together, so any one of them gives the
// offset of any other. It may miss a batch, but never finds one that is not there.
func (f Former) Trace(sequence int32, contents Contents, read Read) (Finding, error) {
	var finding Finding
	want, offset := f.distance(sequence), max(f.End-1, 0)
	for range maxReads {
		batches, err := read(offset)
		if err != nil {
			return Finding{}, err
		}
		expected, last := offset, offset
		for h, batch := range records.Batches(batches) {
			if h.ProducerID == f.ProducerID && h.ProducerEpoch == f.Epoch {
				if h.BaseSequence == want && contents.matches(Summarize(h, batch)) {
					return Finding{Landed: true, Offset: h.BaseOffset}, nil
				}
				finding.Follows = finding.Follows || h.BaseSequence+h.LastOffsetDelta+1 == want
				expected = h.BaseOffset + int64(want) - int64(h.BaseSequence)
			}
			last = records.NextOffset(h) - 1
		}
		if expected < 0 || expected >= offset && expected <= last {
			break
		}
		offset = expected
	}
	return finding, nil
}
