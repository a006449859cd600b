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

// Rearm has the poller report a socket again if it is still ready. Adding a
// kqueue filter a second time evaluates it anew.
func (s *Socket) Rearm(poller *netpoll.Poller) error {
	return poller.AddReadWrite(&netpoll.PollAttachment{FD: s.fd}, true)
}
