package service

import (
	"context"
	"slices"
	"time"

	"go.uber.org/zap"

	"penstock/internal/backoff"
	"penstock/internal/kafka"
)

const topicCheckTimeout = 30 * time.Second

// topicChecks has owned topics looked at soon after a start, and then less and less often.
func topicChecks() backoff.Policy { return backoff.Policy{First: time.Second, Max: time.Minute} }

// watchTopics keeps the list of under-replicated owned topics, and logs each as it joins the list.
func (s *Service) watchTopics(ctx context.Context) error {
	for checks := 0; topicChecks().Wait(ctx, checks); checks++ {
		attempt, cancel := context.WithTimeout(ctx, topicCheckTimeout)
		found, err := s.cluster.UnderReplicatedTopics(attempt, s.cluster.OwnedTopics())
		if cancel(); err != nil {
			s.logs.main.Debug("could not check the owned topics' replicas", zap.Error(err))
			continue
		}
		before := s.underReplicatedTopics()
		s.underReplicated.Store(&found)
		for _, topic := range found {
			if !slices.Contains(before, topic) {
				s.logs.main.Warn("an owned topic could lose records with one broker", zap.Stringer("problem", topic))
			}
		}
	}
	return nil
}

func (s *Service) underReplicatedTopics() []kafka.UnderReplicatedTopic {
	if found := s.underReplicated.Load(); found != nil && *found != nil {
		return *found
	}
	return []kafka.UnderReplicatedTopic{}
}
