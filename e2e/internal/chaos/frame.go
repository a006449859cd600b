// Package chaos has the parts of a fault test that sit on the wire: producers that note the outcome of every attempt, and a
// relay that keeps a proxy's forwarded writes in flight. Its exported types are safe for any goroutine.
package chaos

import (
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const sizeBytes = 4

// splitter is a writer that hands on each whole frame, with its size. The frame is valid during the call only.
type splitter struct {
	each    func(frame []byte) error
	partial []byte
}

func (s *splitter) Write(p []byte) (int, error) {
	s.partial = append(s.partial, p...)
	for len(s.partial) >= sizeBytes {
		end := sizeBytes + int(binary.BigEndian.Uint32(s.partial))
		if len(s.partial) < end {
			break
		}
		if err := s.each(s.partial[:end]); err != nil {
			return 0, err
		}
		s.partial = s.partial[end:]
	}
	return len(p), nil
}

type requestHeader struct {
	key         kmsg.Key
	version     int16
	correlation int32
	clientID    string
	// rest begins with the header's tags, if the version has them.
	rest kbin.Reader
}

func parseRequestHeader(frame []byte) requestHeader {
	r := kbin.Reader{Src: frame[sizeBytes:]}
	h := requestHeader{key: kmsg.Key(r.Int16()), version: r.Int16(), correlation: r.Int32()}
	if id := r.NullableString(); id != nil {
		h.clientID = *id
	}
	h.rest = r
	return h
}

func parseReplyHeader(frame []byte) (correlation int32, rest kbin.Reader) {
	rest.Src = frame[sizeBytes:]
	correlation = rest.Int32()
	return correlation, rest
}
