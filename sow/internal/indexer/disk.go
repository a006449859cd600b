package indexer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"penstock/internal/kafka"
	"penstock/sow/internal/disk"
	"penstock/sow/internal/index"
)

// currentInterval is how often a table on disk notes that it is current, so that a restart can tell how long it was away.
const currentInterval = time.Minute

// newIndex gives one that is empty, or has what its files hold if the topic still goes on from there.
func (ix *Indexer) newIndex(ctx context.Context, settings *Settings, topic kafka.Topic) (*index.Index, error) {
	inPlace := ix.config.AwaitMaintainer == nil
	switch {
	case !settings.OnDisk && inPlace:
		return index.NewInPlace(ix.config.Budget, settings.Limit), nil
	case !settings.OnDisk:
		return index.New(ix.config.Budget, settings.Limit), nil
	}
	for {
		rows, err := index.Open(ix.config.Disk, ix.config.Name, fmt.Sprintf("%x %s", topic.ID, ix.config.Keys.Format), inPlace, ix.config.Budget, settings.Limit)
		if errors.Is(err, disk.ErrFull) {
			err = fmt.Errorf("%w: %w", ErrStopped, err)
		}
		if err != nil {
			return nil, blockedError{err}
		}
		stale, err := ix.whyStale(ctx, rows, topic)
		if stale == nil && err == nil {
			if count, _ := rows.Size(); count > 0 {
				ix.config.Logger.Info("a table goes on from its files", zap.Int("rows", count))
			}
			return rows, nil
		}
		if rows.Close(errReloaded, err != nil); err != nil {
			return nil, err
		}
		ix.config.Logger.Warn("loading a table afresh, since its files are stale", zap.Error(stale))
	}
}

func (ix *Indexer) whyStale(ctx context.Context, rows *index.Index, topic kafka.Topic) (stale, err error) {
	currentAt, afterRecords, epochs := rows.Progress()
	switch {
	case len(epochs) == 0:
		return nil, nil
	case topic.ID == [16]byte{}:
		return errors.New("the brokers give topics no ids, so the topic may be another"), nil
	case len(epochs) > len(topic.Leaders):
		return errors.New("the topic has fewer partitions than they do"), nil
	}
	ctx, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	if lost, err := ix.config.Cluster.LostRecords(ctx, topic.Name, epochs, afterRecords); err != nil {
		return nil, err
	} else if lost {
		return errors.New("the brokers no longer have their last records"), nil
	}
	ends, err := ix.config.Cluster.Offsets(ctx, topic, kafka.HighWatermark)
	if err != nil || slices.Equal(ends, rows.Ends()) {
		return nil, err
	}
	configs, err := ix.config.Cluster.Configs(ctx, topic.Name)
	if err == nil && !kafka.StillHasTombstones(configs, currentAt) {
		return fmt.Errorf("they were last current at %s, and Kafka may have removed tombstones since", currentAt.UTC().Format(time.RFC3339)), nil
	}
	return nil, err
}

func (r *reader) markCurrent() {
	ctx, cancel := context.WithTimeout(r.ctx, SyncTimeout)
	defer cancel()
	_ = r.indexer.awaitOffsets(ctx, r.index, r.topic, kafka.LastStable) // the next try may do
}
