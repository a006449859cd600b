package view

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kgo"
)

// row is what the engine keeps of one record of a source.
type row struct {
	offset, timestamp int64
	partition         int32
	// deleted marks a tombstone of a table in place, which hides the key's older rows in other partitions.
	deleted bool
	// input is the row's JSON, kept for when another side of a join changes. Its value is nil if the row cannot be used.
	input payload
	contribution
}

// contribution is what a row of the source gives to the view: a row of it, a member of a group, or nothing.
type contribution struct {
	output payload
	member member
	// targets are the keys that it has looked up, by join. One is nil for a key with a null in it.
	targets [][]byte
}

type payload struct {
	value   []byte
	headers []kgo.RecordHeader
}

func newRow(record *kgo.Record) *row {
	return &row{offset: record.Offset, timestamp: record.Timestamp.UnixMilli(), partition: record.Partition, deleted: record.Value == nil}
}

func (r *row) isEmpty() bool { return r.input.value == nil && r.output.value == nil && r.member == nil }

// isBelow reports whether Kafka has deleted the record. It accepts nil.
func (r *row) isBelow(starts []int64) bool {
	return r != nil && int(r.partition) < len(starts) && r.offset < starts[r.partition]
}

// latestFirst puts first the row that counts. As in a read by key, that is the
// latest by timestamp, and then the one in the highest partition.
func latestFirst(a, b *row) int {
	return cmp.Or(cmp.Compare(b.timestamp, a.timestamp), cmp.Compare(b.partition, a.partition))
}

// id names the row on a timeline.
func (r *row) id(key []byte) []byte {
	return append(kbin.AppendInt32(make([]byte, 0, 4+len(key)), r.partition), key...)
}

func parseID(id []byte) (key []byte, partition int32) {
	src := kbin.Reader{Src: id}
	return id[4:], src.Int32()
}

func (r *row) appendTo(dst []byte) []byte {
	dst = kbin.AppendBool(kbin.AppendVarint(kbin.AppendVarlong(kbin.AppendVarlong(dst, r.offset), r.timestamp), r.partition), r.deleted)
	dst = kbin.AppendVarint(kbin.AppendVarintBytes(r.output.appendTo(r.input.appendTo(dst)), r.member), int32(len(r.targets)))
	for _, target := range r.targets {
		dst = kbin.AppendVarintBytes(dst, target)
	}
	return dst
}

// read refers to the bytes of src.
func (r *row) read(src *kbin.Reader) {
	r.offset, r.timestamp, r.partition, r.deleted = src.Varlong(), src.Varlong(), src.Varint(), src.Bool()
	r.input, r.output, r.member = readPayload(src), readPayload(src), src.VarintBytes()
	for range src.Varint() {
		r.targets = append(r.targets, src.VarintBytes())
	}
}

func (p payload) appendTo(dst []byte) []byte {
	if dst = kbin.AppendVarintBytes(dst, p.value); p.value == nil {
		return dst
	}
	dst = kbin.AppendVarint(dst, int32(len(p.headers)))
	for _, header := range p.headers {
		dst = kbin.AppendVarintBytes(kbin.AppendVarintString(dst, header.Key), header.Value)
	}
	return dst
}

func readPayload(src *kbin.Reader) (p payload) {
	if p.value = src.VarintBytes(); p.value == nil {
		return p
	}
	for range src.Varint() {
		p.headers = append(p.headers, kgo.RecordHeader{Key: src.UnsafeVarintString(), Value: src.VarintBytes()})
	}
	return p
}
