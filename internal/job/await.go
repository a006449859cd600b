package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"penstock/internal/kafka"
	"penstock/internal/wake"
)

// recheckInterval is how often a wait looks whether the job's topics have been made again.
const recheckInterval = time.Second

// Await returns once the job, as this proxy has it configured, has written the
// output for all that its sources showed to read_committed readers at the call,
// hop by hop through the jobs that write those sources. Await works on any proxy.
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
	for ctx.Err() == nil {
		err := w.try(ctx)
		if err == nil {
			return nil
		}
		if reason == nil || ctx.Err() == nil || w.behind != nil {
			reason = err
		}
	}
	if reason == nil {
		reason = errors.New("it was not asked in time")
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
	outputs []kafka.Topic
	ends    [][]int64
	// listed is true while the ends are of topics that the job knows too.
	listed bool
	behind error
}

// try waits for a while, and says why the wait is not over.
func (w *wait) try(ctx context.Context) (err error) {
	if w.behind = nil; !w.listed {
		if w.sources, w.outputs, err = w.runner.describe(ctx, w.spec); err == nil {
			w.ends, err = w.runner.ends(ctx, w.spec, w.sources)
		}
		if err == nil && !w.runner.progress.isLocal(w.spec.Name) {
			_, err = w.runner.progress.catchUp(ctx, kafka.LastStable, w.spec.Name)
		}
		if err != nil {
			wake.Pause(ctx, retryDelay)
			return err
		}
	}
	brief, cancel := context.WithTimeout(ctx, recheckInterval)
	defer cancel()
	err = w.runner.Follow(brief, w.spec.Name, func(progress Progress) bool {
		w.behind = w.lag(progress)
		return w.behind == nil
	})
	if err != nil && brief.Err() == nil {
		w.behind = nil
		wake.Pause(ctx, retryDelay)
	}
	return cmp.Or(w.behind, err)
}

func (w *wait) lag(progress Progress) error {
	if w.listed = progress.continues(w.spec.Revision, w.outputs[0]); !w.listed {
		return errors.New("it has not started on its present definition")
	}
	for i, source := range w.sources {
		offsets := progress.offsetsAt(i, source)
		if behind := lag(offsets, w.ends[i]); behind > 0 {
			w.listed = offsets != nil
			return fmt.Errorf("it is %d offsets behind topic %s", behind, source.Name)
		}
	}
	return nil
}
