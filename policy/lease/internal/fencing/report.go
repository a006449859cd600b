package fencing

import (
	"errors"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/twmb/franz-go/pkg/kerr"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"penstock/policy/lease/internal/stamp"
	"penstock/policy/lease/internal/stored"
)

// reporter writes fencing's metrics and log lines. Any goroutine may use it.
type reporter struct {
	logger *zap.Logger
	lines  *rate.Limiter

	changes, rejections, transactions, unfenced prometheus.Counter
}

func newReporter(logger *zap.Logger, metrics prometheus.Registerer) *reporter {
	counter := func(name, help string) prometheus.Counter {
		return promauto.With(metrics).NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	return &reporter{
		logger: logger, lines: rate.NewLimiter(rate.Every(time.Second), 20),
		changes:      counter("penstock_lease_stamp_changes_total", "Changes that this proxy made to whom a partition is stamped for."),
		rejections:   counter("penstock_lease_stamp_rejections_total", "Batches whose stamp the broker turned down."),
		transactions: counter("penstock_lease_transactions_fenced_total", "Transactional ids that this proxy fenced."),
		unfenced:     counter("penstock_lease_unfenced_handovers_total", "Handovers that the broker did not let this proxy fence."),
	}
}

func (r *reporter) rejected(resource stored.Resource, g stamp.Generation, code int16) {
	if r.rejections.Inc(); r.lines.Allow() {
		r.logger.Info("stamp rejected", zap.String("topic", resource.Topic), zap.Int32("partition", resource.Partition),
			zap.Int64("producer_id", g.ProducerID), zap.Int16("epoch", g.Epoch), zap.Int16("code", code))
	}
}

func (r *reporter) fencedTransaction(resource stored.Resource, id string) {
	r.transactions.Inc()
	r.logger.Info("transactional id fenced", zap.String("topic", resource.Topic), zap.Int32("partition", resource.Partition),
		zap.String("transactional_id", id))
}

// unlessDenied returns the error of a fence, unless it is a lack of rights. That will
// not pass, so the handover goes ahead on the timed lease alone.
func (r *reporter) unlessDenied(whom, subject string, err error) error {
	if errors.Is(err, kerr.ClusterAuthorizationFailed) || errors.Is(err, kerr.TransactionalIDAuthorizationFailed) {
		if r.unfenced.Inc(); r.lines.Allow() {
			r.logger.Warn("handover not fenced, for lack of a right; see docs/fencing.md",
				zap.String("of", whom), zap.String("subject", stored.Clip(subject)), zap.Error(err))
		}
		return nil
	}
	if err != nil {
		return fmt.Errorf("fencing %s: %w", whom, err)
	}
	return nil
}
