package routing

import (
	"cmp"
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/format"
	"penstock/internal/ruleset"
)

// Evaluator shows what the route would make of records, as far as that can be told with no broker.
func (r *Route) Evaluator(registry *format.Registry) ruleset.Evaluator {
	x := new(Decider)
	return func(ctx context.Context, record *kgo.Record) (ruleset.Evaluation, error) {
		record.Topic = r.Source
		x.Prepare(r, registry)
		decision, err := x.Decide(ctx, record, "trial")
		if err == nil && decision.Kafka != nil {
			err = x.CheckWrite(ctx, decision.Kafka)
		}
		e := x.result.Evaluation(record)
		if decision.Rule != nil {
			e.Rule = decision.Rule.Name
		}
		switch {
		case errors.Is(err, format.ErrUnavailable):
			return e, err
		case errors.Is(err, ErrNoRule):
			e.Verdict, e.Reason = "rollback", err.Error()
		case err != nil:
			e.Verdict, e.Reason = "fail", err.Error()
		case decision.Unmatched != nil:
			e.Verdict, e.Reason = "errors", decision.Unmatched.Error()
		case decision.Kafka == nil && decision.AWS == nil:
			e.Verdict = "discard"
		default:
			e.Verdict, e.Record, e.Destinations = "route", cmp.Or(decision.Kafka, new(*x.runner.Record())), decision.showDestinations()
		}
		return e, nil
	}
}

func (d Decision) showDestinations() (shown []map[string]any) {
	for _, message := range d.AWS {
		shown = append(shown, message.Show())
	}
	if d.Kafka == nil {
		return shown
	}
	to := map[string]any{"service": "kafka", "topic": d.Kafka.Topic, "partitioning": d.Rule.Kafka.Partitioning}
	if d.Rule.Kafka.Partitioning == Explicit {
		to["partition"] = d.Kafka.Partition
	}
	return append(shown, to)
}
