package subscription

import (
	"context"
	"crypto/rand"
	"errors"
	"math"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/internal/groups"
	"penstock/policy/subscription/internal/batch"
	"penstock/policy/subscription/internal/membership"
)

// A consumer over HTTP has a seat in its group's entry in the control log, and
// none at the broker. So any proxy can serve its next call.

const seatPrefix = "http:"

// seat is a consumer's standing at one moment.
type seat struct {
	// active is true if it may be given records.
	active bool
	batch  batch.Batch
}

// sit takes or keeps a seat. If the consumer is active, edit may change its batch.
func (m *Manager) sit(ctx context.Context, group string, rule *Rule, consumer string, edit func(*batch.Batch)) (s seat, _ error) {
	var refusal error
	err := m.register.update(ctx, group, func(found survey) membership.Group {
		next, at := found.group.Seat(found.View, membership.Member{
			ID: seatPrefix + consumer, Client: consumer, Beat: rand.Text()[:12], SessionMillis: int32(min(rule.AckTimeout.Milliseconds(), math.MaxInt32)),
		})
		switch s, refusal = (seat{}), nil; {
		case at < 0:
			refusal = groups.Refuse(groups.Conflict, "the group %q has no room for another member", group)
		case at > 0 && rule.Type == Exclusive:
			refusal = groups.Refuse(groups.Conflict, "the group %q is exclusive, and already has member %q with client id %q", group, next[0].ID, next[0].Client)
		}
		if refusal != nil {
			return found.group
		}
		s.active = at == 0 && !m.withholds(group) && len(m.holders(group, found.roster)) == 0
		if s.batch = batch.Decode(next[at].Batch); s.active && edit != nil {
			edit(&s.batch)
			next[at].Batch, next[at].Beat = s.batch.Encode(), rand.Text()[:12]
		}
		return next
	})
	if err != nil {
		return seat{}, err
	}
	return s, refusal
}

// Settle takes a consumer's verdict on records of an ordered group, and returns
// the ids that name no delivery any more. A nack changes nothing, since whatever
// is not acknowledged comes again.
func (m *Manager) Settle(ctx context.Context, group string, verdict groups.Verdict, ids []string) (expired []string, _ error) {
	if verdict == groups.Reject {
		return nil, groups.Refuse(groups.Conflict, "the group %q keeps order, so it has no dead letters; acknowledge the record, or skip it", group)
	}
	var held batch.Batch
	err := m.register.update(ctx, group, func(found survey) membership.Group {
		next := found.group.Reconcile(found.View, "")
		if expired = ids; len(next) == 0 || !next[0].OverHTTP() {
			return next
		}
		held = batch.Decode(next[0].Batch)
		if expired = held.Claim(ids, verdict == groups.Ack); len(expired) < len(ids) {
			next[0].Batch, next[0].Beat = held.Encode(), rand.Text()[:12]
		}
		return next
	})
	if err != nil || verdict != groups.Ack || len(expired) == len(ids) {
		return expired, err
	}
	progress := groups.Offsets{}
	for _, part := range held.Parts {
		topic, err := m.cluster.Describe(ctx, part.Topic)
		if err != nil && !errors.Is(err, kerr.UnknownTopicOrPartition) {
			return nil, err
		} else if part.In(topic) {
			progress.Set(part.Topic, part.Partition, part.Progress())
		}
	}
	return expired, m.commitBatch(ctx, group, held.ID, progress)
}

// commitBatch gives up once the batch has been replaced. Its commit would undo a
// reset, or the work of the next member.
func (m *Manager) commitBatch(ctx context.Context, group, id string, progress groups.Offsets) error {
	return m.commit(ctx, group, progress, func() bool {
		known, _, _ := m.register.read(group)
		return len(known) > 0 && batch.Decode(known[0].Batch).ID == id
	})
}

// Leave gives up a consumer's seat, and reports whether it had one.
func (m *Manager) Leave(ctx context.Context, group, consumer string) (seated bool, _ error) {
	err := m.register.update(ctx, group, func(found survey) membership.Group {
		next := slices.DeleteFunc(slices.Clone(found.group), func(member membership.Member) bool {
			return member.OverHTTP() && member.ID == seatPrefix+consumer
		})
		seated = len(next) < len(found.group)
		return next
	})
	return seated, err
}

// unseatSilent ends the seats whose sessions have run out.
func (m *Manager) unseatSilent() {
	if _, acting := m.log.Self(); !acting {
		return
	}
	for key, entry := range m.log.State().Range(keyPrefix) {
		if !strings.Contains(entry.Value, `"beat":`) {
			continue // decoding every group each second would cost more than all the rest
		}
		group := strings.TrimPrefix(key, keyPrefix)
		if known, _ := membership.Decode(entry.Value); known.Lapsed(m.register.ages(group, known.Marks())) {
			m.unseat(group)
		}
	}
}

// unseat does not wait for the group's coordinator, and asks it one thing at a time.
func (m *Manager) unseat(group string) {
	if _, busy := m.unseating.LoadOrStore(group, true); busy {
		return
	}
	started := m.upkeep.start(func(ctx context.Context) {
		defer m.unseating.Delete(group)
		m.report.upkeep(group, m.reconcile(ctx, group, ""))
	})
	if !started {
		m.unseating.Delete(group)
	}
}

// Standing is a member of an ordered group, in order of seniority.
type Standing struct {
	ID, Client string
	OverHTTP   bool
}

// Seniority lists an ordered group's members, as far as they are recorded.
func (m *Manager) Seniority(group string) (members []Standing) {
	known, _, _ := m.register.read(group)
	for _, member := range known {
		members = append(members, Standing{member.ID, member.Client, member.OverHTTP()})
	}
	return members
}
