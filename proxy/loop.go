package proxy

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	gneterrors "github.com/panjf2000/gnet/v2/pkg/errors"
	"github.com/panjf2000/gnet/v2/pkg/netpoll"
	"github.com/panjf2000/gnet/v2/pkg/queue"
	"go.uber.org/zap"
)

const (
	readBufferBytes = 256 << 10
	// What a full socket refuses must be kept, so reads shrink when memory is tight.
	tightReadBytes = 16 << 10
	// Room for the header and tag of every TLS record in one buffer's worth.
	cipherOverheadBytes = 16 << 10
)

// loop runs many links on one goroutine.
type loop struct {
	workspace
	server *Server
	poller *netpoll.Poller

	sockets      []*socket // by descriptor
	links        map[*link]struct{}
	readBuffer   []byte
	pipe         pipe
	cipherBuffer []byte // allocated with the first TLS connection

	load     atomic.Int64 // links assigned to it
	sweeping atomic.Bool  // a sweep is queued
	shedding atomic.Bool  // a look for the largest holder is queued

	posting sync.RWMutex // keeps a post from writing to a closed poller
	stopped bool
}

func newLoop(server *Server, interceptors []Interceptor) (*loop, error) {
	poller, err := netpoll.OpenPoller()
	if err != nil {
		return nil, fmt.Errorf("opening an event loop: %w", err)
	}
	l := &loop{server: server, poller: poller, links: map[*link]struct{}{}, readBuffer: make([]byte, readBufferBytes)}
	l.interceptors, l.log, l.pipe = interceptors, server.connectionLog, openPipe()
	l.budget, l.maxFrame = &server.budget, server.config.Limits.MaxFrameBytes
	l.topics.nameOf = server.config.TopicName
	return l, nil
}

func (l *loop) run() {
	if err := l.poller.Polling(l.onEvent); !errors.Is(err, gneterrors.ErrEngineShutdown) {
		// epoll_wait and kevent fail only on a descriptor or a buffer that is not theirs.
		l.log.Panic("an event loop failed", zap.Error(err))
	}
	_ = l.poller.Close()
	l.pipe.close()
}

func (l *loop) onEvent(fd int, event netpoll.IOEvent, flags netpoll.IOFlags) error {
	s := l.sockets[fd]
	if s == nil { // closed by an earlier event of this round
		return nil
	}
	hungUp := hangsUp(event, flags)
	s.hungUp = s.hungUp || hungUp
	s.readable = s.readable || hungUp || netpoll.IsReadEvent(event)
	s.writable = s.writable || hungUp || netpoll.IsWriteEvent(event)
	if hungUp && s == &s.link.client {
		s.link.conn.hungUp.Store(true)
	}
	s.link.pump()
	return nil
}

func (l *loop) buffer() []byte {
	if l.budget.tight() {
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
		l.trigger(func(any) error { fn(); return nil })
	}
}

// postOnce is post for a chore that must not pile up while the loop is busy.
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
	l.trigger(func(any) error {
		l.posting.Lock() // the poller stays open until trigger has returned
		defer l.posting.Unlock()
		return gneterrors.ErrEngineShutdown
	})
}

func (l *loop) trigger(task queue.Func) {
	if err := l.poller.Trigger(queue.HighPriority, task, nil); err != nil {
		l.log.Error("cannot wake an event loop", zap.Error(err))
	}
}

// adopt starts to serve a client that has been admitted.
func (l *loop) adopt(client admitted) {
	k := &link{loop: l, broker: socket{fd: noDescriptor}}
	k.conn = newConn(&l.workspace, k.post)
	c := k.conn
	c.id, c.node, c.remote, c.local = l.server.lastID.Add(1), client.node, client.remote, client.local
	if client.principal != "" {
		c.auth.principal.Store(&client.principal)
	}
	if c.local == nil {
		c.auth.required = l.server.config.RequireSASL
	}
	if _, known := l.server.brokers.address(c.node); !known && c.node != bootstrapNode {
		c.scout = &scout{brokers: l.server.brokers}
	}
	l.links[k] = struct{}{}
	if !l.attach(k, &k.client, client.transport) {
		return
	}
	if len(client.early) > 0 {
		l.tick()
		c.requests.receive(client.early)
	}
	k.pump()
}

// attach puts a connection on the loop as one of a link's sockets.
func (l *loop) attach(k *link, s *socket, t transport) bool {
	// The handshake may have left input in the TLS session.
	*s = socket{fd: t.fd, link: k, tls: t.tls, writable: true, readable: t.tls != nil}
	if t.tls != nil {
		t.tls.sealed.memory = &k.conn.memory
		if l.cipherBuffer == nil {
			l.cipherBuffer = make([]byte, readBufferBytes+cipherOverheadBytes)
		}
	}
	if s.fd >= len(l.sockets) {
		l.sockets = append(l.sockets, make([]*socket, s.fd+1-len(l.sockets))...)
	}
	l.sockets[s.fd] = s
	if err := l.poller.AddReadWrite(&netpoll.PollAttachment{FD: s.fd}, true); err != nil {
		k.abort(reasonNoDescriptors, err)
		return false
	}
	return true
}

func (l *loop) forget(k *link) {
	for _, s := range []*socket{&k.client, &k.broker} {
		if s.open() {
			// A close alone would leave it registered while a forked child has a copy.
			_ = l.poller.Delete(s.fd)
			l.sockets[s.fd] = nil
		}
	}
	delete(l.links, k)
	l.load.Add(-1)
}

// shedLargest closes the links that hold more than their share, largest first,
// until the budget is kept.
func (l *loop) shedLargest() {
	for l.budget.exceeded() {
		var largest *link
		for k := range l.links {
			if largest == nil || k.conn.memory.used > largest.conn.memory.used {
				largest = k
			}
		}
		if largest == nil || largest.conn.memory.used <= l.budget.fairShare() {
			return
		}
		largest.abort(reasonBufferLimit, fmt.Errorf(
			"connections hold more than %d bytes in all, and this one holds %d; see limits.max_buffered_bytes",
			l.budget.limit, largest.conn.memory.used))
	}
}
