// Package courier is the job that carries one source partition of a route to its
// destinations: it reads streams, plans each as a parcel, sends parcels, and reacts
// to their failures. A run belongs to its job's goroutine.
package courier

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"penstock/internal/format"
	"penstock/internal/job"
	"penstock/internal/kafka"
	"penstock/policy/route/internal/aws"
	"penstock/policy/route/internal/stream"
	"penstock/policy/route/internal/table"
	"penstock/policy/rules"
)

const (
	fetchWait     = 500 * time.Millisecond
	checkInterval = 5 * time.Second
	// saveInterval spaces the transactions that hold nothing but progress.
	saveInterval = 250 * time.Millisecond
	// stepBytes is the output at which a transaction takes no further stream.
	stepBytes = 8 << 20
	// A transaction also takes no further stream once it has as many AWS messages as
	// go out in stepTime, since they are all sent again if the job ends before it.
	stepTime                        = 2 * time.Second
	leastAWSPerStep, mostAWSPerStep = 128, 8192
)

// Courier is what every run of one job needs.
type Courier struct {
	Job       string
	Jobs      *job.Runner
	Options   []kgo.Opt
	Partition int32
	// Route gives the route as it is now. The caller closes its Book.
	Route    func() (*table.Route, error)
	Cluster  *kafka.Client
	Registry *format.Registry
	Topics   *Topics
	AWS      *aws.Client
	// Start gives the place at which a partition of that source is first read.
	Start func(source kafka.Topic) (stream.Place, error)
	// Seat gives the partition of a topic that is this job's alone.
	Seat    func(ctx context.Context, topic kafka.Topic) (int32, error)
	Logger  *zap.Logger
	Metrics *Metrics
}

// run is one life of the job.
type run struct {
	*Courier
	session *session
	read    kafka.Fetch
	// sourceID is that of read.Topic.
	sourceID string
	// route is borrowed afresh for each step.
	route  *table.Route
	worker rules.Worker
	// plannedAt is the present, for the records that are being planned.
	plannedAt time.Time
	// awsPerStep follows the pace of the last send that went through.
	awsPerStep int

	// progress is ahead of saved by streams that had no output.
	progress, saved Progress
	savedAt         time.Time
	outlets         map[string]*outlet
	// retries counts those made of each sink since it last took a write.
	retries      map[string]int
	sinkFailedAt time.Time
	warnings     rate.Sometimes
}

// Drive is for job.Spec.
func (c *Courier) Drive(ctx context.Context, ownership *job.Ownership) error {
	session, err := c.open(ctx, ownership)
	if err != nil {
		return err
	}
	defer session.client.Close()
	r := &run{Courier: c, session: session, outlets: map[string]*outlet{}, retries: map[string]int{}, awsPerStep: leastAWSPerStep}
	r.warnings.First, r.warnings.Interval = 3, 10*time.Second
	// Reading needs no policy, and a table's snapshot would hide the commit markers.
	if r.read.Client, err = c.Cluster.NewKafka(); err != nil {
		return err
	}
	defer r.read.Client.Close()
	defer c.Metrics.forgetLag(c.Partition)
	if err := r.withRoute(func() error { return r.begin(ctx) }); err != nil {
		return err
	}
	assembler, checked := stream.NewAssembler(r.progress.Place, r.route.MaxStreamBytes), time.Now()
	for next := r.progress.From; ; {
		found, after, err := r.fetch(ctx, next)
		if err != nil {
			return err
		}
		streams := assembler.Add(make([]stream.Stream, 0, len(found.Records)), found.Records, after)
		if err := r.withRoute(func() error { return r.carry(ctx, streams, found.LastStableOffset) }); err != nil {
			return err
		}
		next, r.progress.Place = after, assembler.Place()
		if r.progress.Place != r.saved.Place && time.Since(r.savedAt) >= saveInterval {
			if _, err := r.commit(ctx, r.progress, nil, nil); err != nil {
				return err
			}
		}
		if r.showLag(found.LastStableOffset); time.Since(checked) >= checkInterval {
			if checked, err = time.Now(), r.check(ctx); err != nil {
				return err
			}
		}
	}
}

func (r *run) withRoute(work func() error) (err error) {
	if r.route, err = r.Route(); err != nil {
		return err
	}
	defer func() {
		if err := r.route.Book.Close(); err != nil {
			r.Logger.Warn("a plug-in did not close cleanly", zap.Error(err))
		}
	}()
	return work()
}

// begin finds the place to read from, within what the source still has.
func (r *run) begin(ctx context.Context) error {
	source, err := r.Cluster.Describe(ctx, r.route.Source)
	if err != nil {
		return err
	}
	if int(r.Partition) >= len(source.Leaders) {
		return fmt.Errorf("the topic %s has no partition %d", source.Name, r.Partition)
	}
	r.read.Topic, r.read.Partition, r.read.Committed, r.read.Wait, r.sourceID = source, r.Partition, true, fetchWait, source.HexID()
	if r.saved, err = ReadProgress(r.session.Previous); err != nil {
		return err
	}
	r.progress = r.saved.keeping(r.route)
	resumed := r.progress.SourceID == r.sourceID
	if !resumed {
		r.progress.SourceID, r.progress.Copied, r.progress.CopyEnd = r.sourceID, 0, 0
		if r.progress.Place, err = r.Start(source); err != nil {
			return err
		}
	}
	starts, startErr := r.Cluster.Offsets(ctx, source.Only(r.Partition), kafka.LogStart)
	reached := append(make([]int64, r.Partition), r.progress.Next)
	ends, endErr := r.Cluster.Ends(ctx, source.Only(r.Partition), reached)
	if err := errors.Join(startErr, endErr); err != nil {
		return err
	}
	start, end, p := starts[r.Partition], ends[r.Partition], &r.progress
	if missed := start - p.From; missed > 0 && (resumed || p.Next > 0) {
		r.Metrics.skipped.Add(float64(missed))
		r.noteLoss(fmt.Errorf("%d offsets of partition %d of %s were deleted before the route had sent them; it goes on from the oldest that remain", missed, r.Partition, source.Name))
	} else if p.Next > end {
		r.noteLoss(fmt.Errorf("partition %d of %s has lost %d offsets that the route had sent; it goes on from the end", r.Partition, source.Name, p.Next-end))
	}
	p.confine(start, end)
	// This is no recovery: whatever ended the last run may be just ahead.
	_, err = r.store(ctx, r.progress, nil, nil)
	return err
}

func (r *run) noteLoss(cause error) {
	r.Logger.Error("a route's source has lost records", zap.Error(cause))
	r.progress.LastError = newLastError(cause)
}

func (r *run) fetch(ctx context.Context, offset int64) (found kgo.FetchPartition, next int64, err error) {
	r.read.Offset = offset
	return r.Cluster.Follow(ctx, &r.read)
}

func (r *run) check(ctx context.Context) error {
	if len(r.outlets) > maxTopics {
		return job.ErrRestart // the client keeps every topic that it has written to
	}
	if now, err := r.Cluster.Describe(ctx, r.read.Topic.Name); err == nil && now.ID != r.read.Topic.ID {
		return job.ErrRestart
	}
	r.session.Recovered()
	return nil
}

func (r *run) showLag(end int64) { r.Metrics.setLag(r.Partition, max(end-r.saved.Next, 0)) }

// carry is done with the streams when it returns nil.
func (r *run) carry(ctx context.Context, streams []stream.Stream, end int64) error {
	for len(streams) > 0 {
		if r.showLag(end); r.isBulky(&streams[0]) {
			if whole, err := r.reread(ctx, &streams[0]); err != nil {
				return err
			} else if !whole {
				streams = streams[1:]
				continue
			}
		}
		parcels, err := r.pack(ctx, streams)
		if err == nil {
			err = r.deliver(ctx, parcels)
		}
		if streams = streams[len(parcels):]; err != nil {
			return err
		}
	}
	return nil
}

// commit is store, which also ends the job's trouble.
func (r *run) commit(ctx context.Context, progress Progress, records, rolledBack []*kgo.Record) (Refusals, error) {
	refused, err := r.store(ctx, progress, records, rolledBack)
	if err == nil && len(refused) == 0 {
		r.session.Recovered()
	}
	return refused, err
}

// store writes progress with its output, unless a record of that is refused.
func (r *run) store(ctx context.Context, progress Progress, records, rolledBack []*kgo.Record) (Refusals, error) {
	r.session.Notes = progress.notes()
	refused, err := r.session.Deliver(ctx, records, rolledBack)
	if err != nil || len(refused) > 0 {
		return refused, err
	}
	r.Metrics.count(r.saved.Counts, progress.Counts)
	r.progress, r.saved, r.savedAt = progress.clone(), progress.clone(), time.Now()
	return nil, nil
}
