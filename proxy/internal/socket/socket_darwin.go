package socket

import (
	"errors"

	"github.com/panjf2000/gnet/v2/pkg/netpoll"
	"golang.org/x/sys/unix"
)

func receive(fd int, into []byte) (int, unix.Errno) { return withErrno(unix.Read(fd, into)) }

func send(fd int, b []byte) (int, unix.Errno) { return withErrno(unix.Write(fd, b)) }

func withErrno(n int, err error) (int, unix.Errno) {
	errno, _ := errors.AsType[unix.Errno](err)
	return n, errno
}

func queuedForSending(fd int) (int, error) {
	return unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_NWRITE)
}

func hangsUp(event netpoll.IOEvent, flags netpoll.IOFlags) bool {
	return netpoll.IsErrorEvent(event, flags)
}
