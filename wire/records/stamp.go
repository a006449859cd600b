package records

import (
	"encoding/binary"
	"hash/crc32"

	"penstock/wire"
)

// polynomialOne is x^0. A polynomial's bits are reflected, as in hash/crc32.
const polynomialOne = 1 << 31

// A Stamp is who a batch says wrote it, and where it lies in that producer's stream.
type Stamp struct {
	ProducerID    int64
	ProducerEpoch int16
	BaseSequence  int32
}

// A Stamper rewrites batch headers. It never changes, so goroutines may share it.
type Stamper struct {
	table *crc32.Table
	// shifts[i][n] carries a CRC across n·256^i bytes.
	shifts [4][256]uint32
}

// NewStamper builds a Stamper's tables.
func NewStamper() *Stamper {
	s := &Stamper{table: crc32.MakeTable(crc32.Castagnoli)}
	step := uint32(polynomialOne >> 8)
	for i := range s.shifts {
		power := uint32(polynomialOne)
		for n := range s.shifts[i] {
			s.shifts[i][n], power = power, multiply(power, step)
		}
		step = power
	}
	return s
}

// Stamp rewrites the first batch in records, of which it needs only the header.
// It reports false, and changes nothing, unless that is a header of format 2.
//
// A CRC is linear, so the new one follows from the old one, the changed bytes and
// the number of bytes after them. A batch that was corrupt stays corrupt.
func (s *Stamper) Stamp(records []byte, stamp Stamp) bool {
	header, err := wire.ParseBatchHeader(records)
	if err != nil || header.Magic != 2 {
		return false
	}
	be, fields := binary.BigEndian, records[producerAt:producerEnd]
	change := crc32.Checksum(fields, s.table)
	be.PutUint64(fields, uint64(stamp.ProducerID))
	be.PutUint16(fields[8:], uint16(stamp.ProducerEpoch))
	be.PutUint32(fields[10:], uint32(stamp.BaseSequence))
	change ^= crc32.Checksum(fields, s.table)
	for i, after := 0, header.Size-producerEnd; after > 0; i, after = i+1, after>>8 {
		change = multiply(change, s.shifts[i][after&0xff])
	}
	be.PutUint32(records[crcAt:], be.Uint32(records[crcAt:])^change)
	return true
}

// multiply is the product of two polynomials, modulo that of CRC-32C.
func multiply(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		product ^= b & -(a >> 31)
		b = b>>1 ^ crc32.Castagnoli&-(b&1)
	}
	return product
}
