package route

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/internal/wake"
	"penstock/policy/route/internal/table"
)

// Kafka forgets a transactional id that has gone unused for a week.
const traceInterval = 6 * time.Hour

// traceID is a transactional id under which nothing is written. That the brokers know it
// shows that the route has run, even when the control log and the jobs topic have both been deleted.
func (m *Manager) traceID(route *table.Route) string {
	return m.deps.Cluster.TransactionalID(feature + ":" + storedName(route))
}

// keepTrace uses the id until ctx ends. The route's origin must have been stored.
func (m *Manager) keepTrace(ctx context.Context, route *table.Route) {
	for {
		pause := traceInterval
		if _, err := m.deps.Cluster.NewProducer(ctx, m.traceID(route)); err != nil {
			pause = time.Minute // the job reports such trouble, for its own id
		}
		if !wake.Pause(ctx, pause) {
			return
		}
	}
}

// hasTrace spares a route without an errors topic, and so every new one, the wait for a transaction coordinator.
func (m *Manager) hasTrace(ctx context.Context, route *table.Route) (bool, error) {
	if _, err := m.deps.Cluster.Describe(ctx, route.ErrorsTopic()); errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.TopicAuthorizationFailed) {
		return false, nil
	}
	id := m.traceID(route)
	described, err := m.deps.Cluster.Admin().DescribeTransactions(ctx, id)
	found, listed := described[id]
	if err = errors.Join(err, found.Err); ctx.Err() != nil || kerr.IsRetriable(err) {
		return false, fmt.Errorf("ask whether the route has run before: %w", errors.Join(err, ctx.Err()))
	}
	return listed && err == nil, nil // Kafka before 3.0 cannot say
}
