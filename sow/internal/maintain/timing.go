package maintain

import "time"

const expiryPause = 20 * time.Millisecond

// window is the time for which conflated changes are kept back.
type window struct {
	length time.Duration
	due    time.Time // zero while nothing is kept back
}

// holds reports whether changes, if there are any, must wait.
func (w *window) holds(pending bool, now time.Time) bool {
	if pending && w.due.IsZero() {
		w.due = now.Add(w.length)
	}
	if !pending || !now.Before(w.due) {
		w.due = time.Time{}
	}
	return !w.due.IsZero()
}

// expiryWake gathers deadlines that are close together into one write.
func expiryWake(deadline, now time.Time) time.Time {
	if soonest := now.Add(expiryPause); !deadline.IsZero() && deadline.Before(soonest) {
		return soonest
	}
	return deadline
}

// earliest passes over zero times.
func earliest(times ...time.Time) (first time.Time) {
	for _, t := range times {
		if first.IsZero() || !t.IsZero() && t.Before(first) {
			first = t
		}
	}
	return first
}
