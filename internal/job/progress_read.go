package job

import (
	"context"

	"penstock/internal/kafka"
)

// Progress gives a job's stored progress, whose Format is 0 if it has none. It
// waits for open transactions, since another job's may hide the last commit of this one.
func (r *Runner) Progress(ctx context.Context, name string) (Progress, error) {
	found, err := r.ProgressOfEach(ctx, []string{name})
	return found[0], err
}

// ProgressOfEach is Progress for several jobs, at the cost of one.
func (r *Runner) ProgressOfEach(ctx context.Context, names []string) ([]Progress, error) {
	return r.progress.read(ctx, kafka.HighWatermark, names...)
}

// Latest is Progress without the wait for open transactions, so it may trail.
func (r *Runner) Latest(ctx context.Context, name string) (Progress, error) {
	found, err := r.LatestOfEach(ctx, []string{name})
	return found[0], err
}

// LatestOfEach is Latest for several jobs, at the cost of one.
func (r *Runner) LatestOfEach(ctx context.Context, names []string) ([]Progress, error) {
	return r.progress.read(ctx, kafka.LastStable, names...)
}

// Follow shows done the job's progress as this proxy knows it, and then each change,
// until done is true. It asks the brokers nothing, so the first may be old or absent.
// Where the job runs here, it is what the next checkpoint will say. done must not change it.
func (r *Runner) Follow(ctx context.Context, name string, done func(Progress) bool) error {
	s := r.progress
	var value string
	var local Progress
	for first := true; ; first = false {
		err := s.await(ctx, ProgressPartition(name), func() bool {
			changed := first || s.local[name].serial != local.serial || local.Format == 0 && s.latest[name] != value
			value, local = s.latest[name], s.local[name]
			return changed
		})
		progress := local
		if err == nil && local.Format == 0 {
			progress, err = decodeProgress(value)
		}
		if err != nil || done(progress) {
			return err
		}
	}
}

// Known gives the job's progress as this proxy knows it, without waiting. It may be old or absent, and is only for reading.
func (r *Runner) Known(name string) (known Progress) {
	_ = r.Follow(context.Background(), name, func(progress Progress) bool { // damaged progress is the job's failure
		known = progress
		return true
	})
	return known
}

// Revised is sent when what Known gives for some job may have another Revision. It is for one receiver.
func (r *Runner) Revised() <-chan struct{} { return r.progress.revised }

// ProgressTopic creates the topic of every job's progress if it is missing, and describes it.
func (r *Runner) ProgressTopic(ctx context.Context) (kafka.Topic, error) {
	return r.progress.ensure(ctx)
}

// Remembered gives the last progress that this proxy had read of a job before that topic was deleted. It may be old.
func (r *Runner) Remembered(name string) (Progress, error) {
	r.progress.mu.Lock()
	defer r.progress.mu.Unlock()
	return decodeProgress(r.progress.beforeDeletion[name])
}
