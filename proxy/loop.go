package proxy

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/panjf2000/gnet/v2/pkg/netpoll"
	"go.uber.org/zap"

	"penstock/proxy/internal/brokers"
	"penstock/proxy/internal/socket"
)

// What a full socket refuses must be kept, so reads shrink to this when memory is tight.
const tightReadBytes = 16 << 10

// loop runs many links on one goroutine.
type loop struct {
	loopState
	server *Server
	poller *socket.Poller

	byDescriptor []*link
	links        map[*link]struct{}
	readBuffer   []byte
	pipe         socket.Pipe
	tlsBuffer    socket.TLSBuffer

	load     atomic.Int64 // links assigned to it
	sweeping atomic.Bool  // a sweep is queued
	shedding atomic.Bool  // a look for the largest holder is queued

	posting sync.RWMutex // keeps a post from writing to a closed poller
	stopped bool
}

func newLoop(server *Server, interceptors []Interceptor) (*loop, error) {
	poller, err := socket.OpenPoller()
	if err != nil {
		return nil, fmt.Errorf("opening an event loop: %w", err)
	}
	l := &loop{server: server, poller: poller, links: map[*link]struct{}{}, readBuffer: make([]byte, socket.ReadBytes)}
	l.interceptors, l.log, l.pipe = interceptors, server.connectionLog, socket.OpenPipe()
	l.budget, l.maxFrame = &server.budget, server.config.Limits.MaxFrameBytes
	l.topics.nameOf = server.config.TopicName
	return l, nil
}

func (l *loop) run() {
	if err := l.poller.Run(l.onEvent); err != nil {
		// epoll_wait and kevent fail only on a descriptor or a buffer that is not theirs.
		l.log.Panic("an event loop failed", zap.Error(err))
	}
	l.posting.Lock() // the poller stays open until stop has returned
	defer l.posting.Unlock()
	l.poller.Close()
	l.pipe.Close()
}

func (l *loop) onEvent(fd int, event netpoll.IOEvent, flags netpoll.IOFlags) {
	k := l.byDescriptor[fd]
	if k == nil { // closed by an earlier event of this round
		return
	}
	if fd != k.client.FD() {
		k.broker.Notify(event, flags)
	} else if k.client.Notify(event, flags) {
		k.conn.hungUp.Store(true)
	}
	k.pump()
}

func (l *loop) buffer() []byte {
	if l.budget.Tight() {
		return l.readBuffer[:tightReadBytes]
	}
	return l.readBuffer
}

func (l *loop) tick() { l.now = time.Since(l.server.started) }

// post runs fn on the loop, unless that has stopped. Any goroutine may call it.
func (l *loop) post(fn func()) {
	l.posting.RLock()
	defer l.posting.RUnlock()
	if !l.stopped {
		l.checkWakeup(l.poller.Post(fn))
	}
}

// postOnce is post for a task that must not pile up while the loop is busy.
func (l *loop) postOnce(queued *atomic.Bool, fn func()) {
	if queued.CompareAndSwap(false, true) {
		l.post(func() {
			queued.Store(false)
			fn()
		})
	}
}

// stop ends the loop after what has been posted.
func (l *loop) stop() {
	l.posting.Lock()
	defer l.posting.Unlock()
	l.stopped = true
	l.checkWakeup(l.poller.Stop())
}

func (l *loop) checkWakeup(err error) {
	if err != nil {
		l.log.Error("cannot wake an event loop", zap.Error(err))
	}
}

// adopt starts to serve a client that has been admitted.
func (l *loop) adopt(client admitted) {
	k := &link{loop: l}
	k.conn = newConn(&l.loopState, k.post)
	c := k.conn
	c.id, c.node, c.remote, c.local = l.server.lastID.Add(1), client.node, client.remote, client.local
	if _, known := l.server.brokers.Address(c.node); !known && c.node != brokers.Bootstrap {
		c.check = &brokerCheck{directory: l.server.brokers}
	}
	l.links[k] = struct{}{}
	if !l.attach(k, &k.client, client.detached) {
		return
	}
	k.identify(client.chain)
	if len(client.detached.Early) > 0 {
		l.tick()
		c.requests.receive(client.detached.Early)
	}
	k.pump()
}

// attach puts a connection on the loop as one of a link's sockets.
func (l *loop) attach(k *link, s *socket.Socket, detached socket.Detached) bool {
	*s = socket.Open(detached, &k.conn.memory, &l.tlsBuffer)
	if missing := s.FD() + 1 - len(l.byDescriptor); missing > 0 {
		l.byDescriptor = append(l.byDescriptor, make([]*link, missing)...)
	}
	l.byDescriptor[s.FD()] = k
	if err := l.poller.Add(s); err != nil {
		k.abort(reasonNoDescriptors, err)
		return false
	}
	return true
}

func (l *loop) forget(k *link) {
	for _, s := range []*socket.Socket{&k.client, &k.broker} {
		if s.IsOpen() {
			// A close alone would leave it registered while a forked child has a copy.
			_ = l.poller.Remove(s)
			l.byDescriptor[s.FD()] = nil
		}
	}
	delete(l.links, k)
	l.load.Add(-1)
}

// shedLargest closes the links that hold more than their share, largest first,
// until the budget is kept.
func (l *loop) shedLargest() {
	for l.budget.Exceeded() {
		var largest *link
		for k := range l.links {
			if largest == nil || k.conn.memory.Used() > largest.conn.memory.Used() {
				largest = k
			}
		}
		if largest == nil || largest.conn.memory.Used() <= l.budget.FairShare() {
			return
		}
		largest.abort(reasonBufferLimit, fmt.Errorf(
			"connections hold more than %d bytes in all, and this one holds %d; see limits.max_buffered_bytes",
			l.budget.Limit, largest.conn.memory.Used()))
	}
}
