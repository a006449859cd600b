package read

import (
	"context"
	"errors"
	"time"

	"penstock/internal/backoff"
	"penstock/internal/job"
	"penstock/sow/internal/failure"
	"penstock/sow/internal/history"
	"penstock/sow/internal/maintain"
	"penstock/sow/internal/query"
	"penstock/sow/internal/tableset"
)

// historyWait is how long a maintainer that has just been given a history has to note so.
const historyWait = 2 * time.Second

func (r *Reader) withPast(ctx context.Context, pin *query.Pin, plan *query.Plan, q Query, entries []tableset.Entry, use use) error {
	ctx, cancel := pin.WithDeadline(ctx)
	defer cancel()
	client, err := r.host.Cluster.NewKafka()
	if err != nil {
		return err
	}
	defer client.Close()
	sources := make([]query.Source, len(entries))
	for i, e := range entries {
		table, err := r.historyOf(ctx, e)
		if err != nil {
			return err
		}
		past, err := history.Open(ctx, r.host.Cluster, client, table, q.At)
		if err != nil {
			return failure.Of(e.Table.Name, err)
		}
		past.Key = q.Key
		if snapshot, err := e.Indexer.Snapshot(); q.Key != nil && err == nil {
			key, err := r.finder(e, snapshot, q).resolve(ctx, *q.Key)
			if past.Key = &key; err != nil {
				return err
			}
		}
		sources[i] = query.Source{Table: r.readable(e), Copies: true, Pages: past.Pages, Restriction: q.Restrictions[e.Table.Name]}
	}
	return use(ctx, pin, plan, sources)
}

func (r *Reader) historyOf(ctx context.Context, e tableset.Entry) (history.Table, error) {
	table := history.Table{Name: e.Table.Name, Window: e.Table.History, Keys: e.Table.StoredKeys(r.host.Registry)}
	if e.Table.History == 0 {
		return table, failure.Parameterf("at", "the table %s keeps no history; give it a history, such as 1h", e.Table.Name)
	}
	if e.Maintainer == nil {
		return table, nil
	}
	ctx, cancel := context.WithTimeout(ctx, historyWait)
	defer cancel()
	var err error
	for range backoff.Constant(20 * time.Millisecond).Attempts(ctx) {
		var progress job.Progress
		var whole bool
		progress, err = r.host.Jobs.Progress(ctx, e.Table.Job())
		if table.Since, whole = maintain.HistorySince(progress); whole {
			table.TimedFrom = maintain.HistoryFrom(progress)
			return table, nil
		}
	}
	return table, r.tables.Unreadable(e, errors.Join(errors.New("its history has not begun yet"), err))
}
