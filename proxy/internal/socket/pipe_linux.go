package socket

import (
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// Pipe carries bytes between two sockets without copying them. It is empty between calls of Splice.
type Pipe struct {
	readEnd, writeEnd int
	opened, usable    bool
}

// OpenPipe returns an unusable pipe if the system grants none that is large enough to pay.
func OpenPipe() Pipe {
	var ends [2]int
	if unix.Pipe2(ends[:], unix.O_NONBLOCK|unix.O_CLOEXEC) != nil {
		return Pipe{}
	}
	_, err := unix.FcntlInt(uintptr(ends[0]), unix.F_SETPIPE_SZ, ReadBytes)
	return Pipe{readEnd: ends[0], writeEnd: ends[1], opened: true, usable: err == nil}
}

// Close frees the pipe.
func (p *Pipe) Close() {
	if p.opened {
		_, _ = unix.Close(p.readEnd), unix.Close(p.writeEnd)
	}
}

func (p *Pipe) fill(from, limit int) (int, unix.Errno) { return spliceOnce(from, p.writeEnd, limit) }

// drain returns how many bytes the socket took. If it is broken, the write that follows fails too.
func (p *Pipe) drain(to, n int) int {
	if sent, errno := spliceOnce(p.readEnd, to, n); errno == 0 {
		return sent
	}
	return 0
}

func (p *Pipe) readBack(into []byte) error {
	n, err := unix.Read(p.readEnd, into)
	if err == nil && n < len(into) {
		err = io.ErrUnexpectedEOF
	}
	return os.NewSyscallError("read a pipe", err)
}

func spliceOnce(from, to, limit int) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(unix.SYS_SPLICE, uintptr(from), 0, uintptr(to), 0, uintptr(limit), unix.SPLICE_F_NONBLOCK)
	return int(n), errno
}
