package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"go.uber.org/zap"

	"penstock/internal/control"
	"penstock/internal/groups"
	"penstock/internal/kafka"
	"penstock/internal/wake"
	"penstock/policy/queue/internal/stored"
)

// This file keeps a queue's place as its group's offsets in the source, so that
// the group can go on from there once it is no queue any more.

// placeMetadata tells those offsets from the ones that consumers and tools commit.
const placeMetadata = "penstock queue"

func (m *Manager) followOrigins(change control.Change) {
	if change.Touches(origins().Prefix) {
		m.anyPlace.Store(slices.ContainsFunc(origins().Names(change.State), func(group string) bool { return pending(change.State, group) != nil }))
	}
}

// pending gives the origin of a queue that has not handed over its place, or nil.
func pending(state *control.State, group string) *origin {
	if began, _ := origins().Get(state, group); began != nil && !began.HandedOver {
		return began
	}
	return nil
}

func (m *Manager) sourceCommits(ctx context.Context, group, source string) (map[int32]stored.Commit, error) {
	commits := map[int32]stored.Commit{}
	err := kafka.WhileSettling(ctx, func() error {
		found, err := m.deps.Cluster.Admin().FetchOffsets(ctx, group)
		for partition, committed := range found[source] {
			if committed.At >= 0 {
				commits[partition] = stored.Commit{Offset: committed.At, Own: committed.Metadata == placeMetadata}
			}
		}
		return cmp.Or(err, found.Error()) // a topic whose id could not be resolved may be the source
	})
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, fmt.Errorf("read the group's offsets: %w", err)
	}
	return commits, nil
}

// groupPlace gives the offsets from which the group is to read the source, and those of them that Kafka lacks.
func (m *Manager) groupPlace(ctx context.Context, group, source string, state stored.State) (all, lacking map[int32]int64, _ error) {
	topic, err := m.deps.Cluster.Describe(ctx, source)
	if errors.Is(err, kerr.UnknownTopicOrPartition) || err == nil && topic.HexID() != state.Topics[source] {
		return nil, nil, nil // the place was in a topic that is gone
	} else if err != nil {
		return nil, nil, err
	}
	commits, err := m.sourceCommits(ctx, group, source)
	if err != nil {
		return nil, nil, err
	}
	all, lacking = map[int32]int64{}, map[int32]int64{}
	for i, offset := range state.Unfinished() {
		partition := int32(i)
		commit, found := commits[partition]
		if found && state.Overtakes(partition, commit) {
			offset = commit.Offset
		}
		if all[partition] = offset; !found || offset != commit.Offset {
			lacking[partition] = offset
		}
	}
	return all, lacking, nil
}

func (l *link) commitPlace(ctx context.Context, state stored.State, as groups.Committer) error {
	_, lacking, err := l.m.groupPlace(ctx, l.group, l.Source, state)
	if len(lacking) == 0 {
		return err
	}
	as.Metadata = placeMetadata
	if err = groups.Commit(ctx, l.m.deps.Cluster, l.group, as, groups.Offsets{l.Source: lacking}); err == nil && state.PastSeen() {
		_, err = l.send(ctx, stored.Request{Verb: stored.Sync, Positions: lacking})
	}
	return err
}

// lastState gives the state of a queue whose rule is gone.
func (m *Manager) lastState(ctx context.Context, began *origin) (stored.State, error) {
	progress, err := m.deps.Jobs.Progress(ctx, jobName(topicsOf(m.deps.Cluster, began.Source, began.QueueTopic)))
	if err != nil {
		return stored.State{}, err
	}
	state, err := stateIn(progress, began)
	if state.Format == 0 {
		state = began.state()
	}
	return state, err
}

// placeKeeping is what keepPlaces remembers of a group from one round to the next.
type placeKeeping struct {
	committed []int64
	// ruleGone puts off a hand-over by one round, in which a deletion of the group can end.
	ruleGone, warned bool
}

func (m *Manager) keepPlaces(ctx context.Context) {
	kept := map[string]*placeKeeping{}
	for wake.Pause(ctx, watchInterval) {
		state := m.deps.Control.State()
		for group := range kept {
			if pending(state, group) == nil {
				delete(kept, group)
				m.recalled.Delete(group)
			}
		}
		for _, group := range origins().Names(state) {
			began := pending(state, group)
			if began == nil {
				continue
			}
			kept[group] = cmp.Or(kept[group], &placeKeeping{})
			err := m.keepPlace(ctx, group, began, kept[group])
			// A broker takes no offsets from outside while the group has members.
			failed := err != nil && !groups.Outdated(err) && ctx.Err() == nil
			if failed && !kept[group].warned {
				m.deps.Logger.Warn("cannot commit a queue's place as its group's offsets in the source", zap.String("group", group), zap.Error(err))
			}
			kept[group].warned = failed
		}
	}
}

func (m *Manager) keepPlace(ctx context.Context, group string, began *origin, kept *placeKeeping) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	q, wasGone := m.find(group), kept.ruleGone
	if kept.ruleGone = q == nil; q == nil {
		if kept.committed = nil; !wasGone {
			return nil
		}
		return m.handOver(ctx, group, began)
	}
	as := q.committer.Load()
	if as == nil && q.local.Load() == nil {
		return nil
	}
	state, err := q.state(ctx)
	place := state.Unfinished()
	if err != nil || state.SourceRead || slices.Equal(place, kept.committed) && !state.PastSeen() {
		return err
	}
	if as == nil && slices.ContainsFunc(slices.Collect(maps.Values(state.Lanes)), func(l stored.Lane) bool { return l.Owner != "" }) {
		return nil // the members' proxies see to it
	}
	switch err = q.commitPlace(ctx, state, *cmp.Or(as, &groups.Committer{})); {
	case err == nil:
		kept.committed = place
	case groups.Outdated(err):
		q.committer.CompareAndSwap(as, nil)
	}
	return err
}

// handOver commits the last place of a queue whose rule is gone.
func (m *Manager) handOver(ctx context.Context, group string, began *origin) error {
	l := newLink(m, group, topicsOf(m.deps.Cluster, began.Source, began.QueueTopic))
	running := func() bool { return m.find(group) != nil || m.deps.Jobs.StatusOf(jobName(l.Topics)).Owner != "" }
	if running() {
		m.recalled.Delete(group)
		return nil // some proxy still has the rule
	}
	state, err := m.lastState(ctx, began)
	if err != nil {
		return err
	}
	if err = cmp.Or(l.commitPlace(ctx, state, groups.Committer{}), m.recall(ctx, group, began)); err != nil {
		return err
	}
	return m.deps.Control.Edit(ctx, func(_ control.ProxyID, state *control.State) (control.Command, error) {
		now := pending(state, group)
		if now == nil || now.ID != began.ID || running() {
			return control.Command{}, nil
		}
		now.HandedOver = true
		return origins().Set(state, group, now), nil
	})
}
