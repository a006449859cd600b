package table

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/expr"
	"penstock/internal/setting"
	"penstock/policy/route/internal/aws"
	"penstock/policy/rules"
)

// ErrNoRule is wrapped by the reason for a record that no rule takes.
var ErrNoRule = errors.New("the record matches no rule")

// Route is a compiled Config.
type Route struct {
	Config
	Book     *rules.Book
	Compiled []*Rule
	// Leases reports whether a topic's writer takes a lease.
	Leases func(topic string) bool
}

// SendsToAWS reports whether any rule does.
func (r *Route) SendsToAWS() bool {
	return slices.ContainsFunc(r.Compiled, func(rule *Rule) bool { return rule.aws != nil })
}

// Rule is a compiled RuleConfig.
type Rule struct {
	Name string
	// Destination words where the rule sends records.
	Destination string
	// Kafka is nil for any other kind of destination.
	Kafka *Kafka

	all, any, none []*expr.Expr
	// reads has the paths of the conditions.
	reads  expr.Reads
	shaper *rules.Shaper
	aws    aws.Builder
}

func (c *Config) compile(around *Surroundings) (*Route, error) {
	r := &Route{Config: *c, Book: around.Book, Leases: around.Leases.Leases}
	for i := range c.Rules {
		config := &c.Rules[i]
		config.Name = cmp.Or(config.Name, fmt.Sprint("rule-", i+1))
		rule, err := config.compile(around)
		switch {
		case err != nil:
		case slices.ContainsFunc(r.Compiled, func(other *Rule) bool { return other.Name == rule.Name }):
			err = setting.Invalid("name", "%q names an earlier rule too", rule.Name)
		case i > 0 && r.Compiled[i-1].takesAll():
			err = fmt.Errorf("is never reached, because the rule %s has no condition and takes every record; put that one last", r.Compiled[i-1].Name)
		}
		if err != nil {
			return nil, setting.Under(err, "rules", i)
		}
		r.Compiled = append(r.Compiled, rule)
	}
	return r, nil
}

func (c *RuleConfig) compile(around *Surroundings) (_ *Rule, err error) {
	r := &Rule{Name: c.Name}
	var errs [3]error
	r.all, errs[0] = compileConditions("all", c.All)
	r.any, errs[1] = compileConditions("any", c.Any)
	r.none, errs[2] = compileConditions("none", c.None)
	if err := cmp.Or(checkName(c.Name), cmp.Or(errs[:]...)); err != nil {
		return nil, err
	}
	r.reads = expr.ReadsOf(slices.Concat(r.all, r.any, r.none)...)
	if c.Ruleset != nil {
		if r.shaper, err = around.Book.Shaper(*c.Ruleset, c.ResultHeader); err != nil {
			return nil, setting.Under(err, "ruleset")
		}
	} else if c.ResultHeader {
		return nil, setting.Invalid("result_header", "there is no result without a ruleset; name one")
	}
	switch to, inAWS := c.To, c.To.AWS.Count(); {
	case to.Kafka != nil && inAWS == 0 && !to.Discard:
		r.Kafka, err = to.Kafka.compile(around)
		r.Destination, err = "kafka "+cmp.Or(to.Kafka.Topic.Value, to.Kafka.Topic.Expr), setting.Under(err, "kafka")
	case to.Kafka == nil && inAWS == 1 && !to.Discard:
		r.aws, err = to.AWS.Compile()
		r.Destination = nameService(to.AWS)
	case to.Kafka == nil && inAWS == 0 && to.Discard:
		r.Destination = discard
	default:
		err = errors.New("give one destination: kafka, sqs, sns, kinesis, eventbridge, or discard: true")
	}
	return r, setting.Under(err, "to")
}

func nameService(to aws.Destinations) string {
	switch {
	case to.SQS != nil:
		return "sqs"
	case to.SNS != nil:
		return "sns"
	case to.Kinesis != nil:
		return "kinesis"
	}
	return "eventbridge"
}

func compileConditions(key string, sources []string) (list []*expr.Expr, _ error) {
	if sources != nil && len(sources) == 0 {
		return nil, setting.Invalid(key, "is empty; give a condition, or remove the key")
	}
	for i, source := range sources {
		condition, err := expr.Compile(source)
		if err != nil {
			if len(sources) > 1 {
				err = fmt.Errorf("%w (inside [ ], put a condition that has a comma in quotes)", err)
			}
			return nil, setting.Under(err, key, i)
		}
		list = append(list, condition)
	}
	return list, nil
}

func (r *Rule) takesAll() bool { return len(r.all)+len(r.any)+len(r.none) == 0 }

func (r *Rule) matches(fields *expr.Record) bool {
	holds := func(condition *expr.Expr) bool { return condition.Match(fields) }
	for _, condition := range r.all {
		if !holds(condition) {
			return false
		}
	}
	return (r.any == nil || slices.ContainsFunc(r.any, holds)) && !slices.ContainsFunc(r.none, holds)
}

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

// Decide finds a record's rule, shapes it and addresses it. sourceID is the id of
// the record's topic. shown, if set, gets the result of the rule's ruleset.
func (r *Route) Decide(ctx context.Context, w *rules.Worker, record *kgo.Record, sourceID string, shown *rules.Evaluation) (d Decision, _ error) {
	fields, err := w.Begin(ctx, record)
	if err != nil {
		return d, err
	}
	_, body := w.Output(ctx)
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
	if d.Rule.shaper != nil {
		if fields, err = w.Shape(ctx, d.Rule.shaper, shown); err != nil {
			return d, err
		}
	}
	shaped, body := w.Output(ctx)
	if d.Rule.Kafka != nil {
		d.Kafka, err = d.Rule.Kafka.address(shaped, fields)
	} else if d.Rule.aws != nil {
		own, id := *shaped, fmt.Sprintf("%s:%s:%d:%d", r.Name, sourceID, record.Partition, record.Offset)
		d.AWS, err = d.Rule.aws(aws.Input{Record: &own, Body: body, Fields: fields, ID: id})
	}
	if err == nil && fields.Overrun() != nil {
		err = fmt.Errorf("an expression of the ruleset or the destination %w", fields.Overrun())
	}
	if err != nil {
		return Decision{Rule: d.Rule}, err
	}
	return d, nil
}

// Topics lists the names and globs of the topics that the route's rules may write to.
func (c *Config) Topics() (topics []setting.Pattern) {
	for _, rule := range c.Rules {
		if rule.To.Kafka != nil {
			topics = append(topics, rule.To.Kafka.topics()...)
		}
	}
	return topics
}
