package job

import (
	"context"
	"errors"
	"fmt"
	"time"

	"penstock/internal/kafka"
	"penstock/internal/wake"
)

// Await returns once the job, as this proxy has it configured, has committed
// the output for all that its sources showed to read_committed readers at the
// call, hop by hop through the jobs that write those sources. That output lies
// below the output's high watermark, though its last stable offset may trail
// for a moment. Await works on any proxy.
func (r *Runner) Await(ctx context.Context, name string) error {
	return r.await(ctx, name, map[string]bool{})
}

func (r *Runner) await(ctx context.Context, name string, seen map[string]bool) error {
	spec, found := r.configured()[name]
	if !found {
		return fmt.Errorf("there is no job named %s", name)
	}
	seen[name] = true
	for _, source := range spec.Sources {
		if source.Job != "" && !seen[source.Job] {
			if err := r.await(ctx, source.Job, seen); err != nil {
				return err
			}
		}
	}
	w := wait{runner: r, spec: spec}
	var reason error
	for delay := 2 * time.Millisecond; ; delay = min(delay*3/2, 100*time.Millisecond) {
		err := w.poll(ctx)
		if err == nil {
			return nil
		}
		if reason == nil || ctx.Err() == nil {
			reason = err
		}
		if !wake.Pause(ctx, delay) {
			break
		}
	}
	switch status := r.StatusOf(name); {
	case status.Owner == "":
		reason = fmt.Errorf("%w, and no proxy runs it", reason)
	case status.Error != "":
		reason = fmt.Errorf("%w, and it fails with: %s", reason, status.Error)
	}
	return fmt.Errorf("job %s: %w (%w)", name, reason, ctx.Err())
}

type wait struct {
	runner  *Runner
	spec    Spec
	sources []kafka.Topic
	output  kafka.Topic
	ends    [][]int64
	listed  bool
}

// poll says why the wait is not over.
func (w *wait) poll(ctx context.Context) (err error) {
	if !w.listed {
		if w.sources, w.output, err = w.runner.describe(ctx, w.spec); err != nil {
			return err
		}
		if w.ends, err = w.runner.offsets(ctx, w.sources, w.spec.end); err != nil {
			return err
		}
		w.listed = true
	}
	progress, err := w.runner.progress.read(ctx, w.spec.Name, false)
	if err != nil {
		return err
	}
	if !progress.continues(w.spec.Revision, w.output) {
		w.listed = false // the topics may have been made again
		return errors.New("it has not started on its present definition")
	}
	for i, source := range w.sources {
		offsets := progress.Offsets(source)
		if behind := lag(offsets, w.ends[i]); behind > 0 {
			w.listed = offsets != nil
			return fmt.Errorf("it is %d offsets behind topic %s", behind, source.Name)
		}
	}
	return nil
}
