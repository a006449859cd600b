package leasing

import (
	"context"
	"slices"
	"strings"
	"time"

	"penstock/internal/control"
	"penstock/policy/lease/internal/stored"
)

const (
	// reconcileInterval is how soon the reconciler notices that the log is usable again.
	reconcileInterval = 250 * time.Millisecond
	handOverTimeout   = 3 * time.Second
)

// absenceTimer times a lease's absences: its holder's grace, and the lockouts. Each
// proxy starts its own clock when it sees one, and the first to run out acts.
type absenceTimer struct {
	began map[stored.Absence]time.Time
	// ends is when the first of them runs out.
	ends time.Time
}

// reconciler makes the control log follow this proxy's connections and clock. It
// works from the state and not from events, so a lost command is made again.
type reconciler struct {
	manager *Manager
	timers  map[string]absenceTimer
	// missed says that some change may have gone unattended.
	missed bool
	swept  time.Time
}

func (r *reconciler) run(ctx context.Context) {
	defer r.manager.log.OnChange(func(change control.Change) {
		if change.Proxies || change.Reset {
			r.manager.dirty.addAll()
		}
		for _, key := range change.Keys {
			if strings.HasPrefix(key, stored.Prefix) {
				r.manager.dirty.add(key)
			}
		}
	})()
	r.missed = true
	for ctx.Err() == nil {
		r.round(ctx)
		r.manager.dirty.wake.Wait(ctx, r.untilDue())
	}
	r.handOver(context.WithoutCancel(ctx))
}

func (r *reconciler) handOver(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, handOverTimeout)
	defer cancel()
	r.manager.leaving.Store(true)
	// If this fails, the connections count as closed when the proxy leaves the log or times out.
	r.manager.dirty.addAll()
	for usable := true; usable && ctx.Err() == nil; {
		select {
		case <-r.manager.dirty.wake:
			usable = r.round(ctx)
		default:
			return
		}
	}
}

func (r *reconciler) untilDue() time.Duration {
	wait, now := reconcileInterval, time.Now()
	for _, v := range r.timers {
		if v.ends.After(now) || !r.missed {
			wait = min(wait, v.ends.Sub(now))
		}
	}
	return wait
}

// round attends to every lease that needs it. It returns false if the log is
// not usable.
func (r *reconciler) round(ctx context.Context) bool {
	// The keys come first, so that the view is no older than any of them.
	keys, all := r.manager.dirty.take()
	v, ok := r.manager.View()
	if !ok {
		// Holders may be locked out too, so their grace starts again afterwards.
		clear(r.timers)
		r.missed = true
		return false
	}
	all, r.missed = all || r.missed, false
	if all {
		for key := range v.State.Range(stored.Prefix) {
			keys[key] = struct{}{}
		}
	}
	now := time.Now()
	r.manager.registry.forgetInterruptions(now)
	for _, idle := range r.sweep(now) {
		keys[idle.Key()] = struct{}{}
	}
	for key, timer := range r.timers {
		if all || !now.Before(timer.ends) {
			keys[key] = struct{}{}
		}
	}
	var edits []edit
	for key := range keys {
		if e, needed := r.inspect(v, key, now); needed {
			edits = append(edits, e)
		}
	}
	return r.apply(ctx, edits)
}

// sweep cancels the registrations of idle connections, and of waiters that gave up.
func (r *reconciler) sweep(now time.Time) []stored.Resource {
	set := r.manager.Rules()
	if !set.Timed || now.Sub(r.swept) < reconcileInterval/2 {
		return nil
	}
	r.swept = now
	return r.manager.registry.sweep(now, func(entry *registryEntry) time.Duration {
		var limit time.Duration
		if rule := set.Making(entry.resource); rule != nil {
			limit = rule.IdleTimeout
		}
		if entry.waiting.Load() && (limit == 0 || limit > waitPatience) {
			return waitPatience
		}
		return limit
	})
}

func (r *reconciler) inspect(v View, key string, now time.Time) (edit, bool) {
	timer := r.timers[key]
	delete(r.timers, key)
	resource, known := stored.ParseKey(key)
	lease, position, err := v.lease(key)
	if !known || err != nil || lease == nil {
		return edit{}, false
	}
	rule := r.manager.Rules().Making(resource)
	wanted := func(id uint64) bool { return rule != nil && !r.manager.leaving.Load() && r.manager.registry.has(id) }
	if rule != nil {
		lease.Grace, lease.Lockout = rule.GraceFor(lease), rule.Lockout
	}
	if before := lease.Connections; lease.Reconcile(v.Self, v.Alive, wanted) {
		if len(lease.Connections) < len(before) {
			lease.Interrupted = slices.ContainsFunc(before, func(c stored.Connection) bool {
				return !slices.Contains(lease.Connections, c) && (r.manager.registry.wasInterrupted(c.ID) || r.manager.leaving.Load() && r.manager.registry.has(c.ID))
			})
		}
		return edit{resource: resource, position: position, lease: *lease}, true
	}
	e, due := edit{resource: resource, position: position, lease: *lease}, false
	timed := absenceTimer{began: make(map[stored.Absence]time.Time)}
	for _, absence := range lease.Absences(v.Alive) {
		began, seen := timer.began[absence]
		if !seen {
			began = now
		}
		ends := began.Add(lease.Allowance(absence))
		if timed.began[absence] = began; timed.ends.IsZero() || ends.Before(timed.ends) {
			timed.ends = ends
		}
		if !now.Before(ends) {
			e.lease.Lapse(absence)
			due = true
		}
	}
	if len(timed.began) > 0 {
		r.timers[key] = timed
	}
	if e.lease.Free && !lease.Free {
		e.before = lease
	}
	return e, due
}

func (r *reconciler) apply(ctx context.Context, edits []edit) bool {
	for len(edits) > 0 {
		command, count := pack(edits)
		result, err := r.manager.log.Apply(ctx, command)
		if err != nil {
			r.missed = true
			return false
		}
		for _, e := range edits[:count] {
			switch {
			case !result.Won:
				r.manager.dirty.add(e.resource.Key())
			case e.before != nil:
				r.manager.report.expired(e)
			}
		}
		edits = edits[count:]
	}
	return true
}
