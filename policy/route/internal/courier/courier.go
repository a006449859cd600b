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
	"penstock/policy/route/internal/commit"
	"penstock/policy/route/internal/stream"
	"penstock/policy/route/internal/table"
	"penstock/policy/rules"
)

const (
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
	Committer *commit.Committer
	Links     *commit.Links
	Memory    *Share
	Partition int32
	// Route gives the route as it is now. The caller closes its Book.
	Route    func() (*table.Route, error)
	Cluster  *kafka.Client
	Registry *format.Registry
	Topics   *Topics
	AWS      *aws.Client
	// Start gives the place at which a partition of that source is first read.
	Start func(source kafka.Topic) (stream.Place, error)
	// Begun reports whether the route has read that source with a progress topic that has since been deleted.
	Begun func(ctx context.Context, source kafka.Topic) (bool, error)
	// Seat gives the partition of a topic that is this job's alone.
	Seat func(ctx context.Context, topic kafka.Topic) (int32, error)
	// NoteCopy is called before records go to a calculated topic.
	NoteCopy func(ctx context.Context, destination kafka.Topic) error
	Logger   *zap.Logger
	Metrics  *Metrics
}

// run is one life of the job.
type run struct {
	*Courier
	session *commit.Session
	source  kafka.Topic
	// sourceID is that of source.
	sourceID string
	// end is the partition's high watermark, as last heard.
	end       int64
	memory    holding
	assembler *stream.Assembler
	// retrying is true from when streams are set aside until the first of them is through. backoff is the pause before a retry.
	retrying bool
	backoff  time.Duration
	// copyLimit is the largest record that goes to the errors topic whole.
	copyLimit int64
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
	r := &run{Courier: c, memory: holding{share: c.Memory}, outlets: map[string]*outlet{}, retries: map[string]int{}, awsPerStep: leastAWSPerStep}
	r.warnings.First, r.warnings.Interval = 3, 10*time.Second
	member := commit.Member{Ownership: ownership, Job: c.Job, Partition: c.Partition, Links: c.Links, WriterOf: writerOf}
	err := r.withRoute(func() (err error) {
		member.ErrorsLimit, err = c.Cluster.BatchLimit(ctx, r.route.ErrorsTopic())
		return err
	})
	if err != nil {
		return err
	}
	r.copyLimit = copyLimit(member.ErrorsLimit)
	if r.session, err = c.Committer.Open(ctx, member); err != nil {
		return err
	}
	defer r.session.Close()
	defer c.Metrics.forgetLag(c.Partition)
	if err := r.withRoute(func() error { return r.begin(ctx) }); err != nil {
		return err
	}
	return r.follow(ctx)
}

func (r *run) withRoute(work func() error) (err error) {
	if r.route, err = r.Route(); err != nil {
		return err
	}
	defer func() {
		r.worker = rules.Worker{} // its last record would keep a whole fetch in memory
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
	r.source, r.sourceID = source, source.HexID()
	if r.saved, err = ReadProgress(r.session.Previous); err != nil {
		return err
	}
	var lost error
	if r.saved.SourceID == "" {
		if lost, err = r.recall(ctx); err != nil {
			return err
		}
	}
	if r.progress = r.saved.keeping(r.route); lost != nil {
		r.progress.LastError = newLastError(lost)
	}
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
	r.end = end
	// This is no recovery: whatever ended the last run may be just ahead.
	_, err = r.store(ctx, r.progress, nil, nil)
	return err
}

func (r *run) noteLoss(cause error) {
	r.Logger.Error("a route's source has lost records", zap.Error(cause))
	r.progress.LastError = newLastError(cause)
}

// recall is for a partition with no progress. If that may have been deleted, it stops the job
// or gives the notice that records are repeated.
func (r *run) recall(ctx context.Context) (notice, _ error) {
	if begun, err := r.Begun(ctx, r.source); err != nil || !begun {
		return nil, err
	}
	lost := fmt.Sprintf("the progress of partition %d of %s was deleted with the jobs topic", r.Partition, r.source.Name)
	if r.route.OnLostProgress != table.Repeat {
		return nil, job.Stopped(fmt.Errorf("%s; set on_lost_progress: repeat on the route, which skips nothing and may send records again", lost))
	}
	// What this proxy has read of it is old at worst.
	remembered, err := r.Jobs.Remembered(r.Job)
	if err == nil {
		r.saved, err = ReadProgress(remembered)
	}
	notice = fmt.Errorf("%s, so records may have been sent again", lost)
	r.Logger.Error("a route repeats records", zap.Error(notice))
	return notice, err
}

// writeBack stores the place in a progress topic that has been made again.
func (r *run) writeBack(ctx context.Context) error {
	r.warnings.Do(func() { r.Logger.Info("a route's progress was deleted, and is written back") })
	_, err := r.store(ctx, r.progress, nil, nil)
	return err
}

func (r *run) showLag() { r.Metrics.setLag(r.Partition, max(r.end-r.saved.Next, 0)) }

// carry is done with the streams when it returns nil.
func (r *run) carry(ctx context.Context, streams []stream.Stream) error {
	if len(r.outlets) > maxTopics {
		clear(r.outlets)
	}
	for len(streams) > 0 {
		carry := r.carryFirst
		if r.showLag(); r.isBulky(&streams[0]) {
			carry = r.carryBulky
		}
		done, err := carry(ctx, streams)
		if streams = streams[done:]; err != nil {
			return err
		}
	}
	return nil
}

// carryFirst carries as many streams as make one step.
func (r *run) carryFirst(ctx context.Context, streams []stream.Stream) (done int, _ error) {
	parcels, err := r.pack(ctx, streams)
	if err == nil {
		err = r.deliver(ctx, parcels)
	}
	return len(parcels), err
}

// carryBulky carries the first stream, which must be read again. A route has one such in memory at a time.
func (r *run) carryBulky(ctx context.Context, streams []stream.Stream) (done int, _ error) {
	if err := acquire(ctx, r.Memory.rereading); err != nil {
		return 0, err
	}
	defer func() { <-r.Memory.rereading }()
	bulky := streams[0]
	if whole, err := r.reread(ctx, &bulky); err != nil || !whole {
		return 1, err
	}
	defer r.memory.carry(r.memory.carried)
	r.memory.carry(r.memory.carried + bulky.Bytes)
	return r.carryFirst(ctx, []stream.Stream{bulky})
}

// commit is store, which also ends the job's trouble.
func (r *run) commit(ctx context.Context, progress Progress, records, copies []*kgo.Record) (kafka.Refusals, error) {
	refused, err := r.store(ctx, progress, records, copies)
	if err == nil && len(refused) == 0 {
		r.session.Recovered()
	}
	return refused, err
}

// store writes progress with its output, unless a record of that is refused.
func (r *run) store(ctx context.Context, progress Progress, records, copies []*kgo.Record) (kafka.Refusals, error) {
	source, final := job.Position{Topic: r.source.Name, ID: r.sourceID}, progress.clone()
	// A route that gives up on a sink does so for all of a step's streams at once, so it keeps them together.
	heavy := len(records) > 0 && !r.retrying && r.route.OnSinkDown.Endless() && !r.route.SendsToAWS() && r.memory.isBurden(len(r.source.Leaders))
	refused, err := r.session.Deliver(ctx, commit.Step{Records: records, Errors: copies, Heavy: heavy, Progress: func(writer string) job.Progress {
		return job.Progress{Sources: []job.Position{source}, Notes: final.notes(writer)}
	}})
	if errors.Is(err, commit.ErrStalled) {
		r.backoff, err = 0, errSetAside
	}
	if err != nil || len(refused) > 0 {
		return refused, err
	}
	r.Metrics.count(r.saved.Counts, progress.Counts)
	r.progress, r.saved, r.savedAt = progress.clone(), final, time.Now()
	return nil, nil
}
