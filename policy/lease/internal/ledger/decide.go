package ledger

import (
	"slices"
	"time"
)

// maxSeats bounds one producer's seats. A real producer needs one for each
// broker that it writes to.
const maxSeats = 32

// Outcome is what a claim earns.
type Outcome int

const (
	// Grant starts a new lease.
	Grant Outcome = iota
	// Join seats another connection of the holder.
	Join
	// Wait means that the holder is away and may still come back.
	Wait
	// Refuse means that the holder is connected.
	Refuse
	// Full means that the claimant is the holder, but has too many seats.
	Full
	// Fence starts a new lease, and bars the holder of the old one.
	Fence
	// Queue means that the claimant has a place in line.
	Queue
	// Crowded means that the record has no room for the claimant.
	Crowded
	// Barred means that the claimant lost the lease, and has not yet stayed away.
	Barred
)

// Claim is a connection's bid to write under a lease.
type Claim struct {
	Producer Producer
	Seat     Seat
	// Vouched says that the transaction coordinator pairs the producer's id
	// with its transactional id.
	Vouched bool
	// Since is the log position at which the connection began to wait, for this
	// lease or for another.
	Since int64
	// Newcomer says not to take the producer for a former holder that it looks like.
	Newcomer bool

	Mode           Mode
	Grace, Lockout time.Duration
}

// Occupied reports whether a seat's connection may still be writing.
type Occupied func(Seat) bool

// Decide judges a claim on a resource whose record is r, or nil if it has none.
// For Grant, Join and Fence it also returns the record to store. So it does for
// Queue and Barred, but that need be stored only if it IsNews.
func Decide(r *Record, claim Claim, occupied Occupied) (Outcome, Record) {
	next := r.present(occupied)
	next.Grace, next.Lockout = claim.Grace, claim.Lockout
	seats := next.Live(occupied)
	holds := !next.Free && isSame(next.Holder, seats, claim)
	bar := next.barOf(claim, holds)
	if bar < 0 && !holds && next.displaced(claim) {
		next.Waiters = slices.DeleteFunc(next.Waiters, func(w Waiter) bool { return isSame(w.Producer, w.Seats, claim) })
		bar = next.addBar(Bar{Producer: claim.Producer, Generation: -claim.Since})
	}
	if bar >= 0 {
		next.Forget(claim.Producer) // it is told now, and the lockout takes over
		return Barred, next.revisit(bar, claim.Seat)
	}
	place := next.placeOf(claim)
	switch {
	case holds:
		return next.join(claim, seats)
	case next.Free && (claim.Mode != ModeWait || place == 0 || len(next.Waiters) == 0):
		return Grant, next.start(claim, place)
	case claim.Mode == ModeWait:
		return next.enqueue(claim, place)
	case claim.Mode == ModeFence && len(next.Ousted) >= maxOusted:
		return Crowded, Record{}
	case claim.Mode == ModeFence:
		next.evict(false)
		return Fence, next.start(claim, place)
	case len(seats) == 0:
		return Wait, Record{}
	}
	return Refuse, Record{}
}

func (r Record) start(claim Claim, place int) Record {
	if place >= 0 {
		r.Waiters = slices.Delete(r.Waiters, place, place+1)
	}
	r.Free, r.Generation, r.Moves, r.Holder, r.Seats = false, 0, 0, claim.Producer, []Seat{claim.Seat}
	return r
}

func (r Record) join(claim Claim, seats []Seat) (Outcome, Record) {
	if r.Holder.ID != claim.Producer.ID && !slices.Contains(seats, claim.Seat) {
		// The coordinator has vouched for this producer id, so whoever named the
		// transactional id with another one is out of date or was posing.
		seats = nil
	}
	seats, fits := withSeat(seats, claim.Seat)
	if !fits {
		return Full, Record{}
	}
	r.Waiters = slices.DeleteFunc(r.Waiters, func(w Waiter) bool { return isListed(w.Producer, w.Seats, claim) })
	r.Holder, r.Seats, r.Interrupted = claim.Producer, seats, false
	r.Moves++
	return Join, r
}

// withSeat returns seats with seat at their end, unless they are too many.
func withSeat(seats []Seat, seat Seat) ([]Seat, bool) {
	others := slices.DeleteFunc(slices.Clone(seats), func(s Seat) bool { return s == seat })
	if len(others) >= maxSeats {
		return seats, false
	}
	return append(others, seat), true
}

// Live returns a copy of the holder's seats that are occupied.
func (r *Record) Live(occupied Occupied) []Seat { return live(r.Seats, occupied) }

func live(seats []Seat, occupied Occupied) (kept []Seat) {
	for _, seat := range seats {
		if occupied(seat) {
			kept = append(kept, seat)
		}
	}
	return kept
}

// present returns a copy of r that shares nothing with it, less the waiters and
// the evicted connections that have gone.
func (r *Record) present(occupied Occupied) Record {
	if r == nil {
		return Record{Free: true}
	}
	next := *r
	next.Seats, next.Ousted, next.Waiters, next.Bars = slices.Clone(r.Seats), slices.Clone(r.Ousted), nil, nil
	for _, w := range r.Waiters {
		if w.Seats = live(w.Seats, occupied); len(w.Seats) > 0 {
			next.Waiters = append(next.Waiters, w)
		}
	}
	for _, b := range r.Bars {
		b.Seats = live(b.Seats, occupied)
		next.Bars = append(next.Bars, b)
	}
	return next
}

// IsNews reports whether a Queue or a Barred outcome has yet to be stored in r.
func (r *Record) IsNews(outcome Outcome, claim Claim) bool {
	return !r.Knows(claim) || outcome == Barred && r.Remembers(claim.Producer)
}

// Knows reports whether r lists the claim's own connection as waiting or barred.
func (r *Record) Knows(claim Claim) bool {
	return r != nil && (slices.ContainsFunc(r.Waiters, func(w Waiter) bool { return isListed(w.Producer, w.Seats, claim) }) ||
		slices.ContainsFunc(r.Bars, func(b Bar) bool { return isListed(b.Producer, b.Seats, claim) }))
}
