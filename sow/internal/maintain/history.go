package maintain

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/job"
	"penstock/sow/internal/maintain/worker"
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
	return strconv.FormatInt((m.Table.History + historyMargin).Milliseconds(), 10)
}

// keepHistory gives the topic, which is known to be the table's own, the settings
// for its history. It leaves alone a topic that never had any. pending is true if the history has yet to begin.
func (m *Maintainer) keepHistory(ctx context.Context, run *worker.Run) (pending bool, _ error) {
	notes := run.Session.Notes
	before, _ := strconv.ParseInt(notes[windowNote], 10, 64) // 0 if there is no note
	if m.Table.History == 0 && before == 0 {
		return false, nil
	}
	if err := m.configureHistory(ctx); err != nil {
		return false, err
	}
	since, whole := HistorySince(job.Progress{Notes: notes})
	switch kept := time.Now().Add(-time.Duration(before) * time.Millisecond); {
	case m.Table.History == 0:
		delete(notes, windowNote)
		delete(notes, sinceNote)
		delete(notes, fromNote)
		return false, nil
	case !whole || run.Rebuilds():
		delete(notes, sinceNote)
		pending = true
	case m.Table.History.Milliseconds() > before && kept.After(since):
		notes[sinceNote] = strconv.FormatInt(kept.UnixMilli(), 10)
	}
	if notes[fromNote] == "" || run.Rebuilds() {
		ends, _ := json.Marshal(run.Session.Ends(m.Table.Name)) // they are only numbers
		notes[fromNote] = string(ends)
	}
	notes[windowNote] = strconv.FormatInt(m.Table.History.Milliseconds(), 10)
	return pending, nil
}

func (m *Maintainer) configureHistory(ctx context.Context) error {
	present, err := m.Cluster.Configs(ctx, m.Table.Name)
	if err != nil {
		return err
	}
	timeType, lag := appendTime, m.lagSetting()
	if m.Table.History == 0 {
		timeType, lag = createTime, "0"
	}
	if present[timestampType] == timeType && present[compactionLag] == lag {
		return nil
	}
	results, err := m.Cluster.Admin().AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: timestampType, Value: &timeType}, {Name: compactionLag, Value: &lag}}, m.Table.Name)
	if err == nil && len(results) > 0 {
		err = results[0].Err
	}
	if err != nil {
		return fmt.Errorf("set %s=%s and %s=%s on topic %s, for its history: %w", timestampType, timeType, compactionLag, lag, m.Table.Name, err)
	}
	return nil
}

// restartHistory sets the notes of a new build that is whole from the start.
func restartHistory(notes, before map[string]string) {
	for _, name := range []string{windowNote, fromNote} {
		if before[name] != "" {
			notes[name] = before[name]
		}
	}
	if before[sinceNote] != "" {
		notes[sinceNote] = strconv.FormatInt(time.Now().UnixMilli(), 10)
	}
}

// historyStart notes when a history begins, which is once the table has caught up for the first time.
type historyStart struct {
	session             *job.Session
	pending, sawRecords bool
	began               time.Time
}

func (h *historyStart) beginStep(in []*kgo.Record) {
	if h.sawRecords = h.sawRecords || len(in) > 0; h.pending && h.session.CaughtUp() {
		if h.pending = false; h.sawRecords {
			h.began = time.Now()
		}
		h.session.Notes[sinceNote] = strconv.FormatInt(h.began.UnixMilli(), 10)
	}
}
