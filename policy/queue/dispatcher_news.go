package queue

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/groups"
	"penstock/internal/kafka"
	"penstock/policy/queue/internal/dispatch"
	"penstock/policy/queue/internal/stored"
)

// maxRequests bounds what one round takes from the log.
const maxRequests = 10_000

// gather finds out what has happened, in the order that dispatch.News asks for.
func (d *dispatcher) gather(ctx context.Context) (news dispatch.News, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	select {
	case <-d.inputs.requests:
		d.unread = true
	case err := <-d.inputs.failure:
		return news, err
	default:
	}
	lanes := d.engine.Watched()
	if d.engine.MustLook() || time.Since(d.looked) > lookInterval {
		if news.View, err = d.view(ctx); err != nil {
			return news, err
		}
		d.looked, lanes = time.Now(), nil
		for lane := range d.rule.Lanes {
			lanes = append(lanes, lane)
		}
	}
	if news.Commits, err = d.newCommits(ctx, lanes); err != nil {
		return news, err
	}
	if d.unread || news.View != nil || len(news.Commits) > 0 {
		if news.Requests, err = d.requests(ctx); err != nil {
			return news, err
		}
	}
	if d.unread {
		news.View, news.Commits = nil, nil // their nacks may be among what is left
	}
	for lane, offset := range news.Commits {
		d.commits[lane], d.stirred = offset, time.Now()
	}
	if news.View != nil || slices.ContainsFunc(news.Requests, func(r dispatch.Request) bool { return r.Verb == stored.Fill && r.TimeoutMillis < 1000 }) {
		d.ends, err = d.m.deps.Cluster.Offsets(ctx, d.topics[d.Source], kafka.LastStable)
	}
	return news, err
}

func (d *dispatcher) view(ctx context.Context) (view *dispatch.View, _ error) {
	roster, err := groups.Members(ctx, d.m.deps.Cluster.Kafka(), d.group)
	view = &dispatch.View{Members: map[string][]int32{}, Settled: roster.Stable() || roster.Protocol == groups.KIP848 || len(roster.Members) == 0}
	for _, member := range roster.Members {
		if member.Epoch != groups.StaticLeaveEpoch {
			view.Members[member.ID] = member.Assigned[d.Queue]
		}
	}
	return view, err
}

// newCommits gives those of the lanes' offsets that have changed.
func (d *dispatcher) newCommits(ctx context.Context, lanes []int32) (map[int32]int64, error) {
	if len(lanes) == 0 {
		return nil, nil
	}
	group := kmsg.NewOffsetFetchRequestGroup()
	group.Group, group.Topics = d.group, []kmsg.OffsetFetchRequestGroupTopic{{Topic: d.Queue, TopicID: d.topics[d.Queue].ID, Partitions: lanes}}
	request, commits := &kmsg.OffsetFetchRequest{Groups: []kmsg.OffsetFetchRequestGroup{group}}, map[int32]int64{}
	err := kafka.WhileSettling(ctx, func() error {
		reply, err := request.RequestWith(ctx, d.m.deps.Cluster.Kafka())
		if err != nil {
			return err
		}
		for _, group := range reply.Groups {
			if group.ErrorCode != 0 && group.ErrorCode != kerr.GroupIDNotFound.Code {
				return kerr.ErrorForCode(group.ErrorCode)
			}
			for _, topic := range group.Topics {
				for _, p := range topic.Partitions {
					if p.ErrorCode != 0 {
						return kerr.ErrorForCode(p.ErrorCode)
					} else if p.Offset >= 0 && p.Offset != d.commits[p.Partition] {
						commits[p.Partition] = p.Offset
					}
				}
			}
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("read the group's offsets: %w", err)
	}
	return commits, nil
}

// requests reads the log to its end, or else leaves unread set.
func (d *dispatcher) requests(ctx context.Context) (requests []dispatch.Request, _ error) {
	fetch := kafka.Fetch{Topic: d.topics[d.Log], Partition: stored.Requests, Offset: d.engine.Next(), Client: d.client}
	for d.unread = true; d.unread && len(requests) < maxRequests; d.unread = fetch.Offset < fetch.End {
		records, next, err := d.m.deps.Cluster.Read(ctx, &fetch)
		if d.topics[d.Log], fetch.Offset = fetch.Topic, next; err != nil {
			return nil, err
		}
		for _, record := range records {
			request, err := stored.Decode[stored.Request](record.Value)
			if err != nil {
				return nil, fmt.Errorf("offset %d of %s: %w", record.Offset, d.Log, err)
			}
			requests = append(requests, dispatch.Request{Request: request, Offset: record.Offset, Time: record.Timestamp})
		}
	}
	return requests, nil
}
