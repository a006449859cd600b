// Package admin is the proxy's HTTP side. It owns the listener, the routes about the
// whole proxy, and the guards in front of every route: credentials, Host and Origin checks, and
// limits. Each request runs on its own goroutine, and a Server is safe for any goroutine.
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

	"penstock/cmd/internal/admin/sessions"
	"penstock/feature/api"
	"penstock/proxy"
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
	// Reload says why the old config is still running, or returns nil or ErrStopping.
	Reload func() error
	Status func(*api.Call) any
	// Clients are those of the Kafka side.
	Clients func(context.Context) ([]proxy.Client, error)
	// Kafka logs in the callers with Kafka credentials. The server closes it. It may be nil.
	Kafka *sessions.Pool
	// Routes and OpenAPI are the features'.
	Routes  []api.Route
	OpenAPI [][]byte
}

// Server is a listening HTTP side.
type Server struct {
	deps        Deps
	config      atomic.Pointer[Config]
	requests    *prometheus.CounterVec
	http        *http.Server
	address     string
	streams     streams
	connections *connections
	stopped     chan struct{}
	// description is the whole OpenAPI document.
	description map[string]any
}

// Start listens and serves. The config must have been validated.
func Start(config Config, deps Deps) (*Server, error) {
	description, err := mergeOpenAPI(deps.OpenAPI)
	if err != nil {
		return nil, err
	}
	s := &Server{deps: deps, description: description, connections: newConnections(config.MaxConnections), stopped: make(chan struct{})}
	mux, err := s.newMux()
	if err != nil {
		return nil, err
	}
	s.requests = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "penstock_http_requests_total", Help: "Requests to the HTTP side, by route and status.",
	}, []string{"route", "status"})
	if err := deps.Metrics.Register(s.requests); err != nil {
		return nil, fmt.Errorf("registering metrics: %w", err)
	}
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", config.Listen)
	if err != nil {
		return nil, fmt.Errorf("admin.listen: %w", err)
	}
	s.address = listener.Addr().String()
	s.Configure(config)

	listener = netutil.LimitListener(listener, config.MaxConnections)
	if deps.TLS != nil {
		listener = tls.NewListener(listener, deps.TLS)
	}
	s.http = &http.Server{
		Handler:           mux,
		ReadHeaderTimeout: config.Timeout,
		ReadTimeout:       config.Timeout,
		WriteTimeout:      config.Timeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          log.New(errorLog{deps.Logger}, "", 0),
		ConnContext:       withConn,
		ConnState:         s.connections.track,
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
	s.deps.Kafka.Close()
	return err
}

// record counts a call and, if it asked for a change, writes the audit line.
func (s *Server) record(r api.Route, c *api.Call) {
	s.requests.WithLabelValues(r.Path, strconv.Itoa(c.Status())).Inc()
	if r.Method == "" || r.Method == http.MethodGet || r.Access == api.Reader {
		return
	}
	fields := []zap.Field{
		zap.String("from", c.Request.RemoteAddr), zap.String("method", r.Method),
		zap.String("path", c.Request.URL.Path), zap.Int("status", c.Status()),
	}
	if c.Caller == nil {
		// The ordinary log is sampled, so strangers cannot fill the disk.
		s.deps.Logger.Warn("refused a change from an unknown caller", fields...)
		return
	}
	// A refused query may hold anything, even a misplaced token.
	if c.Status() < http.StatusBadRequest && c.Request.URL.RawQuery != "" {
		fields = append(fields, zap.String("query", c.Request.URL.RawQuery))
	}
	fields = append(fields, c.Notes()...)
	who := kindToken
	if c.Caller.Kafka != nil {
		who = "principal"
	}
	s.deps.Audit.Info("change requested", append(fields, zap.String(who, c.Caller.Name))...)
}
