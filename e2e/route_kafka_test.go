//go:build kafka

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

func TestARouteTakesEveryClientsTransactionsAsStreams(t *testing.T) {
	suite.SomeClients(t, client.Transactions, func(t *testing.T, s *harness.Scenario, c client.Client) {
		source, out, p := s.Topic("in", 1), s.Topic("out", 1), s.StartProxy(copyRoute)
		producer := c.Producer(t, client.ProducerConfig{Conn: p.Conn(), TransactionalID: s.Name("writer"), Codec: "gzip"})
		headers := []client.Header{{Key: "h", Value: "1"}}
		harness.Must(t, producer.Begin())
		producer.MustSend(client.Record{Topic: source, Value: "aborted"})
		harness.Must(t, producer.Abort())
		harness.Must(t, producer.Begin())
		producer.MustSend(client.Record{Topic: source, Key: "k", Value: "first", Headers: headers})
		newStreamWriter(t, s, source, "").write(0, "between")
		producer.MustSend(client.Record{Topic: source, Key: "k", Tombstone: true})
		harness.Must(t, producer.Commit())
		awaitHandled(s, p, 3, out)
		if got := expectCommitted(t, s, out, "between", "first", ""); len(got) == 3 && (got[1].Key != "k" || routeHeader(got[1], "h") != "1" || !got[2].Tombstone) {
			t.Errorf("the records changed: %v", got)
		}
	})
}

func TestARoutePartitionsKeysAsTheJavaClientDoes(t *testing.T) {
	s := suite.Begin(t)
	source, out, byJava := s.Topic("in", 1), s.Topic("out", 7), s.Topic("java", 7)
	p := s.StartProxy(`routes: [{name: route-$ID, source: in-$ID, rules: [{to: {kafka: {topic: out-$ID, key: {expr: /id}}}}]}]`)
	var values []string
	var lines strings.Builder
	for i := range 200 {
		key := fmt.Sprint(strings.Repeat("å", i%5), i)
		values = append(values, `{"id":"`+key+`"}`)
		fmt.Fprintf(&lines, "%s\t%s\n", key, values[i])
	}
	newStreamWriter(t, s, source, "").write(0, values...)
	java := s.JavaCommand("org.apache.kafka.tools.ConsoleProducer", "--bootstrap-server", s.Direct.Bootstrap, "--topic", byJava, "--property", "parse.key=true")
	java.Stdin = strings.NewReader(lines.String())
	if outcome := s.Spawn(java).Wait(); outcome.Code != 0 {
		t.Fatalf("the Java producer gave %+v", outcome)
	}
	awaitHandled(s, p, len(values), out)
	if got, want := valuesByPartition(s, out), valuesByPartition(s, byJava); got != want {
		t.Errorf("the route placed them as\n%s\nand Java as\n%s", got, want)
	}
}

// A broker refuses the whole batch, so the route has to find the record.
func TestARouteFindsTheRecordsThatABrokerRefuses(t *testing.T) {
	for _, reaction := range []string{"ignore", "rollback"} {
		t.Run(reaction, func(t *testing.T) {
			s := suite.Begin(t)
			source, out, errorsTopic := s.Topic("in", 1), s.Topic("out", 1, "message.timestamp.before.max.ms=3600000"), s.Name("route")+".errors"
			var wantOut, wantErrors []string
			for stream, name := range []string{"", "writer", "later"} {
				writer := newStreamWriter(t, s, source, name).write(0)
				var records []*kgo.Record
				for i := range 20 {
					record := &kgo.Record{Topic: source, Value: fmt.Append(nil, stream, "-", i), Timestamp: time.Now()}
					stale := stream < 2 && (i == 6 || i == 19)
					if records = append(records, record); stale {
						record.Timestamp = time.Now().Add(-2 * time.Hour)
					}
					if reaction == "rollback" && (stale || stream == 1) {
						wantErrors = append(wantErrors, string(record.Value))
					} else if !stale {
						wantOut = append(wantOut, string(record.Value))
					}
				}
				if harness.Must(t, writer.franz.ProduceSync(s.Context(), records...).FirstErr()); name != "" {
					writer.end(kgo.TryCommit)
				}
			}
			p := s.StartProxy(`routes: [{name: route-$ID, source: in-$ID, start: earliest, on_record_failure: ` + reaction + `, rules: [{to: {kafka: {topic: out-$ID}}}]}]`)
			status := awaitHandled(s, p, 60, out, errorsTopic)
			expectCommitted(t, s, out, wantOut...)
			expectCommitted(t, s, errorsTopic, wantErrors...)
			if status.LastError == nil || !strings.Contains(status.LastError.Message, "INVALID_TIMESTAMP") {
				t.Errorf("the status is %+v", status)
			}
		})
	}
}

func brokersCreateTopics(t *testing.T, s *harness.Scenario) bool {
	described, err := s.Admin.DescribeBrokerConfigs(s.Context(), 1)
	harness.Must(t, err)
	return slices.ContainsFunc(described[0].Configs, func(c kadm.Config) bool {
		return c.Key == "auto.create.topics.enable" && c.MaybeValue() == "true"
	})
}

// Apache Kafka creates topics on demand by default, and the embedded broker does not.
func TestAMissingCalculatedTopicIsCreatedByTheBrokersOrFailsItsRecordAlone(t *testing.T) {
	s := suite.Begin(t)
	source, out, errorsTopic := s.Topic("in", 1), s.Topic("out", 1, "cleanup.policy=compact"), s.Name("route")+".errors"
	p := s.StartProxy(`routes: [{name: route-$ID, source: in-$ID, rules: [
  {all: [/keyed = true], to: {kafka: {topic: out-$ID, key: k}}},
  {to: {kafka: {topic: {expr: "CONCAT(/to, '-$ID')"}, allow: ["o*-$ID"]}}}]}]`)
	newStreamWriter(t, s, source, "").write(0, `{"to":"other"}`, `{"to":"out"}`, `{"keyed":true}`)
	awaitHandled(s, p, 3, out, errorsTopic)
	expectCommitted(t, s, out, `{"keyed":true}`)
	failed, reasons := []string{`{"to":"other"}`, `{"to":"out"}`}, []string{"UNKNOWN_TOPIC", "has no key"}
	if brokersCreateTopics(t, s) {
		awaitHandled(s, p, 3, s.Name("other"))
		expectCommitted(t, s, s.Name("other"), failed[0])
		failed, reasons = failed[1:], reasons[1:]
	}
	for i, record := range expectCommitted(t, s, errorsTopic, failed...) {
		if reason := routeHeader(record, "__dlq.errors.message"); i < len(reasons) && !strings.Contains(reason, reasons[i]) {
			t.Errorf("the reason is %s", reason)
		}
	}
}

func TestARouteLeavesRoomForWhatAnInspectionAdds(t *testing.T) {
	s := suite.Begin(t)
	source, out := s.Topic("in", 1), s.Topic("out", 1, "max.message.bytes=4096")
	var values []string
	for i := range 200 {
		values = append(values, fmt.Sprintf(`{"n":%d}`, i))
	}
	newStreamWriter(t, s, source, "writer").write(0, values...).end(kgo.TryCommit)
	p := s.StartProxy(`
rulesets: [{name: any, match: /n >= 0}]
inspect: [{topic: out-$ID, ruleset: any, result_header: true}]
routes: [{name: route-$ID, source: in-$ID, start: earliest, rules: [{to: {kafka: {topic: out-$ID}}}]}]
`)
	awaitHandled(s, p, len(values), out)
	expectCommitted(t, s, out, values...)
}
