package lease

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"penstock/internal/control"
	"penstock/internal/gate"
	"penstock/internal/kafka"
	"penstock/internal/krecord"
	"penstock/policy/lease/internal/ledger"
	"penstock/proxy"
)

// Deps is what a Manager works with. Logger and Metrics may be nil.
type Deps struct {
	Cluster *kafka.Client
	Control *control.Log
	Logger  *zap.Logger
	Metrics prometheus.Registerer
}

// Manager enforces one proxy's lease rules. It is a proxy.Interceptor.
type Manager struct {
	cluster *kafka.Client
	log     *control.Log
	report  *reporter
	fencing *fencingReporter
	stamper *krecord.Stamper
	tickets *tickets
	pools   pools
	chores  *chores
	claims  *claims

	rules             atomic.Pointer[rules]
	census            atomic.Pointer[stampCensus]
	draining, leaving atomic.Bool
	// unfinished counts the connections with a held request, an outstanding
	// refusal or a pen. They have to be seen through even if the last rule goes.
	unfinished atomic.Int64
}

// New returns a Manager with no rules. It does no I/O.
func New(deps Deps) *Manager {
	m := &Manager{cluster: deps.Cluster, log: deps.Control, tickets: newTickets(), chores: newChores()}
	m.report = newReporter(deps.Logger, deps.Metrics, m.tickets.count)
	m.fencing, m.stamper = newFencingReporter(m.report.logger, deps.Metrics), krecord.NewStamper()
	m.rules.Store(indexRules(nil))
	m.claims = newClaims(m, deps)
	return m
}

// Configure replaces the rules, which must be valid. Leases on topics that stay
// governed are kept.
func (m *Manager) Configure(config Config) {
	m.rules.Store(indexRules(config))
	m.claims.configure(config)
	m.chores.addAll()
}

// Run gives up the seats of closed connections and expires leases, until ctx
// ends. It then gives up every seat, so that each holder's grace begins.
func (m *Manager) Run(ctx context.Context) error {
	k := keeper{Manager: m, vacancies: make(map[string]vacancy)}
	var sweeper sync.WaitGroup
	defer sweeper.Wait()
	sweeper.Go(func() { m.sweepOrphans(ctx) })
	sweeper.Go(func() { m.claims.run(ctx) })
	k.run(ctx)
	return nil
}

// Drain has requests that wait out a grace told to retry instead, so that they
// do not hold up a shutdown. It does not block.
func (m *Manager) Drain() { m.draining.Store(true) }

// Wants asks for Produce requests as soon as they begin, and for producers' starts.
func (m *Manager) Wants(key kmsg.Key) proxy.Interest {
	switch {
	case key == kmsg.Produce && (len(m.rules.Load().list) > 0 || m.unfinished.Load() > 0 || m.stampsMayRemain()):
		return proxy.Early
	case key == kmsg.InitProducerID && len(m.rules.Load().list) > 0:
		return proxy.Whole
	}
	return proxy.Ignore
}

// Open returns the handler for one connection.
func (m *Manager) Open(conn *proxy.Conn) proxy.Handler {
	h := &handler{Manager: m, conn: conn, access: gate.NewAccess(m.cluster, conn), seats: make(map[ledger.Resource]*seat), pens: newPens()}
	return &trial{handler: h, asking: make(map[ledger.Resource]bool)}
}

// view is the control log's state at one moment, as one proxy may act on it.
type view struct {
	state *control.State
	self  string
}

// view returns false if this proxy must not act on any lease.
func (m *Manager) view() (view, bool) {
	self, ok := m.log.Self()
	return view{state: m.log.State(), self: string(self)}, ok
}

func (v view) alive(proxyID string) bool { return v.state.Alive(control.ProxyID(proxyID)) }

// lease returns the record under key, which is nil if the partition is free,
// and the log position that a change to it must name.
func (v view) lease(key string) (*ledger.Record, int64, error) {
	entry, found := v.state.Get(key)
	if !found {
		return nil, 0, nil
	}
	record, err := ledger.Decode(entry.Value, entry.Generation)
	return record, entry.Generation, err
}
