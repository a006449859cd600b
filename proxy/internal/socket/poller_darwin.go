package socket

import (
	"errors"

	gneterrors "github.com/panjf2000/gnet/v2/pkg/errors"
	"github.com/panjf2000/gnet/v2/pkg/netpoll"
	"github.com/panjf2000/gnet/v2/pkg/queue"
)

// A Poller waits for the events of a loop's sockets, which are edge-triggered.
type Poller struct{ kqueue *netpoll.Poller }

// OpenPoller makes one with no sockets.
func OpenPoller() (*Poller, error) {
	kqueue, err := netpoll.OpenPoller()
	return &Poller{kqueue}, err
}

// Add begins to watch a socket.
func (p *Poller) Add(s *Socket) error {
	return p.kqueue.AddReadWrite(&netpoll.PollAttachment{FD: s.fd}, true)
}

// Rearm has a socket reported again if it is still ready. Adding a filter a second time evaluates it anew.
func (p *Poller) Rearm(s *Socket) error { return p.Add(s) }

// Remove stops watching a socket.
func (p *Poller) Remove(s *Socket) error { return p.kqueue.Delete(s.fd) }

// Post has Run call a task, after those posted before. Any goroutine may call it, until Close.
func (p *Poller) Post(task func()) error {
	return p.kqueue.Trigger(queue.HighPriority, func(any) error { task(); return nil }, nil)
}

// Stop has Run return once the tasks that are already posted have run.
func (p *Poller) Stop() error {
	return p.kqueue.Trigger(queue.HighPriority, func(any) error { return gneterrors.ErrEngineShutdown }, nil)
}

// Run reports events and runs tasks until Stop.
func (p *Poller) Run(onEvent func(fd int, event netpoll.IOEvent, flags netpoll.IOFlags)) error {
	err := p.kqueue.Polling(func(fd int, event netpoll.IOEvent, flags netpoll.IOFlags) error {
		onEvent(fd, event, flags)
		return nil
	})
	if errors.Is(err, gneterrors.ErrEngineShutdown) {
		return nil
	}
	return err
}

// Close frees the poller.
func (p *Poller) Close() { _ = p.kqueue.Close() }
