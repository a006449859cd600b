package dispatcher

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"penstock/internal/groups"
	"penstock/internal/kafka"
	"penstock/policy/queue/internal/commits"
	"penstock/policy/queue/internal/engine"
	"penstock/policy/queue/internal/stored"
)

// maxRequests bounds what one round takes from the log.
const maxRequests = 10_000

// collect finds out what has happened, in the order that engine.Events asks for.
func (d *dispatcher) collect(ctx context.Context) (events engine.Events, err error) {
	select {
	case <-d.log.Ready():
		d.noteRequests(ctx)
	default:
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	watched := d.engine.Watched()
	var lanes []int32
	if d.engine.NeedsView() || time.Since(d.viewedAt) >= viewInterval {
		if events.GroupView, err = d.view(ctx); err != nil {
			return events, err
		}
		d.viewedAt, d.unsettled = time.Now(), !events.GroupView.Settled
		for lane := range d.Rule.Lanes {
			lanes = append(lanes, lane)
		}
	} else if d.commits.Due(watched, d.lastActivity) {
		lanes = watched
	}
	if events.Commits, err = d.commits.Changed(ctx, d.Cluster, d.Client.Group, lanes); err != nil {
		return events, err
	}
	expected := d.commits.Expected.Load()
	if events.GroupView != nil || expected > d.checked || lanes != nil && len(events.Commits) > 0 {
		err = d.check(ctx, &events, watched)
	} else if d.unread {
		err = d.check(ctx, &events, nil)
	}
	if err != nil {
		return events, err
	}
	if d.checked = expected; d.unread {
		events.GroupView, events.Commits, d.viewedAt = nil, nil, time.Time{} // their nacks may be among what is left
	}
	if maps.Copy(d.commits.Known, events.Commits); len(events.Commits)+len(events.Requests) > 0 {
		d.lastActivity = time.Now()
	}
	if slices.ContainsFunc(events.Requests, func(r engine.Request) bool { return r.Verb == stored.StartPull && r.TimeoutMillis < 1000 }) {
		d.source.ends, err = d.Cluster.Offsets(ctx, d.topics[d.Source], kafka.LastStable)
	}
	return events, err
}

// check reads what a commit must not be seen without: the requests, for its nack, and
// the starts of some lanes, since its consumer may have jumped over deleted deliveries.
func (d *dispatcher) check(ctx context.Context, events *engine.Events, watched []int32) (err error) {
	var parallel errgroup.Group
	if queue := d.topics[d.Queue]; len(watched) > 0 {
		parallel.Go(func() (err error) {
			events.Starts, err = d.Cluster.Offsets(ctx, queue.Only(watched...), kafka.LogStart)
			return err
		})
	}
	if dead := d.topics[d.Dead]; events.GroupView != nil && d.engine.HasDeadLetters() {
		parallel.Go(func() error {
			starts, err := d.Cluster.Offsets(ctx, dead, kafka.LogStart)
			if err == nil {
				events.DeadStart = starts[0]
			}
			return err
		})
	}
	events.Requests, err = d.requests(ctx)
	return errors.Join(err, parallel.Wait())
}

func (d *dispatcher) noteRequests(ctx context.Context) {
	for _, piece := range d.log.Take(ctx, nil) {
		d.unread = d.unread || piece.Next > d.engine.Next()
		if piece.Err != nil {
			d.unread = true // the read says what is wrong, if anything still is
			d.log.Remove(piece.Cursor)
			d.log.Add(d.topics[d.Log], stored.Requests, d.engine.Next())
		}
	}
	d.log.Keep(0)
}

func (d *dispatcher) view(ctx context.Context) (view *engine.GroupView, _ error) {
	described, err := groups.DescribeConsumers(ctx, d.Cluster.Kafka(), d.Client.Group)
	view = &engine.GroupView{Members: map[string][]int32{}, Static: map[string]bool{}, Settled: described.Stable() || described.Protocol == groups.KIP848 || len(described.Members) == 0}
	for _, member := range described.Members {
		if member.Epoch != groups.StaticLeaveEpoch {
			view.Members[member.ID], view.Static[member.ID] = member.Assigned[d.Queue], member.Classic && member.Instance != ""
			view.SourceRead = view.SourceRead || len(member.Assigned[d.Source]) > 0
		}
	}
	switch waited := d.engine.SourceRead(); {
	case err != nil:
	case view.SourceRead && !waited:
		d.Logger.Warn("a queue sends nothing while members of its group still read its source; have them subscribe to the queue topic",
			zap.String("group", d.Client.Group), zap.String("source", d.Source), zap.String("queue_topic", d.Queue))
	case !view.SourceRead && (waited && view.Settled || !waited && d.engine.NeedsView()):
		view.SourceCommits, err = commits.InSource(ctx, d.Cluster, d.Client.Group, d.Source)
	}
	return view, err
}

// requests reads the log to its end, or else leaves unread set.
func (d *dispatcher) requests(ctx context.Context) (requests []engine.Request, _ error) {
	fetch := kafka.Fetch{Topic: d.topics[d.Log], Partition: stored.Requests, Offset: d.engine.Next(), MaxBytes: 1 << 20}
	for d.unread = true; d.unread && len(requests) < maxRequests; d.unread = fetch.Offset < fetch.End {
		records, next, err := d.Cluster.Read(ctx, &fetch)
		if d.topics[d.Log], fetch.Offset = fetch.Topic, next; err != nil {
			return nil, err
		}
		for _, record := range records {
			request, err := stored.Decode[stored.Request](record.Value)
			if err != nil {
				return nil, fmt.Errorf("offset %d of %s: %w", record.Offset, d.Log, err)
			}
			requests = append(requests, engine.Request{Request: request, Offset: record.Offset, Time: record.Timestamp})
		}
	}
	return requests, nil
}
