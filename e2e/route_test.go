package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

type routeStatus struct {
	Lag   int64
	Rules []struct {
		Name   string
		Routed int64
	}
	Unmatched, Discarded, Ignored int64
	RolledBack                    int64                     `json:"rolled_back"`
	LastError                     *struct{ Message string } `json:"last_error"`
	Error                         string
	Partitions                    []struct{ Owner string }
}

func (r routeStatus) handled() int64 {
	total := r.Unmatched + r.Discarded + r.Ignored + r.RolledBack
	for _, rule := range r.Rules {
		total += rule.Routed
	}
	return total
}

// awaitRoute waits until the status of the route "route-$ID" meets a condition.
func awaitRoute(s *harness.Scenario, p *harness.Proxy, what string, met func(routeStatus) bool) (status routeStatus) {
	s.Eventually(what, func() error {
		status = routeStatus{}
		if err := p.GetJSON("/v1/routes/"+s.Name("route"), &status); err != nil || met(status) {
			return err
		}
		return fmt.Errorf("the route is at %+v", status)
	})
	return status
}

// awaitHandled also waits until the commit markers have reached the topics that are to be read.
func awaitHandled(s *harness.Scenario, p *harness.Proxy, records int, topics ...string) routeStatus {
	status := awaitRoute(s, p, fmt.Sprint(records, " records to be handled"), func(r routeStatus) bool { return r.handled() >= int64(records) && r.Lag == 0 })
	for _, topic := range topics {
		s.Eventually("the transactions on "+topic+" to end", func() error {
			stable, stableErr := s.Admin.ListCommittedOffsets(s.Context(), topic)
			ends, endErr := s.Admin.ListEndOffsets(s.Context(), topic)
			if stableErr != nil || endErr != nil || !cmp.Equal(stable.KOffsets(), ends.KOffsets(), cmp.Comparer(func(a, b kgo.Offset) bool { return a.EpochOffset().Offset == b.EpochOffset().Offset })) {
				return fmt.Errorf("one is open (%v, %v)", stableErr, endErr) //nolint:errorlint // either may be nil
			}
			return nil
		})
	}
	return status
}

// streamWriter writes straight to a route's source.
type streamWriter struct {
	t      *testing.T
	s      *harness.Scenario
	franz  *kgo.Client
	source string
	open   bool
}

// newStreamWriter is transactional if it has a name.
func newStreamWriter(t *testing.T, s *harness.Scenario, source, name string) *streamWriter {
	var options []kgo.Opt
	if name != "" {
		options = append(options, kgo.TransactionalID(s.Name(name)))
	}
	return &streamWriter{t: t, s: s, franz: s.Franz(s.Direct, options...), source: source, open: name == ""}
}

func (w *streamWriter) write(partition int32, values ...string) *streamWriter {
	w.t.Helper()
	if !w.open {
		harness.Must(w.t, w.franz.BeginTransaction())
		w.open = true
	}
	var records []*kgo.Record
	for _, value := range values {
		records = append(records, &kgo.Record{Topic: w.source, Partition: partition, Value: []byte(value)})
	}
	harness.Must(w.t, w.franz.ProduceSync(w.s.Context(), records...).FirstErr())
	return w
}

// end returns once the marker is in the log, since a broker answers before that.
func (w *streamWriter) end(how kgo.TransactionEndTry) {
	w.t.Helper()
	w.open = false
	harness.Must(w.t, w.franz.EndTransaction(w.s.Context(), how))
	id := w.franz.OptValue(kgo.TransactionalID).(string)
	w.s.Until("the transaction's end", func() bool {
		described, err := w.s.Admin.DescribeTransactions(w.s.Context(), id)
		return err == nil && described[id].State != "Ongoing" && !strings.HasPrefix(described[id].State, "Prepare")
	})
}

func expectCommitted(t *testing.T, s *harness.Scenario, topic string, want ...string) []client.Record {
	t.Helper()
	got := s.ReadAll(topic, client.ReadCommitted)
	if values := client.Values(got); !slices.Equal(values, want) {
		t.Errorf("%s has %.2000q, want %.2000q", topic, values, want)
	}
	return got
}

func routeHeader(record client.Record, name string) string {
	if at := slices.IndexFunc(record.Headers, func(h client.Header) bool { return h.Key == name }); at >= 0 {
		return record.Headers[at].Value
	}
	return ""
}

func TestARouteSendsEachRecordByItsFirstMatchingRule(t *testing.T) {
	s := suite.Begin(t)
	source, north := s.Topic("in", 1), s.Topic("area-north", 1)
	writer := newStreamWriter(t, s, source, "").write(0, `{"amount":999,"id":"before the route"}`)
	p := s.StartProxy(`
rulesets: [{name: mask, match: /card IS NOT NULL, actions: [{json: {steps: [{op: remove, selector: $.card}]}}]}]
routes:
  - name: route-$ID
    source: in-$ID
    rules:
      - {name: tests, any: [/test = true, "HEADER('test') IS NOT NULL"], to: {discard: true}}
      - {name: large, all: [/amount > 100, /id IS NOT NULL], ruleset: mask, result_header: true, to: {kafka: {topic: large-$ID, key: {expr: /id}, partition: 0}}}
      - {name: area, none: [/area IS NULL], to: {kafka: {topic: {expr: "CONCAT('area-', /area, '-$ID')"}, allow: ["area-*"]}}}
`)
	writer.write(0, `{"amount":101,"id":7,"card":"4111","area":"north"}`, `{"amount":500,"id":8,"test":true}`, `{"area":"north"}`, `not JSON`, `{"amount":102,"id":"x"}`)
	s.AwaitTopic(s.Name("large"))
	status := awaitHandled(s, p, 5, north, s.Name("large"))
	large := expectCommitted(t, s, s.Name("large"), `{"amount":101,"id":7,"area":"north"}`, `{"amount":102,"id":"x"}`)
	expectCommitted(t, s, north, `{"area":"north"}`)
	if len(large) == 2 && (large[0].Key != "7" || large[1].Key != "x" || routeHeader(large[0], "penstock-rc") != "0" || routeHeader(large[1], "penstock-rc") != "1") {
		t.Errorf("the keys and results are wrong in %v", large)
	}
	if got := fmt.Sprint(status.Rules, status.Unmatched, status.Discarded); got != "[{tests 1} {large 2} {area 1}] 1 0" {
		t.Errorf("the status has %s", got)
	}
	s.Until("the metric", func() bool { return p.Metric("penstock_route_records_total", `rule="large"`) == 2 })
	if listed := p.Penstock("routes", "list").Stdout; !strings.Contains(listed, "tests=1,large=2,area=1") {
		t.Errorf("routes list printed %s", listed)
	}
	_, tried := p.HTTP(http.MethodPost, "/v1/rules/evaluate", `{"route":"`+s.Name("route")+`","records":[{"value":{"area":"south"}}]}`)
	if !strings.Contains(tried, `"rule":"area"`) || !strings.Contains(tried, `"topic":"`+s.Name("area-south")) {
		t.Errorf("the trial gave %s", tried)
	}
	errorsTopic := s.Name("route") + ".errors"
	if s.Franz(p.Conn()).ProduceSync(s.Context(), &kgo.Record{Topic: errorsTopic}).FirstErr() == nil {
		t.Error("a client wrote to the errors topic")
	}
}

const copyRoute = `
routes:
  - {name: route-$ID, source: in-$ID, max_stream_bytes: 8KiB, rules: [{to: {kafka: {topic: out-$ID}}}]}
`

func TestStreamsGoOutWholeInCommitOrderThroughARestart(t *testing.T) {
	s := suite.Begin(t)
	source, out := s.Topic("in", 1), s.Topic("out", 1)
	plain, a, b, c := newStreamWriter(t, s, source, ""), newStreamWriter(t, s, source, "a"), newStreamWriter(t, s, source, "b"), newStreamWriter(t, s, source, "c")
	// When the route starts, one transaction is open and another has ended within it.
	b.write(0, "old 1")
	a.write(0, "a1")
	b.write(0, "old 2").end(kgo.TryCommit)
	p := s.StartProxy(copyRoute)
	b.write(0, "b1")
	plain.write(0, "plain")
	c.write(0, "aborted").end(kgo.TryAbort)
	b.write(0, "b2").end(kgo.TryCommit)
	b.write(0, "b3")
	a.write(0, "a2").end(kgo.TryCommit)
	c.write(0, "c1")
	b.write(0, "b4").end(kgo.TryCommit)
	// The stream of b3 has begun, and its end lies behind c1, which is open.
	awaitRoute(s, p, "the first streams", func(r routeStatus) bool { return r.handled() == 5 })
	p.Stop()
	p.Start()
	c.end(kgo.TryCommit)
	awaitHandled(s, p, 8, out)
	expectCommitted(t, s, out, "plain", "b1", "b2", "a1", "a2", "b3", "b4", "c1")
}

func TestOnlyAStreamOverTheLimitIsRolledBack(t *testing.T) {
	s := suite.Begin(t)
	source, out, p := s.Topic("in", 1), s.Topic("out", 1), s.StartProxy(copyRoute)
	padded := func(name string, count int) (values []string) {
		for i := range count {
			values = append(values, fmt.Sprint(name, i, strings.Repeat(".", 1000)))
		}
		return values
	}
	a, b, c := newStreamWriter(t, s, source, "a"), newStreamWriter(t, s, source, "b"), newStreamWriter(t, s, source, "c")
	// Each of the first two fits, and both together do not.
	a.write(0, padded("a", 5)...)
	b.write(0, padded("b", 5)...)
	c.write(0, padded("c", 20)...).end(kgo.TryCommit)
	b.end(kgo.TryCommit)
	a.end(kgo.TryCommit)
	errorsTopic := s.Name("route") + ".errors"
	status := awaitHandled(s, p, 30, out, errorsTopic)
	expectCommitted(t, s, out, append(padded("b", 5), padded("a", 5)...)...)
	expectCommitted(t, s, errorsTopic, padded("c", 20)...)
	if status.RolledBack != 20 || status.LastError == nil || !strings.Contains(status.LastError.Message, "max_stream_bytes is 8192") {
		t.Errorf("the status is %+v", status)
	}
}

func TestARouteFollowsNewPartitionsAChangedRuleAndASourceThatIsMadeAgain(t *testing.T) {
	s := suite.Begin(t)
	source, out, other, p := s.Topic("in", 1), s.Topic("out", 1), s.Topic("other", 1), s.StartProxy(copyRoute)
	newStreamWriter(t, s, source, "").write(0, "first")
	awaitHandled(s, p, 1)
	_, err := s.Admin.UpdatePartitions(s.Context(), 2, source)
	harness.Must(t, err)
	s.AwaitPartitions(source, 2)
	newStreamWriter(t, s, source, "").write(1, "in a new partition")
	awaitHandled(s, p, 2, out)

	p.Configure(strings.Replace(copyRoute, "out-", "other-", 1))
	p.AwaitLog("config reloaded")
	newStreamWriter(t, s, source, "").write(0, "by the new rule")
	awaitHandled(s, p, 3)

	p.Stop()
	_, err = s.Admin.DeleteTopic(s.Context(), source)
	harness.Must(t, err)
	s.Eventually("the source to be made again", func() error {
		_, err := s.Admin.CreateTopic(s.Context(), 2, -1, nil, source)
		return err
	})
	s.AwaitTopic(source)
	newStreamWriter(t, s, source, "").write(0, "in a new topic")
	p.Start()
	awaitHandled(s, p, 4, other)
	expectCommitted(t, s, out, "first", "in a new partition")
	expectCommitted(t, s, other, "by the new rule", "in a new topic")
}

func TestARouteReportsWhatRetentionTookFromIt(t *testing.T) {
	s := suite.Begin(t)
	source, out, p := s.Topic("in", 1), s.Topic("out", 1), s.StartProxy(copyRoute)
	writer := newStreamWriter(t, s, source, "").write(0, "sent")
	awaitHandled(s, p, 1)
	p.Stop()
	writer.write(0, "deleted", "deleted too", "kept")
	trimmed := kadm.Offsets{}
	trimmed.AddOffset(source, 0, 3, -1)
	_, err := s.Admin.DeleteRecords(s.Context(), trimmed)
	harness.Must(t, err)
	p.Start()
	status := awaitHandled(s, p, 2, out)
	expectCommitted(t, s, out, "sent", "kept")
	if status.LastError == nil || !strings.Contains(status.LastError.Message, "2 offsets") || p.Metric("penstock_route_skipped_offsets_total") != 2 {
		t.Errorf("the status is %+v", status)
	}
}

func TestPoliciesOnEveryTopicLeaveARoutesOwnTopicsAlone(t *testing.T) {
	s := suite.Begin(t)
	source, out := s.Topic("in", 1), s.Topic("out", 1)
	p := s.StartProxy(copyRoute + `
rulesets: [{name: valid, match: /ok = true}]
inspect: [{topic: "*", ruleset: valid}]
leases: [{topic: "*", principals: ["Route:route-$ID"]}]
`)
	newStreamWriter(t, s, source, "").write(0, `{"ok":true}`, `{"ok":false}`)
	errorsTopic := s.Name("route") + ".errors"
	awaitHandled(s, p, 2, out, errorsTopic)
	expectCommitted(t, s, out, `{"ok":true}`)
	if failed := expectCommitted(t, s, errorsTopic, `{"ok":false}`); len(failed) == 1 && !strings.Contains(routeHeader(failed[0], "__dlq.errors.message"), "does not match the ruleset valid") {
		t.Errorf("the reason is not in %v", failed)
	}
	if _, leases := p.HTTP(http.MethodGet, "/v1/leases", ""); strings.Count(leases, `"topic"`) != 1 || !strings.Contains(leases, out) {
		t.Errorf("the leases are %s", leases)
	}
}
