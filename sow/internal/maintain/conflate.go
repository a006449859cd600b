package maintain

import (
	"bytes"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/krecord"
)

// conflation is the output of one window: the last row of each key. Rejected
// records wait too, since they must be committed with the progress.
type conflation struct {
	rows, errors []*kgo.Record
	places       map[string]int
	bytes        int
	// last has the last offset in each source partition that the window's steps took.
	last map[sourcePartition]int64
}

type sourcePartition struct {
	topic  string
	number int32
}

func (c *conflation) isFull() bool { return c.bytes >= maxConflatedBytes }

// cover notes the input of a step whose progress is kept back.
func (c *conflation) cover(in []*kgo.Record) {
	if c.last == nil {
		c.last = map[sourcePartition]int64{}
	}
	for _, record := range in {
		c.last[sourcePartition{record.Topic, record.Partition}] = record.Offset
	}
}

// covered gives records that stand for that input.
func (c *conflation) covered() (last []*kgo.Record) {
	for in, offset := range c.last {
		last = append(last, &kgo.Record{Topic: in.topic, Partition: in.number, Offset: offset})
	}
	return last
}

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

// keepErrors takes the records out of a list.
func (c *conflation) keepErrors(list []*kgo.Record) []*kgo.Record {
	for _, record := range list {
		c.errors, c.bytes = append(c.errors, detach(record)), c.bytes+size(record)+recordOverhead
	}
	return list[:0]
}

func (c *conflation) drain(to []*kgo.Record) []*kgo.Record {
	to = append(append(to, c.rows...), c.errors...)
	*c = conflation{}
	return to
}

// detach lets go of the fetch that brought a record.
func detach(record *kgo.Record) *kgo.Record {
	return &kgo.Record{
		Topic: record.Topic, Partition: record.Partition, Offset: record.Offset, Timestamp: record.Timestamp,
		Key: bytes.Clone(record.Key), Value: bytes.Clone(record.Value), Headers: krecord.CloneHeaders(record.Headers),
	}
}
