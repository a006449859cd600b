package sow

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"penstock/internal/testkit"
	"penstock/sow/internal/define"
)

func fetchVersion(version int16) kgo.Opt {
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(int16(kmsg.Fetch), version)
	return kgo.MaxVersions(versions)
}

func TestAConsumerGetsEachKeyOnceAndThenUpdates(t *testing.T) {
	for name, options := range map[string][]kgo.Opt{
		"by id, in a session": nil,
		"by name":             {fetchVersion(12)},
		"version 4":           {fetchVersion(4)},
		"with no session":     {kgo.DisableFetchSessions()},
		"read committed":      {kgo.FetchIsolationLevel(kgo.ReadCommitted())},
		"a row at a time":     {kgo.FetchMaxBytes(1), kgo.FetchMaxPartitionBytes(1)},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 2)
			w.topic("prices", 3, "compact")
			n := w.proxy(define.Definition{Name: "prices"})
			want := slices.Concat(w.versions("prices", 0, 50, 3), w.versions("prices", 1, 20, 2))
			w.write("prices", 2, "gone=1", "gone", "kept=1")
			w.begin(records("prices", 2, "kept=aborted"))(kgo.TryAbort)

			c := n.consume("prices", append([]kgo.Opt{kgo.FetchMaxPartitionBytes(1000)}, options...)...)
			c.expect(append(want, "kept=1")...)
			for partition := range int32(3) {
				w.write("prices", partition, "live=1", "live=2", "live")
				same(t, texts(c.take(3)), "live=1", "live=2", "live")
			}
			if done, pins := n.metric("penstock_sow_snapshots_total", "completed"), n.metric("penstock_sow_pins", ""); done != 3 || pins != 0 {
				t.Errorf("%v snapshots completed, and %v pins remain", done, pins)
			}
		})
	}
}

func TestASnapshotKeepsOffsetsHeadersAndTimestamps(t *testing.T) {
	w := newWorld(t, 1)
	w.topic("prices", 1, "compact")
	n := w.proxy(define.Definition{Name: "prices"})
	written := records("prices", 0, "a=1", "b=1", "a=2")
	for i, record := range written {
		record.Timestamp = time.UnixMilli(int64(9000 - i))
		record.Headers = []kgo.RecordHeader{{Key: "n", Value: fmt.Append(nil, i)}, {Key: "null"}}
	}
	w.must(w.producer.ProduceSync(testkit.Context(t), written...).FirstErr())
	for i, got := range n.consume("prices").take(2) {
		want := written[i+1]
		if got.Offset != want.Offset || !got.Timestamp.Equal(want.Timestamp) || fmt.Sprintf("%#v", got.Headers) != fmt.Sprintf("%#v", want.Headers) {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

func TestAGroupCommitsToTheEndOfATableThatEndsInATombstone(t *testing.T) {
	w := newWorld(t, 1)
	w.topic("prices", 1, "compact")
	n := w.proxy(define.Definition{Name: "prices"})
	w.write("prices", 0, "a=1", "b=1", "c=1", "c", "a=2", "b")
	c := n.consume("prices", kgo.ConsumerGroup("readers"), kgo.DisableAutoCommit())
	same(t, texts(c.take(2)), "a=2", "b")
	w.must(c.CommitUncommittedOffsets(testkit.Context(t)))
	committed, err := kadm.NewClient(w.producer).FetchOffsets(testkit.Context(t), "readers")
	if offset, _ := committed.Lookup("prices", 0); err != nil || offset.At != 6 {
		t.Errorf("got %+v, %v", offset, err)
	}
}

func TestAConsumerThatStartsLaterGetsEveryRecord(t *testing.T) {
	w := newWorld(t, 1)
	w.topic("prices", 1, "compact")
	n := w.proxy(define.Definition{Name: "prices"})
	w.write("prices", 0, "a=1", "b=1", "a", "b=2", "c=1")
	same(t, texts(n.consume("prices", kgo.ConsumeStartOffset(kgo.NewOffset().At(1))).take(4)), "b=1", "a", "b=2", "c=1")
}

func TestALiveSessionGetsASnapshotOfAnAddedTopicAndAfterASeek(t *testing.T) {
	w := newWorld(t, 1)
	w.topic("prices", 1, "compact")
	w.topic("other", 1, "delete")
	n := w.proxy(define.Definition{Name: "prices"})
	want := w.versions("prices", 0, 30, 3)
	c := n.consume("other", kgo.FetchMaxPartitionBytes(1000))
	for range 3 {
		w.write("other", 0, "x=1", "x=2")
		c.expect("x=1", "x=2")
	}
	c.AddConsumeTopics("prices")
	w.write("other", 0, "x=3", "x=4")
	c.expect(append(want, "x=3", "x=4")...)

	w.write("prices", 0, "late=1", "late=2")
	c.expect("late=1", "late=2")
	c.SetOffsets(map[string]map[int32]kgo.EpochOffset{"prices": {0: {Epoch: -1}}})
	c.expect(append(want, "late=2")...)
}

func TestTheBeginningIsTheLogStart(t *testing.T) {
	w := newWorld(t, 1)
	w.topic("prices", 1, "compact,delete")
	w.write("prices", 0, "old=1", "older=1", "a=1", "a=2", "b=1", "b=2")
	w.must(w.DeleteRecords("prices", 0, 1))
	n := w.proxy(define.Definition{Name: "prices"})
	same(t, n.rows("prices"), "a=2", "b=2", "older=1")

	w.must(w.DeleteRecords("prices", 0, 2))
	n.consume("prices").expect("a=2", "b=2")
	same(t, n.rows("prices"), "a=2", "b=2")
}

func TestASnapshotNeverHoldsAnOpenOrAbortedTransaction(t *testing.T) {
	w := newWorld(t, 1)
	w.topic("prices", 1, "compact")
	n := w.proxy(define.Definition{Name: "prices"})
	w.write("prices", 0, "a=1", "a=2")
	abort := w.begin(records("prices", 0, "a=aborted"))
	commit := w.begin(records("prices", 0, "b=1"))
	// The stable offset now lies between an aborted record and its marker.
	abort(kgo.TryAbort)
	c := n.consume("prices", kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	c.expect("a=2")
	same(t, n.rows("prices"), "a=2")
	commit(kgo.TryCommit)
	c.expect("b=1")
	same(t, n.rows("prices"), "a=2", "b=1")
}

func TestAnIndexFollowsItsTopicThroughChanges(t *testing.T) {
	w := newWorld(t, 3)
	w.topic("prices", 1, "compact")
	n := w.proxy(define.Definition{Name: "prices"})
	w.write("prices", 0, "a=1", "gone=1", "gone", "a=2")
	w.Compact()
	same(t, n.rows("prices"), "a=2")

	w.must(w.MoveTopicPartition("prices", 0, (w.LeaderFor("prices", 0)+1)%3))
	_, err := kadm.NewClient(w.producer).CreatePartitions(testkit.Context(t), 1, "prices")
	w.must(err)
	w.producer = w.client()
	w.write("prices", 0, "a=3")
	w.write("prices", 1, "b=1", "b=2")
	n.consume("prices").expect("a=3", "b=2")

	w.must(w.DeleteTopic("prices"))
	w.topic("prices", 1, "compact")
	w.producer = w.client()
	w.write("prices", 0, "new=1", "new=2")
	n.consume("prices", fetchVersion(12)).expect("new=2")
	same(t, n.rows("prices"), "new=2")
}

func TestAReloadAddsAndRemovesATableUnderALiveConsumer(t *testing.T) {
	w := newWorld(t, 1)
	w.topic("prices", 1, "compact")
	n := w.proxy()
	w.write("prices", 0, "a=1", "a=2")
	c := n.consume("prices")
	rewind := func() { c.SetOffsets(map[string]map[int32]kgo.EpochOffset{"prices": {0: {Epoch: -1}}}) }
	c.expect("a=1", "a=2")

	n.reload(define.Definition{Name: "prices"})
	w.write("prices", 0, "a=3", "a=4")
	c.expect("a=3", "a=4")
	rewind()
	c.expect("a=4")

	n.reload()
	w.write("prices", 0, "a=5")
	c.expect("a=5")
	rewind()
	same(t, texts(c.take(5)), "a=1", "a=2", "a=3", "a=4", "a=5")
	if list := n.tables.List(); len(list) != 0 || n.metric("penstock_sow_rows", "") != 0 {
		t.Errorf("the table is still listed: %+v", list)
	}
}
