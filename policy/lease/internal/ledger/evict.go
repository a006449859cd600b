package ledger

import "slices"

const (
	// maxBars bounds the producers that a record locks out. The oldest goes.
	maxBars   = 64
	maxOusted = 256
)

// Bar keeps out a holder that was fenced or revoked, until it has had no
// occupied seat for the record's Lockout.
type Bar struct {
	Producer Producer `json:"producer"`
	// Generation is that of the lease that it lost. If that is no longer known, a negative number sets it apart.
	Generation int64 `json:"generation"`
	Revoked    bool  `json:"revoked,omitempty"`
	// Moves counts the changes to Seats.
	Moves int64  `json:"moves,omitempty"`
	Seats []Seat `json:"seats,omitempty"`
}

// barOf returns the index of the claimant's bar, or -1. Plain twins look alike,
// so a bar's own connection counts first, and then being the holder.
func (r *Record) barOf(claim Claim, holds bool) int {
	bar := slices.IndexFunc(r.Bars, func(b Bar) bool { return sitsIn(b.Producer, b.Seats, claim) })
	if bar >= 0 || holds {
		return bar
	}
	return slices.IndexFunc(r.Bars, func(b Bar) bool { return isSame(b.Producer, b.Seats, claim) })
}

// WasRevoked reports whether a barred claimant's lease was revoked, not fenced.
func (r *Record) WasRevoked(claim Claim) bool {
	bar := r.barOf(claim, false)
	return bar >= 0 && r.Bars[bar].Revoked
}

// BarredSeats returns the seats of the barred producers that look like p.
func (r *Record) BarredSeats(p Producer) (seats []Seat) {
	for _, b := range r.Bars {
		if b.Producer == p {
			seats = append(seats, b.Seats...)
		}
	}
	return seats
}

// revisit seats a barred producer's connection, which starts its lockout again.
func (r Record) revisit(bar int, seat Seat) Record {
	b := &r.Bars[bar]
	seats, fits := withSeat(b.Seats, seat)
	if len(seats) > 1 && (!fits || r.oversized()) {
		seats, _ = withSeat(b.Seats[1:], seat)
	}
	b.Seats = seats
	b.Moves++
	return r
}

func (r *Record) evict(revoked bool) {
	bar := Bar{Producer: r.Holder, Generation: r.Generation, Revoked: revoked, Seats: r.Seats}
	r.Ousted = append(r.Ousted, r.Seats...)
	r.rememberHolder()
	r.release()
	r.addBar(bar)
}

// addBar returns the new bar's index.
func (r *Record) addBar(bar Bar) int {
	r.Bars = append(r.Bars, bar)
	for len(r.Bars) > maxBars || len(r.Bars) > 1 && r.oversized() {
		r.Bars = r.Bars[1:]
	}
	return len(r.Bars) - 1
}

func (r *Record) release() {
	r.Free, r.Generation, r.Moves, r.Holder, r.Seats, r.Interrupted = true, 0, 0, Producer{}, nil, false
}

// Revoke takes the lease from its holder, which is barred.
func (r *Record) Revoke() {
	if !r.Free {
		r.evict(true)
	}
}

// Unused reports whether r is the lease that was granted at a log position, with
// no other connection in it and nobody in line for it.
func (r *Record) Unused(grant int64) bool {
	return !r.Free && r.Generation == grant && r.Moves == 0 && len(r.Waiters) == 0
}

// Expire frees a lease whose grace has run out.
func (r *Record) Expire() {
	r.rememberHolder()
	r.End()
}

// End frees a lease as if it had never been granted, since nothing was written under it.
func (r *Record) End() {
	// The bar of a twin that has gone would otherwise fall on this holder.
	r.Bars = slices.DeleteFunc(slices.Clone(r.Bars), func(b Bar) bool { return b.Producer == r.Holder && len(b.Seats) == 0 })
	r.release()
}

// Settled reports whether every evicted holder's proxy has stopped forwarding:
// it has seen the eviction, or it has died.
func (r *Record) Settled(alive func(proxy string) bool) bool {
	return !slices.ContainsFunc(r.Ousted, func(s Seat) bool { return alive(s.Proxy) })
}
