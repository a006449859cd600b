package delivery

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"penstock/internal/kafka"
	"penstock/policy/route/internal/aws"
	"penstock/policy/route/internal/routing"
)

const (
	// outageWindow is how long a sink that has used up its retries gets no more.
	outageWindow = time.Minute
	// maxSinks bounds those whose retries are counted.
	maxSinks = 4096
)

// deliver is done with the plans, in order, when it returns nil.
func (r *run) deliver(ctx context.Context, plans []streamPlan) error {
	// window bounds an attempt, so that little is written in vain. It halves while a
	// refused record is sought among so many candidates, the first plans, and then doubles.
	window, candidates, retrying := len(plans), 0, false
	if time.Since(r.sinkFailedAt) > outageWindow {
		clear(r.retries)
	}
	for len(plans) > 0 {
		ready, most := 0, min(len(plans), window)
		if retrying {
			most = 1
		}
		for ready < most && r.react(&plans[ready]) {
			ready++
		}
		if ready == 0 {
			retrying = true
			if err := r.awaitRetry(ctx, plans); err != nil {
				return err
			}
			continue
		}
		switch result, err := r.attempt(ctx, plans[:ready]); {
		case err != nil:
			return err
		case result == batchRefused:
			window, candidates = ready/2, ready
			continue
		case result == itemsFailed:
			candidates = 0
			continue
		}
		if plans, candidates = plans[ready:], candidates-ready; candidates <= 0 {
			window = min(2*window, len(plans))
		}
		if retrying {
			retrying = false
			if err := r.clearSinkFailures(ctx, plans); err != nil {
				return err
			}
		}
	}
	return nil
}

// policyFor gives the policy for an item's failure, and the retries that have been made under it.
func (r *run) policyFor(p *streamPlan, it *item) (_ routing.Policy, retries int) {
	switch policy := r.route.OnRecordFailure; {
	case it.sink != "":
		return r.route.OnSinkDown, r.retries[it.sink]
	case policy.Reaction == routing.RetryStream:
		return policy, p.retries
	default:
		return policy, it.retries
	}
}

// react ignores a plan's failures or rolls it back, and reports false if one is to be retried.
func (r *run) react(p *streamPlan) (ready bool) {
	ready = true
	for i := 0; i < len(p.items) && p.rollback == nil; i++ {
		it := &p.items[i]
		if it.failure == nil {
			continue
		}
		switch policy, retries := r.policyFor(p, it); policy.After(retries) {
		case routing.Ignore:
			r.noteFailure(it.explain(), it.sink, routing.Ignore)
			it.failure, it.ignored = nil, true
		case routing.Rollback:
			r.noteFailure(it.explain(), it.sink, routing.Rollback)
			p.rollback = it.explain()
		default:
			ready = false
		}
	}
	return ready || p.rollback != nil
}

// rollBack is for a cause that no reaction applies to.
func (r *run) rollBack(p *streamPlan, cause error) {
	r.noteFailure(cause, "", routing.Rollback)
	p.rollback = cause
}

func (r *run) noteFailure(cause error, sink string, reaction routing.Reaction) {
	kind := recordFailure
	if sink != "" {
		kind, r.sinkFailedAt = sinkFailure, time.Now()
	}
	r.job.Metrics.failures.WithLabelValues(kind).Inc()
	r.progress.LastError = r.lastError(cause)
	r.warnings.Do(func() {
		r.job.Logger.Warn("a route could not send a record", zap.String("kind", kind), zap.String("reaction", string(reaction)), zap.Error(cause))
	})
}

func (r *run) lastError(cause error) *LastError {
	return newLastError(fmt.Errorf("partition %d, %w", r.job.Partition, cause))
}

// awaitRetry waits out the back-off of the first plan's first failure, and readies it. If
// the sink is down it may give errReadAgain instead, unless AWS would then get records again.
func (r *run) awaitRetry(ctx context.Context, plans []streamPlan) error {
	head := &plans[0]
	it := &head.items[slices.IndexFunc(head.items, func(it item) bool { return it.failure != nil })]
	policy, retries := r.policyFor(head, it)
	r.noteFailure(it.explain(), it.sink, policy.Reaction)
	r.ownership.Report(it.explain())
	r.backoff = policy.Backoff(retries)
	if it.sink != "" && r.memory.tooLargeToWait(len(r.source.Leaders)) && !partlySent(plans) {
		return cmp.Or(r.prepareRetry(ctx, plans), errReadAgain)
	} else if err := r.pause(ctx); err != nil {
		return err
	}
	return r.prepareRetry(ctx, plans)
}

func partlySent(plans []streamPlan) bool {
	for it := range outgoing(plans) {
		if slices.ContainsFunc(it.AWS, func(m *aws.Message) bool { return m.Sent }) {
			return true
		}
	}
	return false
}

func (r *run) pause(ctx context.Context) error {
	if ends, err := r.job.Cluster.Offsets(ctx, r.source.Only(r.job.Partition), kafka.HighWatermark); err == nil {
		r.end = ends[r.job.Partition]
		r.showLag()
	}
	select {
	case <-ctx.Done():
	case <-time.After(r.backoff):
	case <-r.session.ProgressDeleted():
		return r.writeBack(ctx)
	}
	return ctx.Err()
}

// prepareRetry counts a retry of the first plan, and readies it.
func (r *run) prepareRetry(ctx context.Context, plans []streamPlan) error {
	head, sinks, ownFault, whole := &plans[0], map[string]bool{}, false, false
	for i := range head.items {
		it := &head.items[i]
		if it.failure == nil {
			continue
		}
		policy, _ := r.policyFor(head, it)
		if whole = whole || policy.Reaction == routing.RetryStream; it.sink == "" {
			it.retries, ownFault = it.retries+1, true
		} else {
			sinks[it.sink] = true
		}
		if it.Kafka != nil {
			r.partitioner.Invalidate(it.Kafka.Topic)
		}
		// A message that AWS has taken stays sent.
		it.failure, it.planned = nil, len(it.AWS) > 0
	}
	if len(r.retries) > maxSinks {
		clear(r.retries)
	}
	for sink := range sinks {
		r.retries[sink]++
	}
	if ownFault {
		head.retries++
	}
	if whole {
		// Later streams go again too, or the repeats would come after them.
		for it := range outgoing(plans) {
			for _, message := range it.AWS {
				message.Sent = false
			}
		}
	}
	r.prepareDecider()
	_, err := r.plan(ctx, head)
	return err
}

// clearSinkFailures gives the plans whose sink was down another attempt, once a retry has shown that it is up.
func (r *run) clearSinkFailures(ctx context.Context, plans []streamPlan) error {
	for p := range plans {
		for i := range plans[p].items {
			if it := &plans[p].items[i]; it.sink != "" && r.retries[it.sink] == 0 {
				it.failure, it.sink = nil, ""
			}
		}
		if plans[p].rollback == nil {
			if _, err := r.plan(ctx, &plans[p]); err != nil {
				return err
			}
		}
	}
	return nil
}
