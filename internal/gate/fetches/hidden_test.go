package fetches

import (
	"testing"
	"time"

	"go.uber.org/zap"

	"penstock/internal/gate/filters"
	"penstock/proxy"
)

type snapshotTo struct {
	Snapshot
	end int64
}

func (s snapshotTo) End() int64 { return s.end }

func TestASnapshotsGapMovesNoCommitOfAReaderThatMayHoldOlderRows(t *testing.T) {
	book := filters.New(nil, zap.NewNop(), nil)
	book.SetTables(map[string]filters.Table{"table": {}})
	at, taken := topicPartition{"table", 0}, time.Now()
	for name, c := range map[string]struct {
		// toldAgo is how long before the snapshot the member was told that it has no offset, or 0 for never.
		toldAgo time.Duration
		want    Gap
	}{
		"its own snapshot":      {time.Second, Gap{5, 20}},
		"a member that paused":  {time.Minute, Gap{12, 20}},
		"a member that resumed": {0, Gap{12, 20}},
	} {
		editor := New(nil, book)
		open := func() *handler {
			h := editor.Open(new(proxy.Conn)).(*handler)
			h.reader.Begin([]byte("a?filter=/x"))
			return h
		}
		fetcher, committer := open(), open()
		if committer.member = (member{group: "g", since: taken.Add(-time.Hour)}); c.toldAgo > 0 {
			committer.noteUncommitted(at, taken.Add(-c.toldAgo))
		}
		filter := fetcher.reader.Decide(at.topic).Filter
		editor.hidden.note(fetcher, at, filter, snapshotTo{end: 12}, Gap{5, 12}, taken)
		editor.hidden.note(fetcher, at, filter, nil, Gap{5, 20}, taken.Add(time.Minute))
		if got := committer.hiddenGap(at, taken.Add(time.Minute)); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
