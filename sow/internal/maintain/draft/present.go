package draft

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/headers"
	"penstock/sow/internal/maintain/applied"
	"penstock/sow/internal/maintain/state"
	"penstock/sow/internal/rowheader"
)

// The prefixes of the keys in present.store.
const (
	entryPrefix = 'e' // then a partition and a key: an entry
	carryPrefix = 'c' // then an origin, a partition and a key: the record to be carried
)

// present is what the table's topic holds.
type present struct {
	store state.Store
	// next has the offsets up to which it has been read.
	next []int64
}

// entry is the last record of a key in a partition.
type entry struct {
	entryHead
	schema rowheader.KeySchema
	// waiting is its key in the store while it is yet to be carried. home is the key that it was carried to, if that is another.
	waiting, home []byte
}

type entryHead struct {
	Digest [16]byte
	// Content is a rowheader.Digest, which a row keeps when it is carried.
	Content         uint32
	Live, Versioned bool
	// Lost is set for a row that neither the sources nor the draft can have.
	Lost bool
	// InSource is set if the sources have all its records. It is then carried only if its deltas may lack the new key.
	InSource bool
	Origin   applied.Origin
}

func placeOf(partition int32, key []byte) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{entryPrefix}, uint32(partition)), key...)
}

func (p *present) get(place []byte) (entry, bool) {
	value, found := p.store.Get(place)
	if !found {
		return entry{}, false
	}
	return decodeEntry(bytes.Clone(value)), true
}

func (p *present) set(place []byte, e entry) {
	value, _ := binary.Append(nil, binary.BigEndian, e.entryHead) // it has a fixed size
	p.store.Set(place, appendField(appendField(appendField(value, []byte(e.schema)), e.waiting), e.home))
}

func decodeEntry(data []byte) (e entry) {
	n, _ := binary.Decode(data, binary.BigEndian, &e.entryHead) // set wrote it
	schema, data := cutField(data[n:])
	e.schema = rowheader.KeySchema(schema)
	e.waiting, data = cutField(data)
	e.home, _ = cutField(data)
	return e
}

// notePresent takes the table's next record. held is nil once the rows have been carried.
func (d *Draft) notePresent(record *kgo.Record, held *holdings) {
	place := placeOf(record.Partition, record.Key)
	before, _ := d.present.get(place)
	if before.waiting != nil {
		d.present.store.Delete(before.waiting)
	}
	_, versioned := headers.Last(record.Headers, rowheader.Version)
	e := entry{entryHead: entryHead{Digest: d.digest(record), Live: record.Value != nil, Versioned: versioned}, schema: rowheader.KeySchemaOf(record.Headers)}
	if d.sourced != nil {
		e.Origin = d.sourced.OriginOf(record)
	}
	source, origin := applied.StoredOrigin(record)
	e.InSource = held != nil && !held.lacks(record, source, origin)
	switch {
	case held == nil:
		e.Lost = before.Lost && origin.Kind == applied.Merged
	case e.InSource && (!d.change.Key || origin.Kind != applied.Merged):
	case d.canCarry(record, held.topicOf(record)):
		e.Content, e.waiting = contentOf(record), waitingKey(source, origin, place)
		d.present.store.Set(e.waiting, encodeRecord(record))
	default:
		e.Lost = e.Live && !e.InSource
	}
	d.present.set(place, e)
}

func contentOf(row *kgo.Record) uint32 { return rowheader.Digest(row, rowheader.SourceTime(row)) }

// digest is the same for two records only if neither a reader nor the next maintainer could tell them apart.
// The timestamps of tombstones and of a view's rows say nothing that counts.
func (d *Draft) digest(record *kgo.Record) [16]byte {
	var written int64
	if d.sourced != nil && record.Value != nil {
		written = rowheader.SourceTime(record)
	}
	sum := sha256.Sum256(appendContent(binary.AppendVarint(nil, written), record))
	return [16]byte(sum[:])
}
