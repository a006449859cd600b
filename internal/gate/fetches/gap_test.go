package fetches

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// reader plays a broker's replies for one partition to one connection's handler.
type reader struct{ *handler }

func newReader(editor *Editor) reader {
	editor.Register("test", "out")
	return reader{&handler{editor: editor}}
}

func (r reader) gets(offset, end int64, code int16, batch []byte) {
	ref := partitionRef{topicRef: topicRef{name: "out"}}
	at := position{topic: "out", asked: kmsg.FetchRequestTopicPartition{FetchOffset: offset}, sent: r.gaps[ref].pass(offset)}
	x := &editedFetch{handler: r.handler, request: &kmsg.FetchRequest{IsolationLevel: readCommitted}, edited: map[partitionRef]position{ref: at}}
	edit := replyEdit{fetch: x, now: time.Now()}
	edit.partition(ref, &kmsg.FetchResponseTopicPartition{ErrorCode: code, HighWatermark: end, LastStableOffset: end, PreferredReadReplica: -1, RecordBatches: batch})
}

func marker(offset int64) []byte { return stored(offset, 7, transactionalBit|controlBit, commitRecord) }

func TestAnOffsetIsMovedOnlyPastWhatTheBrokerShowedToBeEmpty(t *testing.T) {
	for name, c := range map[string]struct {
		then     func(*Editor)
		from, to int64
	}{
		"at the marker":                     {func(*Editor) {}, 19, 20},
		"before the last record":            {func(*Editor) {}, 18, 18},
		"after another marker":              {func(e *Editor) { newReader(e).gets(20, 21, 0, marker(20)) }, 19, 21},
		"after a reader that is far behind": {func(e *Editor) { newReader(e).gets(4, 20, 0, marker(4)) }, 19, 20},
		"when a session's offset is false":  {func(e *Editor) { newReader(e).gets(0, 20, 0, marker(19)) }, 5, 5},
		"once the log is shorter":           {func(e *Editor) { newReader(e).gets(0, 3, 0, nil) }, 19, 19},
		"once a record is there":            {func(e *Editor) { newReader(e).gets(19, 30, 0, stored(19, -1, 0, dataRecord)) }, 19, 19},
		"once the topic is gone":            {func(e *Editor) { newReader(e).gets(20, -1, kerr.UnknownTopicOrPartition.Code, nil) }, 19, 19},
		"once it is no longer registered":   {func(e *Editor) { e.Register("test") }, 19, 19},
	} {
		editor := New(nil, nil)
		newReader(editor).gets(19, 20, 0, marker(19))
		if c.then(editor); editor.PassTail("out", 0, c.from) != c.to {
			t.Errorf("%s: %d became %d, want %d", name, c.from, editor.PassTail("out", 0, c.from), c.to)
		}
	}
}

func TestATailLastsOnlyWhileFetchesConfirmIt(t *testing.T) {
	var known tails
	at, began := topicPartition{"out", 0}, time.Now()
	known.confirm(at, Gap{19, 20}, began)
	known.confirm(at, Gap{19, 20}, began.Add(tailLifetime/2))
	if got := known.find(at, began.Add(tailLifetime)); got != (Gap{19, 20}) {
		t.Errorf("a confirmed tail is %v", got)
	}
	if got := known.find(at, began.Add(2*tailLifetime)); !got.empty() {
		t.Errorf("an old tail is still %v", got)
	}
}
