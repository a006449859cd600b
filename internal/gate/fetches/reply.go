package fetches

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/proxy"
)

const (
	maxChunkBytes = 1 << 20
	// maxEncodedBytes bounds the time that one reply takes from the loop.
	maxEncodedBytes = 4 << 20
	// maxGaps bounds what one connection can make the proxy remember.
	maxGaps = 1 << 16
)

// replyEdit is the work on one reply.
type replyEdit struct {
	fetch   *editedFetch
	now     time.Time
	changed bool
	// served has the partitions that got records. It is nil unless the proxy shares
	// out the request's byte limit, as a broker does: in order, with only the first
	// partition that has data allowed past it.
	served          map[partitionRef]bool
	room, encodable int
	// These choose the next fetch's isolation level.
	undecided, moreTransactions, othersHeldBack bool

	reply *kmsg.FetchResponse
	filtering
}

func (x *editedFetch) reply(r *proxy.Reply) proxy.Verdict {
	if x.parked != nil {
		return x.parked.resume(r)
	}
	// The records are not copied, and are edited where they are.
	reply, body := &kmsg.FetchResponse{Version: r.Version()}, r.Body()
	e := &replyEdit{fetch: x, reply: reply, now: time.Now(), room: int(x.request.MaxBytes), encodable: maxEncodedBytes}
	if x.filtered {
		body, e.changed = r.LastingBody(), true
	}
	if err := reply.ReadFrom(body); err != nil {
		return r.Close(fmt.Errorf("read a Fetch reply: %w", err))
	}
	if reply.ErrorCode != 0 {
		return proxy.Forward
	}
	if x.snapshots || x.sessionID != 0 {
		e.served, e.changed, reply.SessionID = map[partitionRef]bool{}, true, x.sessionID
	}
	x.addOmitted(reply)
	for _, t := range reply.Topics {
		for i := range t.Partitions {
			e.partition(partitionRef{topicRef{t.Topic, t.TopicID}, t.Partitions[i].Partition}, &t.Partitions[i])
		}
	}
	h := x.handler
	h.committedNext = e.undecided || e.moreTransactions && !e.othersHeldBack
	if x.filtered {
		x.parked = e
		return e.resume(r)
	}
	return e.finish(r)
}

func (e *replyEdit) finish(r *proxy.Reply) proxy.Verdict {
	x, h := e.fetch, e.fetch.handler
	if x.sessionID != 0 && h.session.id == x.sessionID {
		h.session.rotate(e.served)
	}
	if e.changed {
		r.Replace(e.reply)
	}
	h.snapshots.Replied()
	return proxy.Forward
}

// addOmitted lists the partitions at a gap that a broker's session left out for
// having no news. The client may have sought back into the gap, and must pass it.
func (x *editedFetch) addOmitted(reply *kmsg.FetchResponse) {
	if IsFull(x.request.SessionEpoch) || len(x.handler.gaps) == 0 {
		return
	}
	listed, topicAt := map[partitionRef]bool{}, map[topicRef]int{}
	for i, t := range reply.Topics {
		topicAt[topicRef{t.Topic, t.TopicID}] = i
		for _, p := range t.Partitions {
			listed[partitionRef{topicRef{t.Topic, t.TopicID}, p.Partition}] = true
		}
	}
	for ref, at := range x.edited {
		if last := x.handler.gaps[ref]; last.touches(at.sent) && !listed[ref] {
			p := kmsg.NewFetchResponseTopicPartition()
			p.Partition, p.RecordBatches = ref.number, []byte{}
			p.HighWatermark, p.LastStableOffset, p.LogStartOffset = last.highWatermark, last.lastStable, last.logStart
			i, found := topicAt[ref.topicRef]
			if !found {
				i, topicAt[ref.topicRef] = len(reply.Topics), len(reply.Topics)
				reply.Topics = append(reply.Topics, kmsg.FetchResponseTopic{Topic: ref.name, TopicID: ref.id})
			}
			reply.Topics[i].Partitions = append(reply.Topics[i].Partitions, p)
		}
	}
}

func (e *replyEdit) partition(ref partitionRef, p *kmsg.FetchResponseTopicPartition) {
	at, edited := e.fetch.edited[ref]
	if e.served != nil && at.snapshot == nil && at.Plain() {
		p.RecordBatches = cut(p.RecordBatches, e.room, len(e.served) == 0)
	}
	switch {
	case e.fetch.unresolved[ref.topicRef] && p.ErrorCode == 0:
		e.refuse(p, kerr.UnknownTopicID)
	case !edited && e.fetch.filtered && !e.fetch.handler.isPlain(ref.topicRef):
		p.RecordBatches = []byte{}
		e.fetch.handler.session.abandon(e.reply.SessionID)
	case !edited:
		e.othersHeldBack = e.othersHeldBack || p.LastStableOffset < p.HighWatermark
	case p.ErrorCode != 0 || p.PreferredReadReplica >= 0:
		e.handleError(ref, at, p)
	case at.Err != nil:
		e.withhold(at, p)
	case at.snapshot != nil:
		e.serveSnapshot(ref, at, p)
	default:
		f := keepCommitted(p, at.sent, e.fetch.request.IsolationLevel == readCommitted)
		e.undecided = e.undecided || f.undecided
		e.moreTransactions = e.moreTransactions || f.transactional && f.gap.To < p.LastStableOffset
		e.changed = e.changed || len(f.batches) != len(p.RecordBatches)
		e.fetch.handler.editor.tails.check(topicPartition{at.topic, ref.number}, at.sent, f.gap.From, p.HighWatermark)
		if at.Filter != nil {
			e.filterLater(ref, at, p, f)
		} else {
			e.put(ref, at, p, Chunk{f.batches, f.gap}, f.first)
		}
	}
	if (edited || e.fetch.raised) && len(p.AbortedTransactions) > 0 {
		p.AbortedTransactions, e.changed = p.AbortedTransactions[:0], true
	}
	if e.served != nil && len(p.RecordBatches) > 0 {
		e.served[ref], e.room = true, e.room-len(p.RecordBatches)
	}
}

// put gives the client a chunk, moves it past the gap after that, and remembers the gap.
// The chunk tells nothing of the offsets below first.
func (e *replyEdit) put(ref partitionRef, at position, p *kmsg.FetchResponseTopicPartition, chunk Chunk, first int64) {
	h, gap, seen := e.fetch.handler, chunk.Gap, Gap{max(chunk.Gap.From, first), chunk.Gap.To}
	if p.RecordBatches = chunk.Batches; len(chunk.Batches) == 0 {
		gap, seen = gap.after(h.gaps[ref].Gap), seen.after(h.gaps[ref].seen)
		if p.RecordBatches = []byte{}; at.asked.FetchOffset < gap.To {
			p.RecordBatches, e.changed = gapBatch(at.asked.FetchOffset, gap.To, e.fetch.request.Version), true
		}
	}
	if at.Filter != nil {
		// What is hidden from this reader says nothing for others.
		seen = Gap{}
		h.editor.hidden.note(h, topicPartition{at.topic, ref.number}, at.Filter, at.snapshot, gap, len(chunk.Batches) == 0, e.now)
	}
	if gap.empty() {
		delete(h.gaps, ref)
		return
	}
	if h.gaps == nil || len(h.gaps) >= maxGaps {
		h.gaps = map[partitionRef]lastReply{}
	}
	h.gaps[ref] = lastReply{gap, seen, p.HighWatermark, p.LastStableOffset, p.LogStartOffset}
	if !seen.empty() && seen.To >= p.LastStableOffset {
		h.editor.tails.confirm(topicPartition{at.topic, ref.number}, seen, e.now)
	}
}

// handleError follows an error, or the advice to read from another replica.
func (e *replyEdit) handleError(ref partitionRef, at position, p *kmsg.FetchResponseTopicPartition) {
	delete(e.fetch.handler.gaps, ref) // the log may have been truncated, or made again
	p.RecordBatches = []byte{}
	outOfRange := p.ErrorCode == kerr.OffsetOutOfRange.Code
	if outOfRange || p.ErrorCode == kerr.UnknownTopicOrPartition.Code || p.ErrorCode == kerr.UnknownTopicID.Code {
		e.fetch.handler.editor.tails.check(topicPartition{at.topic, ref.number}, 0, 0, 0)
	}
	if outOfRange && at.sent != at.asked.FetchOffset {
		// That is about an offset that the client never named, and it would reset
		// its position. Its next try goes to the broker as it is.
		e.refuse(p, kerr.NotLeaderForPartition)
	} else if outOfRange && at.Filter != nil && at.snapshot == nil {
		e.tasks = append(e.tasks, &filterTask{ref: ref, at: at, p: p, outOfRange: true})
	}
	// After these two, the client comes back here for the same offset.
	if at.snapshot != nil && p.ErrorCode != kerr.FencedLeaderEpoch.Code && p.ErrorCode != kerr.UnknownLeaderEpoch.Code {
		at.snapshot.Abandon(!outOfRange)
	}
}

// serveSnapshot puts a chunk in place of what the broker sent for the snapshot's end.
func (e *replyEdit) serveSnapshot(ref partitionRef, at position, p *kmsg.FetchResponseTopicPartition) {
	p.RecordBatches = []byte{}
	if p.LogStartOffset > at.from {
		e.refuse(p, kerr.OffsetOutOfRange)
	}
	if p.ErrorCode != 0 || at.snapshot.Stale() {
		at.snapshot.Abandon(false)
		return
	}
	if at.Filter != nil {
		e.tasks = append(e.tasks, &filterTask{ref: ref, at: at, p: p})
		return
	}
	room, first := min(int(at.asked.PartitionMaxBytes), e.room), len(e.served) == 0
	if e.encodable <= 0 || room <= 0 && !first {
		return
	}
	if chunk := at.snapshot.Read(at.asked.FetchOffset, min(room, maxChunkBytes)); len(chunk.Batches) <= room || first {
		e.encodable -= len(chunk.Batches)
		e.put(ref, at, p, chunk, at.asked.FetchOffset)
		at.snapshot.Sent(chunk)
	}
}

func (e *replyEdit) refuse(p *kmsg.FetchResponseTopicPartition, cause *kerr.Error) {
	p.ErrorCode, p.RecordBatches, p.AbortedTransactions, e.changed = cause.Code, []byte{}, nil, true
}
