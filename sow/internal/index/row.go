package index

import (
	"bytes"
	"encoding/binary"
	"iter"
	"strings"
	"time"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/wire/records"
)

// Row is one record, which shares nothing with the fetch that brought it.
// After a fixed part come the key, the value and the headers
// as a record batch spells them, so that serving a row is a copy. A decoded key
// comes last, with its length after it.
type Row string

const (
	offsetAt    = 0
	timestampAt = 8
	partitionAt = 16
	flagsAt     = 20
	bodyAt      = 21

	appendTimeFlag, decodedKeyFlag = 1, 2
	lengthBytes                    = 4
)

// NewRow copies a record.
func NewRow(record *kgo.Record) Row { return NewDecodedRow(record, record.Key) }

// NewDecodedRow copies a record whose key reads as key.
func NewDecodedRow(record *kgo.Record, key []byte) Row { return Row(appendRow(nil, record, key)) }

func appendRow(dst []byte, record *kgo.Record, key []byte) []byte {
	start := len(dst)
	dst = binary.BigEndian.AppendUint64(dst, uint64(record.Offset))
	dst = binary.BigEndian.AppendUint64(dst, uint64(record.Timestamp.UnixMilli()))
	dst = binary.BigEndian.AppendUint32(dst, uint32(record.Partition))
	dst = append(dst, byte(max(record.Attrs.TimestampType(), 0)))
	dst = records.AppendBody(dst, record)
	if !bytes.Equal(key, record.Key) {
		dst[start+flagsAt] |= decodedKeyFlag
		dst = binary.BigEndian.AppendUint32(append(dst, key...), uint32(len(key)))
	}
	return dst
}

// WithBody is the row with the key, the value and the headers of a record, and with no decoded key.
func (r Row) WithBody(record *kgo.Record) Row {
	head := []byte(r[:bodyAt])
	head[flagsAt] &^= decodedKeyFlag
	return Row(records.AppendBody(head, record))
}

// Clone is the row in memory of its own.
func (r Row) Clone() Row { return Row(strings.Clone(string(r))) }

// bytes is for reading only.
func (r Row) bytes() []byte { return unsafe.Slice(unsafe.StringData(string(r)), len(r)) } // never written

// Offset is the record's place in its partition.
func (r Row) Offset() int64 { return int64(binary.BigEndian.Uint64(r.bytes()[offsetAt:])) }

// Timestamp is in milliseconds since 1970.
func (r Row) Timestamp() int64 { return int64(binary.BigEndian.Uint64(r.bytes()[timestampAt:])) }

// Partition is the partition that holds the record.
func (r Row) Partition() int32 { return int32(binary.BigEndian.Uint32(r.bytes()[partitionAt:])) }

// HasAppendTime reports whether the broker, and not the producer, set the timestamp.
func (r Row) HasAppendTime() bool { return r[flagsAt]&appendTimeFlag != 0 }

func (r Row) hasDecodedKey() bool { return r[flagsAt]&decodedKeyFlag != 0 }

func (r Row) isTombstone() bool { return r.ValueBytes() == nil }

// Body is the key, the value and the headers in Kafka's encoding.
func (r Row) Body() string {
	if r.hasDecodedKey() {
		return string(r[bodyAt : len(r)-lengthBytes-len(r.Key())])
	}
	return string(r[bodyAt:])
}

// Key is the record's key, decoded if its table says so.
func (r Row) Key() string {
	if end := len(r) - lengthBytes; r.hasDecodedKey() {
		return string(r[end-int(binary.BigEndian.Uint32(r.bytes()[end:])) : end])
	}
	return r.StoredKey()
}

// StoredKey is the record's key as Kafka has it.
func (r Row) StoredKey() string {
	from, to := r.field(bodyAt)
	return string(r[from:to])
}

// KeyBytes is Key, for reading only.
func (r Row) KeyBytes() []byte {
	if r.hasDecodedKey() {
		return Row(r.Key()).bytes()
	}
	key, _ := r.nullable(bodyAt)
	return key
}

// ValueBytes is the record's value, for reading only. It is nil for a tombstone.
func (r Row) ValueBytes() []byte {
	_, afterKey := r.field(bodyAt)
	value, _ := r.nullable(afterKey)
	return value
}

// Headers yields the record's headers in order. The values are for reading only.
func (r Row) Headers() iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		_, at := r.field(bodyAt)
		_, at = r.field(at)
		count, width := binary.Varint(r.bytes()[at:])
		at += width
		for range count {
			from, to := r.field(at)
			var value []byte
			if value, at = r.nullable(to); !yield(string(r[from:to]), value) {
				return
			}
		}
	}
}

// Record is the row as a producer would write it. Its bytes are for reading only.
func (r Row) Record() *kgo.Record {
	key, _ := r.nullable(bodyAt)
	record := &kgo.Record{Key: key, Value: r.ValueBytes(), Partition: r.Partition(), Offset: r.Offset(), Timestamp: time.UnixMilli(r.Timestamp())}
	for name, value := range r.Headers() {
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: name, Value: value})
	}
	return record
}

// Header gives the value of the last header of a name, or nil.
func (r Row) Header(name string) (last []byte) {
	for key, value := range r.Headers() {
		if key == name {
			last = value
		}
	}
	return last
}

func (r Row) nullable(at int) (value []byte, end int) {
	const null = 1 // the varint -1
	from, to := r.field(at)
	if r[at] == null {
		return nil, to
	}
	return r.bytes()[from:to:to], to
}

func (r Row) field(at int) (from, to int) {
	length, width := binary.Varint(r.bytes()[at:])
	return at + width, at + width + int(max(length, 0))
}
