package publish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/kafka"
)

const (
	// maxBatchBytes is well within a topic's default limit.
	maxBatchBytes = 512 << 10
	// A topic that the brokers are creating is unknown for a moment.
	creationWait = 3 * time.Second
)

// delivery is one call of Write. It goes in rounds, each with at most one batch
// for each partition, so that no record can overtake a failed one.
type delivery struct {
	*producer
	records  []Record
	results  []Result
	stopping context.Context // the publisher's life

	queues []*partitionQueue
	// failure is the first that no retry can cure.
	failure *Error
	// retryReasons are from the last round.
	retryReasons []string
}

// partitionQueue is one partition's records that are not yet written.
type partitionQueue struct {
	partition int32
	indexes   []int
	limit     int // on a batch's records
	// batch holds the first count records. A retry sends the same bytes, and the
	// broker drops them if it has them.
	batch []byte
	count int

	maybeWritten bool
	stale        bool // the broker wants the sequences started afresh
	failed       bool
}

// run starts no attempt once trying has ended, and waits for none beyond ctx.
func (d *delivery) run(ctx, trying context.Context) *Error {
	if failure := d.plan(trying); failure != nil {
		return failure
	}
	for retries := 0; ; {
		d.round(ctx)
		if d.queues = slices.DeleteFunc(d.queues, func(q *partitionQueue) bool { return len(q.indexes) == 0 }); len(d.queues) == 0 {
			return nil
		}
		if len(d.retryReasons) > 0 && d.stopping.Err() != nil {
			d.fail(errStopping())
		}
		if !slices.ContainsFunc(d.queues, d.due) {
			break
		}
		if len(d.retryReasons) > 0 {
			kafka.Backoff().Wait(trying, retries)
			retries++
		}
		if trying.Err() != nil {
			break
		}
	}
	d.renew()
	for _, q := range d.queues {
		for _, index := range q.indexes[:q.count] {
			if q.maybeWritten {
				d.results[index].Status = Unknown
			}
		}
	}
	const mostShown = 3
	why := strings.Join(d.retryReasons[:min(len(d.retryReasons), mostShown)], "; ")
	return cmp.Or(d.failure, failf(Unavailable, "the write to %s did not finish in time: %s", d.topic, cmp.Or(why, "it is too large or the brokers too slow")))
}

// plan finds the topic, and gives each record its partition.
func (d *delivery) plan(ctx context.Context) *Error {
	if slices.ContainsFunc(d.records, func(r Record) bool { return int(r.Partition) >= len(d.metadata.Leaders) }) {
		d.expireMetadata()
	}
	for began, attempt := time.Now(), 0; ; attempt++ {
		err := d.prepare(ctx)
		if err == nil {
			break
		}
		switch failure := d.classify(err); {
		case failure != nil:
			return failure
		case errors.Is(err, kerr.UnknownTopicOrPartition) && time.Since(began) > creationWait:
			return failf(Missing, "there is no topic %s, and the brokers did not create it", d.topic)
		case d.stopping.Err() != nil:
			return errStopping()
		case !kafka.Backoff().Wait(ctx, attempt):
			return failf(Unavailable, "cannot write to %s: %v", d.topic, err)
		}
	}
	count := len(d.metadata.Leaders)
	byPartition := map[int32]*partitionQueue{}
	likeJava := kgo.StickyKeyPartitioner(nil).ForTopic(d.topic)
	for i, record := range d.records {
		partition := record.Partition
		switch {
		case int(partition) >= count:
			failure := failf(Missing, "the topic %s has no partition %d; its last is %d", d.topic, partition, count-1)
			failure.Record = i
			return failure
		case partition != AnyPartition:
		case record.Key != nil:
			partition = int32(likeJava.Partition(&kgo.Record{Key: record.Key}, count))
		default: // one partition for each token keeps their order across requests and proxies
			partition = int32(likeJava.Partition(&kgo.Record{Key: []byte(d.token)}, count))
		}
		if byPartition[partition] == nil {
			byPartition[partition] = &partitionQueue{partition: partition, limit: math.MaxInt}
			d.queues = append(d.queues, byPartition[partition])
		}
		byPartition[partition].indexes = append(byPartition[partition].indexes, i)
	}
	return nil
}

// due reports whether a queue has a batch to send. After a failure, only a batch
// that may have been written is worth another attempt.
func (d *delivery) due(q *partitionQueue) bool {
	return !q.failed && (d.failure == nil || q.maybeWritten)
}

func (d *delivery) round(ctx context.Context) {
	d.retryReasons = nil
	d.renewIfStale()
	if err := d.prepare(ctx); err != nil {
		d.retryBecause(err.Error())
		if failure := d.classify(err); failure != nil {
			d.fail(failure)
		}
		return
	}
	byLeader := map[int32][]*partitionQueue{}
	for _, q := range d.queues {
		switch {
		case !d.due(q):
		case int(q.partition) >= len(d.metadata.Leaders) || d.metadata.Leaders[q.partition] < 0:
			d.expireMetadata()
			d.retryBecause(fmt.Sprintf("partition %d has no leader", q.partition))
		default:
			d.fill(q)
			leader := d.metadata.Leaders[q.partition]
			byLeader[leader] = append(byLeader[leader], q)
		}
	}
	var attempts sync.WaitGroup
	outcomes := make(chan func(), len(byLeader))
	for leader, queues := range byLeader {
		attempts.Go(func() {
			replies, maybeSent, err := d.produce(ctx, leader, queues)
			outcomes <- func() { d.handleReplies(queues, replies, maybeSent, err) }
		})
	}
	attempts.Wait()
	for range byLeader {
		(<-outcomes)()
	}
}

// renewIfStale waits while a batch may have been written, since a retry in a new epoch
// would be written again.
func (d *delivery) renewIfStale() {
	if slices.ContainsFunc(d.queues, func(q *partitionQueue) bool { return q.stale }) &&
		!slices.ContainsFunc(d.queues, func(q *partitionQueue) bool { return q.maybeWritten }) {
		d.renew()
		for _, q := range d.queues {
			q.batch, q.stale = nil, false
		}
	}
}

func (d *delivery) fill(q *partitionQueue) {
	if q.batch != nil {
		return
	}
	var records []Record
	size := 0
	for _, index := range q.indexes[:min(len(q.indexes), q.limit)] {
		if size += d.records[index].size(); size > maxBatchBytes && len(records) > 0 {
			break
		}
		records = append(records, d.records[index])
	}
	q.batch, q.count = encodeBatch(records, d.id, d.epoch, d.sequences[q.partition]), len(records)
}

func (d *delivery) retryBecause(reason string) {
	if !slices.Contains(d.retryReasons, reason) {
		d.retryReasons = append(d.retryReasons, reason)
	}
}

func (d *delivery) fail(failure *Error) { d.failure = cmp.Or(d.failure, failure) }
