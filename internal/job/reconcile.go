package job

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"penstock/internal/control"
	"penstock/internal/wake"
)

const handOverTimeout = 3 * time.Second

// Run keeps this proxy's share of the jobs running until ctx ends, and then
// hands them over. The control log must still be running at that point.
func (r *Runner) Run(ctx context.Context) error {
	defer r.control.OnChange(func(change control.Change) {
		if change.Proxies || change.Touches(keyPrefix) {
			r.wake.Send()
		}
	})()
	for ctx.Err() == nil {
		specs := maps.Clone(r.configured())
		maps.DeleteFunc(specs, func(_ string, spec Spec) bool { return spec.Elsewhere || !r.control.RunsJobs() })
		var retry <-chan time.Time
		began := time.Now()
		if !r.reconcile(ctx, specs) {
			retry = time.After(time.Second)
		}
		// A pass looks at every job, and thousands that start together each call for one.
		wake.Pause(ctx, min(time.Since(began), time.Duration(len(specs))*100*time.Microsecond))
		select {
		case <-ctx.Done():
		case <-r.wake:
		case <-retry:
		}
	}
	r.stopping = true
	r.stopTasks(func(*task) bool { return true })
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), handOverTimeout)
	defer cancel()
	r.reconcile(ctx, nil)
	return nil
}

// reconcile takes one step towards the plan, and reports false if it must be retried.
func (r *Runner) reconcile(ctx context.Context, specs map[string]Spec) bool {
	self, acting := r.control.Self()
	state := r.control.State()
	owners, candidates, commands := readAssignments(state, self, slices.Sorted(maps.Keys(specs)))
	wanted := plan(owners, candidates)
	runsHere := func(job string) bool { return owners[job] == self && wanted[job] == self && self != "" }

	r.stopTasks(func(t *task) bool {
		return !runsHere(t.spec.Name) || t.owner != self || !sameWork(specs[t.spec.Name], t.spec)
	})
	for _, job := range r.metrics.setJobs(specs) {
		if len(candidates[job]) == 0 && !r.stopping {
			commands = appendWrite(commands, state, begunPrefix+job, "")
		}
	}
	if !acting {
		return true // a change of membership wakes the runner
	}
	for job, spec := range specs {
		if runsHere(job) && r.tasks[job] == nil {
			r.tasks[job] = r.start(ctx, spec, self)
		} else if t := r.tasks[job]; t != nil && t.begun.Load() != nil {
			commands = appendWrite(commands, state, begunPrefix+job, encode(t.begun.Load()))
		}
	}
	r.metrics.owned.Set(float64(len(r.tasks)))

	jobs := maps.Clone(wanted)
	for key := range state.Range(ownerPrefix) {
		jobs[strings.TrimPrefix(key, ownerPrefix)] = ""
	}
	for job := range jobs {
		owner, owned := owners[job]
		// A live owner alone passes its job on. A free job is for its planned owner to take.
		if owned && owner != self || !owned && wanted[job] != self && wanted[job] != "" {
			continue
		}
		value := ""
		if next := (ownerEntry{Format: format, Proxy: wanted[job]}); next.Proxy != "" {
			if t := r.tasks[job]; t != nil {
				next.trouble = t.lastTrouble()
			}
			value = encode(next)
		}
		commands = appendWrite(commands, state, ownerPrefix+job, value)
	}
	settled := true
	for _, command := range merge(commands) {
		result, err := r.control.Apply(ctx, command)
		if err != nil {
			r.logger.Debug("could not record a job's owner", zap.Error(err))
			return false
		}
		settled = settled && result.Won
	}
	return settled
}

// stopTasks ends the matching tasks together, and waits for them.
func (r *Runner) stopTasks(match func(*task) bool) {
	var stopping []*task
	for job, t := range r.tasks {
		if match(t) {
			t.stop()
			stopping = append(stopping, t)
			delete(r.tasks, job)
		}
	}
	for _, t := range stopping {
		<-t.done
	}
	r.metrics.owned.Set(float64(len(r.tasks)))
}
