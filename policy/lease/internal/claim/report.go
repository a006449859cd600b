package claim

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/twmb/franz-go/pkg/kerr"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"penstock/policy/lease/internal/produce"
	"penstock/policy/lease/internal/relay"
	"penstock/policy/lease/internal/stored"
)

// reporter writes the metrics and log lines of claim topics. Any goroutine may use it.
type reporter struct {
	logger          *zap.Logger
	warnings        rate.Sometimes
	refusals        *prometheus.CounterVec
	written, failed prometheus.Counter
	bytes           prometheus.Counter
}

func newReporter(logger *zap.Logger, metrics prometheus.Registerer, waiters func() int) *reporter {
	with := promauto.With(metrics)
	batches := with.NewCounterVec(prometheus.CounterOpts{
		Name: "penstock_claim_batches_total", Help: "Batches that were relayed to a claimed partition, by result.",
	}, []string{"result"})
	r := &reporter{
		logger: logger, warnings: rate.Sometimes{Interval: time.Minute},
		written: batches.WithLabelValues("written"), failed: batches.WithLabelValues("failed"),
		bytes: with.NewCounter(prometheus.CounterOpts{Name: "penstock_claim_bytes_total", Help: "Bytes that were written to claimed partitions."}),
		refusals: with.NewCounterVec(prometheus.CounterOpts{
			Name: "penstock_claim_refusals_total", Help: "Requests that name a claim topic and were refused, by reason.",
		}, []string{"reason"}),
	}
	with.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "penstock_claim_waiters", Help: "Producers on this proxy that wait in line for a partition.",
	}, func() float64 { return float64(waiters()) })
	for _, why := range []produce.Reason{
		produce.ReasonExhausted, produce.ReasonWaiting, produce.ReasonLost, produce.ReasonGrace, produce.ReasonSequence,
		produce.ReasonUnavailable, produce.ReasonInvalid, produce.ReasonRevoked, produce.ReasonPrincipal, produce.ReasonIdempotence, produce.ReasonTransaction,
	} {
		r.refusals.WithLabelValues(string(why))
	}
	return r
}

func (r *reporter) refused(topic string, producer stored.Producer, refusal *produce.Refusal) {
	r.logger.Info("claim refused", zap.String("topic", stored.Clip(topic)), zap.Stringer("producer", producer),
		zap.String("detail", refusal.Message), zap.String("reason", string(refusal.Reason)), zap.Int16("code", refusal.Code))
}

func (r *reporter) writeFailed(target stored.Resource, holder stored.Producer, result relay.Result) {
	r.logger.Warn("claimed write failed", zap.String("topic", target.Topic), zap.Int32("partition", target.Partition),
		zap.Stringer("holder", holder), zap.Error(kerr.ErrorForCode(result.ErrorCode)), zap.Stringp("detail", result.ErrorMessage))
}

func (r *reporter) unusable(topic string, err error) {
	r.warnings.Do(func() { r.logger.Warn("a claim topic is not usable", zap.String("claim_topic", topic), zap.Error(err)) })
}
