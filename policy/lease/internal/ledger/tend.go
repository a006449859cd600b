package ledger

import (
	"slices"
	"time"
)

// Tend brings proxy self's seats in r up to date, and reports whether that
// changed anything. It drops those that self no longer wants or that were
// ousted, and the waiters that have gone. Wanted seats of a dead proxy are
// self's own from before it lost touch with the log and joined under a new id,
// so it takes them back.
func (r *Record) Tend(self string, alive func(proxy string) bool, wanted func(ticket uint64) bool) bool {
	changed := false
	tend := func(before []Seat, moves *int64) (after []Seat) {
		for _, seat := range before {
			if wanted(seat.Ticket) && !alive(seat.Proxy) {
				seat.Proxy = self
			}
			if seat.Proxy != self || wanted(seat.Ticket) {
				after = append(after, seat)
			}
		}
		if !slices.Equal(before, after) {
			changed = true
			*moves++
		}
		return after
	}
	before := *r
	r.Seats, r.Waiters, r.Bars = tend(r.Seats, &r.Moves), nil, nil
	for _, w := range before.Waiters {
		if w.Seats = live(tend(w.Seats, new(int64)), func(s Seat) bool { return alive(s.Proxy) }); len(w.Seats) > 0 {
			r.Waiters = append(r.Waiters, w)
		}
	}
	for _, b := range before.Bars {
		b.Seats = tend(b.Seats, &b.Moves)
		r.Bars = append(r.Bars, b)
	}
	r.Ousted = live(r.Ousted, func(s Seat) bool { return s.Proxy != self && alive(s.Proxy) })
	return changed || len(r.Waiters) != len(before.Waiters) || len(r.Ousted) != len(before.Ousted)
}

// CutOff reports whether the holder has lost a connection that it did not close.
func (r *Record) CutOff(alive func(proxy string) bool) bool {
	return r.Interrupted || slices.ContainsFunc(r.Seats, func(s Seat) bool { return !alive(s.Proxy) })
}

// Absence is one unbroken stretch in which the holder, or a barred producer, has
// no occupied seat. A record that shows the same Absence twice has shown it all
// the time between, so each proxy can time it on its own clock.
type Absence struct {
	Generation, Moves int64
	Barred            bool
}

// Absences lists who is away.
func (r *Record) Absences(alive func(proxy string) bool) []Absence {
	occupied := func(s Seat) bool { return alive(s.Proxy) }
	var absences []Absence
	if !r.Free && !slices.ContainsFunc(r.Seats, occupied) {
		absences = append(absences, Absence{Generation: r.Generation, Moves: r.Moves})
	}
	for _, b := range r.Bars {
		if !slices.ContainsFunc(b.Seats, occupied) {
			absences = append(absences, Absence{Generation: b.Generation, Moves: b.Moves, Barred: true})
		}
	}
	return absences
}

// Allowance is how long an absence lasts before Lapse is due.
func (r *Record) Allowance(a Absence) time.Duration {
	if a.Barred {
		return r.Lockout
	}
	return r.Grace
}

// Lapse ends the lease, or lifts the bar, of one that has been away long enough.
func (r *Record) Lapse(a Absence) {
	if !a.Barred {
		r.Expire()
		return
	}
	r.Bars = slices.DeleteFunc(slices.Clone(r.Bars), func(b Bar) bool { return b.Generation == a.Generation })
}
