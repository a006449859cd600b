package maintain

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// maxWriteBytes bounds a write in memory, and maxBatchBytes what it has for one partition, unless that is a single row.
	maxWriteBytes, maxBatchBytes = 8 << 20, 1 << 20
	recordOverhead               = 200
	// batchOverhead is the most that a batch adds to each of its records.
	batchOverhead = 32
)

// output gathers the records of one write, in which each partition of the table gets one batch.
type output struct {
	rows, errors []*kgo.Record
	weight       int
	// last and bytes are by partition.
	last  []*kgo.Record
	bytes []int
}

// hasRoom reports whether a placed row may join the next write.
func (r *run) hasRoom(row *kgo.Record) bool {
	o := &r.out
	return o.weight < maxWriteBytes && (o.last[row.Partition] == nil || o.bytes[row.Partition]+size(row)+batchOverhead <= min(maxBatchBytes, r.maxRow))
}

func (o *output) add(row *kgo.Record) {
	bytes := size(row)
	o.rows, o.weight = append(o.rows, row), o.weight+bytes+recordOverhead
	o.last[row.Partition], o.bytes[row.Partition] = row, o.bytes[row.Partition]+bytes+batchOverhead
}

func (o *output) addError(record *kgo.Record) {
	o.errors, o.weight = append(o.errors, record), o.weight+size(record)+recordOverhead
}

// flush writes the output so far. stamp, if set, gets the last row for each partition.
func (r *run) flush(ctx context.Context, stamp func(*kgo.Record)) error {
	o := &r.out
	if o.weight == 0 {
		return nil
	}
	// The errors come first, since a row's stamp speaks for the rejected records before it too.
	if err := r.session.Write(ctx, o.errors); err != nil {
		return err
	}
	for _, last := range o.last {
		if last != nil && stamp != nil {
			stamp(last)
		}
	}
	if r.History > 0 {
		// Kafka replaces this with its own time. The embedded broker does not.
		now := time.Now()
		for _, row := range o.rows {
			row.Timestamp = now
		}
	}
	err := r.session.Write(ctx, o.rows)
	clear(o.last)
	clear(o.bytes)
	o.rows, o.errors, o.weight = nil, nil, 0
	return err
}
