package subscription

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/time/rate"

	"penstock/policy/subscription/internal/membership"
)

// The values of the outcome label.
const (
	admitted    = "admitted"
	refused     = "refused"
	wouldRefuse = "would_refuse"
	deferred    = "deferred"
	undecided   = "undecided"
)

// reporter owns the log lines and metrics.
type reporter struct {
	logger     *zap.Logger
	limit      *rate.Limiter
	suppressed atomic.Int64
	joins      *prometheus.CounterVec
	// counters has the series of joins that the rules in force have. It is replaced, never changed.
	counters atomic.Pointer[map[series]prometheus.Counter]
	held     prometheus.Gauge
}

type series struct{ rule, outcome string }

func newReporter(deps Deps, members func() float64) *reporter {
	metrics := promauto.With(deps.Metrics)
	metrics.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "penstock_subscription_members",
		Help: "Members of governed groups that are connected to this proxy.",
	}, members)
	r := &reporter{
		logger: cmp.Or(deps.Logger, zap.NewNop()),
		limit:  rate.NewLimiter(rate.Every(time.Second), 20),
		joins: metrics.NewCounterVec(prometheus.CounterOpts{
			Name: "penstock_subscription_joins_total",
			Help: "Joins to governed groups, by the rule's group pattern and what became of them.",
		}, []string{"rule", "outcome"}),
		held: metrics.NewGauge(prometheus.GaugeOpts{
			Name: "penstock_subscription_joins_waiting",
			Help: "Joins that await a decision.",
		}),
	}
	r.counters.Store(&map[series]prometheus.Counter{})
	return r
}

// configure starts each series at zero, so that an alert sees its first rise, and
// deletes those of rules that have gone.
func (r *reporter) configure(config Config) {
	counters := map[series]prometheus.Counter{}
	for _, rule := range config {
		if rule.Type.IsQueue() {
			continue
		}
		for _, outcome := range []string{admitted, refused, wouldRefuse, deferred, undecided} {
			counters[series{string(rule.Group), outcome}] = r.joins.WithLabelValues(string(rule.Group), outcome)
		}
	}
	for old := range *r.counters.Swap(&counters) {
		if counters[old] == nil {
			r.joins.DeleteLabelValues(old.rule, old.outcome)
		}
	}
}

// join counts a finished attempt, and logs it unless it repeats the last one
// that was logged for its connection.
func (r *reporter) join(a *attempt, logged *string) {
	if a.admitted() && a.asksForID {
		return // The same join comes again, with its id.
	}
	fields := []zap.Field{zap.String("group", a.group), zap.Object("consumer", party(a.applicant.Member))}
	rival := zap.Object("member", party(a.decision.Rival))
	outcome, level, message := admitted, zap.InfoLevel, "admitted a consumer to a group"
	switch {
	case a.err != nil:
		outcome, level, message = undecided, zap.WarnLevel, "cannot decide on a join to a group"
		fields = append(fields, zap.Error(a.err))
	case a.decision.Outcome == membership.Wait:
		outcome, message = deferred, "a consumer is waiting for the broker to drop a silent member"
		fields = append(fields, rival)
	case a.decision.Outcome == membership.Mismatch:
		outcome, level, message = refused, zap.WarnLevel, "refused a consumer whose group protocol is not that of its failover group"
		fields = append(fields, rival)
	case a.decision.Outcome == membership.Refuse && a.rule.enforced():
		outcome, level, message = refused, zap.WarnLevel, "refused a second member of an exclusive group"
		fields = append(fields, rival)
	case a.decision.Outcome == membership.Refuse:
		outcome, level, message = wouldRefuse, zap.WarnLevel, "would refuse a second member of an exclusive group"
		fields = append(fields, rival)
	}
	// The rule may have gone while the join was decided.
	if counter := (*r.counters.Load())[series{string(a.rule.Group), outcome}]; counter != nil {
		counter.Inc()
	}
	if line := outcome + " " + cmp.Or(a.decision.Rival.ID, a.applicant.ID); line != *logged && r.write(level, message, fields...) {
		*logged = line
	}
}

func (r *reporter) crowded(group string, member membership.Member, members int) {
	r.write(zap.WarnLevel, "an exclusive group has several members; they stay, and no other joins until all have gone",
		zap.String("group", group), zap.Object("member", party(member)), zap.Int("members", members))
}

func (r *reporter) withdrawn(group string, member membership.Member) {
	r.write(zap.WarnLevel, "took back a join that reached the broker too late",
		zap.String("group", group), zap.Object("consumer", party(member)))
}

func (r *reporter) upkeep(group string, err error) {
	if err != nil && !errors.Is(err, context.Canceled) {
		r.write(zap.WarnLevel, "cannot update a group's members in the control log", zap.String("group", group), zap.Error(err))
	}
}

// write logs a line unless there have been too many, and reports whether it did.
func (r *reporter) write(level zapcore.Level, message string, fields ...zap.Field) bool {
	if !r.limit.Allow() {
		r.suppressed.Add(1)
		return false
	}
	if lines := r.suppressed.Swap(0); lines > 0 {
		fields = append(fields, zap.Int64("suppressed", lines))
	}
	r.logger.Log(level, message, fields...)
	return true
}

// party is a member as a log line names it.
type party membership.Member

// MarshalLogObject leaves out what is not known.
func (p party) MarshalLogObject(line zapcore.ObjectEncoder) error {
	for _, field := range [][2]string{
		{"member_id", p.ID}, {"instance_id", p.Instance}, {"client_id", p.Client},
		{"principal", p.Principal}, {"address", p.Address}, {"proxy", p.Proxy},
	} {
		if field[1] != "" {
			line.AddString(field[0], field[1])
		}
	}
	return nil
}
