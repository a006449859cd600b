// Package waitlist is the line in which producers wait for a partition of a claim
// topic's target. It owns the keys under "claim/" in the control log, and does no I/O.
package waitlist

import (
	"encoding/json"
	"maps"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"penstock/internal/control"
)

// Prefix begins the control log key of every place in a line.
const Prefix = "claim/"

const (
	version = 1
	// maxPlaces bounds one claim topic's line. Others wait behind it, in no order.
	maxPlaces = 1024
	// patience is how long a place outlasts its producer's last request. It
	// covers the longest pause that clients make between retries by default.
	patience = 15 * time.Second
)

// place is the stored form of a waiting producer. The log position of its key
// gives its turn.
type place struct {
	Version int             `json:"v"`
	Proxy   control.ProxyID `json:"proxy"`
}

// waitingAt names the proxy that keeps a place. Later formats keep that field.
func waitingAt(value string) control.ProxyID {
	var p place
	if json.Unmarshal([]byte(value), &p) != nil {
		return ""
	}
	return p.Proxy
}

// NewPlace returns a key that no other producer has.
func NewPlace(topic string) string {
	return Prefix + topic + "/" + strconv.FormatUint(rand.Uint64(), 36) // unique, not secret
}

// Position is where a producer is in a claim topic's line.
type Position struct {
	Ahead int
	// Enter, if not nil, is the command that puts the producer in the line.
	Enter *control.Command
}

// Find finds the place under key, which need not be in the line yet.
func Find(state *control.State, self control.ProxyID, topic, key string) Position {
	own, listed := state.Get(key)
	var s Position
	for _, entry := range state.Range(Prefix + topic + "/") {
		if (!listed || entry.Generation < own.Generation) && state.Alive(waitingAt(entry.Value)) {
			s.Ahead++
		}
	}
	if listed && waitingAt(own.Value) == self || s.Ahead >= maxPlaces {
		return s
	}
	value, _ := json.Marshal(place{version, self}) // a string and an integer always encode
	s.Enter = &control.Command{Put: []control.Put{{Key: key, Value: string(value)}}}
	return s
}

// Places is the places that one proxy's connections want. The zero value is
// empty, and any goroutine may use it.
type Places struct {
	mu    sync.Mutex
	until map[string]time.Time
}

// Keep wants a place until patience after the given time.
func (p *Places) Keep(key string, lastHeard time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.until == nil {
		p.until = make(map[string]time.Time)
	}
	p.until[key] = lastHeard.Add(patience)
}

// Leave gives a place up, and reports whether it was wanted.
func (p *Places) Leave(key string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, wanted := p.until[key]
	delete(p.until, key)
	return wanted
}

// Count returns how many places are wanted.
func (p *Places) Count() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.until)
}

// Sweep returns the command that deletes some of the places of dead proxies, and
// of those that proxy self no longer wants.
func (p *Places) Sweep(state *control.State, self control.ProxyID, now time.Time) control.Command {
	const maxKeys = 256
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.until, func(_ string, until time.Time) bool { return now.After(until) })
	var command control.Command
	for key, entry := range state.Range(Prefix) {
		_, wanted := p.until[key]
		if at := waitingAt(entry.Value); len(command.Delete) < maxKeys && (!state.Alive(at) || at == self && !wanted) {
			command.If = append(command.If, control.Condition{Key: key, Generation: entry.Generation})
			command.Delete = append(command.Delete, key)
		}
	}
	return command
}
