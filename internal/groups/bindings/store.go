// Package bindings owns the groups that were created or bound at run time. It keeps a
// copy of a bound group's offsets in the control log, and gives Kafka back those that it drops.
//
// A Store is safe for any goroutine, and a handler belongs to its connection's loop.
package bindings

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"penstock/internal/control"
	"penstock/internal/groups"
	"penstock/internal/kafka"
)

// maxEntries bounds the groups that are created or bound, which every proxy holds.
const maxEntries = 4096

// entry is a group that was created or bound. Kafka has a group only while it has
// members or offsets.
type entry struct {
	Bindings map[string]binding `json:"bindings,omitempty"`
}

func entries() control.Collection[entry] {
	return control.Collection[entry]{Prefix: "group/kept/", Format: 1}
}

// Store keeps the groups that were created or bound. It is a proxy.Interceptor.
type Store struct {
	cluster   *kafka.Client
	log       *control.Log
	logger    *zap.Logger
	warnings  *groups.WarningReporter
	anyStored atomic.Bool
}

// New does no I/O.
func New(cluster *kafka.Client, log *control.Log, logger *zap.Logger, warnings *groups.WarningReporter) *Store {
	s := &Store{cluster: cluster, log: log, logger: logger, warnings: warnings}
	log.OnChange(func(change control.Change) {
		if change.Touches(entries().Prefix) {
			s.anyStored.Store(change.State.HasPrefix(entries().Prefix))
			log.SetRuntimePolicies("bindings", s.anyStored.Load())
		}
	})
	return s
}

// List names the groups that are stored, and those that Kafka has and that read topics. A name may come twice.
func (s *Store) List(ctx context.Context) ([]string, error) {
	names := entries().Names(s.log.State())
	for _, shard := range s.cluster.Kafka().RequestSharded(ctx, kmsg.NewPtrListGroupsRequest()) {
		reply, _ := shard.Resp.(*kmsg.ListGroupsResponse)
		if shard.Err == nil {
			shard.Err = kerr.ErrorForCode(reply.ErrorCode)
		}
		if shard.Err != nil {
			return nil, fmt.Errorf("list the groups of broker %d: %w", shard.Meta.NodeID, shard.Err)
		}
		for _, group := range reply.Groups {
			if slices.Contains([]string{"", groups.ConsumerProtocolType, groups.Streams, groups.Share}, group.ProtocolType) {
				names = append(names, group.Group)
			}
		}
	}
	return names, nil
}

// Group is what Kafka and the bindings say of one group.
type Group struct {
	groups.Description
	// Offsets has a binding's offset wherever Kafka has none.
	Offsets groups.Offsets
	// Lags has those that only the broker can work out, which are a share group's.
	Lags   groups.Offsets
	Bound  []string
	Stored bool
}

// Consumed lists the topics that the group has offsets or partitions in.
func (g Group) Consumed() []string {
	topics := g.Offsets.Topics()
	for _, member := range g.Members {
		topics = slices.AppendSeq(topics, maps.Keys(member.Assigned))
	}
	slices.Sort(topics)
	return slices.Compact(topics)
}

// Topics adds those that it subscribes or is bound to.
func (g Group) Topics() []string {
	topics := append(g.Consumed(), g.Bound...)
	for _, member := range g.Members {
		topics = append(topics, member.Topics...)
	}
	slices.Sort(topics)
	return slices.Compact(topics)
}

// Describe looks up a group, which need not exist.
func (s *Store) Describe(ctx context.Context, group string) (found Group, err error) {
	// A new cluster has yet to choose the group's coordinator.
	err = kafka.WhileSettling(ctx, func() (err error) {
		found.Description, err = groups.Describe(ctx, s.cluster, group)
		if err == nil && found.Protocol == groups.Share {
			found.Offsets, found.Lags, err = groups.ShareOffsets(ctx, s.cluster.Kafka(), group)
		}
		return err
	})
	if err == nil && found.Protocol != groups.Share {
		found.Offsets, err = s.Offsets(ctx, group)
	}
	if err != nil {
		return found, err
	}
	stored, err := entries().Get(s.log.State(), group)
	if found.Stored = stored != nil; found.Stored {
		found.Bound = slices.Sorted(maps.Keys(stored.Bindings))
	}
	return found, err
}

// Create has a group listed until it is deleted.
func (s *Store) Create(ctx context.Context, group string) error {
	return s.edit(ctx, group, func(*entry) error { return nil })
}

func (s *Store) edit(ctx context.Context, group string, change func(*entry) error) error {
	return s.log.Edit(ctx, func(_ control.ProxyID, state *control.State) (control.Command, error) {
		stored, err := entries().Get(state, group)
		if err != nil {
			return control.Command{}, err
		}
		if stored == nil && len(entries().Names(state)) >= maxEntries {
			return control.Command{}, groups.Refuse(groups.Conflict, "%d groups have been created or bound, which is the most; delete one", maxEntries)
		}
		if stored = cmp.Or(stored, &entry{}); stored.Bindings == nil {
			stored.Bindings = map[string]binding{}
		}
		err = change(stored)
		return entries().Set(state, group, stored), err
	})
}

// Delete removes a group that has no members, with its offsets and bindings.
func (s *Store) Delete(ctx context.Context, group string) error {
	// Kafka goes first, since it alone can refuse, and last, since a binding may
	// have restored the offsets meanwhile.
	err := s.deleteInKafka(ctx, group)
	if stored, _ := entries().Get(s.log.State(), group); err != nil || stored == nil {
		return err
	}
	err = s.log.Edit(ctx, func(_ control.ProxyID, state *control.State) (control.Command, error) {
		return entries().Set(state, group, nil), nil
	})
	if err != nil {
		return err
	}
	return s.deleteInKafka(ctx, group)
}

func (s *Store) deleteInKafka(ctx context.Context, group string) error {
	reply, err := s.cluster.Admin().DeleteGroup(ctx, group)
	switch err = cmp.Or(err, reply.Err); {
	case errors.Is(err, kerr.NonEmptyGroup):
		return groups.Refuse(groups.Conflict, "the group %q has members; stop them first", group)
	case err != nil && !errors.Is(err, kerr.GroupIDNotFound):
		return fmt.Errorf("delete the group: %w", err)
	}
	return nil
}
