// Package position commits a queue's position as its group's offsets in the source, so that
// the group can go on from there once it is no queue any more. A Service is safe for any goroutine.
package position

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"go.uber.org/zap"

	"penstock/internal/control"
	"penstock/internal/groups"
	"penstock/internal/job"
	"penstock/internal/kafka"
	"penstock/internal/wake"
	"penstock/policy/queue/internal/client"
	"penstock/policy/queue/internal/commits"
	"penstock/policy/queue/internal/lifecycle"
	"penstock/policy/queue/internal/stored"
)

const (
	interval = 2 * time.Second
	timeout  = 30 * time.Second
)

// Service is one proxy's.
type Service struct {
	Cluster   *kafka.Client
	Control   *control.Log
	Jobs      *job.Runner
	Logger    *zap.Logger
	Lifecycle *lifecycle.Service
	Clients   *client.Factory
	// Find gives the client of a queue that has a rule, or nil.
	Find func(group string) *client.Client

	// Recalled has the groups of the former queues for which this proxy has called Recall.
	Recalled sync.Map
}

// Offsets gives the offsets from which the group is to read the source, and those of them that Kafka lacks.
func (s *Service) Offsets(ctx context.Context, group, source string, state stored.State) (all, lacking map[int32]int64, _ error) {
	topic, err := s.Cluster.Describe(ctx, source)
	if errors.Is(err, kerr.UnknownTopicOrPartition) || err == nil && topic.HexID() != state.Topics[source] {
		return nil, nil, nil // the position was in a topic that is gone
	} else if err != nil {
		return nil, nil, err
	}
	committed, err := commits.InSource(ctx, s.Cluster, group, source)
	if err != nil {
		return nil, nil, err
	}
	all, lacking = map[int32]int64{}, map[int32]int64{}
	for i, offset := range state.Unfinished() {
		partition := int32(i)
		commit, found := committed[partition]
		if found && state.Overtakes(partition, commit) {
			offset = commit.Offset
		}
		if all[partition] = offset; !found || offset != commit.Offset {
			lacking[partition] = offset
		}
	}
	return all, lacking, nil
}

func (s *Service) commit(ctx context.Context, queue *client.Client, state stored.State, as groups.Committer) error {
	_, lacking, err := s.Offsets(ctx, queue.Group, queue.Source, state)
	if len(lacking) == 0 {
		return err
	}
	as.Metadata = commits.OwnMetadata
	if err = groups.Commit(ctx, s.Cluster, queue.Group, as, groups.Offsets{queue.Source: lacking}); err == nil && state.PastSeen() {
		_, err = queue.Send(ctx, stored.Request{Verb: stored.Sync, Positions: lacking})
	}
	return err
}

// progress is what Run remembers of a group from one round to the next.
type progress struct {
	committed []int64
	// ruleGone puts off a hand-over by one round, in which a deletion of the group can end.
	ruleGone, warned bool
}

// Run commits the positions of all queues, present and former, until ctx ends.
func (s *Service) Run(ctx context.Context) {
	last := map[string]*progress{}
	for wake.Pause(ctx, interval) {
		state := s.Control.State()
		for group := range last {
			if lifecycle.Pending(state, group) == nil {
				delete(last, group)
				s.Recalled.Delete(group)
			}
		}
		for _, group := range lifecycle.Creations().Names(state) {
			began := lifecycle.Pending(state, group)
			if began == nil {
				continue
			}
			last[group] = cmp.Or(last[group], &progress{})
			err := s.update(ctx, group, began, last[group])
			// A broker takes no offsets from outside while the group has members.
			failed := err != nil && !groups.IsStaleMember(err) && ctx.Err() == nil
			if failed && !last[group].warned {
				s.Logger.Warn("cannot commit a queue's place as its group's offsets in the source", zap.String("group", group), zap.Error(err))
			}
			last[group].warned = failed
		}
	}
}

func (s *Service) update(ctx context.Context, group string, began *lifecycle.Creation, last *progress) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	queue, wasGone := s.Find(group), last.ruleGone
	if last.ruleGone = queue == nil; queue == nil {
		if last.committed = nil; !wasGone {
			return nil
		}
		return s.handOver(ctx, group, began)
	}
	as := queue.Committer.Load()
	if as == nil && queue.Local.Load() == nil {
		return nil
	}
	state, err := queue.State(ctx)
	position := state.Unfinished()
	if err != nil || state.SourceRead || slices.Equal(position, last.committed) && !state.PastSeen() {
		return err
	}
	if as == nil && slices.ContainsFunc(slices.Collect(maps.Values(state.Lanes)), func(lane stored.Lane) bool { return lane.Owner != "" }) {
		return nil // the members' proxies see to it
	}
	switch err = s.commit(ctx, queue, state, *cmp.Or(as, &groups.Committer{})); {
	case err == nil:
		last.committed = position
	case groups.IsStaleMember(err):
		queue.Committer.CompareAndSwap(as, nil)
	}
	return err
}

// handOver commits the last position of a queue whose rule is gone.
func (s *Service) handOver(ctx context.Context, group string, began *lifecycle.Creation) error {
	queue := s.Clients.New(group, began.Source, began.QueueTopic)
	running := func() bool { return s.Find(group) != nil || s.Jobs.StatusOf(queue.Job()).Owner != "" }
	if running() {
		s.Recalled.Delete(group)
		return nil // some proxy still has the rule
	}
	state, err := s.Lifecycle.LastState(ctx, began)
	if err != nil {
		return err
	}
	if err = cmp.Or(s.commit(ctx, queue, state, groups.Committer{}), s.Recall(ctx, group, began)); err != nil {
		return err
	}
	return s.Control.Edit(ctx, func(_ control.ProxyID, state *control.State) (control.Command, error) {
		now := lifecycle.Pending(state, group)
		if now == nil || now.ID != began.ID || running() {
			return control.Command{}, nil
		}
		now.HandedOver = true
		return lifecycle.Creations().Set(state, group, now), nil
	})
}

// Recall has the next dispatcher of a former queue, should its rule come back, take back all that is in
// the lanes. With no rule nobody records a nack or tells a member where to begin, so a commit there proves nothing.
func (s *Service) Recall(ctx context.Context, group string, began *lifecycle.Creation) error {
	if _, done := s.Recalled.Load(group); done {
		return nil
	}
	queue := s.Clients.New(group, began.Source, began.QueueTopic)
	if _, err := s.Cluster.Describe(ctx, queue.Log); errors.Is(err, kerr.UnknownTopicOrPartition) {
		return nil
	}
	request := stored.Request{Verb: stored.Skip, Positions: map[int32]int64{}, Commits: map[int32]int64{}}
	for lane := range began.Lanes {
		request.Positions[lane], request.Commits[lane] = math.MaxInt64, -1
	}
	_, err := queue.Send(ctx, request)
	if err == nil && s.Find(group) == nil {
		s.Recalled.Store(group, true)
	}
	return err
}
