package applied

import (
	"bytes"
	"cmp"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/headers"
	"penstock/sow/internal/rowheader"
)

// Every record that is made from a source has a headers.Progress, whose first entry is its origin:
//
//	1 @SOURCE:PARTITION:OFFSET
//	1 @SOURCE:PARTITION:OFFSET:KIND:TIME:DELETED
//	1 @SOURCE:PARTITION:OFFSET:KIND:TIME:DELETED:UNVERSIONED
//
// The short form is a whole value whose time is its own timestamp. SOURCE is empty if it is not known.
const originPrefix = marksFormat + " @"

// maxOriginBytes is room for any origin.
const maxOriginBytes = 128

// Kind is what a source record did to its row.
type Kind byte

// The kinds, as they are stored.
const (
	Replaced Kind = 'r'
	Merged   Kind = 'm'
	// Deleted has a place in the order of versions. Unversioned is a delete that had no version, and has one only in time.
	Deleted     Kind = 'd'
	Unversioned Kind = 'n'
)

// UnknownSource is for a row of an earlier release, or of a topic that has gone.
const UnknownSource = -1

// Origin is the source record that a row or a tombstone was made from.
type Origin struct {
	Position
	// Time is the latest timestamp of the records that the key has taken, so that a producer's clock which
	// steps back cannot make the result depend on the order of reading. It is 0 if they had none.
	Time int64
	// DeletedAt is when a row was deleted.
	DeletedAt int64
	Kind      Kind
	// UnversionedAt is the time of an earlier delete that had no version, in a table that has versions. A
	// higher version from before it may be yet to be read. All times are in milliseconds since 1970.
	UnversionedAt int64
}

// IsLive is false for a tombstone.
func (o Origin) IsLive() bool { return o.Kind == Replaced || o.Kind == Merged }

// LastUnversioned is the time of the key's latest delete that had no version, or 0.
func (o Origin) LastUnversioned() int64 {
	if o.Kind == Unversioned {
		return o.Time
	}
	return o.UnversionedAt
}

// competes reports whether only their times can tell which of two records is the later.
func (o Origin) competes(other Origin) bool {
	return o.Partition != other.Partition && o.Source != UnknownSource && other.Source != UnknownSource && o.Time > 0 && other.Time > 0
}

// Precedes is for a record that was read after the other. Of two with one time, that of the higher partition is the later.
func (o Origin) Precedes(other Origin) bool {
	return o.competes(other) && cmp.Or(cmp.Compare(o.Time, other.Time), o.compare(other.Partition)) < 0
}

// Ties reports whether nothing but their partitions orders two records.
func (o Origin) Ties(other Origin) bool { return o.competes(other) && o.Time == other.Time }

// AddOrigin gives a row its last header.
func (t *Tracker) AddOrigin(row *kgo.Record, o Origin) {
	if cap(t.text) < maxOriginBytes {
		t.text = make([]byte, 0, 32*maxOriginBytes)
	}
	text := t.text
	text = append(text, originPrefix...)
	if o.Source != UnknownSource {
		text = append(text, t.tags[o.Source]...)
	}
	text = strconv.AppendInt(append(text, ':'), int64(o.Number), 10)
	text = strconv.AppendInt(append(text, ':'), o.Offset, 10)
	if o.Kind != Replaced || o.Time != rowheader.SourceTime(row) || o.UnversionedAt != 0 {
		text = strconv.AppendInt(append(text, ':', byte(o.Kind), ':'), o.Time, 10)
		text = strconv.AppendInt(append(text, ':'), o.DeletedAt, 10)
	}
	if o.UnversionedAt != 0 {
		text = strconv.AppendInt(append(text, ':'), o.UnversionedAt, 10)
	}
	if t.text = text[len(text):]; len(row.Headers) == 0 {
		if len(t.headers) == 0 {
			t.headers = make([]kgo.RecordHeader, 64)
		}
		row.Headers, t.headers = t.headers[:0:1], t.headers[1:]
	}
	rowheader.Add(row, headers.Progress, slices.Clip(text))
}

// WithoutMarks cuts a headers.Progress down to its origin.
func WithoutMarks(header []byte) []byte {
	if rest, found := bytes.CutPrefix(header, []byte(originPrefix)); found {
		entry, _, _ := bytes.Cut(rest, []byte(" "))
		return header[:len(originPrefix)+len(entry)]
	}
	return header
}

// OriginOf reads one of the table's own records.
func (t *Tracker) OriginOf(row *kgo.Record) Origin {
	tag, o := StoredOrigin(row)
	if source, present := t.byTag[string(tag)]; present {
		o.Source = int32(source)
	} else {
		o.Position = Position{Partition: Partition{Source: UnknownSource}}
	}
	return o
}

// StoredOrigin is OriginOf for any source, which it gives by its Tag.
func StoredOrigin(row *kgo.Record) (tag []byte, _ Origin) {
	o := Origin{Time: rowheader.SourceTime(row), Kind: Replaced}
	if o.Source = UnknownSource; row.Value == nil {
		o.Kind = Deleted
	}
	header, _ := headers.Last(row.Headers, headers.Progress)
	entry, found := bytes.CutPrefix(header, []byte(originPrefix))
	entry, _, _ = bytes.Cut(entry, []byte(" "))
	parts := bytes.Split(entry, []byte(":"))
	if !found || len(parts) < 3 {
		return nil, o
	}
	number := func(at, bits int) int64 {
		n, _ := strconv.ParseInt(string(parts[at]), 10, bits) // the maintainer wrote it
		return n
	}
	o.Number, o.Offset = int32(number(1, 32)), number(2, 64)
	if len(parts) >= 6 && len(parts[3]) == 1 {
		o.Time = number(4, 64)
		if stored := Kind(parts[3][0]); o.Kind == Replaced && stored == Merged || o.Kind == Deleted && stored == Unversioned {
			o.Kind = stored
		}
		if !o.IsLive() {
			o.DeletedAt = number(5, 64)
		}
		if len(parts) >= 7 {
			o.UnversionedAt = number(6, 64)
		}
	}
	return parts[0], o
}
