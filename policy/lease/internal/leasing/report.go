package leasing

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"penstock/policy/lease/internal/produce"
	"penstock/policy/lease/internal/stored"
)

// reporter writes the metrics and log lines. Any goroutine may use it.
type reporter struct {
	logger       *zap.Logger
	refusalLines *rate.Limiter
	warnings     rate.Sometimes

	grants, expiries, withdrawals, fences, revocations prometheus.Counter
	trials                                             *prometheus.CounterVec
	refusals                                           *prometheus.CounterVec
	pending                                            prometheus.Gauge
}

func newReporter(logger *zap.Logger, metrics prometheus.Registerer, registered func(waiting bool) int) *reporter {
	with := promauto.With(metrics)
	counter := func(name, help string) prometheus.Counter {
		return with.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	r := &reporter{
		logger: logger, refusalLines: rate.NewLimiter(10, 50), warnings: rate.Sometimes{Interval: time.Minute},
		grants:      counter("penstock_lease_grants_total", "Leases that this proxy granted."),
		expiries:    counter("penstock_lease_expiries_total", "Leases that this proxy ended after their grace."),
		withdrawals: counter("penstock_lease_withdrawals_total", "Leases that ended because their first write was refused."),
		fences:      counter("penstock_lease_fences_total", "Leases that this proxy took from a holder for a newcomer."),
		revocations: counter("penstock_lease_revocations_total", "Leases that were revoked through this proxy."),
		trials: with.NewCounterVec(prometheus.CounterOpts{
			Name: "penstock_lease_unenforced_total", Help: "Produce requests that a rule with enforce: false would have refused or held, by reason.",
		}, []string{"reason"}),
		refusals: with.NewCounterVec(prometheus.CounterOpts{
			Name: "penstock_lease_refusals_total", Help: "Produce requests that were refused, by reason.",
		}, []string{"reason"}),
		pending: with.NewGauge(prometheus.GaugeOpts{
			Name: "penstock_lease_pending_requests", Help: "Produce requests that are held or being decided.",
		}),
	}
	with.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "penstock_lease_seats", Help: "Pairs of a lease and a connection to this proxy of its holder, or of one that is locked out.",
	}, func() float64 { return float64(registered(false)) })
	with.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "penstock_lease_waiters", Help: "Pairs of a lease and a connection to this proxy that is in line for it.",
	}, func() float64 { return float64(registered(true)) })
	for _, why := range []produce.Reason{produce.ReasonHeld, produce.ReasonGrace, produce.ReasonWaiting, produce.ReasonFenced, produce.ReasonRevoked, produce.ReasonPrincipal, produce.ReasonIdempotence, produce.ReasonTransaction} {
		r.refusals.WithLabelValues(string(why))
		r.trials.WithLabelValues(string(why))
	}
	for _, why := range []produce.Reason{produce.ReasonSequence, produce.ReasonUnavailable, produce.ReasonInvalid} {
		r.refusals.WithLabelValues(string(why))
	}
	return r
}

// event logs a change of holder, and counts it unless the lease is a trial.
func (r *reporter) event(message string, count prometheus.Counter, resource stored.Resource, holder stored.Producer, generation int64, more ...zap.Field) {
	if resource.Trial {
		message = "trial " + message
	} else {
		count.Inc()
	}
	r.logger.Info(message, append([]zap.Field{
		zap.String("topic", resource.Topic), zap.Int32("partition", resource.Partition),
		zap.Stringer("holder", holder), zap.Int64("generation", generation),
	}, more...)...)
}

// granted reports those edits that started a lease, and did not just join one.
func (r *reporter) granted(edits []edit, generation int64) {
	for _, e := range edits {
		if !e.starts() {
			continue
		}
		if e.before != nil {
			r.ended("lease fenced", r.fences, e, zap.Stringer("by", e.lease.Holder))
		}
		r.event("lease granted", r.grants, e.resource, e.lease.Holder, generation)
	}
}

func (r *reporter) ended(message string, count prometheus.Counter, e edit, more ...zap.Field) {
	if len(e.lease.Waiters) > 0 {
		more = append(more, zap.Stringer("next", e.lease.Waiters[0].Producer))
	}
	r.event(message, count, e.resource, e.before.Holder, e.before.Generation, more...)
}

func (r *reporter) expired(e edit) { r.ended("lease expired", r.expiries, e) }

func (r *reporter) revoked(e edit, by string) {
	r.ended("lease revoked", r.revocations, e, zap.String("by", by))
}

func (r *reporter) withdrawn(edits []edit) {
	for _, e := range edits {
		r.ended("lease withdrawn", r.withdrawals, e)
	}
}

func (r *reporter) refused(resource stored.Resource, producer stored.Producer, holder *stored.Producer, refusal *produce.Refusal) {
	message, detail := "write refused", zap.String("detail", refusal.Message)
	if resource.Trial {
		message = "write would be refused"
	}
	if holder != nil {
		detail = zap.Stringer("holder", holder)
	}
	r.logger.Info(message, zap.String("topic", stored.Clip(resource.Topic)), zap.Int32("partition", resource.Partition),
		zap.Stringer("producer", producer), detail, zap.String("reason", string(refusal.Reason)), zap.Int16("code", refusal.Code))
}

func (r *reporter) unanswered(api string, err error) {
	r.warnings.Do(func() {
		r.logger.Warn("deciding a lease without the broker's answer; run penstock check --connect to see what rights are missing",
			zap.String("api", api), zap.Error(err))
	})
}
