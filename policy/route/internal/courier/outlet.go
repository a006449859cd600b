package courier

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/policy/route/internal/table"
)

// ErrNoSeat is what Courier.Seat wraps when every partition is another's.
var ErrNoSeat = errors.New("no partition is free")

// outlet is a Kafka destination, as one run writes to it.
type outlet struct {
	facts
	// doubted is when a failure last made the facts doubtful.
	doubted  time.Time
	likeJava kgo.TopicPartitioner
	turn     int
	// seat is the partition for exclusive writes, or -1.
	seat       int32
	noSeat     error
	seatSought time.Time
}

func (r *run) doubt(topic string) {
	if o := r.outlets[topic]; o != nil {
		o.doubted, o.noSeat = time.Now(), nil
	}
}

func (r *run) outletFor(ctx context.Context, topic string, create bool) (*outlet, error) {
	o := r.outlets[topic]
	if o == nil {
		topic = strings.Clone(topic)
		o = &outlet{likeJava: kgo.StickyKeyPartitioner(nil).ForTopic(topic), turn: int(r.Partition), seat: -1}
		r.outlets[topic] = o
	}
	if o.hold(r.plannedAt, o.doubted) {
		return o, nil
	}
	now, err := r.Topics.learn(ctx, strings.Clone(topic), create, r.plannedAt, o.doubted)
	if err != nil {
		return nil, err
	}
	if now.missing == nil && !create {
		if err := r.NoteCopy(ctx, now.Topic); err != nil {
			return nil, err
		}
	}
	if now.ID != o.ID {
		o.seat = -1
	}
	if now.missing == nil && r.route.Leases(topic) {
		if err := r.session.Lease(); err != nil {
			return nil, err
		}
	}
	o.facts = now
	return o, nil
}

// place gives an item's Kafka record its partition, or the item a failure. It
// checks what it can, since a broker refuses a whole batch and names no record.
func (r *run) place(ctx context.Context, it *item) error {
	record, to := it.Kafka, it.Rule.Kafka
	if r.Cluster.Owns(record.Topic) {
		it.failure = fmt.Errorf("the topic %s belongs to Penstock, and no route may write to it", record.Topic)
		return nil
	}
	o, err := r.outletFor(ctx, record.Topic, !to.Calculated)
	if err != nil {
		return err
	}
	switch count := len(o.Leaders); {
	case o.missing != nil:
		if it.failure = o.missing; !to.Calculated {
			it.sink = kafkaSink(record.Topic)
		}
		return nil
	case to.Partitioning == table.RoundRobin:
		record.Partition, o.turn = int32(o.turn%count), (o.turn+1)%count
	case to.Partitioning == table.ByKey && record.Key == nil:
		record.Partition = r.Partition % int32(count) // which keeps them in order
	case to.Partitioning == table.ByKey:
		record.Partition = int32(o.likeJava.Partition(record, count))
	case to.Partitioning == table.Exclusive:
		if err := r.takeSeat(ctx, o); err != nil {
			return err
		} else if record.Partition = o.seat; o.seat < 0 {
			it.failure, it.sink = o.noSeat, kafkaSink(record.Topic)
			return nil
		}
	}
	if it.failure = o.check(record); it.failure == nil {
		it.failure = r.worker.Refusal(ctx, record)
	} else if o.at.Before(r.plannedAt) {
		r.doubt(record.Topic) // it may have been changed for this very record
		return r.place(ctx, it)
	}
	return nil
}

func (r *run) takeSeat(ctx context.Context, o *outlet) error {
	if o.seat >= 0 || o.noSeat != nil && r.plannedAt.Sub(o.seatSought) < factsLifetime {
		return nil
	}
	seat, err := r.Seat(ctx, o.Topic)
	if errors.Is(err, ErrNoSeat) {
		o.noSeat, o.seatSought = err, time.Now()
		return nil
	} else if err == nil {
		o.seat = seat
	}
	return err
}

func (o *outlet) check(record *kgo.Record) error {
	// The least that a batch and a header add. What is closer to the limit, the broker judges.
	const batchOverhead, headerOverhead = 68, 2
	size := batchOverhead + len(record.Key) + len(record.Value)
	for _, header := range record.Headers {
		size += headerOverhead + len(header.Key) + len(header.Value)
	}
	switch {
	case int(record.Partition) >= len(o.Leaders):
		return fmt.Errorf("the topic %s has no partition %d; its last is %d", o.Name, record.Partition, len(o.Leaders)-1)
	case size > int(o.maxBytes):
		return fmt.Errorf("the record takes %d bytes, and the topic %s takes at most %d", size, o.Name, o.maxBytes)
	case o.compacted && record.Key == nil:
		return fmt.Errorf("the record has no key, and the topic %s is compacted", o.Name)
	}
	return nil
}
