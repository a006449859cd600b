package socket

import (
	"encoding/binary"
	"errors"
	"os"
	"runtime"
	"sync"
	"time"

	"github.com/panjf2000/gnet/v2/pkg/netpoll"
	"golang.org/x/sys/unix"
)

// The runtime preempts a goroutine that has kept its processor for 10 ms, and then watches
// every processor closely for a while. Yielding a little sooner costs less.
const yieldInterval = 8 * time.Millisecond

// A Poller waits for the events of a loop's sockets, which are edge-triggered. gnet's, which serves
// on macOS, polls twice and wakes another thread whenever it runs out of events; this one only waits.
type Poller struct {
	epoll, wakeup int
	stopped       bool

	mutex sync.Mutex
	tasks []func()
}

// OpenPoller makes one with no sockets.
func OpenPoller() (_ *Poller, err error) {
	p := &Poller{wakeup: -1}
	if p.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	if p.wakeup, err = unix.Eventfd(0, unix.EFD_NONBLOCK|unix.EFD_CLOEXEC); err == nil {
		err = p.control(unix.EPOLL_CTL_ADD, p.wakeup, unix.EPOLLIN)
	}
	if err != nil {
		p.Close()
		return nil, os.NewSyscallError("eventfd", err)
	}
	return p, nil
}

func (p *Poller) control(operation, fd int, events uint32) error {
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(p.epoll, operation, fd, &unix.EpollEvent{Fd: int32(fd), Events: events | unix.EPOLLET}))
}

// Add begins to watch a socket.
func (p *Poller) Add(s *Socket) error {
	return p.control(unix.EPOLL_CTL_ADD, s.fd, netpoll.ReadWriteEvents|unix.EPOLLRDHUP)
}

// Rearm has a socket reported again if it is still ready.
func (p *Poller) Rearm(s *Socket) error {
	return p.control(unix.EPOLL_CTL_MOD, s.fd, netpoll.ReadWriteEvents|unix.EPOLLRDHUP)
}

// Remove stops watching a socket.
func (p *Poller) Remove(s *Socket) error { return p.control(unix.EPOLL_CTL_DEL, s.fd, 0) }

// Post has Run call a task, after those posted before. Any goroutine may call it, until Close.
func (p *Poller) Post(task func()) error {
	p.mutex.Lock()
	p.tasks = append(p.tasks, task)
	first := len(p.tasks) == 1
	p.mutex.Unlock()
	if !first {
		return nil
	}
	// Each write is an edge, so the counter is never read.
	var one [8]byte
	binary.NativeEndian.PutUint64(one[:], 1)
	_, err := unix.Write(p.wakeup, one[:])
	return os.NewSyscallError("write", err)
}

// Stop has Run return once the tasks that are already posted have run.
func (p *Poller) Stop() error { return p.Post(func() { p.stopped = true }) }

// Run reports events and runs tasks until Stop.
func (p *Poller) Run(onEvent func(fd int, event netpoll.IOEvent, flags netpoll.IOFlags)) error {
	var events [netpoll.MaxPollEventsCap]unix.EpollEvent
	for yielded := time.Now(); !p.stopped; {
		n, err := unix.EpollWait(p.epoll, events[:], -1)
		if errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil {
			return os.NewSyscallError("epoll_wait", err)
		}
		// Tasks come last: one may open a socket whose descriptor a later event of this round still names.
		posted := false
		for _, event := range events[:n] {
			if int(event.Fd) == p.wakeup {
				posted = true
			} else {
				onEvent(int(event.Fd), event.Events, 0)
			}
		}
		if posted {
			p.runTasks()
		}
		if time.Since(yielded) > yieldInterval {
			runtime.Gosched()
			yielded = time.Now()
		}
	}
	return nil
}

func (p *Poller) runTasks() {
	p.mutex.Lock()
	tasks := p.tasks
	p.tasks = nil
	p.mutex.Unlock()
	for _, task := range tasks {
		task()
	}
}

// Close frees the poller.
func (p *Poller) Close() { _, _ = unix.Close(p.wakeup), unix.Close(p.epoll) }
