package watch

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"penstock/sow/internal/index"
	"penstock/sow/internal/indexer"
	"penstock/sow/internal/rowheader"
)

// What a reader may have missed, in all of its tables. For more, a snapshot is the cheaper way.
const (
	maxMissedRecords  = 1_000_000
	maxMissedBytes    = 256 << 20
	maxMissedKeyBytes = 4 << 20
	// missedKeyBytes is what a key takes in a map, beside its record.
	missedKeyBytes = 64
	maxResumeTime  = 10 * time.Second
)

// Reset says why a reader that gave an id must start afresh.
type Reset struct {
	Reason string `json:"reason"`
	Detail string `json:"detail"`
}

var (
	errTooMany = errors.New("too much has been written meanwhile")
	errHidden  = errors.New("a filter keeps the proxy from knowing which of the keys that were written meanwhile the reader has")
)

// digestRequest covers all that decides which rows a reader has, and how they look.
func (w *Watcher) digestRequest() digest {
	hash := sha256.New()
	_, _ = fmt.Fprintf(hash, "%q %t", w.options.Request, w.options.ChangesOnly) // a hash takes every write
	for _, sub := range w.subscribers {
		table := &sub.fanout.table
		_, _ = fmt.Fprintf(hash, " %q %x %q %q", table.Name, sub.fanout.topicID, table.Decoder.Format, table.KeyFormat)
		if sub.restriction != nil {
			_, _ = fmt.Fprintf(hash, " filter %q", sub.restriction.ID())
		}
	}
	return digest(hash.Sum(nil))
}

// ID is what a reader that has all that was shown so far may resume from. It is empty if it would be too long.
func (w *Watcher) ID() string {
	id := append(make([]byte, 0, 64), w.request[:]...)
	if w.page != nil {
		return formatID(append(id, w.page.digest()...))
	}
	for _, position := range w.shown {
		id = append(id, position.encoded...)
	}
	if text := formatID(id); len(text) <= maxIDLength {
		return text
	}
	return ""
}

// Resumes reports whether the reader keeps its rows, and so needs CatchUp in place of Snapshot.
// If it gave an id and cannot, reset says why.
func (w *Watcher) Resumes() (resumes bool, reset *Reset) {
	return w.options.LastID != "" && w.reset == nil, w.reset
}

// resume finds what the reader has missed.
func (w *Watcher) resume() *Reset {
	invalid := &Reset{"invalid", "the id is not one that this proxy can read"}
	request, rest, ok := parseID(w.options.LastID)
	switch {
	case w.options.LastID == NoID:
		return &Reset{"incomplete", "the stream broke off before the reader had all of its rows"}
	case !ok:
		return invalid
	case request != w.request:
		return &Reset{"different", "the id is from a watch with other parameters, tables, topics or filters"}
	case w.page != nil && !bytes.Equal(rest, w.page.digest()):
		return &Reset{"page", "the page has changed meanwhile"}
	case w.page != nil:
		return nil
	}
	marks, ok := parseMarks(rest)
	if !ok || len(marks) != len(w.subscribers) {
		return invalid
	}
	switch err := w.findMissed(marks); {
	case err == nil:
		return nil
	case errors.Is(err, errTooMany):
		return &Reset{"too_many", err.Error()}
	case errors.Is(err, errHidden):
		return &Reset{"filter", err.Error()}
	case errors.Is(err, indexer.ErrCompacted):
		return &Reset{"expired", err.Error()}
	case errors.Is(err, indexer.ErrTruncated):
		return &Reset{"truncated", err.Error()}
	}
	return &Reset{"unavailable", "what was written meanwhile could not be read in time"}
}

// findMissed reads the topics from the marks to the snapshots, and keeps each key's latest record without its value.
func (w *Watcher) findMissed(marks []tableMark) error {
	ctx, cancel := context.WithTimeout(w.ctx, maxResumeTime)
	defer cancel()
	missed := make([]map[string]index.Row, len(marks))
	var records int64
	var read, kept int
	for i, mark := range marks {
		ends := w.snapshots[i].Ends()
		if mark.starts != sum(w.snapshots[i].Starts()) || len(mark.ends) > len(ends) {
			return indexer.ErrTruncated
		}
		for partition, end := range mark.ends {
			if end > ends[partition] {
				return indexer.ErrTruncated // as by an unclean election
			}
		}
		behind := sum(ends) - sum(mark.ends)
		if records += behind; records > maxMissedRecords {
			return errTooMany
		} else if behind == 0 {
			continue
		}
		missed[i] = map[string]index.Row{}
		err := w.subscribers[i].fanout.table.Rows.Changes(ctx, mark.ends, ends, time.Unix(mark.at, 0), func(row index.Row) error {
			if earlier, found := missed[i][row.Key()]; !found || row.IsLaterThan(earlier) {
				bare := asTombstone(row)
				missed[i][bare.Key()] = bare
				if kept += len(bare) - len(earlier); !found {
					kept += missedKeyBytes
				}
			}
			if read += len(row); read > maxMissedBytes || kept > maxMissedKeyBytes {
				return errTooMany
			}
			return nil
		})
		if err == nil {
			err = w.checkShown(i, missed[i])
		}
		if err != nil {
			return err
		}
	}
	w.missed = missed
	return nil
}

// checkShown fails unless a restricted reader is shown each of some keys now. The removal
// of any other could name a key that it was never allowed to see.
func (w *Watcher) checkShown(table int, keys map[string]index.Row) error {
	sub := w.subscribers[table]
	if sub.restriction == nil {
		return nil
	}
	defer w.turns.Release()
	for key := range keys {
		var shown index.Row
		for row := range w.snapshots[table].OfKey(key) {
			var err error
			if shown, err = w.after.Show(&sub.fanout.table.Table, sub.restriction, row); err != nil {
				return err
			}
		}
		if shown == "" {
			return errHidden
		}
	}
	return nil
}

// asTombstone keeps what a removal shows.
func asTombstone(row index.Row) index.Row {
	record := row.Record()
	record.Value, record.Headers = nil, nil
	if reason := rowheader.KnownReason(row.Header(rowheader.Reason)); row.ValueBytes() == nil && reason != rowheader.Deleted {
		rowheader.Add(record, rowheader.Reason, []byte(reason))
	}
	return index.NewDecodedRow(record, row.KeyBytes())
}

// CatchUp shows the present row, or a removal, of each key that was written since the reader's id. Call it once, before Next.
func (w *Watcher) CatchUp(visit func(Change) error) error {
	defer w.releaseSnapshots()
	defer w.turns.Release()
	ctx, cancel := w.pin.WithDeadline(w.ctx)
	defer cancel()
	for i, missed := range w.missed {
		for _, key := range slices.Sorted(maps.Keys(missed)) {
			gone := missed[key]
			p := pending{sub: w.subscribers[i], had: yes, row: &sharedRow{row: gone}, reason: rowheader.KnownReason(gone.Header(rowheader.Reason))}
			for row := range w.snapshots[i].OfKey(key) {
				p.row.row, p.has, p.reason = row, untested, rowheader.Match
			}
			err := cmp.Or(w.snapshots[i].Err(), context.Cause(ctx))
			if err == nil {
				_, err = w.deliver(p, visit)
			}
			if err == nil {
				err = w.yieldIfDue()
			}
			if err != nil {
				return err
			}
		}
	}
	return w.turns.Yield()
}
