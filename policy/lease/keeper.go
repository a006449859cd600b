package lease

import (
	"context"
	"slices"
	"strings"
	"time"

	"penstock/internal/control"
	"penstock/policy/lease/internal/ledger"
)

const (
	// keeperTick is how soon the keeper notices that the log is usable again.
	keeperTick      = 250 * time.Millisecond
	handOverTimeout = 3 * time.Second
)

// vacancy times a lease's absences: its holder's grace, and the lockouts. Each
// proxy starts its own clock when it sees one, and the first to run out acts.
type vacancy struct {
	began map[ledger.Absence]time.Time
	// ends is when the first of them runs out.
	ends time.Time
}

// keeper makes the control log follow this proxy's connections and clock. It
// works from the state and not from events, so a lost command is made again.
type keeper struct {
	*Manager
	vacancies map[string]vacancy
	// missed says that some change may have gone unattended.
	missed bool
	swept  time.Time
}

func (k *keeper) run(ctx context.Context) {
	defer k.log.OnChange(func(change control.Change) {
		if change.Proxies || change.Reset {
			k.chores.addAll()
		}
		for _, key := range change.Keys {
			if strings.HasPrefix(key, ledger.Prefix) {
				k.chores.add(key)
			}
		}
	})()
	k.missed = true
	for ctx.Err() == nil {
		k.round(ctx)
		k.chores.wake.Wait(ctx, k.untilDue())
	}
	k.handOver(context.WithoutCancel(ctx))
}

func (k *keeper) handOver(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, handOverTimeout)
	defer cancel()
	k.leaving.Store(true)
	// If this fails, the seats end when the proxy leaves the log or times out.
	k.chores.addAll()
	for usable := true; usable && ctx.Err() == nil; {
		select {
		case <-k.chores.wake:
			usable = k.round(ctx)
		default:
			return
		}
	}
}

func (k *keeper) untilDue() time.Duration {
	wait, now := keeperTick, time.Now()
	for _, v := range k.vacancies {
		if v.ends.After(now) || !k.missed {
			wait = min(wait, v.ends.Sub(now))
		}
	}
	return wait
}

// round attends to every lease that needs it. It returns false if the log is
// not usable.
func (k *keeper) round(ctx context.Context) bool {
	// The chores come first, so that the view is no older than any of them.
	keys, all := k.chores.take()
	v, ok := k.view()
	if !ok {
		// Holders may be locked out too, so their grace starts again afterwards.
		clear(k.vacancies)
		k.missed = true
		return false
	}
	all, k.missed = all || k.missed, false
	if all {
		for key := range v.state.Range(ledger.Prefix) {
			keys[key] = struct{}{}
		}
	}
	now := time.Now()
	k.tickets.forgetInterruptions(now)
	for _, idle := range k.sweep(now) {
		keys[idle.Key()] = struct{}{}
	}
	for key, vacant := range k.vacancies {
		if all || !now.Before(vacant.ends) {
			keys[key] = struct{}{}
		}
	}
	var edits []edit
	for key := range keys {
		if e, needed := k.inspect(v, key, now); needed {
			edits = append(edits, e)
		}
	}
	return k.apply(ctx, edits)
}

// sweep cancels the tickets of idle connections, and of waiters that gave up.
func (k *keeper) sweep(now time.Time) []ledger.Resource {
	index := k.rules.Load()
	if !index.timed || now.Sub(k.swept) < keeperTick/2 {
		return nil
	}
	k.swept = now
	return k.tickets.sweep(now, func(t *ticket) time.Duration {
		var limit time.Duration
		if rule := index.keeping(t.resource); rule != nil {
			limit = rule.IdleTimeout
		}
		if t.waiting.Load() && (limit == 0 || limit > waitPatience) {
			return waitPatience
		}
		return limit
	})
}

func (k *keeper) inspect(v view, key string, now time.Time) (edit, bool) {
	vacant := k.vacancies[key]
	delete(k.vacancies, key)
	resource, known := ledger.ParseKey(key)
	record, position, err := v.lease(key)
	if !known || err != nil || record == nil {
		return edit{}, false
	}
	rule := k.rules.Load().keeping(resource)
	wanted := func(ticket uint64) bool { return rule != nil && !k.leaving.Load() && k.tickets.has(ticket) }
	if rule != nil {
		record.Grace, record.Lockout = rule.graceFor(record), rule.lockout()
	}
	if seats := record.Seats; record.Tend(v.self, v.alive, wanted) {
		if len(record.Seats) < len(seats) {
			record.Interrupted = slices.ContainsFunc(seats, func(s ledger.Seat) bool {
				return !slices.Contains(record.Seats, s) && (k.tickets.wasInterrupted(s.Ticket) || k.leaving.Load() && k.tickets.has(s.Ticket))
			})
		}
		return edit{resource: resource, position: position, record: *record}, true
	}
	e, due := edit{resource: resource, position: position, record: *record}, false
	timed := vacancy{began: make(map[ledger.Absence]time.Time)}
	for _, absence := range record.Absences(v.alive) {
		began, seen := vacant.began[absence]
		if !seen {
			began = now
		}
		ends := began.Add(record.Allowance(absence))
		if timed.began[absence] = began; timed.ends.IsZero() || ends.Before(timed.ends) {
			timed.ends = ends
		}
		if !now.Before(ends) {
			e.record.Lapse(absence)
			due = true
		}
	}
	if len(timed.began) > 0 {
		k.vacancies[key] = timed
	}
	if e.record.Free && !record.Free {
		e.before = record
	}
	return e, due
}

func (k *keeper) apply(ctx context.Context, edits []edit) bool {
	for len(edits) > 0 {
		command, count := pack(edits)
		result, err := k.log.Apply(ctx, command)
		if err != nil {
			k.missed = true
			return false
		}
		for _, e := range edits[:count] {
			switch {
			case !result.Won:
				k.chores.add(e.resource.Key())
			case e.before != nil:
				k.report.expired(e)
			}
		}
		edits = edits[count:]
	}
	return true
}
