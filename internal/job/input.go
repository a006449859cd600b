package job

import (
	"container/heap"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/kafka"
	"penstock/internal/krecord"
)

const (
	maxStepRecords = 20_000
	maxStepBytes   = 8 << 20
	maxFetchBytes  = 8 << 20
	// maxQueuedBytes is how far partitions may run ahead, together, while a merge
	// by time waits for another. Each has an equal share, which one fetch may pass.
	maxQueuedBytes = 32 << 20
	recordOverhead = 200
	// fetchWait is also how long a resumed partition may wait for its turn.
	fetchWait = 500 * time.Millisecond
)

// input reads a run's sources, and moves its progress past what it hands out.
type input struct {
	client *kgo.Client
	byTime bool
	lanes  []*lane
	topics map[string][]*lane
	queued int // bytes in all lanes
	// batch and ready are scratch.
	batch []*kgo.Record
	ready byOldest
}

// lane is one partition of a source.
type lane struct {
	topic     string
	source    int
	partition int32
	// next points into the progress. end is the last stable offset as last heard,
	// and goal is what it was when the run began.
	next      *int64
	end, goal int64
	// latest is the timestamp, in Unix milliseconds, of the last record handed out.
	latest int64
	queue  []*kgo.Record
	bytes  int
	paused bool
	// heard is cleared at each review. A lane that is owed records and stays silent
	// from one review to the next is stuck, and holds up no other.
	heard, stuck bool
}

func newInput(c *kafka.Client, sources []kafka.Topic, positions []Position, ends [][]int64, byTime bool) (*input, error) {
	in := &input{byTime: byTime, topics: map[string][]*lane{}}
	starts := map[string]map[int32]kgo.Offset{}
	for i, source := range sources {
		starts[source.Name] = map[int32]kgo.Offset{}
		for partition, end := range ends[i] {
			l := &lane{topic: source.Name, source: i, partition: int32(partition), next: &positions[i].Offsets[partition], end: end, goal: end}
			in.lanes, in.topics[source.Name] = append(in.lanes, l), append(in.topics[source.Name], l)
			starts[source.Name][l.partition] = kgo.NoResetOffset().At(*l.next)
		}
	}
	var err error
	in.client, err = c.NewKafka(
		kgo.ConsumePartitions(starts), kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxBytes(maxFetchBytes), kgo.FetchMaxWait(fetchWait),
		// Progress must pass transaction markers, or it would never reach the source's end.
		kgo.KeepControlRecords(),
	)
	return in, err
}

func (in *input) close() { in.client.Close() }

// poll gives the next records, markers included, or none once due has come.
// The slice is good until the next call.
func (in *input) poll(ctx context.Context, due time.Time) ([]*kgo.Record, error) {
	clear(in.batch)
	in.batch = in.batch[:0]
	wait, cancel := context.WithDeadline(ctx, due)
	defer cancel()
	var fetches kgo.Fetches
	if in.queued < maxStepBytes {
		fetches = in.client.PollFetches(nil) //nolint:staticcheck // franz-go takes nil to mean: do not wait.
	}
	for {
		if err := errors.Join(ctx.Err(), in.accept(fetches)); err != nil {
			return nil, err
		}
		in.release()
		if in.throttle(); len(in.batch) > 0 || wait.Err() != nil {
			return in.batch, nil
		}
		fetches = in.client.PollFetches(wait)
	}
}

func (in *input) accept(fetches kgo.Fetches) (err error) {
	fetches.EachPartition(func(p kgo.FetchTopicPartition) {
		if p.Err != nil && !errors.Is(p.Err, context.DeadlineExceeded) {
			err = fmt.Errorf("read topic %s: %w", p.Topic, p.Err)
		}
		if len(p.Records) == 0 {
			return
		}
		l := in.topics[p.Topic][p.Partition]
		l.end, l.heard, l.stuck = max(l.end, p.LastStableOffset), true, false
		for _, record := range p.Records {
			l.bytes, in.queued = l.bytes+weight(record), in.queued+weight(record)
		}
		if len(l.queue) == 0 {
			l.queue = p.Records
		} else {
			l.queue = append(l.queue, p.Records...)
		}
	})
	return err
}

func weight(record *kgo.Record) int { return krecord.Size(record, 0) + recordOverhead }

// release moves queued records to the batch, oldest first. A merge by time stops
// where a partition that has more to come runs dry.
func (in *input) release() {
	in.ready = in.ready[:0]
	for _, l := range in.lanes {
		if len(l.queue) > 0 {
			in.ready = append(in.ready, l)
		} else if in.waitsFor(l) {
			return
		}
	}
	heap.Init(&in.ready)
	for bytes := 0; len(in.ready) > 0 && len(in.batch) < maxStepRecords && bytes < maxStepBytes; {
		l := in.ready[0]
		record := l.queue[0]
		size := weight(record)
		l.queue[0], l.queue, l.bytes, in.queued, bytes = nil, l.queue[1:], l.bytes-size, in.queued-size, bytes+size
		*l.next = max(*l.next, record.Offset+1)
		if in.batch = append(in.batch, record); !isMarker(record) {
			l.latest = record.Timestamp.UnixMilli()
		}
		switch {
		case len(l.queue) > 0:
			heap.Fix(&in.ready, 0)
		case in.waitsFor(l):
			return
		default:
			l.queue = nil
			heap.Pop(&in.ready)
		}
	}
}

// waitsFor is for a lane with an empty queue. With very many partitions the
// shares no longer bound the queues, and order gives way.
func (in *input) waitsFor(l *lane) bool {
	return in.byTime && l.behind() && !l.stuck && in.queued < 4*maxQueuedBytes
}

// throttle stops fetching for the lanes that have run ahead.
func (in *input) throttle() {
	share := maxQueuedBytes / max(len(in.lanes), 1)
	for _, l := range in.lanes {
		switch {
		case !l.paused && l.bytes > share && in.queued > maxQueuedBytes/2:
			in.client.PauseFetchPartitions(map[string][]int32{l.topic: {l.partition}})
			l.paused = true
		case l.paused && l.bytes <= share/2:
			in.client.ResumeFetchPartitions(map[string][]int32{l.topic: {l.partition}})
			l.paused = false
		}
	}
}

// review takes the sources' present ends, and gives the lanes that are stuck.
func (in *input) review(ends [][]int64) (stuck []*lane) {
	for _, l := range in.lanes {
		if l.stuck = l.behind() && !l.heard && len(l.queue) == 0; l.stuck {
			stuck = append(stuck, l)
		}
		l.end, l.heard = ends[l.source][l.partition], len(l.queue) > 0
	}
	return stuck
}

func (in *input) horizon(now time.Time) time.Time {
	for _, l := range in.lanes {
		read := time.UnixMilli(l.latest)
		if len(l.queue) > 0 && !isMarker(l.queue[0]) {
			read = l.queue[0].Timestamp
		}
		if l.behind() && read.Before(now) {
			now = read
		}
	}
	return now
}

func (in *input) caughtUp() bool {
	for _, l := range in.lanes {
		if *l.next < l.goal {
			return false
		}
	}
	return true
}

func (l *lane) behind() bool { return *l.next < l.end }

func (l *lane) skipTo(next int64) { *l.next, l.stuck = next, false }

// byOldest is a heap of lanes by their first queued record. A marker's timestamp
// is that of the commit, which says nothing of the records after it.
type byOldest []*lane

func (h byOldest) Len() int      { return len(h) }
func (h byOldest) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h byOldest) Less(i, j int) bool {
	a, b := h[i].queue[0], h[j].queue[0]
	return !isMarker(b) && (isMarker(a) || a.Timestamp.Before(b.Timestamp))
}

func (h *byOldest) Push(l any) { *h = append(*h, l.(*lane)) }

func (h *byOldest) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
