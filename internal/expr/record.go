package expr

import (
	"errors"
	"math"
	"unique"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/headers"
	"penstock/internal/rawjson"
)

// The functions of one evaluation may build, together, baseBudget bytes of text
// plus budgetFactor times the size of the record's key and value.
const (
	baseBudget   = 64 << 10
	budgetFactor = 8
)

var errOverBudget = errors.New("builds too much text, or compares values that are too large")

// Record is what expressions are evaluated on. It remembers what it has read of
// its value, so that further expressions cost little. It is large: keep one, and
// Reset it for each record. It copies nothing, so the bytes that it is given must
// not change while it, or a Value from it, is in use.
type Record struct {
	Key       []byte
	Headers   headers.Getter
	Topic     string
	Partition int32
	// Timestamp and Now are milliseconds since 1970.
	Timestamp, Now int64

	json rawjson.Index
	// found holds the results of paths. Those of an earlier generation are stale.
	found      [pathSlots]foundPath
	generation uint64
	spent      int
	overran    bool
	pace       pace
	// slots stand for a group's expressions and aggregates, which take slotBytes.
	slots     []Value
	slotBytes int
}

type foundPath struct {
	path       unique.Handle[string]
	generation uint64
	value      Value
}

// Reset starts on a record with the given value, and clears all else but Now and its pace.
// If the value is not JSON, every path is null.
func (r *Record) Reset(value []byte) {
	r.Key, r.Headers, r.Topic, r.Partition, r.Timestamp = nil, nil, "", 0, 0
	r.json.Reset(rawjson.View(value))
	r.generation++
	r.overran = false
}

// ResetKafka is Reset for a Kafka record, whose value decodes to value.
func (r *Record) ResetKafka(record *kgo.Record, value []byte) {
	r.Reset(value)
	r.Key, r.Headers, r.Topic = record.Key, headers.Of(record), record.Topic
	r.Partition, r.Timestamp = record.Partition, record.Timestamp.UnixMilli()
}

// IsJSON is Err with no reason, and so with no allocation.
func (r *Record) IsJSON() bool { return r.json.Valid() }

// MetFault reports whether the part of the value that has been read so far is not JSON.
func (r *Record) MetFault() bool { return r.json.Invalid() }

// Err says why the value is not JSON, or is nil.
func (r *Record) Err() error {
	if r.json.Valid() {
		return nil
	}
	_, err := rawjson.Parse("the value", r.json.Text())
	return err
}

// IsJSON reports whether value is one JSON value in UTF-8.
func IsJSON(value []byte) bool { return rawjson.Valid(rawjson.View(value)) }

// validate forgets the paths that were found before a fault in the value.
func (r *Record) validate() {
	if !r.json.Valid() {
		r.generation++
	}
}

// spend reports whether the evaluation may build that many more bytes.
func (r *Record) spend(bytes int) bool {
	r.spent = min(r.spent+bytes, math.MaxInt/2)
	r.overran = r.overran || r.overBudget()
	return !r.overBudget()
}

// exhaustBudget makes the whole evaluation null.
func (r *Record) exhaustBudget() { r.spent, r.overran = math.MaxInt/2, true }

// Overrun fails if an evaluation since Reset was null, or no match, only because it went over a limit on size.
func (r *Record) Overrun() error {
	if r.overran {
		return errOverBudget
	}
	return nil
}

func (r *Record) overBudget() bool {
	return r.spent > baseBudget && r.spent > baseBudget+budgetFactor*(len(r.json.Text())+len(r.Key)+r.slotBytes)
}
