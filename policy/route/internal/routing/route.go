package routing

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"penstock/internal/expr"
	"penstock/internal/ruleset"
	"penstock/internal/setting"
	"penstock/policy/route/internal/aws"
)

// Route is a compiled Config.
type Route struct {
	Config
	// Rulesets is good while its catalog is open.
	Rulesets ruleset.Provider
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
	// Destination describes where the rule sends records.
	Destination string
	// Kafka is nil for any other kind of destination.
	Kafka *Kafka

	all, any, none []*expr.Expr
	// reads has the paths of the conditions.
	reads   expr.Reads
	program *ruleset.Program
	aws     aws.Builder
}

func (c *Config) compile(env *Env) (*Route, error) {
	r := &Route{Config: *c, Rulesets: env.Rulesets, Leases: env.Leases.Leases}
	for i := range c.Rules {
		config := &c.Rules[i]
		config.Name = cmp.Or(config.Name, fmt.Sprint("rule-", i+1))
		rule, err := config.compile(env)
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

func (c *RuleConfig) compile(env *Env) (_ *Rule, err error) {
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
		if r.program, err = env.Rulesets.Catalog().Program(c.Ruleset, ruleset.Options{ResultHeader: c.ResultHeader, SkipTombstones: true}); err != nil {
			return nil, err
		}
	} else if c.ResultHeader {
		return nil, setting.Invalid("result_header", "there is no result without a ruleset; name one")
	}
	switch to, inAWS := c.To, c.To.AWS.Count(); {
	case to.Kafka != nil && inAWS == 0 && !to.Discard:
		r.Kafka, err = to.Kafka.compile(env)
		r.Destination, err = "kafka "+cmp.Or(to.Kafka.Topic.Value, to.Kafka.Topic.Expr), setting.Under(err, "kafka")
	case to.Kafka == nil && inAWS == 1 && !to.Discard:
		r.Destination, r.aws, err = to.AWS.Compile()
	case to.Kafka == nil && inAWS == 0 && to.Discard:
		r.Destination = discard
	default:
		err = errors.New("give one destination: kafka, sqs, sns, kinesis, eventbridge, or discard: true")
	}
	return r, setting.Under(err, "to")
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
