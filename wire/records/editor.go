package records

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/wire"
)

const (
	// keptBytes is the largest buffer that an Editor keeps for the next batch.
	keptBytes = 2 << 20
	// maxHeaders bounds what one record may be decoded into. A header can take two bytes.
	maxHeaders = 10_000
)

// Editor steps through the records of a produced batch, and writes the batch again
// with some of them changed. Unlike a Reader it reuses its memory, and refuses a
// batch that has any bytes which it cannot account for.
type Editor struct {
	// Record is the present one. It refers to memory that the next batch reuses.
	Record kgo.Record
	// Index counts the records from 0.
	Index int

	decompressor decompressor
	compressor   Compressor
	plain        bytes.Buffer

	header    []byte
	codec     kgo.CompressionCodecType
	firstTime int64
	count     int
	limit     int
	records   []byte
	// at and end bound the present record.
	at, end     int
	prefixBytes int
	// out has the new records up to copied, once one has been replaced.
	out    []byte
	copied int
	err    error
}

// Open starts on the records of one partition, which must be one batch, as a broker
// demands. Without compression they may take limit bytes, before and after editing.
func (e *Editor) Open(batch []byte, limit int) error {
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
	case !Intact(batch): // a new checksum must not vouch for bytes that were damaged on the way
		return ErrCorrupt
	}
	if e.plain.Cap() > keptBytes {
		e.plain, e.decompressor = bytes.Buffer{}, decompressor{}
	}
	e.header, e.records, e.codec, e.count, e.limit = batch[:HeaderBytes], batch[HeaderBytes:], Codec(header), int(header.Records), limit
	e.firstTime = timestampAt(batch, firstTimestampAt)
	e.Index, e.at, e.end, e.out, e.copied, e.err = -1, 0, 0, nil, 0, nil
	if e.codec != kgo.CodecNone {
		stream, err := e.decompressor.open(e.codec, e.records, limit)
		if err != nil {
			return err
		}
		e.plain.Reset()
		if _, err := e.plain.ReadFrom(io.LimitReader(stream, int64(limit)+1)); err != nil {
			return err
		}
		e.records = e.plain.Bytes()
	}
	if len(e.records) > limit {
		return ErrTooLarge
	}
	return nil
}

// Size is that of the open batch's records, without compression.
func (e *Editor) Size() int { return len(e.records) }

// Next moves to the next record. When it reports false, call Close.
func (e *Editor) Next() bool {
	if e.at = e.end; e.at == len(e.records) || e.err != nil {
		return false
	}
	rest := kbin.Reader{Src: e.records[e.at:]}
	whole := rest.Span(int(rest.Varint()))
	src, record := kbin.Reader{Src: whole}, &e.Record
	p, bodyBytes, count := readRecord(&src, record)
	record.Timestamp, record.Headers = time.UnixMilli(e.firstTime+p.timeDelta), record.Headers[:0]
	e.Index, e.end, e.prefixBytes = e.Index+1, len(e.records)-len(rest.Src), len(whole)-bodyBytes
	if count > maxHeaders {
		e.err = fmt.Errorf("record %d has over %d headers", e.Index, maxHeaders)
		return false
	}
	for i := 0; i < count && src.Ok(); i++ {
		record.Headers = append(record.Headers, readHeader(&src))
	}
	if !rest.Ok() || !src.Ok() || count < 0 || len(src.Src) > 0 {
		e.err = errMalformed
	}
	return e.err == nil
}

// Replace gives the present record another's key, value and headers.
func (e *Editor) Replace(record *kgo.Record) {
	_, width := kbin.Varint(e.records[e.at:])
	out := kbin.AppendVarint(append(e.out, e.records[e.copied:e.at]...), int32(e.prefixBytes+bodySize(record)))
	out = append(out, e.records[e.at+width:][:e.prefixBytes]...)
	e.out, e.copied = AppendBody(out, record), e.end
	if len(e.out)+len(e.records)-e.copied > e.limit {
		e.err = ErrTooLarge
	}
}

// Close gives the new batch, or nil if no record was replaced. Its producer,
// sequence, offsets, timestamps and codec are as they were.
func (e *Editor) Close() ([]byte, error) {
	if e.err == nil && e.Index+1 != e.count {
		e.err = fmt.Errorf("the batch says that it has %d records, and has %d", e.count, e.Index+1)
	}
	if e.err != nil || e.out == nil {
		return nil, e.err
	}
	records, err := e.compressor.compress(e.codec, append(e.out, e.records[e.copied:]...))
	if e.out = nil; err != nil {
		return nil, err
	}
	batch := slices.Concat(e.header, records)
	Seal(batch)
	return batch, nil
}
