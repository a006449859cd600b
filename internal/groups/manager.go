package groups

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"penstock/internal/control"
	"penstock/internal/kafka"
)

const (
	feature = "groups"
	// maxKept bounds the groups that are created or bound, which every proxy holds.
	maxKept = 4096
)

// kept is a group that was created or bound. Kafka has a group only while it has
// members or offsets.
type kept struct {
	Bindings map[string]binding `json:"bindings,omitempty"`
}

func keptGroups() control.Collection[kept] {
	return control.Collection[kept]{Prefix: "group/kept/", Format: 1}
}

// Deps is what a Manager works with. Logger and Metrics may be nil.
type Deps struct {
	Cluster *kafka.Client
	Control *control.Log
	Logger  *zap.Logger
	Metrics prometheus.Registerer
}

// Manager keeps the groups that were created or bound. It is a proxy.Interceptor.
type Manager struct {
	Alarm *Alarm

	deps     Deps
	interval time.Duration
	anyKept  atomic.Bool
}

// New does no I/O.
func New(deps Deps) *Manager {
	deps.Logger = cmp.Or(deps.Logger, zap.NewNop())
	m := &Manager{Alarm: newAlarm(deps.Logger, deps.Metrics), deps: deps, interval: keepInterval}
	deps.Control.OnChange(func(change control.Change) {
		if change.Touches(keptGroups().Prefix) {
			m.anyKept.Store(len(keptGroups().Names(change.State)) > 0)
			deps.Control.SetRuntimePolicies(feature, m.anyKept.Load())
		}
	})
	return m
}

// List gives the state of each group that is kept, or that Kafka has and that reads topics.
func (m *Manager) List(ctx context.Context) (map[string]string, error) {
	states := map[string]string{}
	for _, group := range keptGroups().Names(m.deps.Control.State()) {
		states[group] = "Empty"
	}
	for _, shard := range m.deps.Cluster.Kafka().RequestSharded(ctx, kmsg.NewPtrListGroupsRequest()) {
		reply, _ := shard.Resp.(*kmsg.ListGroupsResponse)
		if shard.Err == nil {
			shard.Err = kerr.ErrorForCode(reply.ErrorCode)
		}
		if shard.Err != nil {
			return nil, fmt.Errorf("list the groups of broker %d: %w", shard.Meta.NodeID, shard.Err)
		}
		for _, group := range reply.Groups {
			if slices.Contains([]string{"", ConsumerProtocolType, Streams, Share}, group.ProtocolType) {
				states[group.Group] = group.GroupState
			}
		}
	}
	return states, nil
}

// Group is what Kafka and the bindings say of one group.
type Group struct {
	Roster
	// Offsets has a binding's offset wherever Kafka has none.
	Offsets Offsets
	// Lags has those that only the broker can work out, which are a share group's.
	Lags  Offsets
	Bound []string
	Kept  bool
}

// Topics lists all that the group reads, has read or is bound to.
func (g Group) Topics() []string {
	topics := slices.Concat(g.Offsets.Topics(), g.Bound)
	for _, member := range g.Members {
		topics = slices.AppendSeq(append(topics, member.Topics...), maps.Keys(member.Assigned))
	}
	slices.Sort(topics)
	return slices.Compact(topics)
}

// Look describes a group, which need not exist.
func (m *Manager) Look(ctx context.Context, group string) (found Group, err error) {
	// A new cluster has yet to choose the group's coordinator.
	err = kafka.WhileSettling(ctx, func() (err error) {
		found.Roster, err = Describe(ctx, m.deps.Cluster, group)
		if err == nil && found.Protocol == Share {
			found.Offsets, found.Lags, err = shareOffsets(ctx, m.deps.Cluster.Kafka(), group)
		}
		return err
	})
	if err == nil && found.Protocol != Share {
		found.Offsets, err = m.Offsets(ctx, group)
	}
	if err != nil {
		return found, err
	}
	stored, err := keptGroups().Get(m.deps.Control.State(), group)
	if found.Kept = stored != nil; found.Kept {
		found.Bound = slices.Sorted(maps.Keys(stored.Bindings))
	}
	return found, err
}

// Create has a group listed until it is deleted.
func (m *Manager) Create(ctx context.Context, group string) error {
	return m.edit(ctx, group, func(*kept) error { return nil })
}

func (m *Manager) edit(ctx context.Context, group string, change func(*kept) error) error {
	return m.deps.Control.Edit(ctx, func(_ control.ProxyID, state *control.State) (control.Command, error) {
		stored, err := keptGroups().Get(state, group)
		if err != nil {
			return control.Command{}, err
		}
		if stored == nil && len(keptGroups().Names(state)) >= maxKept {
			return control.Command{}, Refuse(Conflict, "%d groups have been created or bound, which is the most; delete one", maxKept)
		}
		if stored = cmp.Or(stored, &kept{}); stored.Bindings == nil {
			stored.Bindings = map[string]binding{}
		}
		err = change(stored)
		return keptGroups().Set(state, group, stored), err
	})
}

// Delete removes a group that has no members, with its offsets and bindings.
func (m *Manager) Delete(ctx context.Context, group string) error {
	// Kafka goes first, since it alone can refuse, and last, since a binding may
	// have restored the offsets meanwhile.
	err := m.deleteInKafka(ctx, group)
	if stored, _ := keptGroups().Get(m.deps.Control.State(), group); err != nil || stored == nil {
		return err
	}
	err = m.deps.Control.Edit(ctx, func(_ control.ProxyID, state *control.State) (control.Command, error) {
		return keptGroups().Set(state, group, nil), nil
	})
	if err != nil {
		return err
	}
	return m.deleteInKafka(ctx, group)
}

func (m *Manager) deleteInKafka(ctx context.Context, group string) error {
	reply, err := m.deps.Cluster.Admin().DeleteGroup(ctx, group)
	switch err = cmp.Or(err, reply.Err); {
	case errors.Is(err, kerr.NonEmptyGroup):
		return Refuse(Conflict, "the group %q has members; stop them first", group)
	case err != nil && !errors.Is(err, kerr.GroupIDNotFound):
		return fmt.Errorf("delete the group: %w", err)
	}
	return nil
}
