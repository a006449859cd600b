package chaos

import (
	"context"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Relay stands between proxies and brokers, as a network that can be slow for one client, or cut.
type Relay struct {
	ctx context.Context // ends every listener and connection

	mu    sync.Mutex
	addrs map[string]string // the relay's, by the broker's
	traps []*Trap           // those that are set
	cuts  sync.Map          // a channel that closes at the cut's end, by the broker's address

	masking atomic.Bool
}

// NewRelay returns a relay that lasts until ctx ends.
func NewRelay(ctx context.Context) *Relay {
	return &Relay{ctx: ctx, addrs: make(map[string]string)}
}

// Front returns the address that leads to a broker through the relay.
func (r *Relay) Front(broker string) (string, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if addr, found := r.addrs[broker]; found {
		return addr, nil
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	context.AfterFunc(r.ctx, func() { _ = listener.Close() })
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			go r.serve(near, broker)
		}
	}()
	r.addrs[broker] = listener.Addr().String()
	return r.addrs[broker], nil
}

// Cut lets nothing pass to or from those addresses of brokers, and closes no connection. What was sent meanwhile
// arrives after heal, as TCP would have it.
func (r *Relay) Cut(brokers ...string) (heal func()) {
	cut, heal := context.WithCancel(r.ctx)
	for _, broker := range brokers {
		r.cuts.Store(broker, cut.Done())
	}
	return heal
}

func (r *Relay) awaitHealed(broker string) {
	if healed, found := r.cuts.Load(broker); found {
		<-healed.(<-chan struct{})
	}
}

// Catch says what a trap keeps back.
type Catch int

const (
	// Write is kept from the broker, and delivered later even if its proxy has died.
	Write Catch = iota
	// Reply is kept from the proxy, so the write has landed and nobody knows.
	Reply
)

// Trap stops one connection at the next Produce request that it wants.
type Trap struct {
	wants               func(requestHeader) bool
	catch               Catch
	correlation         int32
	release             func()
	released            context.Context // a signal that also ends with the relay
	triggered, answered atomic.Bool
}

// Trap sets a trap for the client with that id.
func (r *Relay) Trap(clientID string, catch Catch) *Trap {
	return r.set(catch, func(h requestHeader) bool { return h.clientID == clientID })
}

// TrapTopic sets a trap for any client that writes to a topic. A request has either its name or its id.
func (r *Relay) TrapTopic(name string, id [16]byte, catch Catch) *Trap {
	return r.set(catch, func(h requestHeader) bool {
		request := kmsg.ProduceRequest{Version: h.version}
		if request.IsFlexible() {
			kmsg.SkipTags(&h.rest)
		}
		return request.ReadFrom(h.rest.Src) == nil &&
			slices.ContainsFunc(request.Topics, func(t kmsg.ProduceRequestTopic) bool { return t.Topic == name || t.TopicID == id })
	})
}

func (r *Relay) set(catch Catch, wants func(requestHeader) bool) *Trap {
	t := &Trap{catch: catch, wants: wants}
	t.released, t.release = context.WithCancel(r.ctx)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.traps = append(r.traps, t)
	return t
}

// Triggered reports whether the trap has caught something.
func (t *Trap) Triggered() bool { return t.triggered.Load() }

// Release lets the connection flow again.
func (t *Trap) Release() { t.release() }

// Answered reports whether the broker has answered the trapped request.
func (t *Trap) Answered() bool { return t.answered.Load() }

func (t *Trap) holdIf(catch Catch) {
	if t.catch == catch {
		t.triggered.Store(true)
		<-t.released.Done()
	}
}

func (r *Relay) takeTrap(h requestHeader) *Trap {
	r.mu.Lock()
	defer r.mu.Unlock()
	i := slices.IndexFunc(r.traps, func(t *Trap) bool { return h.key == kmsg.Produce && t.wants(h) })
	if i < 0 {
		return nil
	}
	t := r.traps[i]
	r.traps = slices.Delete(r.traps, i, i+1)
	t.correlation = h.correlation
	return t
}

func (r *Relay) serve(near net.Conn, broker string) {
	defer near.Close()
	far, err := net.Dial("tcp", broker)
	if err != nil {
		// A broker that is down does not accept and then close in good order.
		_ = near.(*net.TCPConn).SetLinger(0)
		return
	}
	defer far.Close()
	defer context.AfterFunc(r.ctx, func() { _ = far.Close() })()

	var trap atomic.Pointer[Trap]
	var toMask sync.Map // requests' headers, by correlation id
	go func() {
		_, _ = io.Copy(&splitter{each: func(frame []byte) error {
			h := parseRequestHeader(frame)
			if r.masks(h) {
				toMask.Store(h.correlation, h)
			}
			if t := r.takeTrap(h); t != nil {
				trap.Store(t)
				t.holdIf(Write)
			}
			r.awaitHealed(broker)
			_, err := far.Write(frame)
			return err
		}}, near)
		r.awaitHealed(broker)
		_ = far.(*net.TCPConn).CloseWrite()
	}()
	_, _ = io.Copy(&splitter{each: func(frame []byte) (err error) {
		correlation, _ := parseReplyHeader(frame)
		if request, found := toMask.LoadAndDelete(correlation); found {
			if frame, err = r.mask(request.(requestHeader), frame); err != nil {
				return err
			}
		}
		if t := trap.Load(); t != nil && t.correlation == correlation {
			t.answered.Store(true)
			t.holdIf(Reply)
		}
		r.awaitHealed(broker)
		_, _ = near.Write(frame) // A dead proxy's other writes are still to reach the broker.
		return nil
	}}, far)
}
