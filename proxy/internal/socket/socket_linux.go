package socket

import (
	"unsafe"

	"github.com/panjf2000/gnet/v2/pkg/netpoll"
	"golang.org/x/sys/unix"
)

// The sockets never block, so these skip the scheduler's bookkeeping; and
// recvfrom and sendto skip the file layer that read and write go through.

func receive(fd int, into []byte) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM,
		uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(into))), uintptr(len(into)), 0, 0, 0)
	return int(n), errno
}

func send(fd int, b []byte) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(unix.SYS_SENDTO,
		uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(b))), uintptr(len(b)), unix.MSG_NOSIGNAL, 0, 0)
	return int(n), errno
}

func queuedForSending(fd int) (int, error) { return unix.IoctlGetInt(fd, unix.SIOCOUTQ) }

func hangsUp(event netpoll.IOEvent, flags netpoll.IOFlags) bool {
	return event&unix.EPOLLRDHUP != 0 || netpoll.IsErrorEvent(event, flags)
}
