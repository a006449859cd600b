package delivery

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/kafka"
	"penstock/policy/route/internal/destination"
)

// refusalOf takes nil too.
func refusalOf(refused kafka.Refusals, record *kgo.Record) error {
	if record == nil {
		return nil
	}
	return refused[kafka.OutputPartition{Topic: record.Topic, Partition: record.Partition}]
}

func kafkaSink(topic string) string { return "kafka:" + topic }

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

func isRecordFault(err error) bool {
	return isAny(err, kerr.InvalidRecord, kerr.CorruptMessage, kerr.InvalidTimestamp, kerr.MessageTooLarge, kerr.RecordListTooLarge)
}

// isLate is true of a record that was still being retried when its time ran out.
func isLate(err error) bool {
	return isAny(err, context.DeadlineExceeded, kerr.NotEnoughReplicas, kerr.LeaderNotAvailable)
}

// attributeRefusals finds whose fault an aborted transaction was. Where it is neither a
// record's nor a topic's, such as this job being fenced, the run ends.
func (r *run) attributeRefusals(ctx context.Context, plans []streamPlan, refused kafka.Refusals, err error) (outcome, error) {
	if err != nil || ctx.Err() != nil {
		return itemsFailed, errors.Join(err, ctx.Err())
	}
	var candidates, late []*item
	down := map[string]error{}
	for it := range outgoing(plans) {
		switch refusal := refusalOf(refused, it.Kafka); {
		case refusal == nil:
		case isRecordFault(refusal):
			if len(candidates) == 0 || candidates[0].Kafka.Topic == it.Kafka.Topic && candidates[0].Kafka.Partition == it.Kafka.Partition {
				candidates = append(candidates, it)
			}
		case destination.IsTopicFault(refusal):
			it.failure, it.sink = explainRefusal(it.Kafka, refusal), kafkaSink(it.Kafka.Topic)
			down[it.Kafka.Topic] = it.failure
		case isLate(refusal):
			late = append(late, it)
		default:
			err = fmt.Errorf("write to topic %s: %w", it.Kafka.Topic, refusal)
		}
	}
	switch {
	case len(down) > 0:
		return itemsFailed, nil
	case len(candidates) > 0 && len(plans) > 1:
		return batchRefused, nil
	case len(candidates) > 0:
		return itemsFailed, r.findRefusedRecord(ctx, candidates, refusalOf(refused, candidates[0].Kafka))
	case err == nil:
		return itemsFailed, r.findLatePartitions(ctx, late, refused)
	}
	return itemsFailed, err
}

func explainRefusal(record *kgo.Record, refusal error) error {
	switch {
	case errors.Is(refusal, kerr.PolicyViolation):
		return fmt.Errorf("a lease on partition %d of %s keeps the route out; `penstock leases list` shows its holder", record.Partition, record.Topic)
	case isLate(refusal):
		return fmt.Errorf("partition %d of %s took no write in time: it has no leader, too few replicas, or a lease for which the route waits", record.Partition, record.Topic)
	}
	return fmt.Errorf("the topic %s refuses the write: %w", record.Topic, refusal)
}

// findRefusedRecord halves one partition's refused records, in transactions that it aborts.
func (r *run) findRefusedRecord(ctx context.Context, candidates []*item, refusal error) error {
	together := len(candidates)
	for len(candidates) > 1 {
		half := candidates[:len(candidates)/2]
		fault, err := r.dryRun(ctx, half)
		switch {
		case err != nil:
			return err
		case fault == nil:
			candidates, refusal = candidates[len(half):], nil
		default:
			candidates, refusal = half, fault
		}
	}
	it := candidates[0]
	if refusal == nil {
		var err error
		if refusal, err = r.dryRun(ctx, candidates); err != nil {
			return err
		}
	}
	if refusal != nil && !isRecordFault(refusal) {
		return explainRefusal(it.Kafka, refusal)
	} else if refusal == nil {
		// A full batch leaves no room for what the topic's inspection adds.
		if r.session.ShrinkBatches(together) {
			return nil
		}
		return fmt.Errorf("the topic %s refused a record, and then took it", it.Kafka.Topic)
	}
	it.failure = explainRefusal(it.Kafka, refusal)
	return nil
}

// findLatePartitions tries each late partition alone, since one that must wait holds up all that share its requests.
func (r *run) findLatePartitions(ctx context.Context, late []*item, refused kafka.Refusals) (err error) {
	partitions := map[kafka.OutputPartition][]*item{}
	for _, it := range late {
		at := kafka.OutputPartition{Topic: it.Kafka.Topic, Partition: it.Kafka.Partition}
		partitions[at] = append(partitions[at], it)
	}
	for _, items := range partitions {
		refusal := refusalOf(refused, items[0].Kafka)
		if len(partitions) > 1 {
			if refusal, err = r.dryRun(ctx, items[:1]); err != nil {
				return err
			}
		}
		if isLate(refusal) || destination.IsTopicFault(refusal) {
			for _, it := range items {
				it.failure, it.sink = explainRefusal(it.Kafka, refusal), kafkaSink(it.Kafka.Topic)
			}
			return nil
		}
	}
	return errors.New("the brokers did not take the route's records in time")
}

func (r *run) dryRun(ctx context.Context, items []*item) (refusal, _ error) {
	records := make([]*kgo.Record, len(items))
	for i, it := range items {
		records[i] = it.Kafka
	}
	refused, err := r.session.DryRun(ctx, records)
	for _, record := range records {
		if refusalOf(refused, record) != nil {
			return refusalOf(refused, record), err
		}
	}
	return nil, err
}
