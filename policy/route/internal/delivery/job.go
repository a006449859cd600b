// Package delivery is the job that routes one source partition: it reads streams, plans
// their output, sends that, and reacts to failures. A run belongs to its job's goroutine.
// Memory and Metrics are safe for any.
package delivery

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"penstock/internal/format"
	"penstock/internal/job"
	"penstock/internal/kafka"
	"penstock/policy/route/internal/aws"
	"penstock/policy/route/internal/commit"
	"penstock/policy/route/internal/destination"
	"penstock/policy/route/internal/routing"
	"penstock/policy/route/internal/start"
	"penstock/policy/route/internal/stream"
)

const (
	// saveInterval spaces the transactions that hold nothing but progress.
	saveInterval = 250 * time.Millisecond
	// stepBytes is the output at which a transaction takes no further stream.
	stepBytes = 8 << 20
	// A transaction also takes no further stream once it has as many AWS messages as
	// go out in stepTime, since they are all sent again if the job ends before it.
	stepTime                     = 2 * time.Second
	minAWSPerStep, maxAWSPerStep = 128, 8192
)

// Job is what every run of one source partition's job needs.
type Job struct {
	Name      string
	Partition int32
	// Route gives the route as it is now. The caller closes its catalog.
	Route func() (*routing.Route, error)
	// Assign gives the partition of a topic that is this job's alone.
	Assign func(ctx context.Context, topic kafka.Topic) (int32, error)
	// NoteCopy is called before a calculated topic gets records of a source.
	NoteCopy func(ctx context.Context, destination kafka.Topic, source string) error

	Cluster   *kafka.Client
	Jobs      *job.Runner
	Registry  *format.Registry
	Starts    *start.Store
	Topics    *destination.Topics
	Committer *commit.Committer
	Links     *commit.Links
	Memory    *Share
	AWS       *aws.Client
	Logger    *zap.Logger
	Metrics   *Metrics
}

// run is one period in which this proxy owns the job.
type run struct {
	job       *Job
	ownership *job.Ownership
	session   *commit.Session
	source    kafka.Topic
	// sourceID is that of source.
	sourceID string
	// end is the partition's high watermark, as last heard.
	end       int64
	memory    usage
	assembler *stream.Assembler
	// retrying is true from errReadAgain until the first stream is through. backoff is the pause before a retry.
	retrying bool
	backoff  time.Duration
	// copyLimit is the largest record that goes to the errors topic whole.
	copyLimit int
	// route is retained afresh for each step.
	route       *routing.Route
	decider     routing.Decider
	partitioner destination.Partitioner
	// plannedAt is the present, for the records that are being planned.
	plannedAt time.Time
	// awsPerStep follows the pace of the last send that went through.
	awsPerStep int

	// progress is ahead of saved by streams that had no output.
	progress, saved Progress
	savedAt         time.Time
	// retries counts those made of each sink since it last took a write.
	retries      map[string]int
	sinkFailedAt time.Time
	warnings     rate.Sometimes
}

// Run is for job.Spec.
func (j *Job) Run(ctx context.Context, ownership *job.Ownership) error {
	r := &run{job: j, ownership: ownership, memory: usage{share: j.Memory}, retries: map[string]int{}, awsPerStep: minAWSPerStep}
	r.partitioner = destination.Partitioner{Topics: j.Topics, SourcePartition: j.Partition, Assign: j.Assign, OnLookup: r.onLookup}
	r.warnings.First, r.warnings.Interval = 3, 10*time.Second
	member := commit.Member{Ownership: ownership, Job: j.Name, Partition: j.Partition, Links: j.Links, WriterOf: writerOf}
	err := r.withRoute(func() (err error) {
		member.ErrorsLimit, err = j.Cluster.BatchLimit(ctx, r.route.ErrorsTopic())
		return err
	})
	if err != nil {
		return err
	}
	r.copyLimit = copyLimit(member.ErrorsLimit)
	if r.session, err = j.Committer.Open(ctx, member); err != nil {
		return err
	}
	defer r.session.Close()
	defer j.Metrics.forgetLag(j.Partition)
	if err := r.withRoute(func() error { return r.begin(ctx) }); err != nil {
		return err
	}
	return r.follow(ctx)
}

func (r *run) withRoute(work func() error) (err error) {
	if r.route, err = r.job.Route(); err != nil {
		return err
	}
	defer func() {
		r.decider = routing.Decider{} // its last record would keep a whole fetch in memory
		if err := r.route.Rulesets.Catalog().Close(); err != nil {
			r.job.Logger.Warn("a plug-in did not close cleanly", zap.Error(err))
		}
	}()
	return work()
}

// writeBack stores the position in a progress topic that has been made again.
func (r *run) writeBack(ctx context.Context) error {
	r.warnings.Do(func() { r.job.Logger.Info("a route's progress was deleted, and is written back") })
	_, err := r.store(ctx, r.progress, nil, nil)
	return err
}

func (r *run) showLag() { r.job.Metrics.setLag(r.job.Partition, max(r.end-r.saved.Next, 0)) }

// sendStreams is done with the streams when it returns nil.
func (r *run) sendStreams(ctx context.Context, streams []stream.Stream) error {
	for len(streams) > 0 {
		send := r.sendStep
		if r.showLag(); r.needsReread(&streams[0]) {
			send = r.sendReread
		}
		done, err := send(ctx, streams)
		if streams = streams[done:]; err != nil {
			return err
		}
	}
	return nil
}

// sendStep sends as many streams as make one step.
func (r *run) sendStep(ctx context.Context, streams []stream.Stream) (done int, _ error) {
	plans, err := r.planStep(ctx, streams)
	if err == nil {
		err = r.deliver(ctx, plans)
	}
	return len(plans), err
}

// sendReread sends the first stream, which must be read again. A route has one such in memory at a time.
func (r *run) sendReread(ctx context.Context, streams []stream.Stream) (done int, _ error) {
	if err := r.job.Memory.rereading.Acquire(ctx, 1); err != nil {
		return 0, err
	}
	defer r.job.Memory.rereading.Release(1)
	large := streams[0]
	if whole, err := r.reread(ctx, &large); err != nil || !whole {
		return 1, err
	}
	defer r.memory.setInFlight(r.memory.inFlight)
	r.memory.setInFlight(r.memory.inFlight + large.Bytes)
	return r.sendStep(ctx, []stream.Stream{large})
}

// commit is store, which also clears the error in the job's status.
func (r *run) commit(ctx context.Context, progress Progress, records, copies []*kgo.Record) (kafka.Refusals, error) {
	refused, err := r.store(ctx, progress, records, copies)
	if err == nil && len(refused) == 0 {
		r.ownership.Recovered()
	}
	return refused, err
}

// store writes progress with its output, unless a record of that is refused.
func (r *run) store(ctx context.Context, progress Progress, records, copies []*kgo.Record) (kafka.Refusals, error) {
	source, final := job.Position{Topic: r.source.Name, ID: r.sourceID}, progress.clone()
	// A route that gives up on a sink does so for all of a step's streams at once, so it keeps them together.
	failFast := len(records) > 0 && !r.retrying && r.route.OnSinkDown.Endless() && !r.route.SendsToAWS() && r.memory.tooLargeToWait(len(r.source.Leaders))
	refused, err := r.session.Deliver(ctx, commit.Step{Records: records, Errors: copies, FailFast: failFast, Progress: func(writer string) job.Progress {
		return job.Progress{Sources: []job.Position{source}, Notes: final.notes(writer)}
	}})
	if errors.Is(err, commit.ErrStalled) {
		r.backoff, err = 0, errReadAgain
	}
	if err != nil || len(refused) > 0 {
		return refused, err
	}
	r.job.Metrics.count(r.saved.Counts, progress.Counts)
	r.progress, r.saved, r.savedAt = progress.clone(), final, time.Now()
	return nil, nil
}
