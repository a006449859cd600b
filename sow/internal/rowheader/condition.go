package rowheader

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/expr"
	"penstock/internal/headers"
)

// IfRow limits a delete to the row that its writer saw. It is that row's timestamp in
// milliseconds, its digest in hex, and any version, separated by colons.
const IfRow = headers.IfRow

// Condition is a parsed IfRow. It has no offset, since a rebuild gives the row another.
type Condition struct {
	Written int64
	Digest  uint32
	Version expr.Value
}

// ConditionFor gives the IfRow for a row of a table.
func ConditionFor(row *kgo.Record) []byte {
	written := SourceTime(row)
	header := fmt.Appendf(nil, "%d:%08x", written, Digest(row, written))
	if version, _ := headers.Last(row.Headers, Version); version != nil {
		header = append(append(header, ':'), version...)
	}
	return header
}

// ParseCondition reads an IfRow.
func ParseCondition(header []byte) (*Condition, error) {
	timeText, rest, _ := strings.Cut(string(header), ":")
	digestText, versionText, versioned := strings.Cut(rest, ":")
	version, _ := expr.FromJSON([]byte(versionText)) // null if it is not JSON
	written, timeErr := strconv.ParseInt(timeText, 10, 64)
	digest, digestErr := strconv.ParseUint(digestText, 16, 32)
	if timeErr != nil || digestErr != nil || versioned && !IsVersion(version) {
		return nil, fmt.Errorf("the header %s is %.40q; only Penstock's own deletes should have it", IfRow, header)
	}
	return &Condition{written, uint32(digest), version}, nil
}

// Digest covers all that a producer gave a row. written is its SourceTime.
func Digest(row *kgo.Record, written int64) uint32 {
	table := crc32.MakeTable(crc32.Castagnoli) // made only once
	sum := crc32.Checksum(row.Value, table)
	rest := binary.BigEndian.AppendUint64(make([]byte, 0, 64), uint64(written))
	for _, header := range row.Headers {
		if !isReserved(header) {
			rest = append(append(append(append(rest, header.Key...), 0), header.Value...), 0)
		}
	}
	return crc32.Update(sum, table, rest)
}
