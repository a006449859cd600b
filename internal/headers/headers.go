// Package headers names the record headers that several features read or write,
// finds a record's headers, and copies records. It keeps no state, so any goroutine may use it.
package headers

import (
	"bytes"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// Op makes a record a delta or a delete.
	Op = "penstock-op"
	// TTL gives a record a time to live of its own.
	TTL = "penstock-ttl"
	// Progress is the last header of a job's records. It tells the job's next owner where each came from, and what is written already.
	Progress = "penstock-progress"
	// Reason says why a table's tombstone was written.
	Reason = "penstock-reason"
	// Version is a row's version.
	Version = "penstock-version"
	// IfRow limits a delete to the row that its writer saw.
	IfRow = "penstock-if-row"
	// ErrorPrefix opens the names that Kafka gives the headers of its own dead letters (KIP-1191).
	ErrorPrefix = "__dlq.errors."
	// ErrorMessage says why a record failed.
	ErrorMessage = ErrorPrefix + "message"
)

// AppendErrorHeaders adds the headers that say where a failed record was, if it came from a topic, and why it failed.
func AppendErrorHeaders(headers []kgo.RecordHeader, failed *kgo.Record, message []byte) []kgo.RecordHeader {
	if failed.Topic != "" {
		headers = append(headers,
			kgo.RecordHeader{Key: ErrorPrefix + "topic", Value: []byte(failed.Topic)},
			kgo.RecordHeader{Key: ErrorPrefix + "partition", Value: strconv.AppendInt(nil, int64(failed.Partition), 10)},
			kgo.RecordHeader{Key: ErrorPrefix + "offset", Value: strconv.AppendInt(nil, failed.Offset, 10)},
		)
	}
	return append(headers, kgo.RecordHeader{Key: ErrorMessage, Value: message})
}

// Clone copies headers out of the fetch that brought them, which even their names point into.
func Clone(headers []kgo.RecordHeader) []kgo.RecordHeader {
	if len(headers) == 0 {
		return nil
	}
	clones := make([]kgo.RecordHeader, len(headers))
	for i, header := range headers {
		clones[i] = kgo.RecordHeader{Key: strings.Clone(header.Key), Value: bytes.Clone(header.Value)}
	}
	return clones
}

// CloneRecord copies a whole record, which would otherwise keep all of its fetch in memory.
func CloneRecord(record *kgo.Record) *kgo.Record {
	own := *record
	own.Key, own.Value, own.Headers, own.Context = bytes.Clone(record.Key), bytes.Clone(record.Value), Clone(record.Headers), nil
	return &own
}

// Last gives the value that counts when a name is repeated.
func Last(headers []kgo.RecordHeader, name string) (value []byte, found bool) {
	for _, header := range slices.Backward(headers) {
		if header.Key == name {
			return header.Value, true
		}
	}
	return nil, false
}

// Getter gives the value of a record's last header of a name, or nil.
type Getter interface{ Header(name string) []byte }

// Of is a record's Getter. It does not allocate.
func Of(record *kgo.Record) Getter { return (*recordGetter)(record) }

type recordGetter kgo.Record

func (r *recordGetter) Header(name string) []byte {
	value, _ := Last(r.Headers, name)
	return value
}
