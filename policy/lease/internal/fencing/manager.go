// Package fencing has the broker enforce leases. Each writer of a leased partition gets
// the next epoch of the partition's own producer id, and its batches are stamped with
// that. The package owns the keys under "stamp/" in the control log.
//
// A Conn and its Requests belong to the connection's loop. Any goroutine may use the Manager.
package fencing

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"penstock/internal/control"
	"penstock/internal/kafka"
	"penstock/policy/lease/internal/leasing"
	"penstock/policy/lease/internal/stamp"
	"penstock/wire/records"
)

// Manager is what one proxy's connections share.
type Manager struct {
	cluster *kafka.Client
	log     *control.Log
	leases  *leasing.Manager
	report  *reporter
	stamper *records.Stamper

	stamped atomic.Pointer[Topics]
	// following is held to change stamped.
	following sync.Mutex
}

// New does no I/O.
func New(cluster *kafka.Client, log *control.Log, leases *leasing.Manager, logger *zap.Logger, metrics prometheus.Registerer) *Manager {
	m := &Manager{cluster: cluster, log: log, leases: leases, report: newReporter(logger, metrics), stamper: records.NewStamper()}
	log.OnChange(m.follow) // for as long as the log lasts
	return m
}

// readState also returns the log position that a change to the state must name.
func readState(log *control.State, key string) (stamp.State, int64, error) {
	entry, found := log.Get(key)
	if !found {
		return stamp.Unused(), 0, nil
	}
	state, err := stamp.Decode(entry.Value)
	return state, entry.Generation, err
}

// newToken returns a number that is not zero, and that no other proxy will draw.
func newToken() uint64 { return rand.Uint64() | 1 } // unique, not secret
