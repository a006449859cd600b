package records

import (
	"errors"
	"io"
	"slices"
	"sync"
)

// readAhead is how much is decompressed at a time, unless a record is larger.
const readAhead = 64 << 10

// streams spares each batch the making of a decompressor, which costs more than a small batch does.
var streams = sync.Pool{New: func() any { return new(stream) }}

type stream struct {
	decompressor
	reader  io.Reader
	scratch [readAhead]byte
}

// extend gives a copy of unread with more behind it: up to wanted bytes at least,
// unless the stream has ended. The copy wastes no room, since records will keep it.
func (s *stream) extend(unread []byte, wanted int) (_ []byte, ended bool, err error) {
	var n int
	if wanted-len(unread) > readAhead {
		grown := append(make([]byte, 0, wanted), unread...)
		n, err = io.ReadFull(s.reader, grown[len(unread):wanted])
		unread = grown[:len(unread)+n]
	} else {
		n, err = io.ReadFull(s.reader, s.scratch[:])
		unread = slices.Concat(unread, s.scratch[:n])
	}
	return endOfStream(unread, err)
}

// refill is extend that reuses room, of which unread may be a part.
func (s *stream) refill(room, unread []byte, wanted int) (_ []byte, ended bool, err error) {
	size := max(wanted, len(unread)+readAhead)
	room = slices.Grow(append(room[:0], unread...), size-len(unread))
	n, err := io.ReadFull(s.reader, room[len(unread):size])
	return endOfStream(room[:len(unread)+n], err)
}

func endOfStream(unread []byte, err error) (_ []byte, ended bool, _ error) {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return unread, true, nil
	}
	return unread, false, err
}
