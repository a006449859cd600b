package courier

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"penstock/internal/kafka"
	"penstock/policy/route/internal/aws"
	"penstock/policy/route/internal/table"
)

// outageMemory is how long a sink that has used up its retries gets no more.
const outageMemory = time.Minute

// deliver is done with the parcels, in order, when it returns nil.
func (r *run) deliver(ctx context.Context, parcels []parcel) error {
	// window bounds an attempt, so that little is written in vain. It halves while a
	// refused record is sought among the first suspects parcels, and then doubles.
	window, suspects, retrying := len(parcels), 0, false
	if time.Since(r.sinkFailedAt) > outageMemory {
		clear(r.retries)
	}
	for len(parcels) > 0 {
		ready, most := 0, min(len(parcels), window)
		if retrying {
			most = 1
		}
		for ready < most && r.react(&parcels[ready]) {
			ready++
		}
		if ready == 0 {
			retrying = true
			if err := r.awaitRetry(ctx, parcels); err != nil {
				return err
			}
			continue
		}
		switch result, err := r.attempt(ctx, parcels[:ready]); {
		case err != nil:
			return err
		case result == unclear:
			window, suspects = ready/2, ready
			continue
		case result == blamed:
			suspects = 0
			continue
		}
		if parcels, suspects = parcels[ready:], suspects-ready; suspects <= 0 {
			window = min(2*window, len(parcels))
		}
		if retrying {
			retrying = false
			if err := r.forgive(ctx, parcels); err != nil {
				return err
			}
		}
	}
	return nil
}

// policyFor gives the policy for an item's failure, and the retries that have been made under it.
func (r *run) policyFor(p *parcel, it *item) (_ table.Policy, retries int) {
	switch policy := r.route.OnRecordFailure; {
	case it.sink != "":
		return r.route.OnSinkDown, r.retries[it.sink]
	case policy.Reaction == table.RetryStream:
		return policy, p.retries
	default:
		return policy, it.retries
	}
}

// react ignores a parcel's failures or rolls it back, and reports false if one is to be retried.
func (r *run) react(p *parcel) (ready bool) {
	ready = true
	for i := 0; i < len(p.items) && p.rollback == nil; i++ {
		it := &p.items[i]
		if it.failure == nil {
			continue
		}
		switch policy, retries := r.policyFor(p, it); policy.After(retries) {
		case table.Ignore:
			r.noteFailure(it.explain(), it.sink, table.Ignore)
			it.failure, it.ignored = nil, true
		case table.Rollback:
			r.noteFailure(it.explain(), it.sink, table.Rollback)
			p.rollback = it.explain()
		default:
			ready = false
		}
	}
	return ready || p.rollback != nil
}

// rollBack is for a cause that no reaction applies to.
func (r *run) rollBack(p *parcel, cause error) {
	r.noteFailure(cause, "", table.Rollback)
	p.rollback = cause
}

func (r *run) noteFailure(cause error, sink string, reaction table.Reaction) {
	kind := recordFailure
	if sink != "" {
		kind, r.sinkFailedAt = sinkFailure, time.Now()
	}
	r.Metrics.failures.WithLabelValues(kind).Inc()
	r.progress.LastError = r.lastError(cause)
	r.warnings.Do(func() {
		r.Logger.Warn("a route could not send a record", zap.String("kind", kind), zap.String("reaction", string(reaction)), zap.Error(cause))
	})
}

func (r *run) lastError(cause error) *LastError {
	return newLastError(fmt.Errorf("partition %d, %w", r.Partition, cause))
}

// awaitRetry waits out the back-off of the first parcel's first failure, and readies it. If
// the sink is down it may give errSetAside instead, unless AWS would then get records again.
func (r *run) awaitRetry(ctx context.Context, parcels []parcel) error {
	head := &parcels[0]
	it := &head.items[slices.IndexFunc(head.items, func(it item) bool { return it.failure != nil })]
	policy, retries := r.policyFor(head, it)
	r.noteFailure(it.explain(), it.sink, policy.Reaction)
	r.session.Report(it.explain())
	r.backoff = policy.Backoff(retries)
	if it.sink != "" && r.memory.isBurden(len(r.source.Leaders)) && !partlySent(parcels) {
		return cmp.Or(r.renew(ctx, parcels), errSetAside)
	} else if err := r.pause(ctx); err != nil {
		return err
	}
	return r.renew(ctx, parcels)
}

func partlySent(parcels []parcel) bool {
	for it := range outgoing(parcels) {
		if slices.ContainsFunc(it.AWS, func(m *aws.Message) bool { return m.Sent }) {
			return true
		}
	}
	return false
}

func (r *run) pause(ctx context.Context) error {
	if ends, err := r.Cluster.Offsets(ctx, r.source.Only(r.Partition), kafka.HighWatermark); err == nil {
		r.end = ends[r.Partition]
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

// renew counts a retry of the first parcel, and readies it.
func (r *run) renew(ctx context.Context, parcels []parcel) error {
	head, sinks, ownFault, whole := &parcels[0], map[string]bool{}, false, false
	for i := range head.items {
		it := &head.items[i]
		if it.failure == nil {
			continue
		}
		policy, _ := r.policyFor(head, it)
		if whole = whole || policy.Reaction == table.RetryStream; it.sink == "" {
			it.retries, ownFault = it.retries+1, true
		} else {
			sinks[it.sink] = true
		}
		if it.Kafka != nil {
			r.doubt(it.Kafka.Topic)
		}
		// A message that AWS has taken stays sent.
		it.failure, it.planned = nil, len(it.AWS) > 0
	}
	if len(r.retries) > maxTopics {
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
		for it := range outgoing(parcels) {
			for _, message := range it.AWS {
				message.Sent = false
			}
		}
	}
	r.prepareWorker()
	_, err := r.plan(ctx, head)
	return err
}

// forgive gives the parcels whose sink was down another attempt, once a retry has shown that it is up.
func (r *run) forgive(ctx context.Context, parcels []parcel) error {
	for p := range parcels {
		for i := range parcels[p].items {
			if it := &parcels[p].items[i]; it.sink != "" && r.retries[it.sink] == 0 {
				it.failure, it.sink = nil, ""
			}
		}
		if parcels[p].rollback == nil {
			if _, err := r.plan(ctx, &parcels[p]); err != nil {
				return err
			}
		}
	}
	return nil
}
