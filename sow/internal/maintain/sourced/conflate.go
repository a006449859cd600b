package sourced

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/headers"
	"penstock/sow/internal/maintain/applied"
	"penstock/sow/internal/maintain/worker"
)

// conflation is the output of one window: the last row of each key. Rejected
// records wait too, since the progress does not pass them yet.
type conflation struct {
	rows, errors []*kgo.Record
	byKey        map[string]int
	bytes        int
}

func (c *conflation) isFull() bool { return c.bytes >= maxConflatedBytes }

func (c *conflation) add(row *kgo.Record) {
	row = headers.CloneRecord(row)
	c.bytes += worker.Size(row) + worker.RecordOverhead
	if at, found := c.byKey[string(row.Key)]; found {
		c.bytes -= worker.Size(c.rows[at]) + worker.RecordOverhead
		c.rows[at] = row
		return
	}
	if c.byKey == nil {
		c.byKey = map[string]int{}
	}
	c.byKey[string(row.Key)], c.rows = len(c.rows), append(c.rows, row)
}

func (c *conflation) addError(record *kgo.Record) {
	c.errors, c.bytes = append(c.errors, headers.CloneRecord(record)), c.bytes+worker.Size(record)+worker.RecordOverhead
}

// closeWindow writes what the window holds. If that takes several batches, a failure may
// leave some keys at the window's end and others at its start. So the rows then go in the
// order of their keys' hashes, and the marks of each batch say how far they have got.
func (m *maintainer) closeWindow(ctx context.Context) error {
	c := m.conflated
	m.conflated = conflation{}
	m.window.Close()
	for _, record := range c.errors {
		m.run.Out.AddError(record)
	}
	if !m.run.Out.FitsOneBatch(c.bytes) {
		slices.SortFunc(c.rows, func(a, b *kgo.Record) int { return cmp.Compare(applied.KeyHash(a.Key), applied.KeyHash(b.Key)) })
	}
	for i, row := range c.rows {
		if !m.run.Out.HasRoom(row) {
			upTo := uint64(0)
			if i > 0 {
				upTo = applied.KeyHash(c.rows[i-1].Key)
			}
			if err := m.flushUpTo(ctx, upTo); err != nil {
				return err
			}
		}
		m.run.Out.Add(row)
	}
	return m.flushUpTo(ctx, applied.AllKeys)
}
