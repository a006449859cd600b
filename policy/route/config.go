package route

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/feature"
	"penstock/internal/control"
	"penstock/internal/format"
	"penstock/internal/gate/copies"
	"penstock/internal/kafka"
	"penstock/internal/leased"
	"penstock/internal/ruleset"
	"penstock/internal/setting"
	"penstock/policy/route/internal/routing"
)

// settings is the feature's part of the config file. The feature that evaluates rules finds it as a ruleset.Router.
type settings struct {
	Routes []routing.Config `yaml:"routes" reload:"live"`

	// compiled is good while catalog is open.
	compiled []*routing.Route
	catalog  *ruleset.Catalog
}

var _ ruleset.Router = (*settings)(nil)

func (s *settings) Validate(config *feature.Config) (err error) {
	env := routing.Env{
		Rulesets: feature.Find[ruleset.Provider](config.Settings), Leases: feature.Find[leased.Rules](config.Settings), HasRegistry: config.SchemaRegistry != nil,
	}
	if s.catalog = env.Rulesets.Catalog(); len(s.Routes) == 0 {
		return nil
	}
	env.Rulesets.IncludeInPolicy()
	for _, other := range config.Settings {
		for _, output := range other.Policy().Outputs {
			for _, from := range output.From {
				env.Derivations = append(env.Derivations, routing.Derivation{From: setting.Pattern(from), To: output.Topic})
			}
		}
	}
	if s.compiled, err = routing.Compile(s.Routes, env); err != nil {
		return setting.Under(err, "routes")
	}
	for _, route := range s.compiled {
		for _, rule := range route.Rules {
			if to := rule.To.Kafka; to != nil && (to.Partitioning == routing.ByKey || to.Partitioning == routing.RoundRobin) && to.Topic.Value != "" && route.Leases(to.Topic.Value) {
				config.Warn("the route %s writes to %s, which is leased, and each partition of %s is a producer of its own; unless there is only one, use partitioning: exclusive",
					route.Name, to.Topic.Value, route.Source)
			}
		}
	}
	return nil
}

func (s *settings) Policy() feature.Policy {
	policy := feature.Policy{Value: feature.NilIfEmpty(s.Routes), Rank: 5, Summary: fmt.Sprint("routes: ", len(s.Routes)), Needs: s.needs}
	for _, route := range s.compiled {
		policy.Governs = append(policy.Governs, control.Scope{Kind: control.OwnedTopic, Pattern: setting.Pattern(route.ErrorsTopic())})
		for _, topic := range route.Topics() {
			policy.Governs = append(policy.Governs, control.Scope{Kind: control.EditedTopic, Pattern: topic})
		}
	}
	return policy
}

func (s *settings) needs(*kafka.Client) feature.Needs {
	needs := feature.Needs{Jobs: len(s.compiled) > 0}
	for _, route := range s.compiled {
		needs.ACLs = slices.Concat(needs.ACLs, kafka.SourceACLs(route.Source),
			kafka.TopicACLs(route.ErrorsTopic(), kmsg.ACLOperationCreate, kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationWrite))
		for _, topic := range route.Topics() {
			create := kafka.TopicACLs(string(topic), kmsg.ACLOperationCreate)
			if topic.IsGlob() {
				create = kafka.Optional("the brokers create no topic whose name a route has calculated", create)
			}
			needs.ACLs = slices.Concat(needs.ACLs, create, kafka.TopicACLs(string(topic), kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationWrite))
		}
		needs.Topics = append(needs.Topics, kafka.ErrorsTopicSpec(route.ErrorsTopic()))
		needs.Copies = append(needs.Copies, copies.Of(route.Writes(), route.Source)...)
	}
	return needs
}

func (s *settings) find(name string) (*routing.Route, error) {
	var names []string
	for _, route := range s.compiled {
		if names = append(names, route.Name); route.Name == name {
			return route, nil
		}
	}
	if near := setting.Nearest(name[:min(len(name), 128)], names); near != "" {
		return nil, fmt.Errorf("there is no route %.100q; did you mean %q?", name, near)
	}
	return nil, fmt.Errorf("there is no route %.100q", name)
}

func (s *settings) RouteTopics(name string) []string {
	route, err := s.find(name)
	if err != nil {
		return nil
	}
	topics := []string{route.Source}
	for _, written := range route.Topics() {
		topics = append(topics, string(written))
	}
	return topics
}

func (s *settings) RouteEvaluator(name string, registry *format.Registry) (ruleset.Evaluator, error) {
	route, err := s.find(name)
	if err != nil {
		return nil, err
	}
	return route.Evaluator(registry), nil
}
