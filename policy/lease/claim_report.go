package lease

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"penstock/policy/lease/internal/ledger"
)

// The reasons for which a claim alone is refused.
const (
	claimExhausted reason = "exhausted"
	claimLost      reason = "lost"
)

// claimReporter holds the metrics of claim topics. Any goroutine may use it.
type claimReporter struct {
	warnings        rate.Sometimes
	refusals        *prometheus.CounterVec
	written, failed prometheus.Counter
	bytes           prometheus.Counter
}

func newClaimReporter(metrics prometheus.Registerer, waiters func() int) *claimReporter {
	with := promauto.With(metrics)
	batches := with.NewCounterVec(prometheus.CounterOpts{
		Name: "penstock_claim_batches_total", Help: "Batches that were relayed to a claimed partition, by result.",
	}, []string{"result"})
	r := &claimReporter{
		warnings: rate.Sometimes{Interval: time.Minute},
		written:  batches.WithLabelValues("written"), failed: batches.WithLabelValues("failed"),
		bytes: with.NewCounter(prometheus.CounterOpts{Name: "penstock_claim_bytes_total", Help: "Bytes that were written to claimed partitions."}),
		refusals: with.NewCounterVec(prometheus.CounterOpts{
			Name: "penstock_claim_refusals_total", Help: "Requests that name a claim topic and were refused, by reason.",
		}, []string{"reason"}),
	}
	with.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "penstock_claim_waiters", Help: "Producers on this proxy that wait in line for a partition.",
	}, func() float64 { return float64(waiters()) })
	for _, why := range []reason{claimExhausted, reasonWaiting, claimLost, reasonGrace, reasonSequence, reasonUnavailable, reasonInvalid, reasonRevoked, reasonPrincipal, reasonIdempotence} {
		r.refusals.WithLabelValues(string(why))
	}
	return r
}

func (c *claimant) reportRefusal(b bid, o objection) {
	c.claims.report.refusals.WithLabelValues(string(o.reason)).Inc()
	if c.mayLog(o.reason, time.Now()) {
		c.report.logger.Info("claim refused", zap.String("topic", ledger.Clip(b.Topic)), zap.Stringer("producer", c.bidder(b)),
			zap.String("detail", o.Message), zap.String("reason", string(o.reason)), zap.Int16("code", o.Code))
	}
}
