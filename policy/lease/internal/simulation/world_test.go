package simulation

import (
	"math/rand/v2"
	"slices"

	"github.com/anishathalye/porcupine"

	"penstock/internal/control"
	"penstock/internal/control/controlsim"
	"penstock/policy/lease/internal/stored"
)

const (
	steps    = 3000
	proxies  = 3
	maxConns = 64
)

// world is one run: proxies, the connections of producers, and the history of what they were told.
type world struct {
	logic
	mode    stored.Mode
	random  *rand.Rand
	log     *controlsim.Log
	proxies [proxies]*proxy
	opened  int
	step    int
	// now orders the calls and returns of the history.
	now     int64
	history []porcupine.Operation
}

func simulate(mode stored.Mode, seed uint64, l logic) []porcupine.Operation {
	w := &world{logic: l, mode: mode, random: rand.New(rand.NewPCG(seed, 0))}
	w.log = controlsim.New(w.random)
	w.log.OnExpiry = w.noteExpiry
	for i := range w.proxies {
		w.proxies[i] = &proxy{world: w, Member: w.log.NewMember()}
	}
	for ; w.step < steps; w.step++ {
		w.log.Deliver()
		if i := w.random.IntN(proxies); w.step >= w.proxies[i].pausedUntil {
			w.act(i)
		}
	}
	return w.history
}

// act has a proxy, or one of its clients, do one thing.
func (w *world) act(i int) {
	p := w.proxies[i]
	switch luck := w.random.IntN(1000); {
	case luck < 2:
		for len(p.conns) > 0 {
			p.disconnect(p.conns[0])
		}
		w.proxies[i] = &proxy{world: w, Member: w.log.NewMember()}
	case luck < 8:
		p.pausedUntil = w.step + w.random.IntN(200)
	case luck < 30:
		w.challenge(p)
	case luck < 34:
		p.revoke()
	case luck < 54:
		if w.opened < maxConns {
			p.conns = append(p.conns, &conn{number: w.opened, producer: w.random.IntN(producers)})
			w.opened++
		}
	case luck < 100:
		p.Heartbeat()
	case luck < 200:
		p.reconcile()
	case luck < 600:
		for more := true; more; {
			more = p.Read() && w.random.IntN(4) > 0
		}
	case len(p.conns) == 0:
	case luck < 625:
		p.disconnect(p.conns[w.random.IntN(len(p.conns))])
	default:
		p.write(p.conns[w.random.IntN(len(p.conns))])
	}
}

// challenge picks on any member, be it crashed, paused or well.
func (w *world) challenge(p *proxy) {
	if members := p.State().Proxies(); len(members) > 0 {
		p.Challenge(members[w.random.IntN(len(members))].ID)
	}
}

func (w *world) noteExpiry(id control.ProxyID) {
	i := slices.IndexFunc(w.proxies[:], func(p *proxy) bool { self, _ := p.Self(); return self == id })
	if i < 0 {
		return
	}
	e := event{kind: proxyExpired}
	for _, c := range w.proxies[i].conns {
		e.conns |= c.set()
	}
	w.record(w.tick(), e)
}

func (w *world) tick() int64 {
	w.now++
	return w.now
}

// lease adds an operation that was called earlier and returns now, and gives its index.
func (w *world) record(called int64, e event) int {
	w.history = append(w.history, porcupine.Operation{Input: e, Call: called, Return: w.tick()})
	return len(w.history) - 1
}
