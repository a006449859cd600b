package job

import (
	"cmp"
	"container/heap"
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/kafka"
	"penstock/wire/records"
)

const (
	maxStepBytes = 4 << 20
	// silentTime is how long a merge by time waits for a partition that is behind and gets no records.
	silentTime = 4 * time.Second
)

// input reads a run's sources, and moves its progress past what it hands out.
type input struct {
	subscription *kafka.Subscription
	byTime       bool
	partitions   []*partition
	byCursor     map[*kafka.Cursor]*partition
	starts       [][]int64
	troubled     map[*partition]error
	// queued is the weight of the records in all partitions, and given that of polled.records.
	queued, given int
	polled        polled
	ready         byOldest
}

// partition is one of a source.
type partition struct {
	source int
	// next points into the progress. It becomes after once the queue is empty. end is
	// the last stable offset as last heard, and goal is what it was when the run began.
	next             *int64
	after, end, goal int64
	// latest is the timestamp, in Unix milliseconds, of the last record handed out.
	latest int64
	queue  []*kgo.Record
	// A partition that is stuck holds up no other.
	stuck bool
}

// polled is the outcome of a poll. Its records are good until the next.
type polled struct {
	records []*kgo.Record
	// moved is about the progress, and trimmed about a source's log start. check says that the session's Changed was sent.
	moved, trimmed, check, troubled bool
	skipped                         map[string]int64
}

func newInput(c *kafka.Client, sources []kafka.Topic, positions []Position, starts, ends [][]int64, byTime bool) *input {
	in := &input{subscription: c.Subscribe(), byTime: byTime, starts: starts, byCursor: map[*kafka.Cursor]*partition{}, troubled: map[*partition]error{}}
	for i, source := range sources {
		for number, end := range ends[i] {
			p := &partition{source: i, next: &positions[i].Offsets[number], end: end, goal: end}
			in.partitions, in.byCursor[in.subscription.Add(source, int32(number), *p.next)] = append(in.partitions, p), p
		}
	}
	return in
}

// poll waits for a change, until due unless that is zero.
func (in *input) poll(ctx context.Context, due time.Time, changed <-chan struct{}) (polled, error) {
	clear(in.polled.records)
	in.polled, in.given = polled{records: in.polled.records[:0]}, 0
	if in.subscription.Keep(in.queued); in.queued == 0 && cap(in.polled.records) > 1024 {
		in.polled.records = nil
	}
	var wake, silent <-chan time.Time
	if !due.IsZero() {
		wake = time.After(time.Until(due))
	}
	for {
		select {
		case <-changed:
			in.polled.check = true
		default:
		}
		if err := in.gather(ctx); err != nil || ctx.Err() != nil {
			return polled{}, cmp.Or(err, ctx.Err())
		}
		if n := in.polled; n.moved || n.trimmed || n.check || n.troubled {
			return n, nil
		}
		if in.queued > 0 && silent == nil {
			silent = time.After(silentTime)
		}
		select {
		case <-in.subscription.Ready():
		case <-changed:
			in.polled.check = true
		case <-silent:
			for _, p := range in.partitions {
				p.stuck = p.stuck || len(p.queue) == 0 && p.behind()
			}
		case <-wake:
			return in.polled, nil
		case <-ctx.Done():
		}
	}
}

// gather takes and merges records until there is a step's worth, or no more at present.
func (in *input) gather(ctx context.Context) error {
	for more := true; more && in.given < maxStepBytes && (in.given == 0 || in.subscription.HasRoom()); {
		if in.subscription.Sharers = 0; in.byTime {
			for _, p := range in.partitions {
				if p.behind() {
					in.subscription.Sharers++
				}
			}
		}
		pieces := in.subscription.Take(ctx, func(c *kafka.Cursor) bool { return len(in.byCursor[c].queue) == 0 })
		for _, piece := range pieces {
			if piece.Err != nil {
				return piece.Err
			}
			in.accept(piece)
		}
		given := in.given
		in.release()
		more = len(pieces) > 0 || in.given > given
	}
	return nil
}

func (in *input) accept(piece kafka.Piece) {
	p := in.byCursor[piece.Cursor]
	if _, was := in.troubled[p]; piece.Trouble != nil {
		in.troubled[p], p.stuck, in.polled.troubled = readTrouble(piece), true, true
	} else if was {
		delete(in.troubled, p)
		p.stuck, in.polled.troubled = false, true
	}
	if start := &in.starts[p.source][piece.Partition]; piece.LogStart > *start {
		*start, in.polled.trimmed = piece.LogStart, true
	}
	if piece.Skipped > 0 {
		if in.polled.skipped == nil {
			in.polled.skipped = map[string]int64{}
		}
		in.polled.skipped[piece.Topic.Name] += piece.Skipped
	}
	in.queued += piece.Weight
	p.end, p.after, p.queue = max(p.end, piece.LastStable), piece.Next, slices.DeleteFunc(piece.Records, func(record *kgo.Record) bool {
		if isMarker(record) {
			in.queued -= records.Weight(record)
		}
		return isMarker(record)
	})
	if len(p.queue) > 0 {
		p.stuck = false
	} else if p.after > *p.next {
		*p.next, in.polled.moved = p.after, true
	}
}

// release moves queued records to polled, oldest first. A merge by time stops
// where a partition that has more to come has no record queued.
func (in *input) release() {
	if in.ready = in.ready[:0]; in.queued == 0 {
		return
	}
	for _, p := range in.partitions {
		if len(p.queue) > 0 {
			in.ready = append(in.ready, p)
		} else if in.waitsFor(p) {
			return
		}
	}
	heap.Init(&in.ready)
	for len(in.ready) > 0 && in.given < maxStepBytes {
		p := in.ready[0]
		record := p.queue[0]
		weight := records.Weight(record)
		p.queue[0], p.queue, in.queued, in.given = nil, p.queue[1:], in.queued-weight, in.given+weight
		*p.next, p.latest = record.Offset+1, record.Timestamp.UnixMilli()
		in.polled.records, in.polled.moved = append(in.polled.records, record), true
		if len(p.queue) > 0 {
			heap.Fix(&in.ready, 0)
			continue
		}
		if *p.next, p.queue = p.after, nil; in.waitsFor(p) {
			return
		}
		heap.Pop(&in.ready)
	}
}

// waitsFor is for a partition with an empty queue. Order gives way only where
// one record of each partition is more than the whole budget.
func (in *input) waitsFor(p *partition) bool {
	return in.byTime && p.behind() && !p.stuck && (in.given > 0 || !in.subscription.HoldsWholeBudget())
}

// trouble says why some partition cannot be read.
func (in *input) trouble() error {
	if len(in.troubled) > 0 {
		for _, p := range in.partitions {
			if err := in.troubled[p]; err != nil {
				return err
			}
		}
	}
	return nil
}

func (in *input) horizon(now time.Time) time.Time {
	for _, p := range in.partitions {
		read := time.UnixMilli(p.latest)
		if len(p.queue) > 0 {
			read = p.queue[0].Timestamp
		}
		if p.behind() && read.Before(now) {
			now = read
		}
	}
	return now
}

func (in *input) caughtUp() bool {
	return !slices.ContainsFunc(in.partitions, func(p *partition) bool { return *p.next < p.goal })
}

func (p *partition) behind() bool { return *p.next < p.end }

// byOldest is a heap of partitions by their first queued record.
type byOldest []*partition

func (h byOldest) Len() int      { return len(h) }
func (h byOldest) Swap(i, j int) { h[i], h[j] = h[j], h[i] }

func (h byOldest) Less(i, j int) bool { return h[i].queue[0].Timestamp.Before(h[j].queue[0].Timestamp) }

func (h *byOldest) Push(p any) { *h = append(*h, p.(*partition)) }

func (h *byOldest) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
