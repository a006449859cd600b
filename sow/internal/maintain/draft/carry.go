package draft

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/headers"
	"penstock/internal/job"
	"penstock/internal/kafka"
	"penstock/sow/internal/maintain/applied"
	"penstock/sow/internal/maintain/sourced"
	"penstock/sow/internal/maintain/state"
	"penstock/sow/internal/rowheader"
)

const (
	carryBytes = 1 << 20
	// originLength is that of the origin in a waitingKey.
	originLength = applied.TagLength + 4 + 8
)

// holdings is what Kafka still has of the topics that the present rows were made from.
type holdings struct {
	// starts has the first offsets of those that exist, by applied.Tag.
	starts map[string][]int64
	// incomplete is set if any may have lost a record, and holed if that may be one which a row is made of alone.
	incomplete, holed bool
	// first names the source of the rows that do not.
	first string
}

// MayLose reports, at little cost, whether Kafka may have deleted any record that the table was made from.
func MayLose(ctx context.Context, config Config) (bool, error) {
	d, err := newDraft(ctx, config)
	if err != nil {
		return false, err
	}
	held, err := d.readHoldings(ctx)
	return err == nil && held.incomplete, err
}

func (d *Draft) readHoldings(ctx context.Context) (*holdings, error) {
	ctx, cancel := context.WithTimeout(ctx, job.StepTimeout)
	defer cancel()
	h := &holdings{starts: map[string][]int64{}}
	// A view's rows can be made again, and those of a build that was being cleared away were given up.
	if d.change.FromView || d.Previous.Build == "" {
		return h, nil
	}
	var read []string
	add := func(topic kafka.Topic, starts []int64) {
		wasRead := d.Previous.Offsets(topic) != nil || len(d.Previous.Sources) == 0
		h.starts[applied.Tag(topic.ID)], h.incomplete = starts, h.incomplete || wasRead && slices.Max(starts) > 0
		if wasRead {
			read = append(read, topic.Name)
		}
	}
	for i, source := range d.Job.Sources {
		add(source, d.Job.Starts[i])
	}
	for _, read := range d.Previous.Sources {
		if slices.ContainsFunc(d.Job.Sources, read.In) {
			continue
		}
		topic, err := d.Cluster.Describe(ctx, read.Topic)
		if errors.Is(err, kerr.UnknownTopicOrPartition) || err == nil && !read.In(topic) {
			h.incomplete = true
			continue
		} else if err != nil {
			return nil, err
		}
		starts, err := d.Cluster.Offsets(ctx, topic, kafka.LogStart)
		if err != nil {
			return nil, err
		}
		add(topic, starts)
	}
	compacted, err := d.anyIsCompacted(ctx, read)
	// Compaction keeps the last record of each Kafka key, which is the row's if the table has those keys and no versions.
	h.first, h.incomplete, h.holed = d.change.Source, h.incomplete || compacted || sourced.WasRekeyed(d.Previous), compacted && (!d.change.HadOwnKeys || d.change.HadVersion)
	return h, err
}

// anyIsCompacted leaves out a topic whose settings the proxy may not read.
func (d *Draft) anyIsCompacted(ctx context.Context, topics []string) (bool, error) {
	for _, topic := range topics {
		configs, err := d.Cluster.Configs(ctx, topic)
		if compacted := strings.Contains(configs["cleanup.policy"], "compact"); compacted || err != nil && !errors.Is(err, kerr.TopicAuthorizationFailed) {
			return compacted, err
		}
	}
	return false, nil
}

// lacks reports whether reading the sources again might not give one of the table's records. Nothing
// says where a row's first delta is, or the delete that left a tombstone.
func (h *holdings) lacks(record *kgo.Record, source []byte, origin applied.Origin) bool {
	if _, named := headers.Last(record.Headers, headers.Progress); h.first == "" || !named && record.Value == nil {
		return false
	} else if !named {
		return h.incomplete
	}
	starts := h.starts[string(source)]
	return h.holed || int(origin.Number) >= len(starts) || origin.Offset < starts[origin.Number] || h.incomplete && origin.Kind != applied.Replaced
}

func (h *holdings) topicOf(record *kgo.Record) string {
	if topic, named := headers.Last(record.Headers, rowheader.Topic); named {
		return string(topic)
	}
	return h.first
}

// canCarry leaves out a tombstone whose key the new definition would not give.
func (d *Draft) canCarry(record *kgo.Record, topic string) bool {
	if d.sourced == nil {
		return false
	} else if record.Value != nil {
		return d.Table.Reads(topic)
	}
	source, _ := applied.StoredOrigin(record)
	return !d.change.Key && d.sourceOf(source) >= 0
}

// sourceOf gives the index of one of the draft's sources, or -1.
func (d *Draft) sourceOf(tag []byte) int {
	if index, found := d.byTag[string(tag)]; found {
		return index
	}
	return -1
}

// waitingKey puts the records of each source partition in order, and those that name none by their times.
func waitingKey(source []byte, origin applied.Origin, place []byte) []byte {
	if len(source) == 0 {
		origin.Offset = origin.Time
	}
	key := make([]byte, 1+applied.TagLength, 1+originLength+len(place))
	key[0] = carryPrefix
	copy(key[1:], source)
	return append(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(key, uint32(origin.Number)), uint64(origin.Offset)), place...)
}

// carry reads the table, and gives the draft those of its records that the sources lack.
func (d *Draft) carry(ctx context.Context) error {
	held, err := d.readHoldings(ctx)
	if err != nil {
		return err
	}
	if d.sourced != nil {
		d.sourced.Begin(d.Earlier, d.lastOf, held.incomplete)
	}
	d.present.next = make([]int64, len(d.Job.Output.Leaders))
	err = d.Job.ScanOutput(ctx, d.present.next, func(record *kgo.Record) error {
		d.notePresent(record, held)
		return d.check()
	})
	if err != nil {
		return err
	}
	var places [][]byte
	var batch []*kgo.Record
	size := 0
	for key, value := range state.Each(d.present.store, carryPrefix) {
		place := key[originLength:]
		record := decodeRecord(place[5:], value)
		record.Topic = held.topicOf(record)
		if places, batch, size = append(places, place), append(batch, record), size+weight(record); size < carryBytes {
			continue
		}
		if err := d.carryBatch(ctx, places, batch); err != nil {
			return err
		}
		places, batch, size = nil, nil, 0
	}
	return d.carryBatch(ctx, places, batch)
}

// lastOf gives the origin of a key's row, or else of its tombstone. It looks in every partition of a table that has grown.
func (d *Draft) lastOf(key []byte) (last applied.Origin, found bool) {
	home, grown := d.run.Out.PartitionOf(key), d.hasGrown()
	for partition := range int32(len(d.Job.Output.Leaders)) {
		if grown || partition == home {
			if e, has := d.present.get(placeOf(partition, key)); has && !last.IsLive() {
				last, found = e.Origin, true
			}
		}
	}
	return last, found
}

func (d *Draft) carryBatch(ctx context.Context, places [][]byte, batch []*kgo.Record) error {
	if len(batch) == 0 {
		return d.check()
	}
	d.movedRows = d.change.Key
	keys, err := d.sourced.Carry(ctx, batch)
	for i, key := range keys {
		e, _ := d.present.get(places[i])
		d.present.store.Delete(e.waiting)
		if e.waiting, e.Lost = nil, key == nil && !e.InSource; d.change.Key && !e.InSource {
			e.home = key
		}
		d.present.set(places[i], e)
	}
	return cmp.Or(err, ctx.Err())
}
