package lease

import (
	"cmp"
	"context"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"penstock/internal/control"
	"penstock/internal/kafka"
	"penstock/policy/lease/internal/admission"
	"penstock/policy/lease/internal/claim"
	"penstock/policy/lease/internal/fencing"
	"penstock/policy/lease/internal/leasing"
	"penstock/policy/lease/internal/orphans"
	"penstock/policy/lease/internal/stored"
	"penstock/proxy"
)

// Deps is what a Manager works with. Logger and Metrics may be nil.
type Deps struct {
	Cluster *kafka.Client
	Control *control.Log
	Logger  *zap.Logger
	Metrics prometheus.Registerer
}

// Manager enforces one proxy's lease rules.
type Manager struct {
	cluster *kafka.Client
	log     *control.Log
	leases  *leasing.Manager
	claims  *claim.Manager
	chain   []proxy.Interceptor
}

// New returns a Manager with no rules. It does no I/O.
func New(deps Deps) *Manager {
	logger := cmp.Or(deps.Logger, zap.NewNop())
	leases := leasing.New(deps.Cluster, deps.Control, logger, deps.Metrics)
	stamps := fencing.New(deps.Cluster, deps.Control, leases, logger, deps.Metrics)
	claims := claim.New(deps.Cluster, deps.Control, leases, logger, deps.Metrics)
	return &Manager{deps.Cluster, deps.Control, leases, claims, claims.Around(admission.New(deps.Cluster, leases, stamps))}
}

// Configure replaces the rules, which must be valid.
func (m *Manager) Configure(config Config) {
	m.leases.Configure(config.resolve())
	m.claims.Reconfigured()
}

// Chain returns the interceptors that enforce the rules.
func (m *Manager) Chain() []proxy.Interceptor { return m.chain }

// Run keeps the control log in step with this proxy's connections, until ctx ends.
func (m *Manager) Run(ctx context.Context) error {
	var running sync.WaitGroup
	running.Go(func() { orphans.Run(ctx, m.cluster, m.log) })
	running.Go(func() { m.claims.Run(ctx) })
	m.leases.Run(ctx)
	running.Wait()
	return nil
}

// Drain has held requests told to retry.
func (m *Manager) Drain() { m.leases.Drain() }

// Lease describes one lease.
type Lease = leasing.Status

// AllPartitions has Revoke end every lease on a topic.
const AllPartitions = stored.WholeTopic

// List returns every proxy's leases.
func (m *Manager) List() ([]Lease, error) { return m.leases.List() }

// Revoke takes a lease from its holder.
func (m *Manager) Revoke(ctx context.Context, topic string, partition int32, by string) ([]Lease, error) {
	return m.leases.Revoke(ctx, topic, partition, by)
}

// ClaimTopicSpec is how a claim topic is made.
func ClaimTopicSpec(name string) kafka.TopicSpec { return claim.TopicSpec(name) }
