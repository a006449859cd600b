package queue

import (
	"context"
	"errors"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
	"go.uber.org/zap"

	"penstock/policy/queue/internal/stored"
	"penstock/proxy"
)

// recall has the next dispatcher of a former queue, should its rule come back, take back all that is in
// the lanes. With no rule nobody records a nack or tells a member where to begin, so a commit there proves nothing.
func (m *Manager) recall(ctx context.Context, group string, began *origin) error {
	if _, done := m.recalled.Load(group); done {
		return nil
	}
	l := newLink(m, group, topicsOf(m.deps.Cluster, began.Source, began.QueueTopic))
	if _, err := m.deps.Cluster.Describe(ctx, l.Log); errors.Is(err, kerr.UnknownTopicOrPartition) {
		return nil
	}
	request := stored.Request{Verb: stored.Skip, Positions: map[int32]int64{}, Commits: map[int32]int64{}}
	for lane := range began.Lanes {
		request.Positions[lane], request.Commits[lane] = math.MaxInt64, -1
	}
	_, err := l.send(ctx, request)
	if err == nil && m.find(group) == nil {
		m.recalled.Store(group, true)
	}
	return err
}

// formerCommit holds a commit of a group that has just lost its queue until that has been recalled.
// A failure does not stop it, since the group may be reading the source by now.
func (h *handler) formerCommit(group string, outcome *error) proxy.Verdict {
	if outcome != nil && *outcome != nil {
		h.conn.Logger().Warn("cannot note that a queue has lost its rule; if that comes back, this commit counts as an acknowledgement",
			zap.String("group", group), zap.Error(*outcome))
	}
	began := pending(h.m.deps.Control.State(), group)
	if _, done := h.m.recalled.Load(group); done || began == nil || outcome != nil {
		return proxy.Forward
	}
	return h.park(func() error {
		ctx, cancel := context.WithTimeout(context.Background(), sendTimeout)
		defer cancel()
		return h.m.recall(ctx, group, began)
	})
}
