package subscription

import (
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"go.uber.org/zap"

	"penstock/internal/groups/subscriptions"
	"penstock/policy/subscription/internal/membership"
	"penstock/policy/subscription/internal/report"
)

func TestARulesSeriesGoWithItAndALateJoinBringsNoneBack(t *testing.T) {
	r := newMetrics(nil, report.New(zap.NewNop()), func() float64 { return 0 })
	rules := subscriptions.Config{{Group: "stays", Type: subscriptions.Exclusive}, {Group: "goes", Type: subscriptions.Failover}}
	admit := membership.Decision{Outcome: membership.Admit}
	r.configure(rules)
	r.join(&attempt{rule: &rules[0], decision: admit}, new(string))
	r.configure(rules[:1])
	r.join(&attempt{rule: &rules[1], decision: admit}, new(string))
	if series := testutil.CollectAndCount(r.joins); series != 5 {
		t.Errorf("there are %d series, want the 5 of one rule", series)
	}
	if joins := testutil.ToFloat64(r.joins.WithLabelValues("stays", admitted)); joins != 1 {
		t.Errorf("the rule that stays has %v joins, want 1", joins)
	}
}
