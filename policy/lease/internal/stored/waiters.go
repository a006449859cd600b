package stored

import (
	"cmp"
	"slices"
)

// MaxWaiters bounds the line for one lease.
const MaxWaiters = 64

// Waiter is a producer in line. It keeps its place while a connection is open.
type Waiter struct {
	Producer Producer `json:"producer"`
	// Since orders the line. A connection has one value for all its lines, so
	// that no two waiters are each ahead of the other.
	Since       int64        `json:"since"`
	Connections []Connection `json:"seats"`
}

func compareWaiters(a, b Waiter) int {
	return cmp.Or(cmp.Compare(a.Since, b.Since), cmp.Compare(a.Producer.String(), b.Producer.String()))
}

// placeOf returns the producer's index in the line, or -1.
func (r *Lease) placeOf(attempt Attempt) int {
	if place := slices.IndexFunc(r.Waiters, func(w Waiter) bool { return comesOver(w.Producer, w.Connections, attempt) }); place >= 0 {
		return place
	}
	return slices.IndexFunc(r.Waiters, func(w Waiter) bool { return isSame(w.Producer, w.Connections, attempt) })
}

// Ahead returns how many waiters stand before the producer.
func (r *Lease) Ahead(attempt Attempt) int {
	if place := r.placeOf(attempt); place >= 0 {
		return place
	}
	return len(r.Waiters)
}

func (r Lease) enqueue(attempt Attempt, place int) (Outcome, Lease) {
	fits, known := len(r.Waiters) < MaxWaiters, r.Lists(attempt)
	if place >= 0 {
		r.Waiters[place].Connections, fits = withConnection(r.Waiters[place].Connections, attempt.Connection)
	} else {
		newcomer := Waiter{Producer: attempt.Producer, Since: attempt.Since, Connections: []Connection{attempt.Connection}}
		place = len(r.Waiters)
		for place > 0 && compareWaiters(newcomer, r.Waiters[place-1]) < 0 {
			place--
		}
		r.Waiters = slices.Insert(r.Waiters, place, newcomer)
	}
	if !known && (!fits || r.oversized()) {
		return Crowded, Lease{}
	}
	return Queue, r
}
