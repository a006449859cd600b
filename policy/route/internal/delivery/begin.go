package delivery

import (
	"context"
	"errors"
	"fmt"

	"go.uber.org/zap"

	"penstock/internal/job"
	"penstock/internal/kafka"
	"penstock/policy/route/internal/routing"
)

// begin finds the position to read from, within what the source still has.
func (r *run) begin(ctx context.Context) error {
	source, err := r.job.Cluster.Describe(ctx, r.route.Source)
	if err != nil {
		return err
	}
	if int(r.job.Partition) >= len(source.Leaders) {
		return fmt.Errorf("the topic %s has no partition %d", source.Name, r.job.Partition)
	}
	r.source, r.sourceID = source, source.HexID()
	if r.saved, err = ReadProgress(r.session.Previous); err != nil {
		return err
	}
	var lost error
	if r.saved.SourceID == "" {
		if lost, err = r.recoverLostProgress(ctx); err != nil {
			return err
		}
	}
	if r.progress = r.saved.withRulesOf(r.route); lost != nil {
		r.progress.LastError = newLastError(lost)
	}
	resumed := r.progress.SourceID == r.sourceID
	if !resumed {
		r.progress.SourceID, r.progress.Copied, r.progress.CopyEnd = r.sourceID, 0, 0
		if r.progress.Position, err = r.job.Starts.Position(r.route, source, r.job.Partition); err != nil {
			return err
		}
	}
	starts, startErr := r.job.Cluster.Offsets(ctx, source.Only(r.job.Partition), kafka.LogStart)
	reached := append(make([]int64, r.job.Partition), r.progress.Next)
	ends, endErr := r.job.Cluster.Ends(ctx, source.Only(r.job.Partition), reached)
	if err := errors.Join(startErr, endErr); err != nil {
		return err
	}
	start, end, p := starts[r.job.Partition], ends[r.job.Partition], &r.progress
	if missed := start - p.From; missed > 0 && (resumed || p.Next > 0) {
		r.job.Metrics.skipped.Add(float64(missed))
		r.noteLoss(fmt.Errorf("%d offsets of partition %d of %s were deleted before the route had sent them; it goes on from the oldest that remain", missed, r.job.Partition, source.Name))
	} else if p.Next > end {
		r.noteLoss(fmt.Errorf("partition %d of %s has lost %d offsets that the route had sent; it goes on from the end", r.job.Partition, source.Name, p.Next-end))
	}
	p.clamp(start, end)
	r.end = end
	// This is no recovery: whatever ended the last run may be just ahead.
	_, err = r.store(ctx, r.progress, nil, nil)
	return err
}

func (r *run) noteLoss(cause error) {
	r.job.Logger.Error("a route's source has lost records", zap.Error(cause))
	r.progress.LastError = newLastError(cause)
}

// recoverLostProgress is for a partition with no progress. If that may have been deleted, it stops the job
// or gives the notice that records are repeated.
func (r *run) recoverLostProgress(ctx context.Context) (notice, _ error) {
	if deleted, err := r.job.Starts.ProgressDeleted(ctx, r.route, r.source); err != nil || !deleted {
		return nil, err
	}
	lost := fmt.Sprintf("the progress of partition %d of %s was deleted with the jobs topic", r.job.Partition, r.source.Name)
	if r.route.OnLostProgress != routing.Repeat {
		return nil, job.Stopped(fmt.Errorf("%s; set on_lost_progress: repeat on the route, which skips nothing and may send records again", lost))
	}
	// What this proxy has read of it is old at worst.
	remembered, err := r.job.Jobs.Remembered(r.job.Name)
	if err == nil {
		r.saved, err = ReadProgress(remembered)
	}
	notice = fmt.Errorf("%s, so records may have been sent again", lost)
	r.job.Logger.Error("a route repeats records", zap.Error(notice))
	return notice, err
}
