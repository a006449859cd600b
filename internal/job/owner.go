package job

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"penstock/internal/control"
	"penstock/internal/wake"
)

const (
	handOverTimeout = 3 * time.Second
	// maxMergedBytes is well within a command's limit, whatever escaping adds.
	maxMergedBytes = 32 << 10
)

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
	owners, candidates, commands := survey(state, self, slices.Sorted(maps.Keys(specs)))
	wanted := plan(owners, candidates)
	runsHere := func(job string) bool { return owners[job] == self && wanted[job] == self && self != "" }

	r.stopTasks(func(t *task) bool {
		return !runsHere(t.spec.Name) || t.owner != self || !sameWork(specs[t.spec.Name], t.spec)
	})
	for _, job := range r.keepSeries(specs) {
		if len(candidates[job]) == 0 && !r.stopping {
			commands = appendWrite(commands, state, begunPrefix+job, "")
		}
	}
	if !acting {
		return true // a change of standing wakes the runner
	}
	for job, spec := range specs {
		if runsHere(job) && r.tasks[job] == nil {
			r.tasks[job] = r.start(ctx, spec, self)
		} else if t := r.tasks[job]; t != nil && t.begun.Load() != nil {
			commands = appendWrite(commands, state, begunPrefix+job, encode(t.begun.Load()))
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

// merge joins commands, so that thousands of jobs take a few records. A joined one wins or loses whole.
func merge(commands []control.Command) (merged []control.Command) {
	size := maxMergedBytes
	for _, command := range commands {
		bytes := 2 * len(command.If[0].Key)
		for _, put := range command.Put {
			bytes += len(put.Value)
		}
		if size += bytes; size > maxMergedBytes {
			merged, size = append(merged, control.Command{}), bytes
		}
		last := &merged[len(merged)-1]
		last.If, last.Put, last.Delete = append(last.If, command.If...), append(last.Put, command.Put...), append(last.Delete, command.Delete...)
	}
	return merged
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
	// A proxy that writes an older format of progress cannot read this one's. So a job stays
	// among such proxies until the last has gone, and once it has left them it never goes back.
	older, isOlder := map[string][]control.ProxyID{}, map[control.ProxyID]bool{}
	for _, proxy := range state.Proxies() {
		made := offer{Format: ProgressFormat, Jobs: offered}
		if proxy.ID != self {
			made = readOffer(state, proxy.ID)
		}
		among := candidates
		if isOlder[proxy.ID] = len(made.Jobs) > 0 && made.Format < ProgressFormat; isOlder[proxy.ID] {
			among = older
		}
		for _, job := range made.Jobs {
			among[job] = append(among[job], proxy.ID)
		}
	}
	for job, proxies := range older {
		if owner, owned := owners[job]; !owned || isOlder[owner] || len(candidates[job]) == 0 {
			candidates[job] = proxies
		}
	}
	offered = slices.DeleteFunc(offered, func(job string) bool { return !slices.Contains(candidates[job], self) })
	return owners, candidates, writeOffer(state, self, offered)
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

// keepSeries gives each configured job its metrics at 0, so that an alert sees their first rise.
// It forgets those of the other jobs, which have stopped, and names them.
func (r *Runner) keepSeries(specs map[string]Spec) (removed []string) {
	counters := []*prometheus.CounterVec{r.records, r.failures, r.skips}
	for job := range specs {
		for _, counter := range counters {
			if !r.counted[job] {
				counter.WithLabelValues(job)
			}
		}
		r.counted[job] = true
	}
	for job := range r.counted {
		if _, kept := specs[job]; !kept {
			for _, counter := range counters {
				counter.DeleteLabelValues(job)
			}
			delete(r.counted, job)
			removed = append(removed, job)
		}
	}
	return removed
}
