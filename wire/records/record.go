package records

import (
	"math/bits"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kgo"
)

// In a batch a record is its length, a prefix and a body. The prefix has a byte
// of attributes, and the distances from the batch's first timestamp and offset.
// The body has the key, the value and the headers.

// Size is the length of a record's key, value and headers. Each header costs
// perHeader more, which differs between memory and the wire.
func Size(record *kgo.Record, perHeader int) int {
	return len(record.Key) + len(record.Value) + HeadersSize(record.Headers, perHeader)
}

// HeadersSize is the headers' part of Size.
func HeadersSize(headers []kgo.RecordHeader, perHeader int) (size int) {
	for _, header := range headers {
		size += len(header.Key) + len(header.Value) + perHeader
	}
	return size
}

// AppendBody encodes a record's key, value and headers.
func AppendBody(dst []byte, record *kgo.Record) []byte {
	dst = kbin.AppendVarintBytes(kbin.AppendVarintBytes(dst, record.Key), record.Value)
	dst = kbin.AppendVarint(dst, int32(len(record.Headers)))
	for _, header := range record.Headers {
		dst = kbin.AppendVarintBytes(kbin.AppendVarintString(dst, header.Key), header.Value)
	}
	return dst
}

func bodySize(record *kgo.Record) int {
	size := fieldSize(len(record.Key)) + fieldSize(len(record.Value)) + varintSize(int64(len(record.Headers)))
	for _, header := range record.Headers {
		size += fieldSize(len(header.Key)) + fieldSize(len(header.Value))
	}
	return size
}

// readRecord reads from after a record's length up to its headers, of which it gives the number.
func readRecord(src *kbin.Reader, record *kgo.Record) (p prefix, bodyBytes, headers int) {
	// Most records have only short numbers, which are read here with no call.
	b := src.Src
	timeDelta, at := shortVarint(b, 1)
	offsetDelta, body := shortVarint(b, at)
	keyBytes, key := shortVarint(b, body)
	valueBytes, value := shortVarint(b, key+max(keyBytes, 0))
	if headers, end := shortVarint(b, value+max(valueBytes, 0)); end <= len(b) && valueBytes >= 0 {
		if record.Key, record.Value, src.Src = nil, b[value:][:valueBytes:valueBytes], b[end:]; keyBytes >= 0 {
			record.Key = b[key:][:keyBytes:keyBytes]
		}
		return prefix{int64(timeDelta), int32(offsetDelta)}, len(b) - body, headers
	}
	src.Int8()
	p.timeDelta, p.offsetDelta = src.Varlong(), src.Varint()
	bodyBytes = len(src.Src)
	record.Key, record.Value = src.VarintBytes(), src.VarintBytes()
	return p, bodyBytes, int(src.Varint())
}

// shortVarint reads a number of one or two bytes. If there is none at that index, next is past the end.
func shortVarint(b []byte, at int) (value, next int) {
	switch {
	case at < len(b) && b[at] < 0x80:
		value, next = int(b[at]), at+1
	case at+1 < len(b) && b[at+1] < 0x80:
		value, next = int(b[at]&0x7f)|int(b[at+1])<<7, at+2
	default:
		return 0, len(b) + 1
	}
	return value>>1 ^ -(value & 1), next
}

func readHeader(src *kbin.Reader) kgo.RecordHeader {
	return kgo.RecordHeader{Key: src.UnsafeVarintString(), Value: src.VarintBytes()}
}

type prefix struct {
	timeDelta   int64
	offsetDelta int32
}

// appendTo encodes all of a record but its body.
func (p prefix) appendTo(dst []byte, bodyBytes int) []byte {
	dst = append(kbin.AppendVarint(dst, int32(p.size()+bodyBytes)), 0)
	return kbin.AppendVarint(kbin.AppendVarlong(dst, p.timeDelta), p.offsetDelta)
}

func (p prefix) size() int { return 1 + varintSize(p.timeDelta) + varintSize(int64(p.offsetDelta)) }

// fieldSize holds for null too, whose length of -1 takes one byte as 0 does.
func fieldSize(length int) int { return varintSize(int64(length)) + length }

func varintSize(value int64) int { return (bits.Len64(uint64(value<<1^value>>63)|1) + 6) / 7 }
