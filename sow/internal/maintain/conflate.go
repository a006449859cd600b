package maintain

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/krecord"
)

// conflation is the output of one window: the last row of each key. Rejected
// records wait too, since the progress does not pass them yet.
type conflation struct {
	rows, errors []*kgo.Record
	places       map[string]int
	bytes        int
}

func (c *conflation) isFull() bool { return c.bytes >= maxConflatedBytes }

func (c *conflation) add(row *kgo.Record) {
	row = detach(row)
	c.bytes += size(row) + recordOverhead
	if at, found := c.places[string(row.Key)]; found {
		c.bytes -= size(c.rows[at]) + recordOverhead
		c.rows[at] = row
		return
	}
	if c.places == nil {
		c.places = map[string]int{}
	}
	c.places[string(row.Key)], c.rows = len(c.rows), append(c.rows, row)
}

func (c *conflation) addError(record *kgo.Record) {
	c.errors, c.bytes = append(c.errors, detach(record)), c.bytes+size(record)+recordOverhead
}

// closeWindow writes what the window holds. If that takes several batches, a failure may
// leave some keys at the window's end and others at its start. So the rows then go in the
// order of their keys' hashes, and each stamp says how far they have got.
func (s *sourced) closeWindow(ctx context.Context) error {
	c := s.conflated
	s.conflated, s.window.due = conflation{}, time.Time{}
	for _, record := range c.errors {
		s.out.addError(record)
	}
	if c.bytes > min(maxBatchBytes, s.maxRow) {
		slices.SortFunc(c.rows, func(a, b *kgo.Record) int { return cmp.Compare(keyHash(a.Key), keyHash(b.Key)) })
	}
	for i, row := range c.rows {
		if !s.hasRoom(row) {
			upTo := uint64(0)
			if i > 0 {
				upTo = keyHash(c.rows[i-1].Key)
			}
			if err := s.flushUpTo(ctx, upTo); err != nil {
				return err
			}
		}
		s.out.add(row)
	}
	return s.flushUpTo(ctx, allKeys)
}

// detach lets go of the fetch that brought a record.
func detach(record *kgo.Record) *kgo.Record {
	return &kgo.Record{
		Topic: record.Topic, Partition: record.Partition, Offset: record.Offset, Timestamp: record.Timestamp,
		Key: bytes.Clone(record.Key), Value: bytes.Clone(record.Value), Headers: krecord.CloneHeaders(record.Headers),
	}
}
