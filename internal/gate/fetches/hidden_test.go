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
		editor.hidden.note(fetcher, at, filter, snapshotTo{end: 12}, Gap{5, 12}, false, taken)
		editor.hidden.note(fetcher, at, filter, nil, Gap{5, 20}, true, taken.Add(time.Minute))
		if got := committer.hiddenGap(at, taken.Add(time.Minute)); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestAHiddenGapGoesOnWithANewLeaderUntilARecordIsShown(t *testing.T) {
	book := filters.New(nil, zap.NewNop(), nil)
	list, err := filters.Compile([]filters.Config{{Topic: "t", Filter: "/x"}}, nil, false)
	if err != nil {
		t.Fatal(err)
	}
	book.Configure(list)
	editor, at, now := New(nil, book), topicPartition{"t", 0}, time.Now()
	for _, reply := range []struct {
		gap, want Gap
		alone     bool
	}{{Gap{408, 500}, Gap{408, 500}, false}, {Gap{500, 500}, Gap{408, 500}, true}, {Gap{500, 501}, Gap{408, 501}, true}, {Gap{450, 460}, Gap{450, 460}, false}} {
		h := editor.Open(new(proxy.Conn)).(*handler)
		h.reader.Begin(nil)
		editor.hidden.note(h, at, h.reader.Decide(at.topic).Filter, nil, reply.gap, reply.alone, now)
		if got := h.hiddenGap(at, now); got != reply.want {
			t.Errorf("after %v: got %v, want %v", reply.gap, got, reply.want)
		}
	}
}
