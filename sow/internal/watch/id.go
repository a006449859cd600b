package watch

import (
	"encoding/base64"
	"encoding/binary"
	"strings"
)

// An event id is idVersion and then, in base64, a digest of the request and its topics. After that come
// a digest of the rows for a page, and a tableMark for each table otherwise.
const (
	idVersion   = "1."
	digestBytes = 12
	// maxIDLength fits the 8 KiB that load balancers allow a header.
	maxIDLength = 6000

	// NoID is the id of a reader that has only a part of a snapshot, or of a page's batch.
	NoID = "0"
)

type digest [digestBytes]byte

func formatID(id []byte) string { return idVersion + base64.RawURLEncoding.EncodeToString(id) }

func parseID(text string) (request digest, rest []byte, ok bool) {
	encoded, ok := strings.CutPrefix(text, idVersion)
	if !ok || len(text) > maxIDLength {
		return request, nil, false
	}
	id, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil || len(id) < digestBytes || formatID(id) != text { // the decoder skips line breaks
		return request, nil, false
	}
	return digest(id), id[digestBytes:], true
}

// tableMark says what a reader has of one table: each key as it was at ends, or as it was later.
type tableMark struct {
	// at is when the table stood at ends, in seconds since 1970.
	at int64
	// starts is the sum of the log starts. They only rise, so it tells whether any has.
	starts int64
	ends   []int64
}

// append spells each end as its distance from the one before, since partitions are mostly of a size.
func (m tableMark) append(dst []byte) []byte {
	dst = binary.AppendVarint(binary.AppendVarint(dst, m.at), m.starts)
	dst = binary.AppendVarint(dst, int64(len(m.ends)))
	var last int64
	for _, end := range m.ends {
		dst, last = binary.AppendVarint(dst, end-last), end
	}
	return dst
}

func parseMarks(encoded []byte) (marks []tableMark, ok bool) {
	ok = true
	next := func() int64 {
		number, width := binary.Varint(encoded)
		ok, encoded = ok && width > 0, encoded[max(width, 0):]
		return number
	}
	for ok && len(encoded) > 0 {
		mark := tableMark{at: next(), starts: next()}
		count, end := next(), int64(0)
		for ok = ok && count >= 0; ok && count > 0; count-- {
			end += next()
			ok, mark.ends = ok && end >= 0, append(mark.ends, end)
		}
		marks = append(marks, mark)
	}
	return marks, ok
}
