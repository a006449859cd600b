// Package pull serves the consumers over HTTP of exclusive and failover groups. Such a
// consumer is a member in the control log and not at the broker, so any proxy can serve
// its next call. A Service is safe for any goroutine.
package pull

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/groups"
	"penstock/internal/groups/bindings"
	"penstock/internal/groups/subscriptions"
	"penstock/internal/kafka"
	"penstock/internal/wake"
	"penstock/policy/subscription/internal/httpbatch"
	"penstock/policy/subscription/internal/members"
	"penstock/policy/subscription/internal/overrides"
)

// Service serves this proxy's calls.
type Service struct {
	Cluster   *kafka.Client
	Bindings  *bindings.Store
	Members   *members.Store
	Overrides *overrides.Store
	// Poll is how often a consumer that gets no records looks at its group again.
	Poll time.Duration
	// Draining is closed when the proxy begins to stop.
	Draining <-chan struct{}
}

// Pull gives a consumer over HTTP its batch from an exclusive or failover group:
// what it has not acknowledged of the last, or else the next. One that is a
// standby, or paused, gets none.
func (s *Service) Pull(ctx context.Context, group string, rule *subscriptions.Rule, pull groups.Pull) ([]groups.Message, error) {
	switch {
	case rule == nil:
		return nil, groups.Refuse(groups.Conflict, "the group %q has no type; give it one to consume over HTTP", group)
	case pull.DeadLetters:
		return nil, groups.Refuse(groups.Conflict, "the group %q keeps order, so it has no dead letters", group)
	case len(pull.Topics) == 0:
		return nil, groups.Refuse(groups.Conflict, `the group %q has no topic; bind one, or name some in "topics"`, group)
	}
	p := &puller{service: s, group: group, rule: rule, call: pull, deadline: time.Now().Add(pull.Timeout), sources: map[string]kafka.Topic{}}
	for {
		member, err := s.join(ctx, group, rule, pull.Consumer, nil)
		var messages []groups.Message
		switch {
		case err == nil && member.active && member.batch.Open():
			messages, err = p.repeat(ctx, member.batch)
		case err == nil && member.active:
			messages, err = p.gather(ctx, member.batch)
		}
		if err != nil || len(messages) > 0 || !p.wait(ctx, s.Poll) {
			return messages, err
		}
	}
}

// puller serves one call of Pull.
type puller struct {
	service  *Service
	call     groups.Pull
	group    string
	rule     *subscriptions.Rule
	deadline time.Time
	// sources has the topics that records were taken from.
	sources map[string]kafka.Topic
}

// wait pauses, and reports false instead if the time is up or the proxy is stopping.
func (p *puller) wait(ctx context.Context, pause time.Duration) bool {
	select {
	case <-p.service.Draining:
		return false
	default:
		left := time.Until(p.deadline)
		return left > 0 && wake.Pause(ctx, min(pause, left))
	}
}

// repeat reads again what is still open. A record that compaction, retention or a filter
// has taken meanwhile counts as acknowledged, and one whose topic is gone is dropped.
func (p *puller) repeat(ctx context.Context, last httpbatch.Batch) ([]groups.Message, error) {
	var records []*kgo.Record
	var gone []string
	for _, part := range last.Parts {
		log, err := groups.DescribeLog(ctx, p.service.Cluster, part.Topic)
		if groups.IsMissing(err) {
			gone = append(gone, part.Topic)
			continue
		} else if err != nil {
			return nil, err
		}
		for open := part.Open; len(open) > 0 && part.In(log.Topic) && slices.Max(open) >= log.Starts[part.Partition]; {
			found, err := log.Next(ctx, p.service.Cluster, part.Partition, open[0])
			if err != nil {
				return nil, err
			} else if len(found) == 0 {
				return nil, fmt.Errorf("offset %d in partition %d of %s cannot be read just now", open[0], part.Partition, part.Topic)
			}
			read := found[len(found)-1].Offset
			if records, err = p.appendShown(ctx, records, slices.DeleteFunc(found, func(r *kgo.Record) bool { return !slices.Contains(open, r.Offset) })); err != nil {
				return nil, err
			}
			open = slices.DeleteFunc(slices.Clone(open), func(offset int64) bool { return offset <= read })
		}
	}
	member, err := p.service.join(ctx, p.group, p.rule, p.call.Consumer, func(now *httpbatch.Batch) {
		if now.ID == last.ID {
			now.ForgetTopics(gone)
			records = now.Repeat(records)
		}
	})
	if err != nil || !member.active || member.batch.ID != last.ID {
		return nil, err
	}
	return member.batch.Messages(records), nil
}

func (p *puller) appendShown(ctx context.Context, records, stored []*kgo.Record) ([]*kgo.Record, error) {
	if len(stored) == 0 {
		return records, nil
	}
	err := p.call.Show(ctx, stored, func(_, shown *kgo.Record) bool {
		if shown != nil {
			records = append(records, shown)
		}
		return true
	})
	return records, err
}

// gather makes the next batch, unless the consumer's membership or the group's position changes meanwhile.
func (p *puller) gather(ctx context.Context, last httpbatch.Batch) ([]groups.Message, error) {
	position, err := p.position(ctx, last)
	if err != nil {
		return nil, err
	}
	found := &draft{count: p.call.Count, position: position, hidden: groups.Offsets{}}
	for refreshed := time.Now(); ; {
		if err = p.read(ctx, found); err != nil {
			return nil, err
		}
		if found.full || !p.wait(ctx, overrides.PollInterval) {
			break
		}
		if time.Since(refreshed) > min(p.rule.AckTimeout/4, time.Second) {
			refreshed = time.Now()
			if member, err := p.service.join(ctx, p.group, p.rule, p.call.Consumer, nil); err != nil || !member.active || member.batch.ID != last.ID {
				return nil, err
			}
		}
	}
	if len(found.records)+len(found.hidden) == 0 {
		return nil, nil
	}
	next := httpbatch.New(found.records, found.hidden, p.sources)
	member, err := p.service.join(ctx, p.group, p.rule, p.call.Consumer, func(now *httpbatch.Batch) {
		if now.ID == last.ID {
			*now = next
		}
	})
	if err != nil || member.batch.ID != next.ID {
		return nil, err
	}
	if len(found.hidden) > 0 { // no acknowledgement may come to commit what was passed
		if _, err := p.position(ctx, next); err != nil && len(found.records) == 0 {
			return nil, err
		}
	}
	return next.Messages(found.records), nil
}

// position gives the group's offsets. It first makes good the commit of the last
// batch, which may have failed or been overtaken by that of an earlier ack.
func (p *puller) position(ctx context.Context, last httpbatch.Batch) (groups.Offsets, error) {
	position, err := p.service.Bindings.Offsets(ctx, p.group)
	if err != nil {
		return nil, err
	}
	owed := groups.Offsets{}
	for _, part := range last.Parts {
		if position[part.Topic][part.Partition] >= part.Progress() || !slices.Contains(p.call.Topics, part.Topic) {
			continue
		}
		topic, err := p.service.Cluster.Describe(ctx, part.Topic)
		if err != nil && !errors.Is(err, kerr.UnknownTopicOrPartition) {
			return nil, err
		} else if part.In(topic) {
			owed.Set(part.Topic, part.Partition, part.Progress())
			position.Set(part.Topic, part.Partition, part.Progress())
		}
	}
	if len(owed) > 0 {
		err = p.service.commitBatch(ctx, p.group, last.ID, owed)
	}
	return position, err
}

// read adds what there is to a draft. Partitions come in a random order, so that a busy one starves no other.
func (p *puller) read(ctx context.Context, into *draft) error {
	for _, t := range rand.Perm(len(p.call.Topics)) {
		log, err := groups.DescribeLog(ctx, p.service.Cluster, p.call.Topics[t])
		// One topic that is gone does not stop the others.
		if err != nil && (!groups.IsMissing(err) || len(p.call.Topics) == 1) {
			return err
		}
		p.sources[log.Name] = log.Topic
		for _, i := range rand.Perm(len(log.Ends)) {
			for partition, more := int32(i), true; more; {
				found, err := log.Next(ctx, p.service.Cluster, partition, into.position[log.Name][partition])
				if more = len(found) > 0; more && err == nil {
					err = p.call.Show(ctx, found, into.add)
				}
				if err != nil || into.full {
					return err
				}
			}
		}
	}
	return nil
}
