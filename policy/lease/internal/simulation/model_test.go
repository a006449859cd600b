package simulation

import (
	"fmt"

	"github.com/anishathalye/porcupine"

	"penstock/policy/lease/internal/stored"
)

const (
	producers = 4
	nobody    = -1
)

// conns is a set of connections, one bit for each.
type conns uint64

// kind is what an operation turned out to do.
type kind string

const (
	granted      kind = "granted"
	joined       kind = "joined"
	fenced       kind = "fenced"
	refused      kind = "refused"
	queued       kind = "queued"
	lockedOut    kind = "locked out"
	forwarded    kind = "forwarded"
	revoked      kind = "revoked"
	expired      kind = "expired"
	lockoutEnded kind = "lockout ended"
	disconnected kind = "disconnected"
	// proxyExpired is the expiry of the proxy that some connections use.
	proxyExpired kind = "proxy expired"
)

type event struct {
	kind       kind
	producer   int
	conns      conns
	generation int64
}

func (e event) String() string {
	return fmt.Sprintf("%s: producer %d, connections %#x, generation %d", e.kind, e.producer, e.conns, e.generation)
}

// lease is the model: one lease on one machine.
type lease struct {
	holder     int
	generation int64
	// floor is the lowest generation under which a write may still be forwarded.
	floor   int64
	closed  conns
	parties [producers]party
	// last is the latest holder. unaware marks the idempotent ones that have not been told that their lease is over.
	last    int
	unaware [producers]bool
}

// party is what the lease owes one producer.
type party struct {
	// listed are the connections that the lease lists for it, be that holder, waiter or locked out.
	listed             conns
	waiting, lockedOut bool
	// before marks those who joined the line after it did.
	before [producers]bool
}

func model(mode stored.Mode) porcupine.Model {
	return porcupine.Model{
		Init: func() any { return lease{holder: nobody} },
		Step: func(state, input, _ any) (bool, any) {
			l := state.(lease)
			legal := l.apply(mode, input.(event))
			return legal, l
		},
	}
}

func (l *lease) present(producer int) bool { return l.parties[producer].listed&^l.closed != 0 }

// apply reports whether the event may happen now.
func (l *lease) apply(mode stored.Mode, e event) bool {
	p := &l.parties[e.producer]
	holds := l.holder == e.producer && l.generation == e.generation
	displaced := l.unaware[e.producer] && l.last != e.producer
	newcomer := l.holder != e.producer && !p.lockedOut && !displaced
	switch e.kind {
	case granted:
		return newcomer && l.holder == nobody && l.hasTurn(e.producer) && l.start(e)
	case fenced:
		return mode == stored.ModeFence && newcomer && l.evict() && l.start(e)
	case joined:
		p.listed |= e.conns
		return holds
	case refused:
		return mode == stored.ModeExclusive && newcomer && l.holder != nobody
	case queued:
		l.enqueue(e)
		return mode == stored.ModeWait && newcomer
	case lockedOut:
		if displaced && !p.lockedOut {
			*p = party{lockedOut: true}
		}
		p.listed |= e.conns
		l.unaware[e.producer] = false
		return p.lockedOut
	case forwarded:
		// An evicted holder may write on until its successor begins.
		legal := e.generation >= l.floor && (holds || e.generation < l.generation || e.generation == l.generation && p.lockedOut)
		l.floor = e.generation
		return legal
	case revoked:
		return holds && l.evict()
	case expired:
		legal := holds && !l.present(e.producer)
		l.holder, *p = nobody, party{}
		return legal
	case lockoutEnded:
		legal := p.lockedOut && !l.present(e.producer)
		*p = party{}
		return legal
	case disconnected:
		l.closed |= e.conns
	case proxyExpired:
		for i := range l.parties {
			l.parties[i].listed &^= e.conns
		}
	}
	return true
}

func (l *lease) start(e event) bool {
	rises := e.generation > l.generation
	l.holder, l.generation, l.parties[e.producer] = e.producer, e.generation, party{listed: e.conns}
	l.last, l.unaware[e.producer] = e.producer, identity(e.producer).ID != stored.NoID
	return rises
}

func (l *lease) evict() bool {
	if l.holder == nobody {
		return false
	}
	l.parties[l.holder].lockedOut, l.holder = true, nobody
	return true
}

// enqueue allows a waiter that was away either to find its old place or to go to the end.
func (l *lease) enqueue(e event) {
	for other := range l.parties {
		if l.parties[other].waiting && !l.present(e.producer) {
			l.parties[other].before[e.producer] = true
		}
	}
	l.parties[e.producer].waiting = true
	l.parties[e.producer].listed |= e.conns
}

func (l *lease) hasTurn(producer int) bool {
	for other, contender := range l.parties {
		if other != producer && contender.waiting && l.present(other) && !l.parties[producer].before[other] {
			return false
		}
	}
	return true
}
