// Package leasing gives each partition of a leased topic to one producer at a time.
// It owns the keys under "lease/" in the control log.
//
// A lease lists the connections on which its holder writes. A connection forwards a
// write only while it is listed, and stays listed until its own proxy removes it or
// dies. A lease with no connection is in its grace, and ends when that has run out. So
// no proxy acts on a lease that another can take away, however far behind it reads the log.
//
// A Conn, with its Trial and its Acquisitions, belongs to the connection's loop.
// Any goroutine may use the Manager.
package leasing

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kerr"
	"go.uber.org/zap"

	"penstock/internal/control"
	"penstock/internal/kafka"
	"penstock/policy/lease/internal/rules"
	"penstock/policy/lease/internal/stored"
)

// Manager is one proxy's side of all leases.
type Manager struct {
	cluster  *kafka.Client
	log      *control.Log
	report   *reporter
	registry *registry
	dirty    *dirtyKeys

	rules             atomic.Pointer[rules.Set]
	draining, leaving atomic.Bool
}

// New returns a Manager with no rules. It does no I/O.
func New(cluster *kafka.Client, log *control.Log, logger *zap.Logger, metrics prometheus.Registerer) *Manager {
	m := &Manager{cluster: cluster, log: log, registry: newRegistry(), dirty: newDirtyKeys()}
	m.report = newReporter(logger, metrics, m.registry.count)
	m.rules.Store(rules.NewSet(nil))
	return m
}

// Configure replaces the rules. Leases on topics that stay governed are kept.
func (m *Manager) Configure(set *rules.Set) {
	m.rules.Store(set)
	m.dirty.addAll()
}

// Rules returns the present rules.
func (m *Manager) Rules() *rules.Set { return m.rules.Load() }

// Run removes closed connections from their leases and expires leases, until ctx
// ends. It then removes every connection, so that each holder's grace begins.
func (m *Manager) Run(ctx context.Context) {
	(&reconciler{manager: m, timers: make(map[string]absenceTimer)}).run(ctx)
}

// Drain has requests that wait out a grace told to retry instead, so that they
// do not hold up a shutdown. It does not block.
func (m *Manager) Drain() { m.draining.Store(true) }

// Draining reports whether Drain has been called.
func (m *Manager) Draining() bool { return m.draining.Load() }

// Retriable returns the error of a question to a broker if a retry may cure it. A lack
// of rights will not pass, so it is logged and the request is decided without the answer.
func (m *Manager) Retriable(api string, err error) error {
	if refusal, ok := errors.AsType[*kerr.Error](err); ok && !refusal.Retriable {
		m.report.unanswered(api, err)
		return nil
	}
	if err != nil {
		return fmt.Errorf("%s: %w", api, err)
	}
	return nil
}

// View is the control log's state at one moment, as one proxy may act on it.
type View struct {
	State *control.State
	Self  string
}

// View returns false if this proxy must not act on any lease.
func (m *Manager) View() (View, bool) {
	self, ok := m.log.Self()
	return View{State: m.log.State(), Self: string(self)}, ok
}

// Alive reports whether a proxy is a member of the log.
func (v View) Alive(proxyID string) bool { return v.State.Alive(control.ProxyID(proxyID)) }

// lease returns what is stored under key, which is nil if the partition is free,
// and the log position that a change to it must name.
func (v View) lease(key string) (*stored.Lease, int64, error) {
	entry, found := v.State.Get(key)
	if !found {
		return nil, 0, nil
	}
	lease, err := stored.Decode(entry.Value, entry.Generation)
	return lease, entry.Generation, err
}

// isOpen knows this proxy's own closed connections before the log does.
func (m *Manager) isOpen(v View) stored.IsOpen {
	return func(c stored.Connection) bool { return v.Alive(c.Proxy) && (c.Proxy != v.Self || m.registry.has(c.ID)) }
}

// HolderConnected reports whether a lease's holder has an open connection.
func (m *Manager) HolderConnected(v View, lease *stored.Lease) bool {
	return len(lease.Live(m.isOpen(v))) > 0
}
