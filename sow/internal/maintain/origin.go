package maintain

import (
	"bytes"
	"cmp"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/krecord"
)

// Every record that is made from a source has a krecord.ProgressHeader, whose first entry is its origin:
//
//	1 @SOURCE:PARTITION:OFFSET
//	1 @SOURCE:PARTITION:OFFSET:KIND:TIME:SINCE
//	1 @SOURCE:PARTITION:OFFSET:KIND:TIME:SINCE:NULLED
//
// The short form is a whole value whose time is its own timestamp. SOURCE is empty if it is not known.
const originPrefix = marksFormat + " @"

// kind is what a source record did to its row.
type kind byte

const (
	replaced kind = 'r'
	merged   kind = 'm'
	// deleted has a place in the order of versions. nulled has only one in time, as the record had no version.
	deleted kind = 'd'
	nulled  kind = 'n'
)

// unknownSource is for a row of an earlier release, or of a topic that has gone.
const unknownSource = -1

// origin is the source record that a row or a tombstone came of.
type origin struct {
	sourceRecord
	// time is the latest timestamp of the records that the key has taken, so that a producer's clock which
	// steps back cannot make the result depend on the order of reading. It is 0 if they had none.
	time int64
	// since is when a row was deleted.
	since int64
	kind  kind
	// nulledAt is the time of an earlier delete that had no version, in a table that has versions. A
	// higher version from before it may be yet to be read. All times are in milliseconds since 1970.
	nulledAt int64
}

func (o origin) isLive() bool { return o.kind == replaced || o.kind == merged }

// lastNulled is the time of the key's latest delete that had no version, or 0.
func (o origin) lastNulled() int64 {
	if o.kind == nulled {
		return o.time
	}
	return o.nulledAt
}

// competes reports whether only their times can tell which of two records is the later.
func (o origin) competes(other origin) bool {
	return o.sourcePartition != other.sourcePartition && o.source != unknownSource && other.source != unknownSource && o.time > 0 && other.time > 0
}

// precedes is for a record that was read after the other. Of two with one time, that of the higher partition is the later.
func (o origin) precedes(other origin) bool {
	return o.competes(other) && cmp.Or(cmp.Compare(o.time, other.time), o.compare(other.sourcePartition)) < 0
}

func (o origin) ties(other origin) bool { return o.competes(other) && o.time == other.time }

// addOrigin gives a row its last header.
func (a *applied) addOrigin(row *kgo.Record, o origin) {
	text := append(make([]byte, 0, 40), originPrefix...)
	if o.source != unknownSource {
		text = append(text, a.tags[o.source]...)
	}
	text = strconv.AppendInt(append(text, ':'), int64(o.number), 10)
	text = strconv.AppendInt(append(text, ':'), o.offset, 10)
	if o.kind != replaced || o.time != writtenAt(row) || o.nulledAt != 0 {
		text = strconv.AppendInt(append(text, ':', byte(o.kind), ':'), o.time, 10)
		text = strconv.AppendInt(append(text, ':'), o.since, 10)
	}
	if o.nulledAt != 0 {
		text = strconv.AppendInt(append(text, ':'), o.nulledAt, 10)
	}
	addHeader(row, krecord.ProgressHeader, text)
}

// originOf reads one of the table's own records.
func (a *applied) originOf(row *kgo.Record) origin {
	o := origin{time: writtenAt(row), kind: replaced}
	if o.source = unknownSource; row.Value == nil {
		o.kind = deleted
	}
	header, _ := krecord.LastHeader(row.Headers, krecord.ProgressHeader)
	entry, found := bytes.CutPrefix(header, []byte(originPrefix))
	entry, _, _ = bytes.Cut(entry, []byte(" "))
	parts := bytes.Split(entry, []byte(":"))
	if !found || len(parts) < 3 {
		return o
	}
	number := func(at, bits int) int64 {
		n, _ := strconv.ParseInt(string(parts[at]), 10, bits) // the maintainer wrote it
		return n
	}
	if source, present := a.byTag[string(parts[0])]; present {
		o.sourceRecord = sourceRecord{sourcePartition{int32(source), int32(number(1, 32))}, number(2, 64)}
	}
	if len(parts) >= 6 && len(parts[3]) == 1 {
		o.time = number(4, 64)
		if stored := kind(parts[3][0]); o.kind == replaced && stored == merged || o.kind == deleted && stored == nulled {
			o.kind = stored
		}
		if !o.isLive() {
			o.since = number(5, 64)
		}
		if len(parts) >= 7 {
			o.nulledAt = number(6, 64)
		}
	}
	return o
}

// writtenAt is the timestamp of the source record that a row came of, in milliseconds.
func writtenAt(row *kgo.Record) int64 {
	header, _ := krecord.LastHeader(row.Headers, TimeHeader)
	return timeOr(header, row.Timestamp.UnixMilli())
}

// timeOr reads a TimeHeader, if there is one.
func timeOr(header []byte, otherwise int64) int64 {
	if header != nil {
		otherwise, _ = strconv.ParseInt(string(header), 10, 64) // the maintainer wrote it
	}
	return otherwise
}
