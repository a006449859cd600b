package delivery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/format"
	"penstock/internal/kafka"
	"penstock/policy/route/internal/routing"
	"penstock/policy/route/internal/stream"
	"penstock/wire/records"
)

// streamPlan is a stream with its output.
type streamPlan struct {
	*stream.Stream
	items []item
	// rollback, once set, is why the stream goes to the errors topic.
	rollback error
	// retries counts those for the faults of its records, under retry_stream.
	retries int
}

// item is one record of a plan.
type item struct {
	routing.Decision
	source *kgo.Record
	// failure awaits a reaction. sink is set if that is down, and the record not at fault.
	failure error
	sink    string
	retries int
	// planned is false while the decision is not whole.
	planned, ignored bool
}

// planStep plans the first streams, as many as go in one transaction.
func (r *run) planStep(ctx context.Context, streams []stream.Stream) (plans []streamPlan, _ error) {
	r.prepareDecider()
	count, messages, size := 0, 0, int64(0)
	for i := range streams {
		count += len(streams[i].Records)
	}
	// A ruleset may make much of little, and it is the input that the memory is shared out by.
	room := max(min(stepBytes, 2*r.memory.inFlight), 1)
	items := make([]item, count)
	plans = make([]streamPlan, 0, len(streams))
	for i := 0; i < len(streams) && size < room && messages < r.awsPerStep && (i == 0 || !r.needsReread(&streams[i])); i++ {
		p := streamPlan{Stream: &streams[i], items: items[:len(streams[i].Records)]}
		items = items[len(p.items):]
		for at, record := range p.Records {
			p.items[at].source = record
		}
		output, err := r.plan(ctx, &p)
		if err != nil {
			return nil, err
		}
		for at := range p.items {
			messages += len(p.items[at].AWS)
		}
		plans, size = append(plans, p), size+max(output, p.Bytes)
	}
	return plans, nil
}

func (r *run) prepareDecider() {
	r.plannedAt = time.Now()
	r.decider.Prepare(r.route, r.job.Registry)
}

// plan decides and checks the records that have no whole decision yet, and gives the size of their output.
func (r *run) plan(ctx context.Context, p *streamPlan) (size int64, _ error) {
	for i := range p.items {
		it := &p.items[i]
		if it.planned || it.ignored || it.failure != nil {
			continue
		}
		if err := r.decide(ctx, it); err != nil {
			return 0, err
		}
		if errors.Is(it.failure, routing.ErrNoRule) {
			r.rollBack(p, it.explain())
			break
		}
		if it.Kafka != nil {
			size += int64(records.Weight(it.Kafka))
		}
		for _, message := range it.AWS {
			size += int64(message.Size())
		}
		if size > outputFactor*r.route.MaxStreamBytes {
			r.rollBack(p, fmt.Errorf("the stream's output is over %d times max_stream_bytes, which is %d", outputFactor, r.route.MaxStreamBytes))
			break
		}
	}
	return size, nil
}

// outputFactor is how much larger than the largest stream its output may be.
const outputFactor = 4

// decide waits for the schema registry, whose absence is nobody's failure.
func (r *run) decide(ctx context.Context, it *item) (err error) {
	for {
		it.Decision, it.failure = r.decider.Decide(ctx, it.source, r.sourceID)
		if it.sink = ""; it.failure == nil && it.Kafka != nil {
			if err := r.partition(ctx, it); err != nil {
				return err
			}
		}
		if it.planned = it.failure == nil; it.planned {
			return nil
		} else if !errors.Is(it.failure, format.ErrUnavailable) {
			return ctx.Err() // the job's end must not pass for the record's fault
		}
		if err := r.ownership.Stall(ctx, it.failure); err != nil {
			return err
		}
	}
}

// partition gives an item's Kafka record its partition, or the item a failure.
func (r *run) partition(ctx context.Context, it *item) error {
	failure, err := r.partitioner.Partition(ctx, it.Kafka, it.Rule.Kafka, r.plannedAt)
	switch it.failure = failure.Err; {
	case failure.SinkDown:
		it.sink = kafkaSink(it.Kafka.Topic)
	case err == nil && it.failure == nil:
		it.failure = r.decider.CheckWrite(ctx, it.Kafka)
	}
	return err
}

func (r *run) onLookup(ctx context.Context, topic kafka.Topic, calculated bool) (err error) {
	if calculated {
		err = r.job.NoteCopy(ctx, topic, r.route.Source)
	}
	if err == nil && r.route.Leases(topic.Name) {
		err = r.session.Lease()
	}
	return err
}

func (it *item) explain() error {
	if it.Rule == nil {
		return fmt.Errorf("offset %d: %w", it.source.Offset, cmp.Or(it.failure, it.Unmatched))
	}
	return fmt.Errorf("offset %d, rule %s: %w", it.source.Offset, it.Rule.Name, it.failure)
}

// count adds a plan's records to the counts.
func (p *streamPlan) count(counts *Counts) {
	for i := range p.items {
		switch it := &p.items[i]; {
		case p.rollback != nil:
			counts.RolledBack++
		case it.ignored:
			counts.Ignored++
		case it.Unmatched != nil:
			counts.Unmatched++
		case it.Rule == nil:
			counts.Discarded++
		default:
			counts.Routed[it.Rule.Name]++
		}
	}
}

// outgoing visits the items that have something to send.
func outgoing(plans []streamPlan) iter.Seq[*item] {
	return func(yield func(*item) bool) {
		for p := range plans {
			for i := range plans[p].items {
				if it := &plans[p].items[i]; plans[p].rollback == nil && it.planned && !it.ignored && !yield(it) {
					return
				}
			}
		}
	}
}
