package routing

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/expr"
	"penstock/internal/format"
	"penstock/internal/ruleset"
	"penstock/policy/route/internal/aws"
)

// ErrNoRule is wrapped by the reason for a record that no rule takes.
var ErrNoRule = errors.New("the record matches no rule")

// Decision is where one record goes. With no Kafka, AWS or Unmatched it goes nowhere.
type Decision struct {
	// Rule is nil if none matched.
	Rule  *Rule
	Kafka *kgo.Record
	AWS   []*aws.Message
	// Unmatched, if set, is why the record goes to the errors topic, and leaves its stream to go on.
	Unmatched error
}

// choose gives the first rule that takes a record, or an error that wraps ErrNoRule. Any other is a failure.
func (r *Route) choose(record *kgo.Record, body []byte, fields *expr.Record) (*Rule, error) {
	readValue := false
	for _, rule := range r.Compiled {
		matches := rule.matches(fields)
		if err := fields.Overrun(); err != nil {
			return rule, fmt.Errorf("a condition %w", err)
		}
		if err := rule.reads.Check(fields, "a condition"); err != nil {
			return rule, err
		}
		if readValue = readValue || len(rule.reads) > 0; !matches {
			continue
		}
		// Broken JSON has no fields, so it would pass a test for the absence of one, or fall through to a last rule.
		if readValue && r.Default == toErrors && beginsAsJSON(body) && fields.Err() != nil {
			break
		}
		return rule, nil
	}
	switch {
	case readValue && record.Value == nil:
		return nil, fmt.Errorf("%w: it is a tombstone, in which every path is null", ErrNoRule)
	case readValue && fields.Err() != nil:
		return nil, fmt.Errorf("%w: %w", ErrNoRule, fields.Err())
	}
	return nil, ErrNoRule
}

// beginsAsJSON tells an object, or an array of them, from XML and text such as "[INFO] started".
func beginsAsJSON(value []byte) bool {
	const byteOrderMark = "\uFEFF"
	return bytes.HasPrefix(bytes.TrimLeft(value, byteOrderMark+"[ \t\r\n"), []byte("{"))
}

// A Decider applies a route to one record after another. It is large, and belongs to one goroutine.
// An error that wraps format.ErrUnavailable is no fault of the record.
type Decider struct {
	route           *Route
	registry        *format.Registry
	runner, scratch ruleset.Runner
	// result is that of the last ruleset that was run.
	result ruleset.Result
}

// Prepare comes before the first record, and again whenever rules should see a later time.
func (x *Decider) Prepare(route *Route, registry *format.Registry) {
	x.route, x.registry, x.result = route, registry, ruleset.Result{}
	x.runner.Prepare(route.Rulesets.Catalog(), format.Decoder{Format: route.Format, Registry: registry})
}

// Decide finds a record's rule, runs its ruleset and addresses the output. sourceID is the id of the record's topic.
func (x *Decider) Decide(ctx context.Context, record *kgo.Record, sourceID string) (d Decision, _ error) {
	r := x.route
	x.runner.Begin(record)
	fields, body, err := x.runner.Fields(ctx)
	if err != nil {
		return d, err
	}
	switch d.Rule, err = r.choose(record, body, fields); {
	case err == nil:
	case !errors.Is(err, ErrNoRule):
		return d, err
	case r.Default == toErrors:
		return Decision{Unmatched: err}, nil
	case r.Default == discard:
		return d, nil
	default:
		return d, fmt.Errorf("%w, and the route's default is rollback", err)
	}
	if d.Rule.program != nil {
		if err := x.runner.FetchSchema(ctx, d.Rule.program); err != nil {
			return d, err
		}
		if x.result = x.runner.RunInTime(ctx, d.Rule.program); x.result.Code == ruleset.Failure {
			return d, errors.New("the record " + x.result.Explain())
		}
		if fields, body, err = x.runner.Fields(ctx); err != nil {
			return d, err
		}
	}
	if d.Rule.Kafka != nil {
		d.Kafka, err = d.Rule.Kafka.address(x.runner.Record(), fields)
	} else if d.Rule.aws != nil {
		id := fmt.Sprintf("%s:%s:%d:%d", r.Name, sourceID, record.Partition, record.Offset)
		d.AWS, err = d.Rule.aws(aws.Input{Record: new(*x.runner.Record()), Body: body, Fields: fields, ID: id})
	}
	if err == nil && fields.Overrun() != nil {
		err = fmt.Errorf("an expression of the ruleset or the destination %w", fields.Overrun())
	}
	if err != nil {
		return Decision{Rule: d.Rule}, err
	}
	return d, nil
}

// CheckWrite says why the inspection of an output's topic would refuse it, or returns nil.
func (x *Decider) CheckWrite(ctx context.Context, output *kgo.Record) error {
	return x.route.Rulesets.CheckWrite(ctx, &x.scratch, output, x.registry)
}
