package pull

import (
	"context"
	"crypto/rand"
	"errors"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/internal/groups"
	"penstock/internal/groups/subscriptions"
	"penstock/policy/subscription/internal/httpbatch"
	"penstock/policy/subscription/internal/members"
	"penstock/policy/subscription/internal/membership"
)

const idPrefix = "http:"

// memberState is what a consumer may do and holds, at one moment.
type memberState struct {
	// active is true if it may be given records.
	active bool
	batch  httpbatch.Batch
}

// join adds a consumer to its group, or keeps it there. If the consumer is active, edit may change its batch.
func (s *Service) join(ctx context.Context, group string, rule *subscriptions.Rule, consumer string, edit func(*httpbatch.Batch)) (member memberState, _ error) {
	var refusal error
	err := s.Members.Update(ctx, group, func(found members.Observed) membership.Group {
		next, at := found.Group.JoinHTTP(found.View, membership.Member{
			ID: idPrefix + consumer, Client: consumer, Heartbeat: rand.Text()[:12], SessionMillis: int32(min(rule.AckTimeout.Milliseconds(), math.MaxInt32)),
		})
		switch member, refusal = (memberState{}), nil; {
		case at < 0:
			refusal = groups.Refuse(groups.Conflict, "the group %q has no room for another member", group)
		case at > 0 && rule.Type == subscriptions.Exclusive:
			refusal = groups.Refuse(groups.Conflict, "the group %q is exclusive, and already has member %q with client id %q", group, next[0].ID, next[0].Client)
		}
		if refusal != nil {
			return found.Group
		}
		member.active = at == 0 && !s.Overrides.Withholds(group) && len(s.Overrides.Holders(group, found.Described)) == 0
		if member.batch = httpbatch.Decode(next[at].Batch); member.active && edit != nil {
			edit(&member.batch)
			next[at].Batch, next[at].Heartbeat = member.batch.Encode(), rand.Text()[:12]
		}
		return next
	})
	if err != nil {
		return memberState{}, err
	}
	return member, refusal
}

// Acknowledge takes a consumer's ack or nack on records of an ordered group, and returns
// the ids that name no delivery any more. A nack changes nothing, since whatever
// is not acknowledged comes again.
func (s *Service) Acknowledge(ctx context.Context, group string, ack groups.AckType, ids []string) (expired []string, _ error) {
	if ack == groups.Reject {
		return nil, groups.Refuse(groups.Conflict, "the group %q keeps order, so it has no dead letters; acknowledge the record, or skip it", group)
	}
	var held httpbatch.Batch
	err := s.Members.Update(ctx, group, func(found members.Observed) membership.Group {
		next := found.Group.Reconcile(found.View, "")
		if expired = ids; len(next) == 0 || !next[0].OverHTTP() {
			return next
		}
		held = httpbatch.Decode(next[0].Batch)
		if expired = held.Match(ids, ack == groups.Ack); len(expired) < len(ids) {
			next[0].Batch, next[0].Heartbeat = held.Encode(), rand.Text()[:12]
		}
		return next
	})
	if err != nil || ack != groups.Ack || len(expired) == len(ids) {
		return expired, err
	}
	progress := groups.Offsets{}
	for _, part := range held.Parts {
		topic, err := s.Cluster.Describe(ctx, part.Topic)
		if err != nil && !errors.Is(err, kerr.UnknownTopicOrPartition) {
			return nil, err
		} else if part.In(topic) {
			progress.Set(part.Topic, part.Partition, part.Progress())
		}
	}
	return expired, s.commitBatch(ctx, group, held.ID, progress)
}

// commitBatch gives up once the batch has been replaced. Its commit would undo a
// reset, or the work of the next member.
func (s *Service) commitBatch(ctx context.Context, group, id string, progress groups.Offsets) error {
	return s.Overrides.Commit(ctx, group, progress, func() bool {
		known, _, _ := s.Members.Read(group)
		return len(known) > 0 && httpbatch.Decode(known[0].Batch).ID == id
	})
}

// Leave removes a consumer, and reports whether it was a member.
func (s *Service) Leave(ctx context.Context, group, consumer string) (wasMember bool, _ error) {
	err := s.Members.Update(ctx, group, func(found members.Observed) membership.Group {
		next := slices.DeleteFunc(slices.Clone(found.Group), func(member membership.Member) bool {
			return member.OverHTTP() && member.ID == idPrefix+consumer
		})
		wasMember = len(next) < len(found.Group)
		return next
	})
	return wasMember, err
}
