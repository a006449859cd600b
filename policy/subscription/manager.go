package subscription

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"penstock/feature"
	"penstock/internal/control"
	"penstock/internal/groups/catalog"
	"penstock/internal/groups/registry"
	"penstock/internal/kafka"
	"penstock/internal/wake"
	"penstock/policy/subscription/internal/members"
	"penstock/policy/subscription/internal/overrides"
	"penstock/policy/subscription/internal/pauser"
	"penstock/policy/subscription/internal/pool"
	"penstock/policy/subscription/internal/pull"
	"penstock/policy/subscription/internal/report"
)

const (
	maxHeldJoins = 4096
	maxUpdates   = 1024
	stopTimeout  = 3 * time.Second
)

// timing is the same on every proxy. Only tests change it.
type timing struct {
	// reservationLife is how long others wait for a join whose end nobody recorded.
	// A proxy forwards a join only in the first half of it.
	reservationLife time.Duration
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

func defaultTiming() timing {
	return timing{reservationLife: 10 * time.Second, recent: 6 * time.Second, poll: 250 * time.Millisecond, sweep: 30 * time.Second, rollCall: 12 * time.Second}
}

// manager is the feature's part in one proxy.
type manager struct {
	cluster *kafka.Client
	log     *control.Log
	catalog *catalog.Catalog
	timing  timing
	logger  *report.Logger
	metrics *metrics

	members   *members.Store
	presence  *members.Presence
	tracker   *members.Tracker
	overrides *overrides.Store
	pauser    *pauser.Pauser
	pulls     *pull.Service

	// anyOverride is true while the control log has anything under overrides.Prefix.
	anyOverride atomic.Bool
	// hidStandbys is true once standbys have been hidden from a leader, whose SyncGroup
	// must then be completed even if the last rule goes meanwhile.
	hidStandbys atomic.Bool
	// Held joins have their own bound, so that they cannot crowd out the tracker's updates
	// that they are waiting for. So have those that wait outside, which may take days.
	joins, waits *pool.Pool
	draining     <-chan struct{}
	// drain tells the joins that wait for a silent member to try again, now and from
	// now on. They could otherwise hold up the proxy's own drain for a whole session.
	drain func()
}

func newManager(host *feature.Host, shared *registry.Registry, timing timing) *manager {
	cluster, log, logger, draining := host.Cluster, host.Control, report.New(host.Logger.Named("subscription")), make(chan struct{})
	m := &manager{
		cluster: cluster, log: log, catalog: shared.Catalog, timing: timing, logger: logger,
		members:   members.NewStore(cluster, log, timing.reservationLife),
		presence:  members.NewPresence(timing.recent),
		overrides: &overrides.Store{Cluster: cluster, Log: log, Catalog: shared.Catalog, Logger: logger, Timeout: timing.reservationLife},
		joins:     pool.New(maxHeldJoins), waits: pool.New(maxHeldJoins),
		draining: draining, drain: sync.OnceFunc(func() { close(draining) }),
	}
	m.metrics = newMetrics(host.Metrics, logger, m.presence.Count)
	m.tracker = &members.Tracker{Store: m.members, Presence: m.presence, Catalog: m.catalog, Overrides: m.overrides, Pool: pool.New(maxUpdates), Logger: logger, Poll: timing.poll}
	m.pauser = &pauser.Pauser{Cluster: cluster, Log: log, Bindings: shared.Bindings, Members: m.members, Overrides: m.overrides, Logger: logger, RollCallTime: timing.rollCall}
	m.pulls = &pull.Service{Cluster: cluster, Bindings: shared.Bindings, Members: m.members, Overrides: m.overrides, Poll: timing.poll, Draining: draining}
	m.catalog.Follow(func(now *catalog.Snapshot) {
		for group, err := range now.Unusable {
			logger.Write(zap.ErrorLevel, "a subscription is out of service", zap.String("group", group), zap.Error(err))
		}
		m.metrics.configure(now.Rules)
	})
	// This runs before a pause's caller is told that it was stored, so its proxy stays in the control log.
	log.OnChange(func(change control.Change) {
		if change.Touches(overrides.Prefix) {
			m.anyOverride.Store(change.State.HasPrefix(overrides.Prefix))
			log.SetRuntimePolicies("overrides", m.anyOverride.Load())
		}
	})
	return m
}

// run answers for this proxy's members and removes the departed, until ctx
// ends. It then drains, and finishes its writes to the control log.
func (m *manager) run(ctx context.Context) error {
	stop := m.log.OnChange(m.tracker.AnswerProbes)
	// A sweep waits for coordinators, and the work of each second must not.
	var sweeping sync.WaitGroup
	sweeping.Go(func() { m.keepSweeping(ctx) })
	for wake.Pause(ctx, time.Second) {
		m.tracker.ExpireSilent()
		m.pauser.EndOrphanedPauses()
		m.overrides.DropDepartedWaiters()
	}
	sweeping.Wait()
	stop()
	m.drain()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopTimeout)
	defer cancel()
	m.joins.Finish(ctx)
	m.waits.Finish(ctx)
	m.tracker.Pool.Finish(ctx)
	return nil
}

func (m *manager) keepSweeping(ctx context.Context) {
	sweeps := time.NewTicker(m.timing.sweep)
	defer sweeps.Stop()
	for ctx.Err() == nil {
		select {
		case <-sweeps.C:
			m.tracker.Sweep(ctx)
			m.overrides.Sweep(ctx)
		case <-m.catalog.Replaced:
			m.tracker.Sweep(ctx)
		case <-ctx.Done():
		}
	}
}
