// Package stamp is the stored form of a partition's producer id and epoch, and the
// arithmetic of writing under them. A broker refuses an epoch once it has seen a
// later one, so each writer's first record shuts out all who came before.
//
// The package does no I/O and reads no clock, so any goroutine may use it.
package stamp

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"penstock/policy/lease/internal/stored"
)

// Prefix begins every state's key in the control log.
const Prefix = "stamp/"

const (
	version = 1
	// lastEpoch leaves one epoch over, with which a producer id is retired.
	lastEpoch = math.MaxInt16 - 1

	maxFormers     = 4
	maxConnections = 64
)

// Key is a partition's key in the control log.
func Key(r stored.Resource) string { return string(AppendKey(nil, r)) }

// AppendKey is Key for a caller that must not allocate.
func AppendKey(key []byte, r stored.Resource) []byte {
	return strconv.AppendInt(append(append(append(key, Prefix...), r.Topic...), '/'), int64(r.Partition), 10)
}

// Former is an idempotent client's past generation, in which it may still have
// to look for a batch whose acknowledgement it missed.
type Former struct {
	Generation
	// End is the partition's high watermark when the generation was replaced.
	End int64 `json:"end"`
}

// Transaction is a writer that keeps its own stamps, and is fenced through its id.
type Transaction struct {
	ID         string `json:"id"`
	ProducerID int64  `json:"producer_id"`
	// Connections may have a write in flight. Each removes itself at a clean close.
	Connections []uint64 `json:"connections,omitempty"`
}

// State is one partition's state. It outlives leases, as the broker's does.
type State struct {
	Version int `json:"v"`
	// Generation is the latest. It has no writer while Transaction is set.
	Generation
	Formers     []Former     `json:"formers,omitempty"`
	Transaction *Transaction `json:"transaction,omitempty"`
}

// Unused is the state of a partition that has never been stamped.
func Unused() State { return State{Generation: Generation{ProducerID: stored.NoID}} }

// Exhausted reports that the next generation needs another producer id.
func (r State) Exhausted() bool { return r.ProducerID == stored.NoID || r.Epoch >= lastEpoch }

// Next returns the state in which w writes under a new generation: the next
// epoch, or the first of freshID unless that is stored.NoID. end is the
// partition's high watermark.
func (r State) Next(w Writer, freshID, end int64) State {
	next := State{Generation: Generation{ProducerID: freshID, Writer: w}, Formers: r.formers(end)}
	if freshID == stored.NoID {
		next.ProducerID, next.Epoch = r.ProducerID, r.Epoch+1
	}
	return next
}

// Transact returns the state in which a transactional producer writes on a
// connection. It passes over the epoch that retired the last stamped writer.
func (r State) Transact(id string, producerID int64, connection uint64, end int64) State {
	next := State{Generation: Generation{ProducerID: r.ProducerID, Epoch: r.Epoch}, Formers: r.formers(end)}
	if r.HasWriter() {
		next.Epoch++
	}
	var connections []uint64
	if r.Transaction != nil && r.Transaction.ID == id {
		connections = r.Release(connection).Transaction.Connections
	}
	if len(connections) >= maxConnections {
		// No connection is zero, so that entry stands for the dropped ones for good.
		connections = append([]uint64{0}, connections[2:]...)
	}
	next.Transaction = &Transaction{ID: id, ProducerID: producerID, Connections: append(connections, connection)}
	return next
}

// Lists reports whether a transactional producer's connection is on record.
func (r State) Lists(connection uint64) bool {
	return r.Transaction != nil && slices.Contains(r.Transaction.Connections, connection)
}

// Release returns a transactional state without one of its connections.
func (r State) Release(connection uint64) State {
	t := *r.Transaction
	t.Connections = slices.DeleteFunc(slices.Clone(t.Connections), func(c uint64) bool { return c == connection })
	r.Transaction = &t
	return r
}

// formers is the past generations once the present one has ended, latest first.
func (r State) formers(end int64) []Former {
	if !r.Idempotent() {
		return r.Formers
	}
	return append([]Former{{r.Generation, end}}, r.Formers[:min(len(r.Formers), maxFormers-1)]...)
}

// Present stands for the end of a generation that has not been replaced.
const Present = -1

// Past lists the generations in which a client's batch, or the one before it,
// may have been written, latest first.
func (r State) Past(c Client, sequence int32) []Former {
	all := append([]Former{{r.Generation, Present}}, r.Formers...)
	return slices.DeleteFunc(all, func(f Former) bool {
		return !f.Idempotent() || f.Client != c || f.distance(sequence) > span+span/2
	})
}

// Encode returns the value to store.
func (r State) Encode() string {
	r.Version = version
	value, _ := json.Marshal(r) // strings and integers always encode
	return string(value)
}

// NamesClient reports whether a stored value has an idempotent generation, at a fraction of the cost of decoding it.
func NamesClient(value string) bool { return strings.Contains(value, `"client":`) }

// Decode reads a stored value.
func Decode(value string) (State, error) {
	var r State
	err := json.Unmarshal([]byte(value), &r)
	switch {
	case r.Version > version:
		return r, fmt.Errorf("its stamp has format %d and this proxy reads format %d; upgrade this proxy", r.Version, version)
	case err != nil:
		return r, fmt.Errorf("its stamp is damaged: %w", err)
	case r.Version != version || r.Epoch < 0 || r.ProducerID < stored.NoID || r.HasWriter() && (r.ProducerID < 0 || r.Epoch > lastEpoch):
		return r, errors.New("its stamp is damaged: it has no format version, or an impossible producer")
	}
	return r, nil
}
