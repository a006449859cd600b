// Package ledger is the stored form of a lease and the decisions made on it.
// It does no I/O, reads no clock and keeps no state, so any goroutine may use it.
package ledger

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"
)

const (
	version = 1
	// maxBytes is where a record stops growing, so that it fits in a command
	// however its text is escaped there.
	maxBytes = 48 << 10
)

// Seat is one connection's right to write under a lease.
type Seat struct {
	Proxy string `json:"proxy"`
	// Ticket tells one proxy's seats apart.
	Ticket uint64 `json:"ticket"`
	// Broker is where the connection leads, or negative if that is not known.
	Broker int32 `json:"broker"`
}

// Record is one lease, and those who wait for it or have lost it.
type Record struct {
	Version int `json:"v"`
	// Generation is the log position of the grant, and lasts as long as the
	// lease. The grant cannot know its own position, so it stores zero.
	Generation int64    `json:"generation,omitempty"`
	Holder     Producer `json:"holder"`
	// Grace is stored so that a proxy without the rule can expire the lease.
	Grace time.Duration `json:"grace_ns"`
	Seats []Seat        `json:"seats,omitempty"`
	// Moves counts the changes to Seats.
	Moves int64 `json:"moves,omitempty"`
	// Interrupted says that the holder did not give up the seat that it lost last.
	Interrupted bool `json:"interrupted,omitempty"`

	// Free says that there is no holder, and the record stays for what follows.
	Free    bool          `json:"free,omitempty"`
	Waiters []Waiter      `json:"waiters,omitempty"`
	Bars    []Bar         `json:"bars,omitempty"`
	Lockout time.Duration `json:"lockout_ns,omitempty"`
	// Ousted are the seats of evicted holders whose proxies may not yet know.
	Ousted []Seat `json:"ousted,omitempty"`

	// Former has the fingerprints of holders whose leases ended, and that have not
	// been told so, oldest first. Last is that of the latest holder, or zero.
	Former []uint32 `json:"former,omitempty"`
	Last   uint32   `json:"last,omitempty"`
}

// Dormant reports whether r does no more than remember former holders.
func (r *Record) Dormant() bool { return r.Free && len(r.Waiters)+len(r.Bars)+len(r.Ousted) == 0 }

// Empty reports whether r says nothing, so that its key can be deleted.
func (r *Record) Empty() bool { return r.Dormant() && len(r.Former) == 0 && r.Last == 0 }

func (r *Record) oversized() bool { return len(r.Encode()) > maxBytes }

// Number gives its ticket to the seat of a claim that was decided without one.
func (r *Record) Number(ticket uint64) {
	number := func(seats []Seat) {
		if last := len(seats) - 1; last >= 0 && seats[last].Ticket == 0 {
			seats[last].Ticket = ticket
		}
	}
	number(r.Seats)
	for _, w := range r.Waiters {
		number(w.Seats)
	}
	for _, b := range r.Bars {
		number(b.Seats)
	}
}

// Encode returns the value to store.
func (r Record) Encode() string {
	r.Version = version
	value, _ := json.Marshal(r) // strings and integers always encode
	return string(value)
}

// Decode reads a value that was stored at the given log position.
func Decode(value string, position int64) (*Record, error) {
	var r Record
	err := json.Unmarshal([]byte(value), &r)
	switch {
	case r.Version > version:
		return nil, fmt.Errorf("its lease has format %d and this proxy reads format %d; upgrade this proxy", r.Version, version)
	case err != nil:
		return nil, fmt.Errorf("its lease is damaged: %w", err)
	case r.Version != version:
		return nil, errors.New("its lease is damaged: it has no format version")
	}
	if r.Generation == 0 && !r.Free {
		r.Generation = position
	}
	return &r, nil
}
