package applied

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"fmt"
	"hash/fnv"
	"maps"
	"math"
	"slices"
	"strconv"
)

// In the last row of each batch, headers.Progress goes on after the origin to say what source records
// its partition holds the effects of, beyond the job's checkpoint. A batch is written whole
// or not at all, and each header repeats the earlier ones, whose rows compaction may remove.
//
//	1 SOURCE:PARTITION:NEXT SOURCE:PARTITION:NEXT:HASH
//
// The first field is the format. SOURCE is the beginning of a topic's id. HASH limits a mark
// to the keys whose hash is no higher, for a conflation window that takes several batches.
const marksFormat = "1"

// AllKeys is the highest KeyHash.
const AllKeys = math.MaxUint64

// mark is all of a header's entry but its offset.
type mark struct {
	source    string
	partition int32
	upTo      uint64
}

// marks has, for each, the next offset of the source that the table's partition lacks.
type marks map[mark]int64

// TagLength is that of a Tag.
const TagLength = 12

// Tag is how the headers name a topic.
func Tag(id [16]byte) string { return base64.RawURLEncoding.EncodeToString(id[:9]) }

// KeyHash orders the keys of a conflation window that takes several batches.
func KeyHash(key []byte) uint64 {
	hash := fnv.New64a()
	hash.Write(key)
	return hash.Sum64()
}

func (m marks) header() []byte {
	text := append(make([]byte, 0, 1+28*len(m)), marksFormat...)
	for _, k := range slices.SortedFunc(maps.Keys(m), func(a, b mark) int {
		return cmp.Or(cmp.Compare(a.source, b.source), cmp.Compare(a.partition, b.partition), cmp.Compare(a.upTo, b.upTo))
	}) {
		text = append(append(append(text, ' '), k.source...), ':')
		text = strconv.AppendInt(append(strconv.AppendInt(text, int64(k.partition), 10), ':'), m[k], 10)
		if k.upTo != AllKeys {
			text = strconv.AppendUint(append(text, ':'), k.upTo, 16)
		}
	}
	return text
}

// merge adds what a header says.
func (m marks) merge(header []byte) error {
	fields := bytes.Fields(header)
	if len(fields) == 0 || string(fields[0]) != marksFormat {
		return fmt.Errorf("a row's progress %.20q is not of format %s; upgrade this proxy", header, marksFormat)
	}
	for _, field := range fields[1:] {
		if field[0] == '@' { // the row's origin
			continue
		}
		k, next, ok := parseMark(bytes.Split(field, []byte(":")))
		if !ok {
			return fmt.Errorf("a row's progress is damaged at %.40q", field)
		}
		m[k] = max(m[k], next)
	}
	return nil
}

func parseMark(parts [][]byte) (_ mark, next int64, ok bool) {
	if len(parts) < 3 || len(parts) > 4 {
		return mark{}, 0, false
	}
	partition, partitionErr := strconv.ParseUint(string(parts[1]), 10, 31)
	offset, offsetErr := strconv.ParseUint(string(parts[2]), 10, 63)
	k := mark{source: string(parts[0]), partition: int32(partition), upTo: AllKeys}
	var hashErr error
	if len(parts) == 4 {
		k.upTo, hashErr = strconv.ParseUint(string(parts[3]), 16, 64)
	}
	return k, int64(offset), cmp.Or(partitionErr, offsetErr, hashErr) == nil
}
