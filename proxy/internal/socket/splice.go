package socket

import (
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// Joins reports whether Splice can now move bytes from one socket to the other.
func (p *Pipe) Joins(from, to *Socket) bool {
	return p.usable && from.tls == nil && to.tls == nil && to.Writable
}

// Splice moves at most len(spare) bytes within the kernel, and returns how many it took from the first
// socket. A loop's sockets share one pipe, so what the second refuses is read back into spare.
func (p *Pipe) Splice(from, to *Socket, spare []byte) (n int, refused []byte, err error) {
	n, errno := p.fill(from.fd, len(spare))
	switch {
	case errno == unix.EAGAIN:
		from.Readable = false
		return 0, nil, nil
	case errno == unix.EINTR:
		return 0, nil, nil
	case errno == unix.ENOSYS || errno == unix.EPERM || errno == unix.EINVAL: // a sandbox forbids it
		p.usable = false
		return 0, nil, nil
	case errno != 0:
		return 0, nil, os.NewSyscallError("splice", errno)
	case n == 0:
		return 0, nil, io.EOF
	}
	if refused = spare[:n-p.drain(to.fd, n)]; len(refused) > 0 {
		if err := p.readBack(refused); err != nil {
			p.usable = false // it may still hold this connection's bytes
			return 0, nil, err
		}
	}
	return n, refused, nil
}
