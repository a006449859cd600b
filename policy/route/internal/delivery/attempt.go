package delivery

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"penstock/policy/route/internal/aws"
)

// outcome is what came of an attempt.
type outcome int

const (
	delivered outcome = iota
	// itemsFailed means that some items now have a failure.
	itemsFailed
	// batchRefused means that Kafka refused a batch, and did not say for which record.
	batchRefused
)

// attempt sends to AWS first: that may take longer than a transaction can stay open.
func (r *run) attempt(ctx context.Context, plans []streamPlan) (outcome, error) {
	sent, failed := r.sendToAWS(ctx, plans)
	if failed || ctx.Err() != nil {
		return itemsFailed, ctx.Err()
	}
	records, copies := make([]*kgo.Record, 0, len(plans)), []*kgo.Record(nil)
	for it := range outgoing(plans) {
		if it.Kafka != nil {
			records = append(records, it.Kafka)
		}
	}
	progress, unmatched := r.progress.clone(), error(nil)
	for i := range plans {
		p := &plans[i]
		if p.count(&progress.Counts); p.rollback != nil {
			copies = r.appendErrorRecords(copies, p.Stream, p.Records, p.rollback)
		}
		for it := range outgoing(plans[i : i+1]) {
			if it.Unmatched != nil {
				unmatched = it.explain()
				copies = r.appendErrorRecords(copies, p.Stream, []*kgo.Record{it.source}, unmatched)
			}
		}
		progress.Position = p.After
	}
	if unmatched != nil {
		progress.LastError = r.lastError(unmatched)
		r.warnings.Do(func() {
			r.job.Logger.Warn("a route sends a record that no rule takes to its errors topic", zap.Error(unmatched))
		})
	}
	if !sent && len(records)+len(copies) == 0 {
		r.progress = progress
		return delivered, nil
	}
	refused, err := r.commit(ctx, progress, records, copies)
	if err != nil || len(refused) > 0 {
		return r.attributeRefusals(ctx, plans, refused, err)
	}
	for i := 0; i < len(records) && len(r.retries) > 0; i++ {
		delete(r.retries, kafkaSink(records[i].Topic))
	}
	return delivered, nil
}

func (r *run) sendToAWS(ctx context.Context, plans []streamPlan) (sent, failed bool) {
	var messages []*aws.Message
	for it := range outgoing(plans) {
		messages = append(messages, it.AWS...)
	}
	unsent := slices.DeleteFunc(slices.Clone(messages), func(m *aws.Message) bool { return m.Sent })
	if len(unsent) == 0 {
		return len(messages) > 0, false
	}
	began := time.Now()
	r.job.AWS.Send(ctx, unsent)
	took := max(time.Since(began), time.Millisecond)
	down := map[string]error{}
	for _, message := range unsent {
		if message.Down {
			down[message.Sink()] = message.Err
		}
	}
	for it := range outgoing(plans) {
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
		r.awsPerStep = int(min(max(stepTime*time.Duration(len(unsent))/took, minAWSPerStep), maxAWSPerStep))
	}
	return true, failed
}
