package service

import (
	"context"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"penstock/internal/config"
	"penstock/internal/control"
	"penstock/internal/kafka"
	"penstock/internal/wake"
	"penstock/policy/lease"
	"penstock/sow"
)

const (
	// Owned topics are looked at soon after a start, and then less and less often.
	firstTopicCheck, lastTopicCheck = time.Second, time.Minute
	topicCheckTimeout               = 30 * time.Second
)

// watchTopics keeps the list of under-replicated owned topics, and logs each as it joins the list.
func (s *Service) watchTopics(ctx context.Context) error {
	for pause := firstTopicCheck; wake.Pause(ctx, pause); pause = min(2*pause, lastTopicCheck) {
		attempt, cancel := context.WithTimeout(ctx, topicCheckTimeout)
		weak, err := s.cluster.WeakTopics(attempt, s.cluster.OwnedTopics())
		if cancel(); err != nil {
			s.logs.main.Debug("could not check the owned topics' replicas", zap.Error(err))
			continue
		}
		before := s.weakTopics()
		s.weak.Store(&weak)
		for _, topic := range weak {
			if !slices.Contains(before, topic) {
				s.logs.main.Warn("an owned topic could lose records with one broker", zap.Stringer("problem", topic))
			}
		}
	}
	return nil
}

func (s *Service) weakTopics() []kafka.WeakTopic {
	if weak := s.weak.Load(); weak != nil && *weak != nil {
		return *weak
	}
	return []kafka.WeakTopic{}
}

// isSource reports whether a table, a queue or a route names the topic as its source.
func (s *Service) isSource(topic string) bool {
	for _, route := range s.config.Load().Routes {
		if route.Source == topic {
			return true
		}
	}
	subscriptions := s.features.subscriptions
	return slices.ContainsFunc(s.features.tables.List(), func(table sow.Status) bool { return table.Source == topic }) ||
		slices.ContainsFunc(subscriptions.Named(), func(group string) bool {
			rule := subscriptions.Rule(group)
			return rule != nil && rule.Source == topic
		})
}

func hasJobs(settings *config.Config) bool {
	return len(settings.Routes) > 0 || settings.Subscriptions.HasQueues() ||
		slices.ContainsFunc(settings.Tables, func(table sow.Rule) bool { return table.Source != "" })
}

// Topics lists the topics that a config has the proxy own, with the settings that a cluster might refuse.
func Topics(settings *config.Config, own *kafka.Client) []kafka.TopicSpec {
	if settings.Fingerprint() == "" {
		return nil
	}
	log := control.TopicSpec(own)
	specs := []kafka.TopicSpec{log}
	compacted, expiring := map[string]string{"cleanup.policy": "compact"}, map[string]string{"cleanup.policy": "delete"}
	copies := func(require map[string]string, names ...string) {
		for _, name := range names {
			specs = append(specs, kafka.TopicSpec{Name: name, Require: require, Prefer: kafka.CopySettings()})
		}
	}
	if hasJobs(settings) {
		copies(compacted, own.Name("jobs"))
	}
	for _, table := range settings.Tables {
		if written := table.Writes(); written != nil {
			copies(compacted, written[0])
			copies(expiring, written[1:]...)
		}
	}
	for _, rule := range settings.Subscriptions {
		copies(log.Require, rule.Writes()...)
	}
	for i := range settings.Routes {
		copies(expiring, settings.Routes[i].ErrorsTopic())
	}
	for _, name := range slices.Sorted(maps.Keys(settings.Leases.ClaimTargets())) {
		specs = append(specs, lease.ClaimTopicSpec(name))
	}
	return specs
}
