// Package subscription owns the rules that give consumer groups their types, and
// applies those that keep order, on the classic group protocol and on KIP-848,
// across any number of proxies. An exclusive group has one member, and in a
// failover group the most senior gets every partition. It also pauses any group.
//
// A join is parked while a goroutine of its own asks the broker who is in the
// group and takes a ticket in the control log. A second interceptor then steers
// the assignments. Where those cannot be edited, a third keeps the members that
// are to have none outside the group.
//
// A Manager is safe for any goroutine. A session, a helm and a joinHolder belong to their
// connection's loop.
//
// Its exports are for Penstock's own wiring, and may change in any release.
package subscription

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"penstock/internal/control"
	"penstock/internal/gate"
	"penstock/internal/groups"
	"penstock/internal/kafka"
	"penstock/internal/wake"
	"penstock/proxy"
)

const (
	feature      = "subscription"
	maxHeldJoins = 4096
	maxUpkeep    = 1024
	handOverTime = 3 * time.Second
)

// timing is the same on every proxy. Only tests change it.
type timing struct {
	// ticketLife is how long others wait for a join whose end nobody recorded.
	// A proxy forwards a join only in the first half of it.
	ticketLife time.Duration
	// recent is how lately a connected member must have spoken to count as
	// alive at once. It is a little over the clients' usual heartbeat interval.
	recent time.Duration
	// poll is how often a held join asks the broker again.
	poll  time.Duration
	sweep time.Duration
	// rollCall is how long a pause waits to hear from a member. It is over twice
	// the longest heartbeat interval that a stock client has.
	rollCall time.Duration
}

// Deps is what a Manager works with. Logger and Metrics may be nil.
type Deps struct {
	Cluster *kafka.Client
	Control *control.Log
	Groups  *groups.Manager
	Logger  *zap.Logger
	Metrics prometheus.Registerer
}

// Manager applies a Config to the connections of one proxy.
type Manager struct {
	cluster *kafka.Client
	log     *control.Log
	timing  timing
	groups  *groups.Manager

	book      atomic.Pointer[rulebook]
	rewriting sync.Mutex
	followers []func(Config)
	reloaded  wake.Signal
	// anySteered is true while the control log has anything under steeringPrefix.
	anySteered atomic.Bool
	// everHid is true once standbys have been hidden from a leader, whose SyncGroup
	// must then be completed even if the last rule goes meanwhile.
	everHid atomic.Bool
	// waiting has the names of the waiters that are connected to this proxy.
	waiting sync.Map
	// working has the Work of each pause that this proxy is at work on.
	working sync.Map
	// unseating has the groups in which this proxy is ending a silent seat.
	unseating sync.Map
	// stale holds the marks that the last sweep found of no use, with their generations.
	stale map[string]int64

	register *register
	present  *presence
	report   *reporter
	// Held joins have their own bound, so that they cannot crowd out the upkeep
	// that they are waiting for. So have those that wait outside, which may take days.
	joins, waits, upkeep *crew
	draining             chan struct{}
	drainOnce            sync.Once
}

// New returns a Manager with no rules. It does no I/O.
func New(deps Deps) *Manager {
	return newManager(deps, timing{
		ticketLife: 10 * time.Second,
		recent:     6 * time.Second,
		poll:       250 * time.Millisecond,
		sweep:      30 * time.Second,
		rollCall:   12 * time.Second,
	})
}

func newManager(deps Deps, timing timing) *Manager {
	m := &Manager{
		cluster:  deps.Cluster,
		log:      deps.Control,
		groups:   deps.Groups,
		timing:   timing,
		reloaded: wake.New(),
		register: newRegister(deps, timing.ticketLife),
		present:  newPresence(timing.recent),
		joins:    newCrew(maxHeldJoins),
		waits:    newCrew(maxHeldJoins),
		upkeep:   newCrew(maxUpkeep),
		draining: make(chan struct{}),
	}
	m.report = newReporter(deps, m.present.count)
	m.book.Store(&rulebook{})
	m.log.OnChange(m.follow)
	return m
}

// follow keeps up with what other proxies define. It runs before they are told
// that their change has been made, so the proxy that made it stays a member.
func (m *Manager) follow(change control.Change) {
	if change.Touches(definitions().Prefix) {
		m.rewrite(func(old *rulebook) Config { return old.configured })
	}
	if change.Touches(definitions().Prefix) || change.Touches(steeringPrefix) {
		m.anySteered.Store(change.State.HasPrefix(steeringPrefix))
		m.log.SetRuntimePolicies(feature, m.anySteered.Load() || change.State.HasPrefix(definitions().Prefix))
	}
}

// Chain lists the package's interceptors, in their order.
func (m *Manager) Chain() []proxy.Interceptor { return []proxy.Interceptor{outside{m}, m, steering{m}} }

// Wants asks for the requests that join, stay in or leave a group.
func (m *Manager) Wants(key kmsg.Key) proxy.Interest {
	watched := key == kmsg.JoinGroup || key == kmsg.Heartbeat || key == kmsg.LeaveGroup || key == kmsg.ConsumerGroupHeartbeat
	if book := m.book.Load(); watched && len(book.all) > 0 || len(book.unusable) > 0 && (watched || gate.AboutOffsets(key)) {
		return proxy.Whole
	}
	return proxy.Ignore
}

// Open starts a connection's session.
func (m *Manager) Open(conn *proxy.Conn) proxy.Handler {
	return &session{manager: m, conn: conn, access: gate.NewAccess(m.cluster, conn), standings: map[string]*standing{}}
}

// Drain tells the joins that wait for a silent member to try again, now and from
// now on. They could otherwise hold up the proxy's own drain for a whole session.
func (m *Manager) Drain() { m.drainOnce.Do(func() { close(m.draining) }) }

// Run answers for this proxy's members and removes the departed, until ctx
// ends. It then drains, and finishes its writes to the control log.
// A member's place is its own, so nothing else changes hands.
func (m *Manager) Run(ctx context.Context) error {
	stop := m.log.OnChange(m.answerQuestions)
	// A sweep waits for coordinators, and the chores of each second must not.
	var sweeping sync.WaitGroup
	sweeping.Go(func() { m.keepSweeping(ctx) })
	for wake.Pause(ctx, time.Second) {
		m.unseatSilent()
		m.endOrphanedPauses()
		m.dropDepartedWaiters()
	}
	sweeping.Wait()
	stop()
	m.Drain()
	handOver, cancel := context.WithTimeout(context.WithoutCancel(ctx), handOverTime)
	defer cancel()
	m.joins.finish(handOver)
	m.waits.finish(handOver)
	m.upkeep.finish(handOver)
	return nil
}

func (m *Manager) keepSweeping(ctx context.Context) {
	sweeps := time.NewTicker(m.timing.sweep)
	defer sweeps.Stop()
	for ctx.Err() == nil {
		select {
		case <-sweeps.C:
			m.sweep(ctx)
			m.sweepMarks(ctx)
		case <-m.reloaded:
			m.sweep(ctx)
		case <-ctx.Done():
		}
	}
}
