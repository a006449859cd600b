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

	"penstock/internal/krecord"
	"penstock/wire"
)

const (
	// Overhead is the memory that a decoded record takes beside its bytes, and headerOverhead a header's.
	Overhead, headerOverhead = 200, 40

	leaderEpochAt, firstTimestampAt, maxTimestampAt = 12, 27, 35
	codecBits, appendTimeBit                        = 7, 8
)

var errMalformed = errors.New("a record is malformed")

// Weight is the memory that a decoded record takes.
func Weight(record *kgo.Record) int { return krecord.Size(record, headerOverhead) + Overhead }

// Aborted is an entry of a Fetch reply's list of aborted transactions.
type Aborted = kmsg.FetchResponseTopicPartitionAbortedTransaction

// Reader gives the records of one partition of a Fetch reply, a piece at a time.
// It leaves out those of aborted transactions, and keeps transaction markers.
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

	// aborting has the producers whose aborted transactions have begun.
	aborting map[int64]bool
	open     batch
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

// End gives the offset after the last whole batch, or -1 if there is none.
func End(batches []byte) (end int64) {
	for end = -1; ; {
		header, err := wire.ParseBatchHeader(batches)
		if err != nil || header.Size > len(batches) {
			return end
		}
		end, batches = header.BaseOffset+int64(header.LastOffsetDelta)+1, batches[header.Size:]
	}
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
			slab = make([]kgo.Record, min(int(r.open.left), (limit-weight)/Overhead+1, 512))
			found = slices.Grow(found, len(slab))
		}
		record := &slab[0]
		if err := r.decode(record, &headers); err != nil {
			return nil, 0, r.explain(err)
		}
		if record.Offset >= r.Next {
			found, weight, slab, r.Next = append(found, record), weight+Weight(record), slab[1:], record.Offset+1
		}
		if r.open.left--; r.open.left == 0 {
			r.Suspend()
			r.pass(r.open.BatchHeader)
			r.open = batch{}
		}
	}
	return found, weight, nil
}

func (r *Reader) explain(err error) error {
	return fmt.Errorf("partition %d of topic %s, at offset %d: %w", r.Partition, r.Topic, r.Next, err)
}

// pass moves on to a batch's end, whose last records compaction may have removed.
func (r *Reader) pass(header wire.BatchHeader) {
	r.Next = max(r.Next, header.BaseOffset+int64(header.LastOffsetDelta)+1)
}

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
	if r.isAborted(header) || header.Records <= 0 || header.BaseOffset+int64(header.LastOffsetDelta) < r.Next {
		r.pass(header)
		return nil, nil
	}
	if !krecord.Intact(whole) {
		return nil, errors.New("a batch does not match its checksum")
	}
	be, codec := binary.BigEndian, kgo.CompressionCodecType(header.Attributes&codecBits)
	attributes := kgo.RecordAttrsOpts{Codec: codec, Transactional: header.Transactional(), Control: header.Control()}
	r.open = batch{BatchHeader: header, left: header.Records, firstTime: int64(be.Uint64(whole[firstTimestampAt:]))}
	if header.Attributes&appendTimeBit != 0 {
		attributes.TimestampType = 1
	}
	r.open.template = kgo.Record{
		Topic: r.Topic, Partition: r.Partition, Attrs: kgo.NewRecordAttrs(attributes), ProducerID: header.ProducerID, ProducerEpoch: header.ProducerEpoch,
		LeaderEpoch: int32(be.Uint32(whole[leaderEpochAt:])), Timestamp: time.UnixMilli(int64(be.Uint64(whole[maxTimestampAt:]))),
	}
	if codec == kgo.CodecNone {
		r.open.unread = whole[headerBytes:]
	} else {
		r.open.compressed = whole[headerBytes:]
	}
	return nil, nil
}

// isAborted must see every batch, in order. A producer's marker ends its transaction.
func (r *Reader) isAborted(header wire.BatchHeader) bool {
	if !header.Transactional() || len(r.Aborted)+len(r.aborting) == 0 {
		return false
	}
	if r.aborting == nil {
		r.aborting = map[int64]bool{}
		r.Aborted = slices.SortedFunc(slices.Values(r.Aborted), func(a, b Aborted) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	}
	for len(r.Aborted) > 0 && r.Aborted[0].FirstOffset <= header.BaseOffset+int64(header.LastOffsetDelta) {
		r.aborting[r.Aborted[0].ProducerID], r.Aborted = true, r.Aborted[1:]
	}
	if header.Control() {
		delete(r.aborting, header.ProducerID)
	}
	return r.aborting[header.ProducerID]
}

// decode reads one record. Its headers are cut from spare.
func (r *Reader) decode(record *kgo.Record, spare *[]kgo.RecordHeader) error {
	b := &r.open
	length, prefix := kbin.Varint(b.unread)
	if prefix <= 0 {
		if err := r.fill(binary.MaxVarintLen32); err != nil {
			return err
		}
		length, prefix = kbin.Varint(b.unread)
	}
	if prefix <= 0 || length < 0 {
		return errMalformed
	} else if int(length) > r.MaxRecord {
		return fmt.Errorf("%w: one has %d bytes", ErrTooLarge, length)
	}
	end := prefix + int(length)
	if len(b.unread) < end {
		if err := r.fill(end); err != nil || len(b.unread) < end {
			return cmp.Or(err, errMalformed)
		}
	}
	body := kbin.Reader{Src: b.unread[prefix:end]}
	b.unread, b.passed = b.unread[end:], b.passed+int64(end)
	*record = b.template
	body.Int8()
	if delta := body.Varlong(); b.Attributes&appendTimeBit == 0 {
		record.Timestamp = time.UnixMilli(b.firstTime + delta)
	}
	record.Offset, record.Key, record.Value = b.BaseOffset+int64(body.Varint()), body.VarintBytes(), body.VarintBytes()
	count := int(body.Varint())
	switch {
	case !body.Ok() || count < 0 || count > len(body.Src)/2:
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
		record.Headers[i] = kgo.RecordHeader{Key: body.UnsafeVarintString(), Value: body.VarintBytes()}
	}
	if r.Hide != "" && record.Headers[count-1].Key == r.Hide {
		record.Headers = record.Headers[: count-1 : count-1]
	}
	if !body.Ok() {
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
		if b.stream.reader, err = b.stream.Open(kgo.CompressionCodecType(b.Attributes&codecBits), b.compressed, r.MaxRecord); err == nil {
			_, err = io.CopyN(io.Discard, b.stream.reader, b.passed)
		}
		if err != nil {
			return err
		}
	}
	var ended bool
	if b.unread, ended, err = b.stream.extend(b.unread, wanted); ended {
		streams.Put(b.stream)
		b.stream, b.compressed = nil, nil
	}
	return err
}
