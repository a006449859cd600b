package maintain

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"penstock/internal/job"
)

const (
	timestampType, compactionLag = "message.timestamp.type", "min.compaction.lag.ms"
	createTime, appendTime       = "CreateTime", "LogAppendTime"

	// historyMargin lets a query at the edge of the window finish.
	historyMargin = 5 * time.Minute

	// These notes hold milliseconds: the window, and the time from which it is whole.
	windowNote, sinceNote = "history", "history_since"
	// fromNote holds the table's offsets from which rows have the time of their writing.
	fromNote = "history_from"
)

// HistorySince gives the time from which a table's history is whole, if it is yet.
func HistorySince(progress job.Progress) (time.Time, bool) {
	since, err := strconv.ParseInt(progress.Notes[sinceNote], 10, 64)
	return time.UnixMilli(since), err == nil
}

// HistoryFrom gives the offsets from which a table's rows have the time of their writing, if the broker has not given them its own.
func HistoryFrom(progress job.Progress) (offsets []int64) {
	_ = json.Unmarshal([]byte(progress.Notes[fromNote]), &offsets) // nil if there is no note
	return offsets
}

func (m *Maintainer) lagSetting() string {
	return strconv.FormatInt((m.History + historyMargin).Milliseconds(), 10)
}

// keepHistory gives the topic, which is known to be the table's own, the settings
// for its history. It leaves alone a topic that never had any.
func (r *run) keepHistory(ctx context.Context) error {
	notes := r.session.Notes
	before := numberIn(notes, windowNote)
	if r.History == 0 && before == 0 {
		return nil
	}
	if err := r.configureHistory(ctx); err != nil {
		return err
	}
	since, whole := HistorySince(job.Progress{Notes: notes})
	switch kept := time.Now().Add(-time.Duration(before) * time.Millisecond); {
	case r.History == 0:
		delete(notes, windowNote)
		delete(notes, sinceNote)
		delete(notes, fromNote)
		return nil
	case !whole || r.rebuilds():
		delete(notes, sinceNote)
		r.building = true
	case r.History.Milliseconds() > before && kept.After(since):
		notes[sinceNote] = strconv.FormatInt(kept.UnixMilli(), 10)
	}
	if notes[fromNote] == "" || r.rebuilds() {
		ends, _ := json.Marshal(r.session.Ends(r.Name)) // they are only numbers
		notes[fromNote] = string(ends)
	}
	notes[windowNote] = strconv.FormatInt(r.History.Milliseconds(), 10)
	return nil
}

func (r *run) configureHistory(ctx context.Context) error {
	present, err := r.Cluster.Configs(ctx, r.Name)
	if err != nil {
		return err
	}
	stamps, lag := appendTime, r.lagSetting()
	if r.History == 0 {
		stamps, lag = createTime, "0"
	}
	if present[timestampType] == stamps && present[compactionLag] == lag {
		return nil
	}
	results, err := r.Cluster.Admin().AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: timestampType, Value: &stamps}, {Name: compactionLag, Value: &lag}}, r.Name)
	if err == nil && len(results) > 0 {
		err = results[0].Err
	}
	if err != nil {
		return fmt.Errorf("set %s=%s and %s=%s on topic %s, for its history: %w", timestampType, stamps, compactionLag, lag, r.Name, err)
	}
	return nil
}

// noteBuilt begins the history: before the table caught up, it was not whole.
func (r *run) noteBuilt() {
	if r.building && r.session.CaughtUp() {
		since := r.began
		if r.building = false; r.sawRecords {
			since = time.Now()
		}
		r.session.Notes[sinceNote] = strconv.FormatInt(since.UnixMilli(), 10)
	}
}
