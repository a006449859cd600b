package route

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/format"
	"penstock/internal/setting"
	"penstock/policy/route/internal/table"
	"penstock/policy/rules"
)

// ErrUnknown is wrapped by the error for a name that no route has.
var ErrUnknown = errors.New("there is no route")

func (p Plan) find(name string) (*table.Route, error) {
	var names []string
	for _, route := range p.routes {
		if names = append(names, route.Name); route.Name == name {
			return route, nil
		}
	}
	if near := setting.Nearest(name[:min(len(name), 128)], names); near != "" {
		return nil, fmt.Errorf("%w %.100q; did you mean %q?", ErrUnknown, name, near)
	}
	return nil, fmt.Errorf("%w %.100q", ErrUnknown, name)
}

// Evaluator shows what a route would make of records, as far as that can be told
// with no broker. It belongs to one goroutine.
func (p Plan) Evaluator(name string, registry *format.Registry) (rules.Evaluator, error) {
	route, err := p.find(name)
	if err != nil {
		return nil, err
	}
	w := new(rules.Worker)
	return func(ctx context.Context, record *kgo.Record) (rules.Evaluation, error) {
		record.Topic = route.Source
		w.Prepare(route.Book, format.Decoder{Format: route.Format, Registry: registry})
		e := rules.Evaluation{Record: record, Hits: []string{}}
		decision, err := route.Decide(ctx, w, record, "trial", &e)
		if err == nil && decision.Kafka != nil {
			err = w.Refusal(ctx, decision.Kafka)
		}
		if decision.Rule != nil {
			e.Rule = decision.Rule.Name
		}
		switch {
		case errors.Is(err, format.ErrUnavailable):
			return e, err
		case errors.Is(err, table.ErrNoRule):
			e.Verdict, e.Reason = "rollback", err.Error()
		case err != nil:
			e.Verdict, e.Reason = "fail", err.Error()
		case decision.Unmatched != nil:
			e.Verdict, e.Reason = "errors", decision.Unmatched.Error()
		case decision.Kafka == nil && decision.AWS == nil:
			e.Verdict = "discard"
		default:
			shaped, _ := w.Output(ctx)
			e.Verdict, e.Record, e.Destinations = "route", cmp.Or(decision.Kafka, new(*shaped)), showDestinations(decision)
		}
		return e, nil
	}, nil
}

func showDestinations(d table.Decision) (shown []map[string]any) {
	for _, message := range d.AWS {
		shown = append(shown, message.Show())
	}
	if d.Kafka == nil {
		return shown
	}
	to := map[string]any{"service": "kafka", "topic": d.Kafka.Topic, "partitioning": d.Rule.Kafka.Partitioning}
	if d.Rule.Kafka.Partitioning == table.Explicit {
		to["partition"] = d.Kafka.Partition
	}
	return append(shown, to)
}

// Evaluate calls try with an evaluator of the route as it is in force.
func (m *Manager) Evaluate(name string, try func(rules.Evaluator) error) error {
	route, err := m.borrow(name)
	if err != nil {
		return err
	}
	defer func() { _ = route.Book.Close() }() // a job would log what a plug-in has to say
	evaluate, err := Plan{routes: []*table.Route{route}}.Evaluator(name, m.deps.Registry)
	if err != nil {
		return err
	}
	return try(evaluate)
}

// Topics lists what a caller must have rights on to see each route: its source
// first, and then the names and globs that it writes to.
func (m *Manager) Topics() map[string][]string {
	topics := map[string][]string{}
	for _, route := range m.plan.Load().routes {
		topics[route.Name] = []string{route.Source}
		for _, written := range route.Topics() {
			topics[route.Name] = append(topics[route.Name], string(written))
		}
	}
	return topics
}
