package engine

import (
	"slices"
	"time"

	"penstock/internal/groups"
	"penstock/policy/queue/internal/stored"
)

const (
	// maxPulls and maxHTTPDeliveries bound the state, which every checkpoint carries.
	maxPulls          = 1024
	maxHTTPDeliveries = 20_000
	// readGrace lets a batch that has no time to wait get what the source already has.
	readGrace = time.Second
	// abandoned is how long after its timeout a request that a new run finds is
	// taken for a dead proxy's. A wrong clock costs its caller one empty batch.
	abandoned = time.Minute
)

func (e *Engine) open(request Request) {
	if slices.ContainsFunc(e.state.Pulls, func(p stored.Pull) bool { return p.ID == request.ID }) {
		return // the last run has served it
	}
	timeout := time.Duration(request.TimeoutMillis) * time.Millisecond
	if len(e.state.Pulls) >= maxPulls || !e.caughtUp && e.now.Sub(request.Time) > timeout+abandoned {
		e.write(stored.EndOfPull(request.ID, e.Log))
		return
	}
	if !request.Dead {
		e.pulled = e.now
	}
	e.state.Pulls = append(e.state.Pulls, stored.Pull{ID: request.ID, Count: request.Count, Dead: request.Dead, Until: e.now.Add(timeout).UnixMilli()})
}

// cancel takes back a batch that never reached its consumer.
func (e *Engine) cancel(id string) {
	e.state.Pulls = slices.DeleteFunc(e.state.Pulls, func(p stored.Pull) bool { return p.ID == id })
	for _, d := range e.http.unfinished() {
		if d.Pull == id {
			e.move(e.finish(&e.http, d), false)
		}
	}
}

func filled(p stored.Pull) bool { return p.Given >= p.Count || p.Bytes >= groups.MaxBatchBytes }

// openPull gives the oldest batch that has room.
func (e *Engine) openPull(dead bool) *stored.Pull {
	at := slices.IndexFunc(e.state.Pulls, func(p stored.Pull) bool { return p.Dead == dead && !filled(p) })
	if at < 0 || e.http.open >= maxHTTPDeliveries {
		return nil
	}
	return &e.state.Pulls[at]
}

func (e *Engine) addToPull(pull *stored.Pull, item stored.Item) {
	e.turn++
	item.Pull, item.Due = pull.ID, 0
	pull.Given, pull.Bytes = pull.Given+1, pull.Bytes+groups.Size(item.Record)
	e.send(&e.http, item, item.Entry(e.Log, stored.HTTP))
}

// closePulls ends the batches that are full or out of time, and starts their clocks.
func (e *Engine) closePulls(drained bool) {
	closed := map[string]bool{}
	e.state.Pulls = slices.DeleteFunc(e.state.Pulls, func(p stored.Pull) bool {
		late := e.now.Sub(time.UnixMilli(p.Until))
		if filled(p) || late >= 0 && drained || late >= readGrace {
			closed[p.ID] = true
			e.write(stored.EndOfPull(p.ID, e.Log))
		}
		return closed[p.ID]
	})
	if len(closed) == 0 {
		return
	}
	for _, d := range e.http.out {
		if closed[d.Pull] {
			d.since = e.now
		}
	}
}

// expireHTTP takes what is overdue of each batch for one crash.
func (e *Engine) expireHTTP(reason string) {
	// Acknowledgements over HTTP name their deliveries exactly, so none need be remembered.
	e.http.out = slices.DeleteFunc(e.http.out, func(d *delivery) bool { return d.done })
	var overdue []*delivery
	for _, d := range e.http.out {
		if !d.since.IsZero() && e.now.Sub(d.since) >= e.AckTimeout {
			overdue = append(overdue, d)
		}
	}
	var order []string
	batches := map[string][]stored.Item{}
	for _, d := range overdue {
		pull := d.Pull
		if batches[pull] == nil {
			order = append(order, pull)
		}
		batches[pull] = append(batches[pull], e.finish(&e.http, d))
	}
	for _, pull := range order {
		e.afterCrash(batches[pull], reason)
	}
}
