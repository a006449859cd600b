package worker

import "time"

const expiryPause = 20 * time.Millisecond

// Window is the time for which conflated changes are kept back.
type Window struct {
	Length time.Duration
	due    time.Time // zero while nothing is kept back
}

// Holds reports whether changes, if there are any, must wait.
func (w *Window) Holds(pending bool, now time.Time) bool {
	if pending && w.due.IsZero() {
		w.due = now.Add(w.Length)
	}
	if !pending || !now.Before(w.due) {
		w.due = time.Time{}
	}
	return !w.due.IsZero()
}

// NextStep gives the earliest of the window's end, the next expiry and another time, any of which
// may be zero for never. Expiries that are close together share one write.
func (w *Window) NextStep(now, expiry, other time.Time) (first time.Time) {
	if soonest := now.Add(expiryPause); !expiry.IsZero() && expiry.Before(soonest) {
		expiry = soonest
	}
	for _, t := range []time.Time{w.due, expiry, other} {
		if first.IsZero() || !t.IsZero() && t.Before(first) {
			first = t
		}
	}
	return first
}

// Close ends the window early.
func (w *Window) Close() { w.due = time.Time{} }
