package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"penstock/internal/wake"
	"penstock/proxy/internal/brokers"
	"penstock/proxy/internal/buffer"
)

var errDraining = errors.New("the proxy is shutting down")

// A Server is a running proxy.
type Server struct {
	config        Config
	connectionLog *zap.Logger // rate-limited, since clients decide how much is logged
	started       time.Time

	brokers     *brokers.Directory
	discovery   *brokers.Discovery
	loops       []*loop
	connections *connectionCount
	budget      buffer.Budget
	metrics     *metrics
	versions    brokers.Versions

	lastID atomic.Uint64

	// The server stops in this order: accepting, then running, then the loops.
	accepting, running         context.Context
	stopAccepting, stopRunning context.CancelFunc
	admitting, dialling        sync.WaitGroup
	background, looping        sync.WaitGroup
	closeListeners, closeAll   func()
	dialledLocally             sync.RWMutex // held by Dial, so that none ends after the listeners have
}

// Start listens and serves. It does not wait for the cluster, which may be down.
func Start(config Config) (*Server, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	config.Limits = config.Limits.withDefaults()
	log := cmp.Or(config.Logger, zap.NewNop())
	s := &Server{config: config, started: time.Now(), connections: newConnectionCount(config.Limits)}
	s.connectionLog = log.WithOptions(zap.WrapCore(func(core zapcore.Core) zapcore.Core {
		const first, thereafter = 20, 1000
		return zapcore.NewSamplerWithOptions(core, time.Second, first, thereafter)
	}))
	s.budget.Limit = config.Limits.MaxBufferedBytes
	s.brokers = brokers.NewDirectory(config.addresses(), s.serve, s.connectionLog)
	if s.versions.TLS = config.DiscoveryTLS; config.DiscoveryTLS == nil {
		s.versions.TLS = config.UpstreamTLS
	}
	s.discovery = &brokers.Discovery{
		Directory: s.brokers, TLS: s.versions.TLS, List: config.Discover, OnSilent: s.leaveBroker, Soon: wake.New(), Log: log,
	}
	s.accepting, s.stopAccepting = context.WithCancel(context.Background())
	s.running, s.stopRunning = context.WithCancel(context.Background())
	s.closeListeners, s.closeAll = sync.OnceFunc(s.stopListening), sync.OnceFunc(s.stop)
	s.metrics = newMetrics(s)
	if err := s.start(); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Server) start() error {
	// The rewriter is early in the chain, so that it is the last to see a reply.
	builtIn := []Interceptor{versionCap{}, &addressRewriter{s.brokers.Advertise}}
	if s.config.Authentication.LogIn != nil {
		builtIn = append(builtIn, saslServer{})
	}
	builtIn = append(builtIn, saslObserver{&s.discovery.SASLRequired})
	for range cmp.Or(s.config.Loops, runtime.GOMAXPROCS(0)) {
		l, err := newLoop(s, slices.Concat(builtIn, s.config.Interceptors))
		if err != nil {
			return err
		}
		s.loops = append(s.loops, l)
		s.looping.Go(l.run)
	}
	if err := s.brokers.Open(); err != nil {
		return err
	}
	if s.config.Metrics != nil {
		if err := s.config.Metrics.Register(s.metrics); err != nil {
			return fmt.Errorf("registering the proxy's metrics: %w", err)
		}
	}
	s.background.Go(func() { s.discovery.Run(s.accepting) })
	s.background.Go(s.sweep)
	return nil
}

func (s *Server) serve(listener net.Listener, node int32) {
	s.admitting.Go(func() { s.accept(listener, node) })
}

// forEachLink has every loop run fn on each of its links, and does not wait for that.
func (s *Server) forEachLink(fn func(*link)) {
	for _, l := range s.loops {
		l.post(func() {
			for k := range l.links {
				fn(k)
			}
		})
	}
}

// Addr returns the bootstrap address that the server listens on.
func (s *Server) Addr() string { return s.brokers.Addr() }

// Brokers returns the brokers' own addresses, by node id, as far as they are known.
func (s *Server) Brokers() map[int32]string { return s.brokers.Known() }

// Ready returns nil while the server can forward, and otherwise says why not.
func (s *Server) Ready() error {
	if s.accepting.Err() != nil {
		return errDraining
	}
	return s.discovery.Err()
}

// Shutdown stops listening, lets the replies in flight finish, and closes each
// connection after its last. When ctx ends it closes the rest at once, and
// returns an error that counts them.
func (s *Server) Shutdown(ctx context.Context) error {
	defer s.Close()
	s.closeListeners()
	s.forEachLink(func(k *link) {
		k.client.Readable = true // what has arrived may be a write that nobody would retry
		k.conn.drain()
		k.clocks.quiet = 0
		k.pump()
	})
	for s.connections.open() > 0 {
		select {
		case <-s.connections.emptied:
		case <-ctx.Done():
			return fmt.Errorf("%d connections had not finished: %w", s.connections.open(), ctx.Err())
		}
	}
	return nil
}

// Close ends every connection at once, and returns when all has stopped.
func (s *Server) Close() { s.closeAll() }

func (s *Server) stopListening() {
	s.stopAccepting()
	s.brokers.Close()
	s.dialledLocally.Lock()
	defer s.dialledLocally.Unlock()
	s.admitting.Wait()
}

func (s *Server) stop() {
	s.closeListeners()
	s.stopRunning()
	var emptied sync.WaitGroup
	for _, l := range s.loops {
		emptied.Add(1)
		l.post(func() {
			defer emptied.Done()
			for k := range l.links {
				k.abort(reasonShutdown, nil)
			}
		})
	}
	emptied.Wait()
	s.dialling.Wait() // each still hands its descriptor to a loop, to be closed
	s.background.Wait()
	for _, l := range s.loops {
		l.stop()
	}
	s.looping.Wait()
}

func (s *Server) sweep() {
	interval := s.config.Limits.sweepInterval()
	for wake.Pause(s.running, interval) {
		for _, l := range s.loops {
			l.postOnce(&l.sweeping, func() {
				l.tick()
				for k := range l.links {
					k.sweep(interval, &s.config.Limits, s.discovery.SASLRequired.Load())
				}
				l.produce.shrink()
			})
		}
	}
}

// shed brings the buffers back within their budget. The largest holder may be on
// another loop than the one that noticed.
func (s *Server) shed(noticed *loop) {
	noticed.shedLargest()
	for _, l := range s.loops {
		if l != noticed && s.budget.Exceeded() {
			l.postOnce(&l.shedding, l.shedLargest)
		}
	}
}

// closed accounts for a connection that has ended.
func (s *Server) closed(c *Conn) {
	s.metrics.closed[c.reason].Inc()
	logClose(c.Logger(), c.reason, c.cause)
	s.connections.leaveFrom(c.remote.Addr())
	s.connections.leave()
}
