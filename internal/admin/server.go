// Package admin is the proxy's HTTP side. It owns the listener, the routes and
// the guards in front of them: tokens, Host and Origin checks, and limits. Each
// request runs on its own goroutine, and a Server is safe for any goroutine.
package admin

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"strconv"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"golang.org/x/net/netutil"

	"penstock/internal/admin/desk"
	"penstock/internal/publish"
	"penstock/policy/lease"
	routing "penstock/policy/route"
	"penstock/policy/rules"
	"penstock/proxy"
	"penstock/sow"
)

const maxHeaderBytes = 128 << 10

// Deps is what the routes show and act on.
type Deps struct {
	Logger *zap.Logger
	// Audit gets a line for each change that a known caller asks for.
	Audit   *zap.Logger
	Metrics *prometheus.Registry
	// TLS is nil for plain HTTP.
	TLS *tls.Config
	// Ready says why the proxy should get no clients, or returns nil.
	Ready func() error
	// Reload says why the old config is still running, or returns nil.
	Reload func() error
	Status func() any
	Leases func() ([]lease.Lease, error)
	Revoke func(ctx context.Context, topic string, partition int32, by string) ([]lease.Lease, error)
	Tables *sow.Manager
	Groups *desk.Desk
	Rules  *rules.Inspector
	Routes *routing.Manager
	// Clients are those of the Kafka side.
	Clients      func(context.Context) ([]proxy.Client, error)
	LeasedTopics func(context.Context) ([]lease.Topic, error)
	// Publisher writes records for callers.
	Publisher *publish.Publisher
}

// Server is a listening HTTP side.
type Server struct {
	deps     Deps
	config   atomic.Pointer[Config]
	requests *prometheus.CounterVec
	http     *http.Server
	address  string
	streams  streams
	places   *places
	stopped  chan struct{}
}

// Start listens and serves. The config must have been validated.
func Start(config Config, deps Deps) (*Server, error) {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", config.Listen)
	if err != nil {
		return nil, fmt.Errorf("admin.listen: %w", err)
	}
	s := &Server{deps: deps, address: listener.Addr().String(), places: newPlaces(config.MaxConnections), stopped: make(chan struct{})}
	s.Configure(config)
	s.requests = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "penstock_http_requests_total", Help: "Requests to the HTTP side, by route and status.",
	}, []string{"route", "status"})
	deps.Metrics.MustRegister(s.requests)

	listener = netutil.LimitListener(listener, config.MaxConnections)
	if deps.TLS != nil {
		listener = tls.NewListener(listener, deps.TLS)
	}
	s.http = &http.Server{
		Handler:           s.newMux(),
		ReadHeaderTimeout: config.Timeout,
		ReadTimeout:       config.Timeout,
		WriteTimeout:      config.Timeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          log.New(errorLog{deps.Logger}, "", 0),
		ConnContext:       withConn,
		ConnState:         s.places.track,
	}
	go func() {
		defer close(s.stopped)
		if err := s.http.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			deps.Logger.Error("the HTTP side stopped listening", zap.Error(err))
		}
	}()
	return s, nil
}

// errorLog keeps net/http's text, which names the peer, out of the message. The
// log is sampled by message, and strangers must not be able to fill the disk.
type errorLog struct{ logger *zap.Logger }

func (l errorLog) Write(line []byte) (int, error) {
	l.logger.Warn("an HTTP connection failed", zap.ByteString("error", bytes.TrimSpace(line)))
	return len(line), nil
}

// Addr is the address that the server listens on.
func (s *Server) Addr() string { return s.address }

// Configure applies tokens, allowed hosts and origins, the body limit and pprof
// to requests from now on. It ends the streams of a token that has changed.
func (s *Server) Configure(config Config) {
	s.config.Store(&config)
	s.streams.review(config.Tokens)
}

// Shutdown ends the streams, lets other calls finish until ctx ends, and closes
// every connection.
func (s *Server) Shutdown(ctx context.Context) error {
	s.streams.endAll()
	err := s.http.Shutdown(ctx)
	if err != nil {
		_ = s.http.Close() // the listener, whose error this reports, is closed already
	}
	<-s.stopped
	return err
}

// record counts a call and, if it asked for a change, writes the audit line.
func (s *Server) record(r route, c *call) {
	s.requests.WithLabelValues(r.path, strconv.Itoa(c.status)).Inc()
	if r.method == "" || r.method == http.MethodGet || r.access == reader {
		return
	}
	fields := []zap.Field{
		zap.String("from", c.request.RemoteAddr), zap.String("method", r.method),
		zap.String("path", c.request.URL.Path), zap.Int("status", c.status),
	}
	if c.caller == nil {
		// The ordinary log is sampled, so strangers cannot fill the disk.
		s.deps.Logger.Warn("refused a change from an unknown caller", fields...)
		return
	}
	// A refused query may hold anything, even a misplaced token.
	if c.status < http.StatusBadRequest && c.request.URL.RawQuery != "" {
		fields = append(fields, zap.String("query", c.request.URL.RawQuery))
	}
	fields = append(fields, c.notes...)
	s.deps.Audit.Info("change requested", append(fields, zap.String("token", c.caller.Name))...)
}
