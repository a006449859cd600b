package maintain

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/expr"
	"penstock/sow/internal/index"
)

// ConditionHeader limits a delete to the row that its writer saw. It is that row's timestamp in
// milliseconds, its digest in hex, and any version, parted by colons. Sources keep it, so its form must never change.
const ConditionHeader = "penstock-if-row"

// condition names a row by what a rebuild gives it too, and so by no offset.
type condition struct {
	written int64
	digest  uint32
	version expr.Value
}

// awaits reports whether the row would replace what its key has, which may be nil, and so has not been read yet.
func (c *condition) awaits(old *remembered) bool {
	return old == nil || cmp.Or(compareVersions(c.version, old.more().version), cmp.Compare(c.written, old.time)) > 0
}

// Condition gives the ConditionHeader for a row of a table, and the timestamp of its source record.
func Condition(row index.Row) (header []byte, written int64) {
	written = timeOr(row.Header(TimeHeader), row.Timestamp())
	header = fmt.Appendf(nil, "%d:%08x", written, digestOf(row.Record(), written))
	if version := row.Header(versionHeader); version != nil {
		header = append(append(header, ':'), version...)
	}
	return header, written
}

func parseCondition(header []byte) (*condition, error) {
	timeText, rest, _ := strings.Cut(string(header), ":")
	digestText, versionText, versioned := strings.Cut(rest, ":")
	version, _ := expr.FromJSON([]byte(versionText)) // null if it is not JSON
	written, timeErr := strconv.ParseInt(timeText, 10, 64)
	digest, digestErr := strconv.ParseUint(digestText, 16, 32)
	if timeErr != nil || digestErr != nil || versioned && !isVersion(version) {
		return nil, fmt.Errorf("the header %s is %.40q; only Penstock's own deletes should have it", ConditionHeader, header)
	}
	return &condition{written, uint32(digest), version}, nil
}

// digestOf covers all that a producer gave a row.
func digestOf(row *kgo.Record, written int64) uint32 {
	table := crc32.MakeTable(crc32.Castagnoli) // made only once
	sum := crc32.Checksum(row.Value, table)
	rest := binary.BigEndian.AppendUint64(make([]byte, 0, 64), uint64(written))
	for _, header := range row.Headers {
		if !isOwnHeader(header) {
			rest = append(append(append(append(rest, header.Key...), 0), header.Value...), 0)
		}
	}
	return crc32.Update(sum, table, rest)
}
