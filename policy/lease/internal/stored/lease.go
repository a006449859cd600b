// Package stored is the stored form of a lease and the decisions made on it.
// It does no I/O, reads no clock and keeps no state, so any goroutine may use it.
package stored

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"
)

const (
	version = 1
	// maxBytes is where a lease stops growing, so that it fits in a command
	// however its text is escaped there.
	maxBytes = 48 << 10
)

// Connection names a client's connection to a proxy, or all of one pool's.
type Connection struct {
	Proxy string `json:"proxy"`
	// ID tells one proxy's connections apart.
	ID uint64 `json:"ticket"`
	// Broker is where the connection leads, or negative if that is not known.
	Broker int32 `json:"broker"`
}

// Lease is one lease, and those who wait for it or have lost it.
type Lease struct {
	Version int `json:"v"`
	// Generation is the log position of the grant, and lasts as long as the
	// lease. The grant cannot know its own position, so it stores zero.
	Generation int64    `json:"generation,omitempty"`
	Holder     Producer `json:"holder"`
	// Grace is stored so that a proxy without the rule can expire the lease.
	Grace       time.Duration `json:"grace_ns"`
	Connections []Connection  `json:"seats,omitempty"`
	// Changes counts the changes to Connections.
	Changes int64 `json:"moves,omitempty"`
	// Interrupted says that the holder did not give up the connection that it lost last.
	Interrupted bool `json:"interrupted,omitempty"`

	// Free says that there is no holder, and the lease stays for what follows.
	Free     bool          `json:"free,omitempty"`
	Waiters  []Waiter      `json:"waiters,omitempty"`
	Lockouts []Lockout     `json:"bars,omitempty"`
	Lockout  time.Duration `json:"lockout_ns,omitempty"`
	// Evicted are the connections of evicted holders whose proxies may not yet know.
	Evicted []Connection `json:"ousted,omitempty"`

	// Former has the fingerprints of holders whose leases ended, and that have not
	// been told so, oldest first. Last is that of the latest holder, or zero.
	Former []uint32 `json:"former,omitempty"`
	Last   uint32   `json:"last,omitempty"`
}

// Dormant reports whether r does no more than remember former holders.
func (r *Lease) Dormant() bool { return r.Free && len(r.Waiters)+len(r.Lockouts)+len(r.Evicted) == 0 }

// Empty reports whether r says nothing, so that its key can be deleted.
func (r *Lease) Empty() bool { return r.Dormant() && len(r.Former) == 0 && r.Last == 0 }

func (r *Lease) oversized() bool { return len(r.Encode()) > maxBytes }

// SetConnectionID gives its id to the connection of an attempt that was decided without one.
func (r *Lease) SetConnectionID(id uint64) {
	set := func(conns []Connection) {
		if last := len(conns) - 1; last >= 0 && conns[last].ID == 0 {
			conns[last].ID = id
		}
	}
	set(r.Connections)
	for _, w := range r.Waiters {
		set(w.Connections)
	}
	for _, b := range r.Lockouts {
		set(b.Connections)
	}
}

// Encode returns the value to store.
func (r Lease) Encode() string {
	r.Version = version
	value, _ := json.Marshal(r) // strings and integers always encode
	return string(value)
}

// Decode reads a value that was stored at the given log position.
func Decode(value string, position int64) (*Lease, error) {
	var r Lease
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
