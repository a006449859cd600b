// Package batch reads the records of a produced batch, and writes the batch again
// with some of them changed. A Reader belongs to one goroutine at a time.
package batch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/krecord"
	"penstock/wire"
)

const (
	firstTimestampAt = 27
	headerBytes      = 61
	codecBits        = 7
	// keptBytes is the largest buffer that a Reader keeps for the next batch.
	keptBytes = 2 << 20
	// maxHeaders bounds what one record may be decoded into. A header can take two bytes.
	maxHeaders = 10_000
)

// ErrCorrupt means that a batch does not match its checksum. A client sends such a batch again.
var ErrCorrupt = errors.New("the batch does not match its checksum")

var errMalformed = errors.New("a record is malformed")

// Reader steps through one batch at a time.
type Reader struct {
	// Record is the present one. It refers to memory that the next batch reuses.
	Record kgo.Record
	// Index counts the records from 0.
	Index int

	codecs
	header  []byte
	codec   kgo.CompressionCodecType
	count   int
	limit   int
	records []byte
	// at and end bound the present record, whose fixed fields are in lead.
	at, end int
	lead    []byte
	// out has the new records up to copied, once one has been replaced.
	out    []byte
	copied int
	err    error
}

// Open starts on the records of one partition, which must be one batch, as a broker demands.
func (r *Reader) Open(batch []byte, limit int) error {
	header, err := wire.ParseBatchHeader(batch)
	switch {
	case err != nil:
		return err
	case header.Magic != 2:
		return errors.New("the records have a format from before Kafka 0.11")
	case header.Size != len(batch):
		return errors.New("the records are not exactly one batch")
	case header.Control():
		return errors.New("clients do not write control batches")
	}
	if r.plain.Cap() > keptBytes {
		r.codecs = codecs{compressors: r.compressors}
	}
	r.header, r.codec, r.count, r.limit = batch[:headerBytes], kgo.CompressionCodecType(header.Attributes&codecBits), int(header.Records), limit
	r.Index, r.at, r.end, r.out, r.copied, r.err = -1, 0, 0, nil, 0, nil
	// A new checksum must not vouch for bytes that were damaged on the way.
	if !krecord.Intact(batch) {
		return ErrCorrupt
	}
	r.records, err = r.decompress(r.codec, batch[headerBytes:], limit)
	return err
}

// Size is that of the open batch's records, without compression.
func (r *Reader) Size() int { return len(r.records) }

// Next moves to the next record. When it reports false, call Close.
func (r *Reader) Next() bool {
	if r.at = r.end; r.at == len(r.records) || r.err != nil {
		return false
	}
	rest := kbin.Reader{Src: r.records[r.at:]}
	whole := rest.Span(int(rest.Varint()))
	body := kbin.Reader{Src: whole}
	body.Int8()
	delta := body.Varlong()
	body.Varint()
	r.Index, r.end, r.lead = r.Index+1, len(r.records)-len(rest.Src), whole[:len(whole)-len(body.Src)]
	record := &r.Record
	record.Timestamp = time.UnixMilli(int64(binary.BigEndian.Uint64(r.header[firstTimestampAt:])) + delta)
	record.Key, record.Value, record.Headers = body.VarintBytes(), body.VarintBytes(), record.Headers[:0]
	count := body.Varint()
	if count > maxHeaders {
		r.err = fmt.Errorf("record %d has over %d headers", r.Index, maxHeaders)
		return false
	}
	for i := int32(0); i < count && body.Ok(); i++ {
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: body.UnsafeVarintString(), Value: body.VarintBytes()})
	}
	if !rest.Ok() || !body.Ok() || count < 0 || len(body.Src) > 0 {
		r.err = errMalformed
	}
	return r.err == nil
}

// Replace gives the present record another's key, value and headers.
func (r *Reader) Replace(record *kgo.Record) {
	body := kbin.AppendVarintBytes(kbin.AppendVarintBytes(slices.Clone(r.lead), record.Key), record.Value)
	body = kbin.AppendVarint(body, int32(len(record.Headers)))
	for _, header := range record.Headers {
		body = kbin.AppendVarintBytes(kbin.AppendVarintString(body, header.Key), header.Value)
	}
	r.out, r.copied = kbin.AppendVarintBytes(append(r.out, r.records[r.copied:r.at]...), body), r.end
	if len(r.out)+len(r.records)-r.copied > r.limit {
		r.err = ErrTooLarge
	}
}

// Close gives the new batch, or nil if no record was replaced. Its producer,
// sequence, offsets, timestamps and codec are as they were.
func (r *Reader) Close() ([]byte, error) {
	if r.err == nil && r.Index+1 != r.count {
		r.err = fmt.Errorf("the batch says that it has %d records, and has %d", r.count, r.Index+1)
	}
	if r.err != nil || r.out == nil {
		return nil, r.err
	}
	records, err := r.compress(r.codec, append(r.out, r.records[r.copied:]...))
	if r.out = nil; err != nil {
		return nil, err
	}
	batch := slices.Concat(r.header, records)
	krecord.Seal(batch)
	return batch, nil
}
