package fetch

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"penstock/internal/backoff"
	"penstock/sow/internal/indexer"
	"penstock/sow/internal/shown"
)

const (
	loadChunkBytes = 1 << 20
	// ledgerTimeout bounds one step of the work that no reader waits for, and renewalRetry follows its failure.
	ledgerTimeout, renewalRetry = time.Minute, time.Minute
)

var errNoIndex = errors.New("this proxy has no rows of the partition up to the reader's offset")

// startLoad needs mu.
func (h *holder) startLoad() {
	if h.keys.loaded || h.stopLoad != nil || time.Now().Before(h.retryAt) {
		return
	}
	ctx, stop := context.WithCancel(h.life)
	h.stopLoad = stop
	go func(reached int64) {
		defer stop()
		end, err := h.load(ctx, reached)
		h.mu.Lock()
		defer h.mu.Unlock()
		if ctx.Err() != nil {
			return // another run has begun
		}
		if h.stopLoad = nil; err != nil {
			h.putOffLoad()
			return
		}
		h.keys.finishLoad(end)
		h.failures = 0
		h.settle()
	}(h.keys.next)
}

// putOffLoad needs mu.
func (h *holder) putOffLoad() {
	if h.failures == 0 && h.ledger != nil {
		h.renewal.Reset(0) // the load would have renewed the keys, and the reader may not stay for long
	}
	h.retryAt = time.Now().Add(backoff.Policy{First: time.Second, Max: 10 * time.Minute}.Delay(h.failures))
	h.failures++
}

// load adds the keys of the matching rows, as of an end that is beyond all that the reader has ever read.
func (h *holder) load(ctx context.Context, reached int64) (end int64, _ error) {
	table := (*h.server.topics.Load())[h.topic].Table
	if table == nil {
		return 0, errNoIndex
	}
	brief, cancel := context.WithTimeout(ctx, indexer.SyncTimeout)
	defer cancel()
	if err := table.Sync(brief); err != nil {
		return 0, err
	}
	log := logFor(table, h.number, h.filter.Load())
	if log == nil || log.End < reached {
		return 0, errNoIndex
	}
	for from := log.Start; from < log.End; {
		step, cancel := context.WithTimeout(ctx, ledgerTimeout)
		chunk, err := h.server.filteredChunk(step, h.filter.Load(), log, h.topicPartition, from, loadChunkBytes)
		if err == nil {
			err = h.store(step, chunk.keys)
		}
		if cancel(); err != nil {
			return 0, err
		}
		h.mu.Lock()
		if ctx.Err() == nil {
			h.keys.load(chunk.keys)
			h.settle()
		}
		if h.mu.Unlock(); ctx.Err() != nil {
			return 0, ctx.Err()
		}
		from = chunk.Gap.To
	}
	return log.End, nil
}

// renew keeps in the ledger every key that the reader may hold.
func (h *holder) renew() {
	ctx, cancel := context.WithTimeout(h.life, ledgerTimeout)
	defer cancel()
	if ctx.Err() != nil {
		return
	}
	h.mu.Lock()
	var keys []shown.Key
	sure := h.keys.sure()
	if sure {
		keys = h.keys.list()
	}
	h.mu.Unlock()
	var err error
	if sure {
		err = h.ledger.Renew(ctx, h.number, keys)
	} else {
		err = h.ledger.RenewAll(ctx, h.number)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case h.life.Err() != nil:
	case err != nil:
		h.server.logger.Warn("cannot renew the keys that a table's filtered consumer was shown", zap.String("table", h.topic), zap.Error(err))
		h.renewal.Reset(renewalRetry)
	default:
		h.renewal.Reset(shown.RenewEvery)
	}
}
