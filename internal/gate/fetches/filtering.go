package fetches

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate/filters"
	"penstock/proxy"
)

const (
	// After filterTime a reply leaves with what has been judged. maxFilterTime also ends
	// the waits for a worker and for the registry, well within every client's request timeout.
	filterTime, maxFilterTime = time.Second, 5 * time.Second
	// The broker answers at once while it has records, whether or not the reader gets any. So a reply with
	// none leaves no sooner than stalledPause after its request if the reader is held up, and hiddenPause if it has caught up.
	stalledPause, hiddenPause = 250 * time.Millisecond, 20 * time.Millisecond
)

// filtering is the part of a replyEdit that takes the reply off the loop.
type filtering struct {
	tasks []*filterTask
	// waiting is set while the reply is with the workers, or paused.
	waiting bool
	// stalled says that a partition gets nothing for now, and behind that one has more to judge.
	stalled, behind bool
}

// filterTask is a partition that a worker filters: its snapshot if it has one, or else the broker's records.
type filterTask struct {
	ref       partitionRef
	at        position
	p         *kmsg.FetchResponseTopicPartition
	committed committedPart
	changes   Changes
	// outOfRange is set if the broker had no records to give.
	outOfRange bool

	// chunk is nil if the task has not been begun.
	chunk *Chunk
	err   error
}

// withhold gives a reader nothing of a partition. Every client reports this error to its application, and keeps its position.
func (e *replyEdit) withhold(at position, p *kmsg.FetchResponseTopicPartition) {
	if p.RecordBatches, e.stalled = []byte{}, true; at.Delayed() {
		e.fetch.handler.reader.LogDelay(at.topic, at.Err)
		return
	}
	e.refuse(p, kerr.TopicAuthorizationFailed)
	e.fetch.handler.reader.LogRefusal(at.topic, at.Err)
}

func (e *replyEdit) filterLater(ref partitionRef, at position, p *kmsg.FetchResponseTopicPartition, committed committedPart) {
	if p.RecordBatches = []byte{}; committed.gap.To <= at.sent {
		e.put(ref, at, p, Chunk{Gap: Gap{at.sent, at.sent}}, at.sent)
		return
	}
	t := &filterTask{ref: ref, at: at, p: p, committed: committed}
	if at.Filter.OnTable() {
		t.changes = e.fetch.handler.snapshots.Changes(at.topic, ref.number, at.Filter)
	}
	e.tasks = append(e.tasks, t)
}

// resume is called until the reply has been filtered, and has had its pause.
func (e *replyEdit) resume(r *proxy.Reply) proxy.Verdict {
	h := e.fetch.handler
	if e.waiting {
		return proxy.Park
	}
	if e.tasks != nil {
		e.startTasks()
		return proxy.Park
	}
	if pause := time.Until(e.fetch.began.Add(e.pause())); pause > 0 {
		e.waiting = true
		time.AfterFunc(pause, func() { h.conn.Resume(func() { e.waiting = false }) })
		return proxy.Park
	}
	return e.finish(r)
}

func (e *replyEdit) pause() time.Duration {
	for _, t := range e.reply.Topics {
		if slices.ContainsFunc(t.Partitions, func(p kmsg.FetchResponseTopicPartition) bool { return hasRecords(p.RecordBatches) }) {
			return 0
		}
	}
	switch {
	case e.behind:
		return 0
	case e.stalled:
		return stalledPause
	}
	return min(hiddenPause, time.Duration(e.fetch.request.MaxWaitMillis)*time.Millisecond)
}

func (e *replyEdit) startTasks() {
	h, tasks, room := e.fetch.handler, e.tasks, e.room
	ctx, cancel := context.WithTimeout(context.Background(), maxFilterTime)
	e.tasks, e.waiting, h.stopFiltering = nil, true, cancel
	go func() {
		defer cancel()
		h.editor.runTasks(ctx, tasks, room)
		h.conn.Resume(func() {
			e.waiting, e.now = false, time.Now()
			for _, t := range tasks {
				e.finishTask(t)
			}
		})
	}()
}

// runTasks begins anywhere, so that the limits on time and bytes starve no partition.
func (e *Editor) runTasks(ctx context.Context, tasks []*filterTask, room int) {
	until, first := time.Now().Add(filterTime), rand.IntN(len(tasks))
	for i := range tasks {
		t := tasks[(first+i)%len(tasks)]
		if i > 0 && !t.outOfRange && (room <= 0 || time.Now().After(until)) {
			continue
		}
		t.run(ctx, e, max(1, min(int(t.at.asked.PartitionMaxBytes), room)), until)
		room -= len(t.chunk.Batches)
	}
}

func (t *filterTask) run(ctx context.Context, editor *Editor, limit int, until time.Time) {
	t.chunk = &Chunk{}
	defer func() {
		if cause := recover(); cause != nil { // on a loop too, it would cost only this reader
			t.err = fmt.Errorf("filtering panicked: %v", cause)
		}
	}()
	if t.outOfRange {
		t.findLogStart(ctx, editor)
		return
	}
	if t.at.snapshot != nil {
		if chunk, err := t.at.snapshot.ReadFiltered(ctx, t.at.from, min(limit, maxChunkBytes)); err == nil {
			t.chunk = &chunk
		} else {
			t.err = err
		}
		return
	}
	shown, err := t.at.Filter.Apply(ctx, filters.Span{
		Partition: t.ref.number, Batches: t.committed.batches, From: t.at.sent, To: t.committed.gap.To, Limit: limit, Until: until,
		Pick: func(changes []filters.Change, from, to int64) ([]filters.Change, error) {
			if t.changes == nil {
				return nil, errors.New("the table is not being served")
			}
			return t.changes.Pick(ctx, changes, from, to, t.p.HighWatermark)
		},
	})
	t.chunk, t.err = &Chunk{shown.Batches, Gap{shown.RecordsTo, shown.Next}}, err
}

func (e *replyEdit) finishTask(t *filterTask) {
	if t.err != nil {
		e.stalled = true
		e.fetch.handler.reader.LogDelay(t.at.topic, t.err)
	}
	switch snapshot := t.at.snapshot; {
	case t.chunk == nil:
		e.behind = true
		return
	case t.chunk.Gap.To == 0: // it got nowhere
		return
	case t.outOfRange:
		e.fetch.handler.reader.LogSkip(t.at.topic, t.ref.number, t.chunk.Gap.From, t.chunk.Gap.To)
	case snapshot != nil && snapshot.Stale():
		snapshot.Abandon(false)
		return
	case snapshot != nil:
		snapshot.Sent(*t.chunk)
	}
	e.behind = e.behind || t.err == nil && t.chunk.Gap.To < t.p.LastStableOffset
	if e.put(t.ref, t.at, t.p, *t.chunk, t.at.from); e.served != nil && len(t.chunk.Batches) > 0 {
		e.served[t.ref] = true
	}
}
