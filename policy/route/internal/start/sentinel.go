package start

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/internal/wake"
	"penstock/policy/route/internal/routing"
)

// Kafka forgets a transactional id that has gone unused for a week.
const sentinelInterval = 6 * time.Hour

// sentinelID is a transactional id under which nothing is written. That the brokers know it
// shows that the route has run, even when the control log and the jobs topic have both been deleted.
func (s *Store) sentinelID(route *routing.Route) string {
	return s.cluster.TransactionalID("route:" + route.StoredName())
}

// KeepSentinel uses the id until ctx ends. The route's start point must have been stored.
func (s *Store) KeepSentinel(ctx context.Context, route *routing.Route) {
	for {
		pause := sentinelInterval
		if _, err := s.cluster.NewProducer(ctx, s.sentinelID(route)); err != nil {
			pause = time.Minute // the job reports such a failure, for its own id
		}
		if !wake.Pause(ctx, pause) {
			return
		}
	}
}

// hasSentinel spares a route without an errors topic, and so every new one, the wait for a transaction coordinator.
func (s *Store) hasSentinel(ctx context.Context, route *routing.Route) (bool, error) {
	if _, err := s.cluster.Describe(ctx, route.ErrorsTopic()); errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.TopicAuthorizationFailed) {
		return false, nil
	}
	id := s.sentinelID(route)
	described, err := s.cluster.Admin().DescribeTransactions(ctx, id)
	found, listed := described[id]
	if err = errors.Join(err, found.Err); ctx.Err() != nil || kerr.IsRetriable(err) {
		return false, fmt.Errorf("ask whether the route has run before: %w", errors.Join(err, ctx.Err()))
	}
	return listed && err == nil, nil // Kafka before 3.0 cannot say
}
