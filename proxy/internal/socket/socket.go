// Package socket is the proxy's network I/O, plain or TLS, and knows nothing of Kafka.
//
// A Conn blocks, and serves the goroutine that dials or accepts it until the handshakes are
// over. Detach then hands it to an event loop, as a Socket that only that loop may touch.
package socket

import (
	"errors"
	"io"
	"os"

	"github.com/panjf2000/gnet/v2/pkg/netpoll"
	"golang.org/x/sys/unix"

	"penstock/proxy/internal/buffer"
)

// ReadBytes is the most that is read, spliced or encrypted in one step.
const ReadBytes = 256 << 10

// Socket is one non-blocking connection on a loop. Its events are
// edge-triggered, so it remembers what it may do, and pausing costs no system
// call. The zero Socket is closed.
type Socket struct {
	fd  int
	tls *tlsLayer

	Readable, Writable bool
	Shut               bool // for writing
	open               bool
	hungUp             bool // the end of input is waiting, so a short read does not mean "no more"
}

// Open takes over a connection. What TLS cannot send at once is charged to memory.
func Open(d Detached, memory *buffer.Account, shared *TLSBuffer) Socket {
	if d.tls != nil {
		d.tls.encrypted.Memory, d.tls.scratch = memory, shared.get()
	}
	// The handshake may have left input in the TLS session.
	return Socket{fd: d.fd, tls: d.tls, open: true, Writable: true, Readable: d.tls != nil}
}

// IsOpen is true from Open to Close.
func (s *Socket) IsOpen() bool { return s.open }

// FD returns the descriptor of an open socket.
func (s *Socket) FD() int { return s.fd }

// Notify takes an event of the poller, and reports whether the peer has hung up.
func (s *Socket) Notify(event netpoll.IOEvent, flags netpoll.IOFlags) bool {
	hungUp := hangsUp(event, flags)
	s.hungUp = s.hungUp || hungUp
	s.Readable = s.Readable || hungUp || netpoll.IsReadEvent(event)
	s.Writable = s.Writable || hungUp || netpoll.IsWriteEvent(event)
	return hungUp
}

// Read returns what has arrived, which may be nothing. io.EOF ends the input.
func (s *Socket) Read(into []byte) (int, error) {
	if s.tls != nil {
		return s.tls.read(s, into)
	}
	return s.readRaw(into)
}

func (s *Socket) readRaw(into []byte) (int, error) {
	n, errno := receive(s.fd, into)
	switch {
	case errno == unix.EAGAIN:
		s.Readable = false
		return 0, nil
	case errno == unix.EINTR:
		return 0, nil
	case errno != 0:
		return 0, os.NewSyscallError("read", errno)
	case n == 0:
		return 0, io.EOF
	}
	// A short read emptied the socket, so the call that would say so is saved.
	s.Readable = n == len(into) || s.hungUp
	return n, nil
}

// Flush writes as much of out as the socket takes, and reports whether that was
// anything. After a failure, what the peer has sent can still be read.
func (s *Socket) Flush(out *buffer.Outbox) (wrote bool, err error) {
	if s.tls != nil {
		wrote, err = s.tls.flush(s, out)
	} else {
		wrote, err = s.flushRaw(out)
	}
	if err != nil {
		s.Readable, s.hungUp = true, true
	}
	return wrote, err
}

func (s *Socket) flushRaw(out *buffer.Outbox) (wrote bool, err error) {
	for s.Writable && !out.Empty() {
		n, offered, err := s.writeOnce(out)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil && !errors.Is(err, unix.EAGAIN) {
			return wrote, os.NewSyscallError("write", err)
		}
		n = max(n, 0)
		out.Sent(n)
		s.Writable, wrote = n == offered, wrote || n > 0
	}
	return wrote, nil
}

func (s *Socket) writeOnce(out *buffer.Outbox) (n, offered int, err error) {
	var room [8][]byte
	pieces, offered := out.Pieces(room[:0])
	if len(pieces) > 1 {
		n, err = unix.Writev(s.fd, pieces)
		return n, offered, err
	}
	n, errno := send(s.fd, pieces[0])
	if errno != 0 {
		return 0, offered, errno
	}
	return n, offered, nil
}

// Unsent reports that bytes which left an outbox have yet to reach the kernel.
func (s *Socket) Unsent() bool { return s.tls != nil && !s.tls.encrypted.Empty() }

// Delivered reports that the peer has acknowledged all that was written. Until
// then, a byte from it to a closed socket would destroy the rest.
func (s *Socket) Delivered() bool {
	if !s.open {
		return true
	}
	queued, err := queuedForSending(s.fd)
	return !s.Unsent() && (queued == 0 || err != nil)
}

// ShutWrite tells the peer that no more will come. Unlike a close, it cannot
// turn into a reset that destroys what the peer has yet to read.
func (s *Socket) ShutWrite() {
	if !s.open || s.Shut || s.tls != nil && !s.tls.sendCloseNotify(s) {
		return
	}
	s.Shut = true
	_ = unix.Shutdown(s.fd, unix.SHUT_WR) // fails only if the peer is gone, which a read reports
}

// Close ends the connection, with a reset if asked.
func (s *Socket) Close(reset bool) {
	if !s.open {
		return
	}
	if reset {
		_ = unix.SetsockoptLinger(s.fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	}
	if s.tls != nil {
		s.tls.encrypted.Abandon()
	}
	_ = unix.Close(s.fd) // which also takes it out of the poller
	s.open, s.Readable, s.Writable = false, false, false
}
