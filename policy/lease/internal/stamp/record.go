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

	"penstock/policy/lease/internal/ledger"
)

// Prefix begins every record's key in the control log.
const Prefix = "stamp/"

const (
	version = 1
	// lastEpoch leaves one epoch over, with which a producer id is retired.
	lastEpoch = math.MaxInt16 - 1

	maxFormers     = 4
	maxConnections = 64
)

// Key is a partition's key in the control log.
func Key(r ledger.Resource) string { return string(AppendKey(nil, r)) }

// AppendKey is Key for a caller that must not allocate.
func AppendKey(key []byte, r ledger.Resource) []byte {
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

// Record is one partition's state. It outlives leases, as the broker's does.
type Record struct {
	Version int `json:"v"`
	// Generation is the latest. It has no writer while Transaction is set.
	Generation
	Formers     []Former     `json:"formers,omitempty"`
	Transaction *Transaction `json:"transaction,omitempty"`
}

// Unused is the record of a partition that has never been stamped.
func Unused() Record { return Record{Generation: Generation{ProducerID: ledger.NoID}} }

// Exhausted reports that the next generation needs another producer id.
func (r Record) Exhausted() bool { return r.ProducerID == ledger.NoID || r.Epoch >= lastEpoch }

// Next returns the record in which w writes under a new generation: the next
// epoch, or the first of freshID unless that is ledger.NoID. end is the
// partition's high watermark.
func (r Record) Next(w Writer, freshID, end int64) Record {
	next := Record{Generation: Generation{ProducerID: freshID, Writer: w}, Formers: r.formers(end)}
	if freshID == ledger.NoID {
		next.ProducerID, next.Epoch = r.ProducerID, r.Epoch+1
	}
	return next
}

// Transact returns the record in which a transactional producer writes on a
// connection. It passes over the epoch that retired the last stamped writer.
func (r Record) Transact(id string, producerID int64, connection uint64, end int64) Record {
	next := Record{Generation: Generation{ProducerID: r.ProducerID, Epoch: r.Epoch}, Formers: r.formers(end)}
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
func (r Record) Lists(connection uint64) bool {
	return r.Transaction != nil && slices.Contains(r.Transaction.Connections, connection)
}

// Release returns a transactional record without one of its connections.
func (r Record) Release(connection uint64) Record {
	t := *r.Transaction
	t.Connections = slices.DeleteFunc(slices.Clone(t.Connections), func(c uint64) bool { return c == connection })
	r.Transaction = &t
	return r
}

// formers is the past generations once the present one has ended, latest first.
func (r Record) formers(end int64) []Former {
	if !r.Idempotent() {
		return r.Formers
	}
	return append([]Former{{r.Generation, end}}, r.Formers[:min(len(r.Formers), maxFormers-1)]...)
}

// Present stands for the end of a generation that has not been replaced.
const Present = -1

// Past lists the generations in which a client's batch, or the one before it,
// may have been written, latest first.
func (r Record) Past(c Client, sequence int32) []Former {
	all := append([]Former{{r.Generation, Present}}, r.Formers...)
	return slices.DeleteFunc(all, func(f Former) bool {
		return !f.Idempotent() || f.Client != c || f.distance(sequence) > span+span/2
	})
}

// Encode returns the value to store.
func (r Record) Encode() string {
	r.Version = version
	value, _ := json.Marshal(r) // strings and integers always encode
	return string(value)
}

// NamesClient reports whether a stored value has an idempotent generation, at a fraction of the cost of decoding it.
func NamesClient(value string) bool { return strings.Contains(value, `"client":`) }

// Decode reads a stored value.
func Decode(value string) (Record, error) {
	var r Record
	err := json.Unmarshal([]byte(value), &r)
	switch {
	case r.Version > version:
		return r, fmt.Errorf("its stamp has format %d and this proxy reads format %d; upgrade this proxy", r.Version, version)
	case err != nil:
		return r, fmt.Errorf("its stamp is damaged: %w", err)
	case r.Version != version || r.Epoch < 0 || r.ProducerID < ledger.NoID || r.HasWriter() && (r.ProducerID < 0 || r.Epoch > lastEpoch):
		return r, errors.New("its stamp is damaged: it has no format version, or an impossible producer")
	}
	return r, nil
}
