package worker

import (
	"context"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/headers"
	"penstock/internal/job"
	"penstock/sow/internal/define"
	"penstock/wire/records"
)

const (
	// MaxWriteBytes bounds a write in memory, and maxBatchBytes what it has for one partition, unless that is a single row.
	MaxWriteBytes, maxBatchBytes = 8 << 20, 1 << 20
	// maxRowBytes is lower where the topic takes less than kafka.MaxCopyBytes.
	maxRowBytes = 8 << 20
	// RecordOverhead is the memory that a record takes beside its Size.
	RecordOverhead = 200
	headerOverhead = 10
	// batchOverhead is the most that a batch adds to each of its records.
	batchOverhead = 32
)

// Writer gathers the records of one write, in which each partition of the table gets one batch.
type Writer struct {
	table    *define.Table
	session  *job.Session
	rejected prometheus.Counter
	// partitioner is Kafka's own hash, so that other programs can tell where a key is.
	partitioner kgo.TopicPartitioner
	probe       kgo.Record
	// MaxRow and maxError leave room in a batch for the maintainer's own headers.
	MaxRow, maxError int

	// Rows and errors are yet to be written.
	Rows, errors []*kgo.Record
	weight       int
	// last and bytes are by partition.
	last  []*kgo.Record
	bytes []int
}

// NewWriter counts in rejected what it gives to the errors topic.
func NewWriter(table *define.Table, session *job.Session, rejected prometheus.Counter) *Writer {
	partitions := len(session.Output.Leaders)
	limit := func(topic string) int { return min(session.BatchLimit(topic)*7/8, maxRowBytes) }
	return &Writer{
		table: table, session: session, rejected: rejected, partitioner: kgo.StickyKeyPartitioner(nil).ForTopic(table.Name),
		MaxRow: limit(table.Name), maxError: limit(table.Errors), last: make([]*kgo.Record, partitions), bytes: make([]int, partitions),
	}
}

// IsFull reports whether it is time to Flush.
func (w *Writer) IsFull() bool { return w.weight >= MaxWriteBytes }

// FitsOneBatch reports whether one partition can take so many bytes in one write.
func (w *Writer) FitsOneBatch(bytes int) bool { return bytes <= min(maxBatchBytes, w.MaxRow) }

// HasRoom reports whether an addressed row may join the next write.
func (w *Writer) HasRoom(row *kgo.Record) bool {
	return !w.IsFull() && (w.last[row.Partition] == nil || w.FitsOneBatch(w.bytes[row.Partition]+Size(row)+batchOverhead))
}

// Add takes an addressed row.
func (w *Writer) Add(row *kgo.Record) {
	bytes := Size(row)
	w.Rows, w.weight = append(w.Rows, row), w.weight+bytes+RecordOverhead
	w.last[row.Partition], w.bytes[row.Partition] = row, w.bytes[row.Partition]+bytes+batchOverhead
}

// AddError takes a Rejection.
func (w *Writer) AddError(record *kgo.Record) {
	w.errors, w.weight = append(w.errors, record), w.weight+Size(record)+RecordOverhead
}

// Flush writes the output so far. addMarks, if set, gets the last row for each partition.
func (w *Writer) Flush(ctx context.Context, addMarks func(*kgo.Record)) error {
	if w.weight == 0 {
		return nil
	}
	// The errors come first, since a row's marks speak for the rejected records before it too.
	if err := w.session.Write(ctx, w.errors); err != nil {
		return err
	}
	for _, last := range w.last {
		if last != nil && addMarks != nil {
			addMarks(last)
		}
	}
	if w.table.History > 0 {
		// Kafka replaces this with its own time. The embedded broker does not.
		now := time.Now()
		for _, row := range w.Rows {
			row.Timestamp = now
		}
	}
	err := w.session.Write(ctx, w.Rows)
	clear(w.last)
	clear(w.bytes)
	w.Rows, w.errors, w.weight = nil, nil, 0
	return err
}

// Address gives a row the table's topic, and its key's partition.
func (w *Writer) Address(row *kgo.Record) *kgo.Record {
	row.Topic, row.Partition = w.table.Name, w.PartitionOf(row.Key)
	return row
}

// PartitionOf is where a key lives in the table.
func (w *Writer) PartitionOf(key []byte) int32 {
	w.probe.Key = key
	partition := w.partitioner.Partition(&w.probe, len(w.session.Output.Leaders))
	w.probe.Key = nil
	return int32(partition)
}

// Rejection is the errors topic's record for one that cannot be used.
func (w *Writer) Rejection(record *kgo.Record, cause error) *kgo.Record {
	w.rejected.Inc()
	out := &kgo.Record{Topic: w.table.Errors}
	message := cause.Error()
	if Size(record) <= w.maxError {
		out.Key, out.Value, out.Headers = record.Key, record.Value, slices.Clone(record.Headers)
	} else {
		message += "; the record is too large to be copied here"
	}
	out.Headers = headers.AppendErrorHeaders(out.Headers, record, []byte(message))
	return out
}

// Size is about what a record takes in a batch.
func Size(record *kgo.Record) int { return records.Size(record, headerOverhead) }
