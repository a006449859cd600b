package fetch

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"penstock/internal/expr"
	"penstock/internal/gate/fetches"
	"penstock/internal/gate/filters"
	"penstock/sow/internal/index"
	"penstock/sow/internal/indexer"
	"penstock/sow/internal/shown"
)

var errStale = errors.New("the table is being loaded afresh")

// keyedChunk has the keys of its rows too, if it is filtered.
type keyedChunk struct {
	fetches.Chunk
	keys []shown.Key
}

// logFor gives a log that may have only the rows which an index finds for a filter. That may be nil.
func logFor(table *indexer.Indexer, partition int32, filter *filters.Filter) *indexer.Log {
	var lookups []expr.Lookup
	if filter != nil {
		for _, condition := range filter.Conditions() {
			lookups = append(lookups, condition.Lookups()...)
		}
	}
	return table.Log(partition, lookups...)
}

func (s snapshot) ReadFiltered(ctx context.Context, from int64, limit int) (fetches.Chunk, error) {
	h, first := s.holder, from == s.log.Start
	chunk, err := h.server.filteredChunk(ctx, h.filter.Load(), s.log, h.topicPartition, from, limit)
	if err != nil {
		return fetches.Chunk{}, err
	}
	return chunk.Chunk, h.sendRows(ctx, chunk.keys, first, chunk.Gap.To)
}

// filteredChunk gives what a filter shows of a log from an offset on. It gets past that offset, if perhaps with no row.
func (s *Server) filteredChunk(ctx context.Context, filter *filters.Filter, log *indexer.Log, at topicPartition, from int64, limit int) (chunk keyedChunk, err error) {
	// Where a chunk ends depends on the clock, but any that these give will do.
	key := fmt.Sprintln(filter.ID(), log.IndexID, at.number, log.Start, log.End, from, limit)
	isShared := func() (found bool) {
		if chunk, found = s.chunks.Get(key); found {
			s.metrics.cacheHits.Inc()
		}
		return found
	}
	if isShared() {
		return chunk, nil
	}
	err = filter.Work(ctx, func(judge *filters.Judge) error {
		if isShared() { // by a reader that had the worker first
			return nil
		}
		rows, to, err := s.shownRows(ctx, judge, log, at.topic, from, limit)
		if err != nil {
			return err
		} else if log.Stale() {
			return errStale
		}
		chunk.Chunk = encodeChunk(nil, slices.Values(rows), from, to, limit)
		for _, row := range rows {
			if row.Offset() < chunk.Gap.From {
				chunk.keys = append(chunk.keys, shown.KeyOf([]byte(row.StoredKey())))
			}
		}
		s.chunks.Set(key, chunk, int64(cap(chunk.Batches)+8*cap(chunk.keys)))
		s.chunks.Wait()
		return nil
	})
	return chunk, err
}

// shownRows judges rows until it has about limit bytes, or its turn is over. They stand for the offsets up to another.
func (s *Server) shownRows(ctx context.Context, judge *filters.Judge, log *indexer.Log, topic string, from int64, limit int) (rows []index.Row, to int64, _ error) {
	access, judged := accessScan, 0
	if log.Narrowed() {
		access = accessIndex
	}
	defer func() { s.metrics.filteredRows.WithLabelValues(access).Add(float64(judged)) }()
	for row := range log.From(from) {
		if judged > 0 && (limit <= 0 || judge.Tired()) {
			return rows, row.Offset(), nil
		}
		judged++
		stored := row.Record()
		stored.Topic = topic
		switch record, err := judge.Show(ctx, stored); {
		case err != nil:
			return nil, 0, err
		case record == nil:
			continue
		case record != stored:
			row = row.WithBody(record)
		}
		rows, limit = append(rows, row), limit-len(row)
	}
	return rows, log.End, nil
}
