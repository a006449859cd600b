package records

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/wire"
)

// overhead is the memory that a decoded record takes beside its bytes, and headerOverhead a header's.
const overhead, headerOverhead = 200, 40

// Weight is the memory that a decoded record takes.
func Weight(record *kgo.Record) int { return Size(record, headerOverhead) + overhead }

// Reader gives the records of one partition of a Fetch reply, a piece at a time.
// It leaves out those of aborted transactions, and keeps transaction markers. It
// decompresses as a stream, so a batch may be far larger than the memory that reading it takes.
type Reader struct {
	Topic     string
	Partition int32
	// Next is the offset to read. It passes offsets that hold no record, too.
	Next int64
	// Batches may end in the middle of one, as a reply may.
	Batches []byte
	Aborted []Aborted
	// MaxRecord is the most that one record may weigh.
	MaxRecord int
	// Hide names a header that is dropped where it is a record's last.
	Hide string

	aborts AbortTracker
	open   batch
	// lends is set during Each, and room is where that decompresses.
	lends bool
	room  []byte
}

// batch is the one that is being read. left is 0 if there is none.
type batch struct {
	wire.BatchHeader
	template  kgo.Record
	firstTime int64
	left      int32
	// unread is decompressed. stream has the rest, unless it is nil.
	unread     []byte
	stream     *stream
	compressed []byte
	// passed counts the decompressed bytes before unread.
	passed int64
}

// Done reports whether Read has given everything.
func (r *Reader) Done() bool { return r.open.left == 0 && len(r.Batches) == 0 }

// Read gives records until they weigh limit or more. They stay good for ever.
func (r *Reader) Read(limit int) (found []*kgo.Record, weight int, err error) {
	var slab []kgo.Record
	var headers []kgo.RecordHeader
	for !r.Done() && (weight < limit || len(found) == 0) {
		if r.open.left == 0 {
			legacy, err := r.openBatch()
			if err != nil {
				return nil, 0, r.explain(err)
			}
			for _, record := range legacy {
				found, weight = append(found, record), weight+Weight(record)
			}
			continue
		}
		if len(slab) == 0 {
			slab = make([]kgo.Record, min(int(r.open.left), (limit-weight)/overhead+1, 512))
			found = slices.Grow(found, len(slab))
		}
		record := &slab[0]
		if err := r.decode(record, &headers); err != nil {
			return nil, 0, r.explain(err)
		}
		if record.Offset >= r.Next {
			found, weight, slab, r.Next = append(found, record), weight+Weight(record), slab[1:], record.Offset+1
		}
		r.countRecord()
	}
	return found, weight, nil
}

// Each is Read for a caller that keeps no record, and so uses the same memory for all. It ends when visit
// gives false or there is an error, and then the Reader can be given other Batches.
func (r *Reader) Each(visit func(*kgo.Record) (goOn bool)) error {
	r.lends = true
	defer func() {
		r.Suspend()
		if r.open, r.lends = (batch{}), false; cap(r.room) > keptBytes {
			r.room = nil
		}
	}()
	var record kgo.Record
	var headers []kgo.RecordHeader
	for !r.Done() {
		if r.open.left == 0 {
			legacy, err := r.openBatch()
			if err != nil {
				return r.explain(err)
			}
			for _, record := range legacy {
				if r.Next = record.Offset + 1; !visit(record) {
					return nil
				}
			}
			continue
		}
		spare := headers
		if err := r.decode(&record, &spare); err != nil {
			return r.explain(err)
		} else if len(record.Headers) > len(headers) {
			headers = record.Headers
		}
		if record.Offset >= r.Next {
			if r.Next = record.Offset + 1; !visit(&record) {
				return nil
			}
		}
		r.countRecord()
	}
	return nil
}

func (r *Reader) countRecord() {
	if r.open.left--; r.open.left == 0 {
		r.Suspend()
		r.pass(r.open.BatchHeader)
		r.open = batch{}
	}
}

func (r *Reader) explain(err error) error {
	return fmt.Errorf("partition %d of topic %s, at offset %d: %w", r.Partition, r.Topic, r.Next, err)
}

func (r *Reader) pass(header wire.BatchHeader) { r.Next = max(r.Next, NextOffset(header)) }

// Decompressing reports whether the Reader holds a decompressor.
func (r *Reader) Decompressing() bool { return r.open.stream != nil }

// Suspend gives the decompressor back. A later Read starts its batch again, and skips what it has given.
func (r *Reader) Suspend() {
	if r.open.stream != nil {
		streams.Put(r.open.stream)
		r.open.stream, r.open.unread = nil, nil
	}
}

// openBatch takes the next batch. It gives the records of a format from before Kafka 0.11 at once.
func (r *Reader) openBatch() (legacy []*kgo.Record, _ error) {
	header, err := wire.ParseBatchHeader(r.Batches)
	if errors.Is(err, wire.ErrShort) || err == nil && header.Size > len(r.Batches) {
		r.Batches = nil
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	whole := r.Batches[:header.Size:header.Size]
	r.Batches = r.Batches[header.Size:]
	if header.Magic < 2 {
		options := kgo.ProcessFetchPartitionOpts{Offset: r.Next, Topic: r.Topic, Partition: r.Partition}
		found, _ := kgo.ProcessFetchPartition(options, &kmsg.FetchResponseTopicPartition{RecordBatches: whole}, kgo.DefaultDecompressor(), nil)
		r.pass(header)
		return found.Records, found.Err
	}
	if r.Aborted != nil {
		r.aborts.Pending, r.Aborted = r.Aborted, nil
	}
	if r.aborts.IsAborted(header) || header.Records <= 0 || NextOffset(header) <= r.Next {
		r.pass(header)
		return nil, nil
	}
	if !Intact(whole) {
		return nil, ErrCorrupt
	}
	codec := Codec(header)
	attributes := kgo.RecordAttrsOpts{Codec: codec, Transactional: header.Transactional(), Control: header.Control()}
	r.open = batch{BatchHeader: header, left: header.Records, firstTime: timestampAt(whole, firstTimestampAt)}
	if header.Attributes&AppendTimeBit != 0 {
		attributes.TimestampType = 1
	}
	r.open.template = kgo.Record{
		Topic: r.Topic, Partition: r.Partition, Attrs: kgo.NewRecordAttrs(attributes), ProducerID: header.ProducerID, ProducerEpoch: header.ProducerEpoch,
		LeaderEpoch: LeaderEpoch(whole), Timestamp: time.UnixMilli(timestampAt(whole, maxTimestampAt)),
	}
	if codec == kgo.CodecNone {
		r.open.unread = whole[HeaderBytes:]
	} else {
		r.open.compressed = whole[HeaderBytes:]
	}
	return nil, nil
}

// decode reads one record. Its headers are cut from spare.
func (r *Reader) decode(record *kgo.Record, spare *[]kgo.RecordHeader) error {
	b := &r.open
	length, width := kbin.Varint(b.unread)
	if width <= 0 {
		if err := r.fill(binary.MaxVarintLen32); err != nil {
			return err
		}
		length, width = kbin.Varint(b.unread)
	}
	if width <= 0 || length < 0 {
		return errMalformed
	} else if int(length) > r.MaxRecord {
		return fmt.Errorf("%w: one has %d bytes", ErrTooLarge, length)
	}
	end := width + int(length)
	if len(b.unread) < end {
		if err := r.fill(end); err != nil || len(b.unread) < end {
			return cmp.Or(err, errMalformed)
		}
	}
	src := kbin.Reader{Src: b.unread[width:end]}
	b.unread, b.passed = b.unread[end:], b.passed+int64(end)
	if record.Headers = nil; !r.lends || b.left == b.Records { // a record that is used again has all the rest
		*record = b.template
	}
	p, _, count := readRecord(&src, record)
	if record.Offset = b.BaseOffset + int64(p.offsetDelta); b.Attributes&AppendTimeBit == 0 {
		record.Timestamp = time.UnixMilli(b.firstTime + p.timeDelta)
	}
	switch {
	case !src.Ok() || count < 0 || count > len(src.Src)/2:
		return errMalformed
	case count == 0:
		return nil
	case count*headerOverhead > r.MaxRecord:
		return fmt.Errorf("%w: one has %d headers", ErrTooLarge, count)
	}
	if len(*spare) < count {
		*spare = make([]kgo.RecordHeader, max(count, min(count*int(min(b.left, 256)), 256)))
	}
	record.Headers, *spare = (*spare)[:count:count], (*spare)[count:]
	for i := range record.Headers {
		record.Headers[i] = readHeader(&src)
	}
	if r.Hide != "" && record.Headers[count-1].Key == r.Hide {
		record.Headers = record.Headers[: count-1 : count-1]
	}
	if !src.Ok() {
		return errMalformed
	}
	return nil
}

// fill decompresses until so many bytes are unread, or the batch has no more.
func (r *Reader) fill(wanted int) (err error) {
	b := &r.open
	if b.compressed == nil {
		return nil
	}
	if b.stream == nil {
		b.stream = streams.Get().(*stream)
		if b.stream.reader, err = b.stream.open(Codec(b.BatchHeader), b.compressed, r.MaxRecord); err == nil {
			_, err = io.CopyN(io.Discard, b.stream.reader, b.passed)
		}
		if err != nil {
			return err
		}
	}
	var ended bool
	if r.lends {
		r.room, ended, err = b.stream.refill(r.room, b.unread, wanted)
		b.unread = r.room
	} else {
		b.unread, ended, err = b.stream.extend(b.unread, wanted)
	}
	if ended {
		streams.Put(b.stream)
		b.stream, b.compressed = nil, nil
	}
	return err
}
