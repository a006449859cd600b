//go:build kafka && long

package e2e

import (
	"slices"
	"syscall"
	"testing"

	"penstock/e2e/internal/audit"
	"penstock/e2e/internal/chaos"
)

func TestLeasesHoldThroughFaults(t *testing.T) {
	cluster := startChaosCluster(t)
	t.Run("a frozen proxy's write", func(t *testing.T) {
		t.Run("lands late without fencing", func(t *testing.T) {
			_, verdict, holders := chaosLateWrites(t, cluster, false)
			for _, holder := range holders {
				// The broker may turn a transaction's write down for reasons of its own.
				if holder.Kind() != chaos.Transactional && !slices.ContainsFunc(verdict.Violations, func(v audit.Violation) bool {
					return v.Kind == audit.Stale && v.Producer == holder.Name()
				}) {
					t.Errorf("the audit missed the late write of %s; it found %v", holder.Name(), verdict.Violations)
				}
			}
		})
		t.Run("is stopped with fencing", func(t *testing.T) {
			r, verdict, holders := chaosLateWrites(t, cluster, true)
			r.expectSound(verdict)
			if verdict.Handovers != len(holders) {
				t.Errorf("%d handovers, want %d", verdict.Handovers, len(holders))
			}
		})
	})
	t.Run("a schedule of faults", func(t *testing.T) {
		runChaos(t, cluster, chaosPlan{
			seed: 1, partitionsPerMode: 6, handovers: 48,
			faults: []chaosFault{freezeProxy, killProxy, moveLeaders, restartBroker},
		})
	})
}

// chaosLateWrites freezes a proxy with a write of each holder on its way to the broker, and lets those writes arrive
// after their successors' first. Nothing here is left to timing.
func chaosLateWrites(t *testing.T, cluster *chaosCluster, fencing bool) (*chaosRig, chaosVerdict, []*chaos.Producer) {
	t.Parallel()
	kinds := []chaos.Kind{chaos.Idempotent, chaos.Plain, chaos.Transactional}
	r := cluster.deploy(t, 2, fencing)
	pairs := int32(len(kinds) * len(kinds))
	partitions := append(r.addPartitions("exclusive", pairs), r.addPartitions("fence", pairs)...)
	var holders, successors []*chaos.Producer
	for _, l := range partitions {
		holders = append(holders, r.compete(l, kinds[int(l.partition)/len(kinds)], 0))
	}
	r.awaitWrites(false, holders...)

	var traps []*chaos.Trap
	for _, holder := range holders {
		traps = append(traps, r.relay.Trap(holder.Name(), chaos.Write))
	}
	r.awaitTraps("to be triggered", (*chaos.Trap).Triggered, traps)
	r.proxies[0].Signal(syscall.SIGSTOP)
	for _, l := range partitions {
		successors = append(successors, r.compete(l, kinds[int(l.partition)%len(kinds)], 1))
	}
	r.awaitWrites(false, successors...)
	r.release(traps)
	r.proxies[0].Signal(syscall.SIGCONT)
	r.stopLosers(holders...)
	r.awaitWrites(false, successors...)
	return r, r.audit(partitions), holders
}

func (r *chaosRig) awaitTraps(what string, met func(*chaos.Trap) bool, traps []*chaos.Trap) {
	r.t.Helper()
	for _, trap := range traps {
		r.Until("the relay's traps "+what, func() bool { return met(trap) })
	}
}

func (r *chaosRig) release(traps []*chaos.Trap) {
	r.t.Helper()
	for _, trap := range traps {
		trap.Release()
	}
	r.awaitTraps("to be answered by the brokers", (*chaos.Trap).Answered, traps)
}
