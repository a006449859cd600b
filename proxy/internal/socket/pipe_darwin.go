package socket

import "golang.org/x/sys/unix"

// Pipe is never usable, since macOS cannot splice.
type Pipe struct{ usable bool }

// OpenPipe returns an unusable pipe.
func OpenPipe() Pipe { return Pipe{} }

// Close does nothing.
func (*Pipe) Close() {}

func (*Pipe) fill(int, int) (int, unix.Errno) { return 0, unix.ENOSYS }
func (*Pipe) drain(int, int) int              { return 0 }
func (*Pipe) readBack([]byte) error           { return unix.ENOSYS }
