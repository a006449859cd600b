package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"penstock/internal/wake"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

var (
	errStarting = errors.New("no broker has been reached yet")
	errDraining = errors.New("the proxy is shutting down")
)

// A Server is a running proxy.
type Server struct {
	config        Config
	log           *zap.Logger
	connectionLog *zap.Logger // rate-limited, since clients decide how much is logged
	started       time.Time

	bootstrap *net.TCPListener
	brokers   *directory
	loops     []*loop
	census    *census
	budget    budget
	metrics   *metrics

	lastID       atomic.Uint64
	saslRequired atomic.Bool
	unreachable  atomic.Pointer[error]
	rediscover   wake.Signal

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
	s := &Server{
		config: config, log: cmp.Or(config.Logger, zap.NewNop()), started: time.Now(),
		census: newCensus(config.Limits), rediscover: wake.New(),
	}
	s.connectionLog = s.log.WithOptions(zap.WrapCore(func(core zapcore.Core) zapcore.Core {
		const first, thereafter = 20, 1000
		return zapcore.NewSamplerWithOptions(core, time.Second, first, thereafter)
	}))
	s.budget.limit = config.Limits.MaxBufferedBytes
	s.unreachable.Store(new(errStarting))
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
	naming, _ := s.config.naming() // validated
	s.brokers = &directory{seeds: s.config.Upstream, listen: s.serveBroker, log: s.connectionLog, brokers: map[int32]*broker{}}
	var err error
	if s.bootstrap, err = s.listen(naming.port); err != nil {
		return err
	}
	naming.port = s.bootstrap.Addr().(*net.TCPAddr).Port
	s.brokers.naming = naming

	// The rewriter is early in the chain, so that it is the last to see a reply.
	builtIn := []Interceptor{versionCap{}, &addressRewriter{s.brokers.front}, saslObserver{&s.saslRequired}}
	for range cmp.Or(s.config.Loops, runtime.GOMAXPROCS(0)) {
		l, err := newLoop(s, slices.Concat(builtIn, s.config.Interceptors))
		if err != nil {
			return err
		}
		s.loops = append(s.loops, l)
		s.looping.Go(l.run)
	}
	if err := s.expectBrokers(); err != nil {
		return err
	}
	if s.config.Metrics != nil {
		if err := s.config.Metrics.Register(s.metrics); err != nil {
			return fmt.Errorf("registering the proxy's metrics: %w", err)
		}
	}
	s.admitting.Go(func() { s.accept(s.bootstrap, bootstrapNode) })
	s.background.Go(func() { (&discovery{server: s}).run(s.accepting) })
	s.background.Go(s.sweep)
	return nil
}

func (s *Server) expectBrokers() error {
	for node := range s.config.BrokerPorts {
		if err := s.brokers.expect(node, ""); err != nil {
			return err
		}
	}
	for node, address := range s.config.Nodes {
		if err := s.brokers.expect(node, address); err != nil {
			return err
		}
	}
	return nil
}

func (s *Server) listen(port int) (*net.TCPListener, error) {
	host, _, _ := net.SplitHostPort(s.config.Listen)
	if s.bootstrap != nil { // brokers' ports are opened on a loop, which must not wait for DNS
		host = addressOf(s.bootstrap.Addr()).Addr().String()
	}
	config := net.ListenConfig{KeepAliveConfig: keepAlive()}
	config.SetMultipathTCP(false) // Go's default for listeners, and an extra layer for every byte
	listener, err := config.Listen(s.running, "tcp", net.JoinHostPort(host, strconv.Itoa(port)))
	if err != nil {
		return nil, err
	}
	return listener.(*net.TCPListener), nil
}

func (s *Server) serveBroker(node int32, port int) (*net.TCPListener, error) {
	listener, err := s.listen(port)
	if err == nil {
		s.admitting.Go(func() { s.accept(listener, node) })
	}
	return listener, err
}

// Addr returns the bootstrap address that the server listens on.
func (s *Server) Addr() string { return s.bootstrap.Addr().String() }

// Brokers returns the brokers' own addresses, by node id, as far as they are known.
func (s *Server) Brokers() map[int32]string { return s.brokers.known() }

// Ready returns nil while the server can forward, and otherwise says why not.
func (s *Server) Ready() error {
	if s.accepting.Err() != nil {
		return errDraining
	}
	return *s.unreachable.Load()
}

// Shutdown stops listening, lets the replies in flight finish, and closes each
// connection after its last. When ctx ends it closes the rest at once, and
// returns an error that counts them.
func (s *Server) Shutdown(ctx context.Context) error {
	defer s.Close()
	s.closeListeners()
	for _, l := range s.loops {
		l.post(func() {
			for k := range l.links {
				k.client.readable = true // what has arrived may be a write that nobody would retry
				k.conn.drain()
				k.clocks.quiet = 0
				k.pump()
			}
		})
	}
	for s.census.open() > 0 {
		select {
		case <-s.census.emptied:
		case <-ctx.Done():
			return fmt.Errorf("%d connections had not finished: %w", s.census.open(), ctx.Err())
		}
	}
	return nil
}

// Close ends every connection at once, and returns when all has stopped.
func (s *Server) Close() { s.closeAll() }

func (s *Server) stopListening() {
	s.stopAccepting()
	if s.bootstrap != nil {
		_ = s.bootstrap.Close()
	}
	s.brokers.close()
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
				for k := range l.links {
					k.sweep(interval, &s.config.Limits, s.saslRequired.Load())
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
		if l != noticed && s.budget.exceeded() {
			l.postOnce(&l.shedding, l.shedLargest)
		}
	}
}

// closed accounts for a connection that has ended.
func (s *Server) closed(c *Conn) {
	s.metrics.closed[c.reason].Inc()
	logClose(c.Logger(), c.reason, c.cause)
	s.census.leaveFrom(c.remote.Addr())
	s.census.leave()
}
