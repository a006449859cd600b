package queue

import (
	"slices"

	contract "penstock/feature"
	"penstock/internal/kafka"
	"penstock/policy/subscription"
	"penstock/proxy"

	"penstock/internal/groups"
)

// Feature is the groups of the types shared and key_shared.
func Feature() contract.Feature {
	return contract.Feature{Name: "queues", NewSettings: func() contract.Settings { return new(settings) }, New: newInstance}
}

func newInstance(host *contract.Host) contract.Instance {
	subscriptions := contract.Find[*subscription.Manager](host.Shared)
	subscriptions.Follow(func(rules subscription.Config) { host.Copies.Register("queues", Copies(rules, host.Cluster)) })
	m := New(Deps{
		Cluster: host.Cluster, Control: host.Control, Jobs: host.Jobs, Groups: contract.Find[*groups.Manager](host.Shared), Subscriptions: subscriptions, Fetches: host.Fetches,
		Logger: host.Logger.Named("queue"), Metrics: host.Metrics,
	})
	return contract.Instance{
		Interceptors: []proxy.Interceptor{m}, Run: m.Run, Ready: m.Ready, Drain: m.Drain, Shared: []any{m},
		Reads: func(topic string) bool {
			return slices.ContainsFunc(subscriptions.Named(), func(group string) bool {
				rule := subscriptions.Rule(group)
				return rule != nil && rule.Source == topic
			})
		},
	}
}

// settings has no key of its own: queues are among the subscriptions.
type settings struct{ rules subscription.Config }

func (s *settings) Validate(config *contract.Config) error {
	s.rules = contract.Find[*subscription.Settings](config.Settings).Rules
	return nil
}

func (s *settings) Policy() contract.Policy {
	policy := contract.Policy{Needs: s.needs}
	for i, rule := range s.rules {
		for _, topic := range rule.Writes() {
			policy.Outputs = append(policy.Outputs, contract.Output{
				Topic: topic, From: []string{rule.Source}, Owner: "the queue " + string(rule.Group), Setting: []any{"subscriptions", i, "queue_topic"},
			})
		}
	}
	return policy
}

func (s *settings) needs(own *kafka.Client) contract.Needs {
	needs := contract.Needs{ACLs: Needs(s.rules, own), Copies: Copies(s.rules, own), Jobs: s.rules.HasQueues()}
	for _, rule := range s.rules {
		needs.AddTopics(map[string]string{"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}, rule.Writes()...)
	}
	return needs
}
