package subscription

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
	"penstock/internal/kafka"
	"penstock/internal/wake"
	"penstock/policy/subscription/internal/batch"
)

// Pull gives a consumer over HTTP its batch from an exclusive or failover group:
// what it has not acknowledged of the last, or else the next. One that is a
// standby, or paused, gets none.
func (m *Manager) Pull(ctx context.Context, group string, pull groups.Pull) ([]groups.Message, error) {
	rule := m.ordered(group)
	switch {
	case rule == nil:
		return nil, groups.Refuse(groups.Conflict, "the group %q has no type; give it one to consume over HTTP", group)
	case pull.DeadLetters:
		return nil, groups.Refuse(groups.Conflict, "the group %q keeps order, so it has no dead letters", group)
	case len(pull.Topics) == 0:
		return nil, groups.Refuse(groups.Conflict, `the group %q has no topic; bind one, or name some in "topics"`, group)
	}
	p := &puller{Manager: m, group: group, rule: rule, call: pull, deadline: time.Now().Add(pull.Timeout), sources: map[string]kafka.Topic{}}
	for {
		s, err := m.sit(ctx, group, rule, pull.Consumer, nil)
		var messages []groups.Message
		switch {
		case err == nil && s.active && s.batch.Open():
			messages, err = p.repeat(ctx, s.batch)
		case err == nil && s.active:
			messages, err = p.gather(ctx, s.batch)
		}
		if err != nil || len(messages) > 0 || !p.wait(ctx, m.timing.poll) {
			return messages, err
		}
	}
}

// puller serves one call of Pull.
type puller struct {
	*Manager
	call     groups.Pull
	group    string
	rule     *Rule
	deadline time.Time
	// sources has the topics that records were taken from.
	sources map[string]kafka.Topic
}

// wait pauses, and reports false instead if the time is up or the proxy is stopping.
func (p *puller) wait(ctx context.Context, pause time.Duration) bool {
	select {
	case <-p.draining:
		return false
	default:
		left := time.Until(p.deadline)
		return left > 0 && wake.Pause(ctx, min(pause, left))
	}
}

// repeat reads again what is still open. A record that compaction or retention
// has taken meanwhile counts as acknowledged, and one whose topic is gone is dropped.
func (p *puller) repeat(ctx context.Context, last batch.Batch) ([]groups.Message, error) {
	var records []*kgo.Record
	var gone []string
	for _, part := range last.Parts {
		log, err := groups.Survey(ctx, p.cluster, part.Topic)
		if groups.IsMissing(err) {
			gone = append(gone, part.Topic)
			continue
		} else if err != nil {
			return nil, err
		}
		for open := part.Open; len(open) > 0 && part.In(log.Topic) && slices.Max(open) >= log.Starts[part.Partition]; {
			found, err := log.Next(ctx, p.cluster, part.Partition, open[0])
			if err != nil {
				return nil, err
			} else if len(found) == 0 {
				return nil, fmt.Errorf("offset %d in partition %d of %s cannot be read just now", open[0], part.Partition, part.Topic)
			}
			read := found[len(found)-1].Offset
			records = append(records, slices.DeleteFunc(found, func(r *kgo.Record) bool { return !slices.Contains(open, r.Offset) })...)
			open = slices.DeleteFunc(slices.Clone(open), func(offset int64) bool { return offset <= read })
		}
	}
	s, err := p.sit(ctx, p.group, p.rule, p.call.Consumer, func(now *batch.Batch) {
		if now.ID == last.ID {
			now.Disown(gone)
			records = now.Repeat(records)
		}
	})
	if err != nil || !s.active || s.batch.ID != last.ID {
		return nil, err
	}
	return s.batch.Messages(records), nil
}

// gather makes the next batch, unless the seat or the group's place changes meanwhile.
func (p *puller) gather(ctx context.Context, last batch.Batch) ([]groups.Message, error) {
	place, err := p.place(ctx, last)
	if err != nil {
		return nil, err
	}
	var records []*kgo.Record
	for seated := time.Now(); ; {
		var full bool
		if records, full, err = p.read(ctx, place, records); err != nil {
			return nil, err
		}
		if full || !p.wait(ctx, lookInterval) {
			break
		}
		if time.Since(seated) > min(p.rule.AckTimeout/4, time.Second) {
			seated = time.Now()
			if s, err := p.sit(ctx, p.group, p.rule, p.call.Consumer, nil); err != nil || !s.active || s.batch.ID != last.ID {
				return nil, err
			}
		}
	}
	if len(records) == 0 {
		return nil, nil
	}
	next := batch.New(records, p.sources)
	s, err := p.sit(ctx, p.group, p.rule, p.call.Consumer, func(now *batch.Batch) {
		if now.ID == last.ID {
			*now = next
		}
	})
	if err != nil || s.batch.ID != next.ID {
		return nil, err
	}
	return next.Messages(records), nil
}

// place gives the group's offsets. It first makes good the commit of the last
// batch, which may have failed or been overtaken by that of an earlier ack.
func (p *puller) place(ctx context.Context, last batch.Batch) (groups.Offsets, error) {
	place, err := p.groups.Offsets(ctx, p.group)
	if err != nil {
		return nil, err
	}
	owed := groups.Offsets{}
	for _, part := range last.Parts {
		if place[part.Topic][part.Partition] >= part.Progress() || !slices.Contains(p.call.Topics, part.Topic) {
			continue
		}
		topic, err := p.cluster.Describe(ctx, part.Topic)
		if err != nil && !errors.Is(err, kerr.UnknownTopicOrPartition) {
			return nil, err
		} else if part.In(topic) {
			owed.Set(part.Topic, part.Partition, part.Progress())
			place.Set(part.Topic, part.Partition, part.Progress())
		}
	}
	if len(owed) > 0 {
		err = p.commitBatch(ctx, p.group, last.ID, owed)
	}
	return place, err
}

// read adds what there is to records, and moves place past it. Partitions come
// in a random order, so that a busy one starves no other.
func (p *puller) read(ctx context.Context, place groups.Offsets, records []*kgo.Record) (_ []*kgo.Record, full bool, _ error) {
	var bytes int
	for _, record := range records {
		bytes += groups.Size(record)
	}
	for _, t := range rand.Perm(len(p.call.Topics)) {
		log, err := groups.Survey(ctx, p.cluster, p.call.Topics[t])
		// One topic that is gone does not stop the others.
		if err != nil && (!groups.IsMissing(err) || len(p.call.Topics) == 1) {
			return nil, false, err
		}
		p.sources[log.Name] = log.Topic
		for _, i := range rand.Perm(len(log.Ends)) {
			for partition, more := int32(i), true; more; {
				found, err := log.Next(ctx, p.cluster, partition, place[log.Name][partition])
				if more = len(found) > 0; err != nil {
					return nil, false, err
				}
				for _, record := range found {
					if bytes += groups.Size(record); bytes > groups.MaxBatchBytes && len(records) > 0 {
						return records, true, nil
					}
					place.Set(log.Name, partition, record.Offset+1)
					if records = append(records, record); len(records) == p.call.Count || bytes >= groups.MaxBatchBytes {
						return records, true, nil
					}
				}
			}
		}
	}
	return records, false, nil
}
