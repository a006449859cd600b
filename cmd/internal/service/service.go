// Package service assembles a whole proxy from a config, and owns its life:
// start, reload and drain. Call Run once; the HTTP side's goroutines read the
// status and ask for reloads meanwhile.
package service

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"penstock/cmd/internal/admin"
	"penstock/cmd/internal/config"
	"penstock/feature"
	"penstock/feature/api"
	"penstock/internal/credential"
	"penstock/internal/kafka"
	"penstock/internal/login"
	"penstock/proxy"
)

// Options is what a service needs beside its config.
type Options struct {
	Log     io.Writer
	Version string
}

// Service is a listening proxy with its features and its HTTP side.
type Service struct {
	version  string
	started  time.Time
	logs     logs
	registry *prometheus.Registry
	reloads  *prometheus.CounterVec

	cluster   *kafka.Client
	logins    *login.Logins
	host      *feature.Host
	instances []instance
	proxy     *proxy.Server
	admin     *admin.Server

	config          atomic.Pointer[config.Config]
	lastReload      atomic.Pointer[reloadStatus]
	draining        atomic.Bool
	underReplicated atomic.Pointer[[]kafka.UnderReplicatedTopic]

	failure chan error

	reloading sync.Mutex // guards source, and keeps reloads apart
	source    *config.Source
}

// Start takes over the settings, and opens the ports. It does not wait for Kafka, which may be down.
func Start(source *config.Source, settings *config.Config, options Options) (*Service, error) {
	s := &Service{
		version: options.Version, started: time.Now(), source: source, failure: make(chan error, 1),
		logs: newLogs(settings.Log, options.Log), registry: prometheus.NewRegistry(),
	}
	s.config.Store(settings)
	s.warn(settings)
	limitMemory(memlimit.FromCgroup, s.logs.main)
	var err error
	if s.cluster, err = NewCluster(s.config.Load, s.logs.main); err != nil {
		s.closeSettings(settings)
		return nil, err
	}
	s.cluster.Go(func(life context.Context) { paceCollector(life, s.cluster.ReadBudget) })
	s.logins = login.New(func() login.Settings { return s.config.Load().Login() }, s.cluster, s.registry)
	s.host = s.newHost(settings)
	s.registerMetrics()

	s.reloading.Lock() // a reload that comes at once must find the service whole
	defer s.reloading.Unlock()
	if err = s.newInstances(); err == nil {
		err = s.configureFeatures(settings)
	}
	if err == nil {
		err = s.listen(settings)
	}
	if err != nil {
		s.cluster.Close()
		s.closeSettings(settings)
		return nil, err
	}
	s.logs.main.Info("listening", zap.String("kafka", s.proxy.Addr()), zap.String("admin", s.admin.Addr()),
		zap.Strings("upstream", settings.Upstream.Brokers), zap.String("version", s.version))
	return s, nil
}

// NewCluster makes the proxy's own client. It does no I/O.
func NewCluster(current func() *config.Config, logger *zap.Logger, more ...kgo.Opt) (*kafka.Client, error) {
	upstream := func() *credential.Upstream { return &current().Upstream.Credentials }
	return kafka.New(kafka.Config{
		Brokers: current().Upstream.Brokers, Name: current().Cluster.Name, Logger: logger.Named("cluster"),
		Dial: credential.OwnDialer(upstream), Options: append(credential.ClientOptions(upstream), more...),
	})
}

func (s *Service) listen(settings *config.Config) (err error) {
	path := settings.Proxy()
	path.Loops = reserveProcessors(path.Loops) // after the features have sized their pools by the cores
	path.Logger, path.Metrics, path.Interceptors = s.logs.main, s.registry, s.chain()
	path.TopicName, path.Authentication = s.cluster.TopicName, s.logins.Authentication()
	// Judged in the handshake too, since only an alert there tells a client that its certificate is the trouble.
	path.TLS = credential.ServerTLS(func() *credential.Listener { return s.config.Load().TLS }, func(chain []*x509.Certificate) error {
		_, err := s.logins.Certificate(chain)
		return err
	})
	if settings.Upstream.Credentials.TLS != nil {
		path.UpstreamTLS = func() *tls.Config { return s.config.Load().Upstream.Credentials.ForwardedTLS() }
		path.DiscoveryTLS = func() *tls.Config { return s.config.Load().Upstream.Credentials.DiscoveryTLS() }
		path.RequireSASL = func() bool { return s.config.Load().Upstream.Credentials.RequiresSASL() }
	}
	if settings.Upstream.Credentials.HasIdentity() {
		path.Discover = s.cluster.Discover
	}
	if s.proxy, err = proxy.Start(path); err != nil {
		return err
	}
	var routes []api.Route
	var openAPI [][]byte
	for _, instance := range s.instances {
		routes = append(routes, instance.Routes...)
	}
	for _, f := range s.source.Features {
		openAPI = append(openAPI, f.OpenAPI)
	}
	s.admin, err = admin.Start(settings.Admin.Config, admin.Deps{
		Logger: s.logs.main.Named("admin"), Audit: s.logs.audit, Metrics: s.registry,
		TLS:   credential.ServerTLS(func() *credential.Listener { return s.config.Load().Admin.TLS }, nil),
		Ready: s.Ready, Reload: func() error { return s.reload("api") }, Status: s.statusFor,
		Clients: s.proxy.Clients, Kafka: s.newSessions(), Routes: routes, OpenAPI: openAPI,
	})
	if err != nil {
		s.proxy.Close()
	}
	return err
}

// KafkaAddr is where Kafka clients bootstrap.
func (s *Service) KafkaAddr() string { return s.proxy.Addr() }

// Routes lists what the HTTP side serves.
func (s *Service) Routes() []api.Route { return s.admin.Routes() }

// Metrics is what /metrics serves.
func (s *Service) Metrics() *prometheus.Registry { return s.registry }

// AdminAddr is where the HTTP side listens.
func (s *Service) AdminAddr() string { return s.admin.Addr() }

// Ready says why the proxy should get no new clients, or returns nil.
func (s *Service) Ready() error {
	if s.draining.Load() {
		return errDraining
	}
	if err := s.proxy.Ready(); err != nil {
		return err
	}
	if err := s.host.Control.Ready(); err != nil {
		return err
	}
	for _, instance := range s.instances {
		if instance.Ready != nil {
			if err := instance.Ready(); err != nil {
				return err
			}
		}
	}
	return nil
}

var errDraining = errors.New("the proxy is draining")

// Run serves until ctx ends or a feature fails, reloading at each value from
// hangups, and then drains.
func (s *Service) Run(ctx context.Context, hangups <-chan os.Signal) error {
	stopWorkers := s.start(s.workers()...)
	leave := s.start(worker{"the control log", s.host.Control.Run})
	defer s.drain(stopWorkers, leave)
	return s.watch(ctx, hangups)
}
