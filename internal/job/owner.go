package job

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"penstock/internal/control"
)

const handOverTimeout = 3 * time.Second

// Run keeps this proxy's share of the jobs running until ctx ends, and then
// hands them over. The control log must still be running at that point.
func (r *Runner) Run(ctx context.Context) error {
	defer r.control.OnChange(func(change control.Change) {
		if concernsJobs(change) {
			r.wake.Send()
		}
	})()
	for ctx.Err() == nil {
		specs := r.configured()
		if !r.control.RunsJobs() {
			specs = nil
		}
		var retry <-chan time.Time
		if !r.reconcile(ctx, specs) {
			retry = time.After(time.Second)
		}
		select {
		case <-ctx.Done():
		case <-r.wake:
		case <-retry:
		}
	}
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
	owners, candidates, commands := survey(state, self, slices.Sorted(maps.Keys(specs)))
	wanted := plan(owners, candidates)
	runsHere := func(job string) bool { return owners[job] == self && wanted[job] == self && self != "" }

	r.stopTasks(func(t *task) bool {
		return !runsHere(t.spec.Name) || t.owner != self || !sameWork(specs[t.spec.Name], t.spec)
	})
	r.dropSeries(specs)
	if !acting {
		return true // a change of standing wakes the runner
	}
	for job, spec := range specs {
		if runsHere(job) && r.tasks[job] == nil {
			r.tasks[job], r.counted[job] = r.start(ctx, spec, self), true
		}
	}
	r.owned.Set(float64(len(r.tasks)))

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
		if next := (ownership{Format: format, Proxy: wanted[job]}); next.Proxy != "" {
			if t := r.tasks[job]; t != nil {
				next.trouble = t.lastTrouble()
			}
			value = encode(next)
		}
		commands = appendWrite(commands, state, ownerPrefix+job, value)
	}
	for _, command := range commands {
		if _, err := r.control.Apply(ctx, command); err != nil {
			r.logger.Debug("could not record a job's owner", zap.Error(err))
			return false
		}
	}
	return true
}

// survey reads the live owners and candidates, with this proxy offering the
// given jobs. Its commands record that offer and clear those of dead proxies.
func survey(state *control.State, self control.ProxyID, offered []string) (
	owners map[string]control.ProxyID, candidates map[string][]control.ProxyID, commands []control.Command,
) {
	owners, candidates = map[string]control.ProxyID{}, map[string][]control.ProxyID{}
	for key := range state.Range(ownerPrefix) {
		job := strings.TrimPrefix(key, ownerPrefix)
		if owner := readOwnership(state, job).Proxy; state.Alive(owner) {
			owners[job] = owner
		}
	}
	for _, proxy := range state.Proxies() {
		made := offer{Jobs: offered}
		if proxy.ID != self {
			entry, _ := state.Get(offerPrefix + string(proxy.ID))
			if made = (offer{}); json.Unmarshal([]byte(entry.Value), &made) != nil {
				continue
			}
		}
		for _, job := range made.Jobs {
			candidates[job] = append(candidates[job], proxy.ID)
		}
	}
	own := ""
	if len(offered) > 0 {
		own = encode(offer{Format: format, Jobs: offered})
	}
	commands = appendWrite(commands, state, offerPrefix+string(self), own)
	for key := range state.Range(offerPrefix) {
		if !state.Alive(control.ProxyID(strings.TrimPrefix(key, offerPrefix))) {
			commands = appendWrite(commands, state, key, "")
		}
	}
	return owners, candidates, commands
}

// appendWrite adds the command, if one is needed, that gives a key a value. An
// empty value deletes it.
func appendWrite(commands []control.Command, state *control.State, key, value string) []control.Command {
	if command := control.Set(state, key, value); command.If != nil {
		return append(commands, command)
	}
	return commands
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
	r.owned.Set(float64(len(r.tasks)))
}

// dropSeries forgets the metrics of jobs that are no longer configured, once those have stopped.
func (r *Runner) dropSeries(specs map[string]Spec) {
	for job := range r.counted {
		if _, kept := specs[job]; !kept {
			r.records.DeleteLabelValues(job)
			r.failures.DeleteLabelValues(job)
			r.skips.DeleteLabelValues(job)
			delete(r.counted, job)
		}
	}
}
