package draft

import (
	"bytes"
	"encoding/binary"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/headers"
	"penstock/sow/internal/maintain/applied"
	"penstock/sow/internal/maintain/state"
	"penstock/sow/internal/maintain/worker"
)

const (
	// maxRejectedBytes is for the latest records that the new definition cannot use.
	maxRejectedBytes = 32 << 20
	minSweep         = 10_000
	rowPrefix        = 'r'
)

// rows is what the draft's maintainer has written.
type rows struct {
	// store has the last record of each key.
	store state.Store
	// sweepIn is how many tombstones may come before the needless ones are dropped.
	sweepIn int

	rejected                     []*kgo.Record
	rejectedCount, rejectedBytes int
}

func rowKey(key []byte) []byte { return append([]byte{rowPrefix}, key...) }

// Write is for the job.Draft.
func (d *Draft) Write(records []*kgo.Record) error {
	for _, record := range records {
		switch {
		case record.Topic == d.Table.Errors:
			d.rows.reject(record, int(min(maxRejectedBytes, d.Table.MaxMemoryBytes/4)))
		case record.Value != nil:
			d.rows.store.Set(rowKey(record.Key), encodeRecord(record))
		case d.keeps(record):
			d.rows.store.Set(rowKey(record.Key), encodeRecord(record))
			d.rows.sweepIn--
		default:
			d.rows.store.Delete(rowKey(record.Key))
		}
	}
	if d.rows.sweepIn < -minSweep {
		d.sweep()
	}
	return d.check()
}

// Scan is for the job.Draft.
func (d *Draft) Scan(visit func(*kgo.Record) error) error {
	for key, value := range state.Each(d.rows.store, rowPrefix) {
		if err := visit(d.run.Out.Address(decodeRecord(key, value))); err != nil {
			return err
		}
	}
	return d.check()
}

func (d *Draft) needs(tombstone *kgo.Record, at time.Time) bool {
	return d.sourced != nil && d.sourced.Needs(tombstone, at)
}

func (d *Draft) keeps(tombstone *kgo.Record) bool {
	return d.movedRows || d.needs(tombstone, d.Job.Horizon())
}

// sweep does what compaction does for the table, or every key that the sources ever had would stay.
func (d *Draft) sweep() {
	d.rows.sweepIn = 0
	for key, value := range state.Each(d.rows.store, rowPrefix) {
		if record := decodeRecord(key, value); record.Value == nil && !d.keeps(record) {
			d.rows.store.Delete(rowKey(key))
		} else {
			d.rows.sweepIn++
		}
	}
}

func (r *rows) reject(record *kgo.Record, most int) {
	r.rejected, r.rejectedCount = append(r.rejected, headers.CloneRecord(record)), r.rejectedCount+1
	for r.rejectedBytes += weight(record); r.rejectedBytes > most && len(r.rejected) > 1; {
		r.rejectedBytes -= weight(r.rejected[0])
		r.rejected[0], r.rejected = nil, r.rejected[1:]
	}
}

func weight(record *kgo.Record) int { return worker.Size(record) + worker.RecordOverhead }

// encodeRecord leaves out the key, and the marks of a batch.
func encodeRecord(record *kgo.Record) []byte {
	return appendContent(binary.BigEndian.AppendUint64(make([]byte, 0, 8+worker.Size(record)), uint64(record.Timestamp.UnixMilli())), record)
}

func appendContent(to []byte, record *kgo.Record) []byte {
	to = appendField(to, record.Value)
	for _, header := range record.Headers {
		if header.Key == headers.Progress {
			header.Value = applied.WithoutMarks(header.Value)
		}
		to = appendField(appendField(to, []byte(header.Key)), header.Value)
	}
	return to
}

// decodeRecord gives slices of data.
func decodeRecord(key, data []byte) *kgo.Record {
	record := &kgo.Record{Key: append([]byte{}, key...), Timestamp: time.UnixMilli(int64(binary.BigEndian.Uint64(data)))}
	for record.Value, data = cutField(data[8:]); len(data) > 0; {
		var name, value []byte
		name, data = cutField(data)
		value, data = cutField(data)
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: string(name), Value: value})
	}
	return record
}

// appendField tells nil from empty.
func appendField(to, field []byte) []byte {
	if field == nil {
		return append(to, 0)
	}
	return append(binary.AppendUvarint(to, uint64(len(field))+1), field...)
}

func cutField(data []byte) (field, rest []byte) {
	length, n := binary.Uvarint(data)
	if length == 0 {
		return nil, data[n:]
	}
	end := n + int(length) - 1
	return data[n:end:end], data[end:]
}

// row gives a copy of a key's last record, or nil.
func (r *rows) row(key []byte) *kgo.Record {
	if value, found := r.store.Get(rowKey(key)); found {
		return decodeRecord(key, bytes.Clone(value))
	}
	return nil
}
