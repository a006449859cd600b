package simulation

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/anishathalye/porcupine"

	"penstock/internal/control"
	"penstock/internal/control/controlsim"
	"penstock/policy/lease/internal/stored"
)

const seeds = 60

// The shared mode keeps no lease, so it has nothing to simulate.
func TestEveryHistoryIsLinearizable(t *testing.T) {
	common := []kind{granted, joined, lockedOut, forwarded, revoked, expired, lockoutEnded, disconnected, proxyExpired}
	for mode, own := range map[stored.Mode]kind{stored.ModeExclusive: refused, stored.ModeWait: queued, stored.ModeFence: fenced} {
		t.Run(string(mode), func(t *testing.T) {
			t.Parallel()
			counts := make(map[kind]int)
			for seed := range uint64(seeds) {
				history := simulate(mode, seed, realLogic())
				if !porcupine.CheckOperations(model(mode), history) {
					t.Fatalf("seed %d is not linearizable:\n%s", seed, upToTheFault(mode, history))
				}
				for _, operation := range history {
					counts[operation.Input.(event).kind]++
				}
			}
			t.Log(counts)
			for _, k := range append(slices.Clone(common), own) {
				if counts[k] < seeds/2 {
					t.Errorf("the runs are too tame: %q happened %d times among %v", k, counts[k], slices.Sorted(maps.Keys(counts)))
				}
			}
		})
	}
}

func TestBrokenLogicIsCaught(t *testing.T) {
	forgetting := func(forget func(*stored.Lease)) func(*logic) {
		return func(l *logic) {
			l.decide = func(r *stored.Lease, attempt stored.Attempt, isOpen stored.IsOpen) (stored.Outcome, stored.Lease) {
				if r != nil {
					r = new(*r)
					forget(r)
				}
				return stored.Decide(r, attempt, isOpen)
			}
		}
	}
	for name, c := range map[string]struct {
		mode  stored.Mode
		spoil func(*logic)
	}{
		"a held lease is granted":       {stored.ModeExclusive, forgetting(func(r *stored.Lease) { r.Free = true })},
		"a fenced holder takes it back": {stored.ModeFence, forgetting(func(r *stored.Lease) { r.Lockouts = nil })},
		"a replaced holder carries on":  {stored.ModeExclusive, forgetting(func(r *stored.Lease) { r.Former = nil })},
		"the last in line goes first": {stored.ModeWait, forgetting(func(r *stored.Lease) {
			if r.Waiters = slices.Clone(r.Waiters); r.Free {
				slices.Reverse(r.Waiters)
			}
		})},
		"a newcomer does not wait for the evicted holder's proxy": {stored.ModeFence, func(l *logic) {
			l.settled = func(*stored.Lease, func(string) bool) bool { return true }
		}},
		"a connected holder's grace runs": {stored.ModeExclusive, func(l *logic) {
			l.absences = func(r *stored.Lease, _ func(string) bool) []stored.Absence {
				return r.Absences(func(string) bool { return false })
			}
		}},
		"a proxy acts with no confirmed heartbeat": {stored.ModeFence, func(l *logic) {
			l.self = func(m *controlsim.Member) (control.ProxyID, bool) { id, _ := m.Self(); return id, true }
		}},
		"a refusal rests on a stale state": {stored.ModeExclusive, func(l *logic) {
			l.barrier = func(*controlsim.Log) int64 { return 0 }
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			broken := realLogic()
			c.spoil(&broken)
			for seed := range uint64(seeds) {
				if !porcupine.CheckOperations(model(c.mode), simulate(c.mode, seed, broken)) {
					t.Logf("caught at seed %d", seed)
					return
				}
			}
			t.Errorf("all %d histories passed", seeds)
		})
	}
}

func TestASeedRepeatsItsHistory(t *testing.T) {
	run := func(seed uint64) []porcupine.Operation { return simulate(stored.ModeWait, seed, realLogic()) }
	if !slices.Equal(run(1), run(1)) || slices.Equal(run(1), run(2)) {
		t.Error("the history must depend on the seed, and on nothing else")
	}
}

// upToTheFault lists the last operations of the shortest prefix that fails.
func upToTheFault(mode stored.Mode, history []porcupine.Operation) string {
	end := 1
	for porcupine.CheckOperations(model(mode), history[:end]) {
		end++
	}
	var text strings.Builder
	for _, operation := range history[max(0, end-40):end] {
		fmt.Fprintf(&text, "%d to %d: %v\n", operation.Call, operation.Return, operation.Input)
	}
	return text.String()
}
