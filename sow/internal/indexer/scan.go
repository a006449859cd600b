package indexer

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"penstock/internal/kafka"
	"penstock/sow/internal/index"
	"penstock/sow/internal/keys"
)

// maxGapAge is far below Kafka's default for tombstones, since a proxy learns of a record some time after it was written.
const maxGapAge = time.Hour

// Why Changes cannot tell which keys were written.
var (
	ErrCompacted = errors.New("compaction may have removed tombstones meanwhile")
	ErrTruncated = errors.New("the broker has deleted records meanwhile")
)

// Scan visits the topic's committed records from some offsets to its present ends, and gives
// the offsets to go on from. It waits for the transactions that are open before those ends.
func (ix *Indexer) Scan(ctx context.Context, from []int64, visit func(index.Row)) (next []int64, _ error) {
	topic, err := ix.describe(ctx)
	if err != nil {
		return nil, err
	}
	ends, err := ix.config.Cluster.Offsets(ctx, topic, kafka.HighWatermark)
	if err != nil {
		return nil, err
	}
	if len(from) == 0 || len(from) > len(ends) {
		return nil, errors.New("its topic was made again meanwhile")
	}
	next = append(make([]int64, 0, len(ends)), from...)[:len(ends)]
	_, err = ix.scan(ctx, topic, next, ends, func(row index.Row) error {
		visit(row)
		return nil
	})
	return next, err
}

// gaps says why a scan met no record at some offsets.
type gaps struct {
	// some may have been aborted or compacted, and deleted ones were below the log start.
	some, deleted bool
}

// scan moves next up to ends.
func (ix *Indexer) scan(ctx context.Context, topic kafka.Topic, next, ends []int64, visit func(index.Row) error) (found gaps, _ error) {
	subscription := ix.config.Cluster.Subscribe()
	defer subscription.Close()
	var unseen int64
	for partition, offset := range next {
		if offset < ends[partition] {
			subscription.Add(topic, int32(partition), offset)
			unseen += ends[partition] - offset
		}
	}
	for kafka.EndsBefore(next, ends) {
		pieces, err := subscription.Next(ctx)
		for _, piece := range pieces {
			end := ends[piece.Partition]
			for _, record := range piece.Records {
				if err != nil || record.Offset >= end {
					break
				}
				if unseen--; record.Key == nil || record.Attrs.IsControl() {
					continue
				}
				var key keys.Key
				if key, err = keys.Read(ctx, ix.config.Keys, record); err == nil {
					err = visit(index.NewDecodedRow(record, key.Text))
				}
			}
			found.deleted = found.deleted || piece.Skipped > 0
			next[piece.Partition], err = min(piece.Next, end), cmp.Or(err, piece.Err)
		}
		if err != nil {
			return found, err
		}
	}
	found.some = unseen > 0
	return found, nil
}

// TopicID is that of the topic which the present index follows, and zero if there is none.
func (ix *Indexer) TopicID() (id [16]byte) {
	if x := ix.current.Load(); x != nil {
		id = x.topicID
	}
	return id
}

// AwaitTopic returns once the index holds all that any proxy's could at the call. Unlike Sync, it needs no maintainer.
func (ix *Indexer) AwaitTopic(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, SyncTimeout)
	defer cancel()
	x := ix.current.Load()
	topic, err := ix.describe(ctx)
	if err != nil {
		return err
	}
	if x == nil || x.topicID != topic.ID || x.rows.Partitions() < len(topic.Leaders) {
		return errLoading
	}
	return ix.awaitOffsets(ctx, x, topic, kafka.LastStable)
}

// Changes visits a record of every key that was written between two sets of offsets, and perhaps of
// some that were written later. Those records were all written after since.
func (ix *Indexer) Changes(ctx context.Context, from, to []int64, since time.Time, visit func(index.Row) error) error {
	topic, err := ix.describe(ctx)
	if err != nil {
		return err
	}
	if topic.ID != ix.TopicID() || len(to) > len(topic.Leaders) {
		return kafka.ErrReplaced
	}
	for next := slices.Clone(from); ; {
		next = append(next, make([]int64, len(to)-len(next))...)
		switch found, err := ix.scan(ctx, topic, next, to, visit); {
		case err != nil:
			return err
		case found.deleted:
			return ErrTruncated
		case !found.some:
			return nil
		}
		configs, err := ix.config.Cluster.Configs(ctx, ix.config.Name)
		if err != nil {
			return err
		}
		if time.Since(since) >= min(kafka.TombstoneRetention(configs)/2, maxGapAge) {
			return ErrCompacted
		}
		// Compaction may have dropped a record for a later one of its key.
		if to, err = ix.config.Cluster.Offsets(ctx, topic, kafka.LastStable); err != nil {
			return err
		}
	}
}
