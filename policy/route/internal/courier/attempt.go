package courier

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"penstock/internal/kafka"
	"penstock/policy/route/internal/aws"
)

// outcome is what came of an attempt.
type outcome int

const (
	delivered outcome = iota
	// blamed means that some items now have a failure.
	blamed
	// unclear means that Kafka refused a batch, and did not say for which record.
	unclear
)

// attempt sends to AWS first: that may take longer than a transaction can stay open.
func (r *run) attempt(ctx context.Context, parcels []parcel) (outcome, error) {
	sent, failed := r.sendToAWS(ctx, parcels)
	if failed || ctx.Err() != nil {
		return blamed, ctx.Err()
	}
	records, copies := make([]*kgo.Record, 0, len(parcels)), []*kgo.Record(nil)
	for it := range outgoing(parcels) {
		if it.Kafka != nil {
			records = append(records, it.Kafka)
		}
	}
	progress, unmatched := r.progress.clone(), error(nil)
	for i := range parcels {
		p := &parcels[i]
		if p.tally(&progress.Counts); p.rollback != nil {
			copies = r.appendErrors(copies, p.Stream, p.Records, p.rollback)
		}
		for it := range outgoing(parcels[i : i+1]) {
			if it.Unmatched != nil {
				unmatched = it.explain()
				copies = r.appendErrors(copies, p.Stream, []*kgo.Record{it.source}, unmatched)
			}
		}
		progress.Place = p.After
	}
	if unmatched != nil {
		progress.LastError = r.lastError(unmatched)
		r.warnings.Do(func() {
			r.Logger.Warn("a route sends a record that no rule takes to its errors topic", zap.Error(unmatched))
		})
	}
	if !sent && len(records)+len(copies) == 0 {
		r.progress = progress
		return delivered, nil
	}
	refused, err := r.commit(ctx, progress, records, copies)
	if err != nil || len(refused) > 0 {
		return r.blame(ctx, parcels, refused, err)
	}
	for i := 0; i < len(records) && len(r.retries) > 0; i++ {
		delete(r.retries, kafkaSink(records[i].Topic))
	}
	return delivered, nil
}

func (r *run) sendToAWS(ctx context.Context, parcels []parcel) (sent, failed bool) {
	var messages []*aws.Message
	for it := range outgoing(parcels) {
		messages = append(messages, it.AWS...)
	}
	unsent := slices.DeleteFunc(slices.Clone(messages), func(m *aws.Message) bool { return m.Sent })
	if len(unsent) == 0 {
		return len(messages) > 0, false
	}
	began := time.Now()
	r.AWS.Send(ctx, unsent)
	took := max(time.Since(began), time.Millisecond)
	down := map[string]error{}
	for _, message := range unsent {
		if message.Down {
			down[message.Sink()] = message.Err
		}
	}
	for it := range outgoing(parcels) {
		for _, message := range it.AWS {
			switch sink := message.Sink(); {
			case message.Sent:
			case message.Err != nil && !message.Down:
				it.failure, it.sink = message.Err, ""
			case down[sink] != nil && it.failure == nil:
				it.failure, it.sink = down[sink], sink
			}
			failed = failed || !message.Sent
		}
	}
	for i := 0; i < len(unsent) && len(r.retries) > 0; i++ {
		if sink := unsent[i].Sink(); unsent[i].Sent && down[sink] == nil {
			delete(r.retries, sink)
		}
	}
	if !failed {
		r.awsPerStep = int(min(max(stepTime*time.Duration(len(unsent))/took, leastAWSPerStep), mostAWSPerStep))
	}
	return true, failed
}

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

func isTopicFault(err error) bool {
	return isAny(err, kerr.PolicyViolation, kerr.TopicAuthorizationFailed, kerr.InvalidTopicException, kerr.UnknownTopicOrPartition, kerr.UnknownTopicID)
}

// isLate is true of a record that was still being retried when its time ran out.
func isLate(err error) bool {
	return isAny(err, context.DeadlineExceeded, kerr.NotEnoughReplicas, kerr.LeaderNotAvailable)
}

// blame finds whose fault an aborted transaction was. Where it is neither a
// record's nor a topic's, such as this job being fenced, the run ends.
func (r *run) blame(ctx context.Context, parcels []parcel, refused kafka.Refusals, err error) (outcome, error) {
	if err != nil || ctx.Err() != nil {
		return blamed, errors.Join(err, ctx.Err())
	}
	var suspects, late []*item
	down := map[string]error{}
	for it := range outgoing(parcels) {
		switch refusal := refusalOf(refused, it.Kafka); {
		case refusal == nil:
		case isRecordFault(refusal):
			if len(suspects) == 0 || suspects[0].Kafka.Topic == it.Kafka.Topic && suspects[0].Kafka.Partition == it.Kafka.Partition {
				suspects = append(suspects, it)
			}
		case isTopicFault(refusal):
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
		return blamed, nil
	case len(suspects) > 0 && len(parcels) > 1:
		return unclear, nil
	case len(suspects) > 0:
		return blamed, r.findCulprit(ctx, suspects, refusalOf(refused, suspects[0].Kafka))
	case err == nil:
		return blamed, r.findLaggards(ctx, late, refused)
	}
	return blamed, err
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

// findCulprit halves one partition's refused records, in transactions that it aborts.
func (r *run) findCulprit(ctx context.Context, suspects []*item, refusal error) error {
	together := len(suspects)
	for len(suspects) > 1 {
		half := suspects[:len(suspects)/2]
		fault, err := r.rehearse(ctx, half)
		switch {
		case err != nil:
			return err
		case fault == nil:
			suspects, refusal = suspects[len(half):], nil
		default:
			suspects, refusal = half, fault
		}
	}
	it := suspects[0]
	if refusal == nil {
		var err error
		if refusal, err = r.rehearse(ctx, suspects); err != nil {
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

// findLaggards tries each late partition alone, since one that must wait holds up all that share its requests.
func (r *run) findLaggards(ctx context.Context, late []*item, refused kafka.Refusals) (err error) {
	type place struct {
		topic     string
		partition int32
	}
	places := map[place][]*item{}
	for _, it := range late {
		at := place{it.Kafka.Topic, it.Kafka.Partition}
		places[at] = append(places[at], it)
	}
	for _, items := range places {
		refusal := refusalOf(refused, items[0].Kafka)
		if len(places) > 1 {
			if refusal, err = r.rehearse(ctx, items[:1]); err != nil {
				return err
			}
		}
		if isLate(refusal) || isTopicFault(refusal) {
			for _, it := range items {
				it.failure, it.sink = explainRefusal(it.Kafka, refusal), kafkaSink(it.Kafka.Topic)
			}
			return nil
		}
	}
	return errors.New("the brokers did not take the route's records in time")
}

func (r *run) rehearse(ctx context.Context, items []*item) (refusal, _ error) {
	records := make([]*kgo.Record, len(items))
	for i, it := range items {
		records[i] = it.Kafka
	}
	refused, err := r.session.Rehearse(ctx, records)
	for _, record := range records {
		if refusalOf(refused, record) != nil {
			return refusalOf(refused, record), err
		}
	}
	return nil, err
}
