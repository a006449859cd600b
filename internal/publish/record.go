package publish

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/wire/records"
)

// AnyPartition leaves a record's partition to its key.
const AnyPartition = -1

// Record is one record to write. A nil key or value is null.
type Record struct {
	Key, Value []byte
	Headers    []kgo.RecordHeader
	Partition  int32
	// Timestamp is the time of the write, if zero.
	Timestamp time.Time
}

// Status says whether a record is in the log.
type Status string

// An Unknown record was sent, and no answer settled it.
const (
	Written    Status = "written"
	NotWritten Status = "not_written"
	Unknown    Status = "unknown"
)

// Result is what became of one record.
type Result struct {
	Status Status
	// Partition and Offset are those of a Written record. The offset is -1 if the
	// broker only knew that it had the record already.
	Partition int32
	Offset    int64
}

// Count counts results by their status.
func Count(results []Result) map[Status]int {
	counts := map[Status]int{}
	for _, result := range results {
		counts[result.Status]++
	}
	return counts
}

// Cause is the kind of a failure.
type Cause int

const (
	// Unavailable may pass by itself.
	Unavailable Cause = iota
	// Missing is a topic or a partition that does not exist.
	Missing
	// Forbidden is an owned topic, or one that the proxy's identity may not write.
	Forbidden
	// Refused is a policy's refusal.
	Refused
	// TooLarge is a record that is over the topic's limit.
	TooLarge
	// Rejected is a record that the broker or a rule finds invalid.
	Rejected
)

// Error is why some records were not written.
type Error struct {
	Cause   Cause
	Message string
	// Record is the index of the record at fault, or -1.
	Record int
}

func (e *Error) Error() string { return e.Message }

func failf(cause Cause, format string, args ...any) *Error {
	return &Error{Cause: cause, Message: fmt.Sprintf(format, args...), Record: -1}
}

// size is about what a record takes in a batch.
func (r Record) size() int {
	const recordOverhead, headerOverhead = 16, 4
	return recordOverhead + records.Size(&kgo.Record{Key: r.Key, Value: r.Value, Headers: r.Headers}, headerOverhead)
}

// encodeBatch makes an uncompressed batch of an idempotent producer.
func encodeBatch(list []Record, id int64, epoch int16, sequence int32) []byte {
	now, converted := time.Now(), make([]*kgo.Record, len(list))
	for i, r := range list {
		converted[i] = &kgo.Record{Key: r.Key, Value: r.Value, Headers: r.Headers, Timestamp: cmp.Or(r.Timestamp, now)}
	}
	batch, _ := records.Append(nil, kmsg.RecordBatch{ProducerID: id, ProducerEpoch: epoch, FirstSequence: sequence}, converted, math.MaxInt)
	return batch
}
