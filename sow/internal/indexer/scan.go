package indexer

import (
	"cmp"
	"context"
	"errors"

	"penstock/internal/kafka"
	"penstock/sow/internal/index"
	"penstock/sow/internal/keys"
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
	subscription := ix.config.Cluster.Subscribe()
	defer subscription.Close()
	for partition, offset := range next {
		subscription.Add(topic, int32(partition), offset)
	}
	for kafka.EndsBefore(next, ends) {
		pieces, err := subscription.Next(ctx)
		for _, piece := range pieces {
			for _, record := range piece.Records {
				if err == nil && record.Key != nil && !record.Attrs.IsControl() {
					var key keys.Key
					key, err = keys.Read(ctx, ix.config.Keys, record)
					visit(index.NewDecodedRow(record, key.Text))
				}
			}
			next[piece.Partition], err = piece.Next, cmp.Or(err, piece.Err)
		}
		if err != nil {
			return nil, err
		}
	}
	return next, nil
}
