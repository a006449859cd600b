package socket

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"penstock/proxy/internal/buffer"
)

// What a tls.Conn may hold back from earlier reads: one record, and its overhead.
const tlsRecordBytes = 17 << 10

// ErrTLSAlert marks a failure of TLS itself after the handshake. In TLS 1.3 that
// is where a refused client certificate shows.
var ErrTLSAlert = errors.New("TLS failed")

// TLSBuffer is where the sockets of one loop hold encrypted bytes for the length
// of one call. It is allocated with the loop's first TLS connection.
type TLSBuffer struct{ bytes []byte }

func (b *TLSBuffer) get() []byte {
	const overhead = 16 << 10 // the header and tag of every record in ReadBytes
	if b.bytes == nil {
		b.bytes = make([]byte, ReadBytes+overhead)
	}
	return b.bytes
}

// tlsLayer is a tls.Conn and the net.Conn beneath it. The handshake runs on a
// goroutine, over the real connection. After that the loop drives the same
// tls.Conn over memory, and an empty read gives a temporary error, from which
// crypto/tls resumes.
type tlsLayer struct {
	net.Conn // nil once on the loop
	session  *tls.Conn

	scratch       []byte // the loop's TLSBuffer
	arrived       []byte // read from the socket, and not yet by the session
	encrypting    []byte // where the session's writes go during a flush
	encrypted     buffer.Outbox
	closeNotified bool
}

type wouldBlock struct{}

func (wouldBlock) Error() string   { return "no input yet" }
func (wouldBlock) Timeout() bool   { return true }
func (wouldBlock) Temporary() bool { return true }

func (t *tlsLayer) Read(into []byte) (int, error) {
	switch {
	case len(t.arrived) > 0:
		n := copy(into, t.arrived)
		t.arrived = t.arrived[n:]
		return n, nil
	case t.Conn != nil:
		return t.Conn.Read(into)
	}
	return 0, wouldBlock{}
}

func (t *tlsLayer) Write(b []byte) (int, error) {
	switch {
	case t.Conn != nil:
		return t.Conn.Write(b)
	case t.encrypting != nil:
		t.encrypting = append(t.encrypting, b...)
	default: // an alert or a key update
		t.encrypted.Write(b)
	}
	return len(b), nil
}

// SetWriteDeadline is called by crypto/tls around its closing alert.
func (t *tlsLayer) SetWriteDeadline(time.Time) error { return nil }

func (t *tlsLayer) read(s *Socket, into []byte) (int, error) {
	var socketErr error
	if len(t.arrived) == 0 {
		// Leave room for what the session holds, so that all of it fits.
		room := t.scratch[:min(ReadBytes, max(len(into)-tlsRecordBytes, len(into)/2))]
		var n int
		n, socketErr = s.readRaw(room)
		t.arrived = room[:n]
	}
	filled := 0
	for filled < len(into) {
		n, err := t.session.Read(into[filled:])
		filled += n
		if err == nil {
			continue
		}
		t.arrived = nil
		switch {
		case errors.Is(err, wouldBlock{}):
			err = socketErr
		case !errors.Is(err, io.EOF):
			err = fmt.Errorf("%w: %w", ErrTLSAlert, err)
		}
		if err != nil && filled > 0 {
			s.Readable, s.hungUp = true, true // the next read meets it again, once these bytes are dealt with
			return filled, nil
		}
		return filled, err
	}
	t.arrived, s.Readable = slices.Clone(t.arrived), true
	return filled, nil
}

// flush encrypts one buffer's worth at a time, so that a full socket leaves the
// rest in out, where it pauses the reader.
func (t *tlsLayer) flush(s *Socket, out *buffer.Outbox) (wrote bool, err error) {
	wrote, err = s.flushRaw(&t.encrypted)
	for err == nil && t.encrypted.Empty() && !out.Empty() {
		t.encrypting = t.scratch[:0]
		for room := ReadBytes; err == nil && room > 0 && !out.Empty(); {
			piece := out.Front()
			piece = piece[:min(len(piece), room)]
			_, err = t.session.Write(piece)
			out.Sent(len(piece))
			room -= len(piece)
		}
		t.encrypted.Lend(t.encrypting)
		t.encrypting, wrote = nil, true
		if err == nil {
			_, err = s.flushRaw(&t.encrypted)
		}
		t.encrypted.Keep()
	}
	if err != nil {
		t.encrypted.Abandon()
	}
	return wrote, err
}

// sendCloseNotify sends the closing alert, and reports whether all has been written.
func (t *tlsLayer) sendCloseNotify(s *Socket) bool {
	if !t.closeNotified {
		t.closeNotified = true
		_ = t.session.CloseWrite() // it writes to memory
	}
	if _, err := s.flushRaw(&t.encrypted); err != nil {
		t.encrypted.Abandon()
	}
	return t.encrypted.Empty()
}
