package e2e

import (
	"errors"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

func TestARecordThatRepeatsANameThatARuleReadsIsRefusedAsAmbiguous(t *testing.T) {
	suite.SomeClients(t, client.Any, func(t *testing.T, s *harness.Scenario, c client.Client) {
		payments, orders := s.Topic("payments", 1), s.Topic("orders", 1)
		p := s.StartProxy(`
rulesets:
  - {name: valid, match: "/amount > 0 AND /payer/id > 0 AND COALESCE(HEADER('role'), '') <> 'admin'"}
  - {name: mask, actions: [{json: {steps: [{op: set, selector: "$.cards[*].number", value: hidden}]}}]}
  - {name: tag, actions: [{extract: {xpath: {total: /order/@total}}}]}
inspect: [{topic: payments-$ID, ruleset: {all: [valid, mask]}}, {topic: orders-$ID, ruleset: tag}]`)
		producer := c.Producer(t, client.ProducerConfig{Conn: p.Conn(), Delivery: client.AcksAll})
		for _, record := range []client.Record{
			{Topic: payments, Value: `{"amount":5,"payer":{"id":1},"amount":-5}`},
			{Topic: payments, Value: `{"amount":5,"payer":{"id":1},"\u0061mount":-5}`},
			{Topic: payments, Value: `{"amount":5,"payer":{"id":1,"id":0}}`},
			{Topic: payments, Value: `{"amount":5,"payer":{"id":1},"cards":[{"number":"","number":"4111"}]}`},
			{Topic: orders, Value: `<order total="5" total="-5"/>`},
		} {
			if err := producer.Send(record).Err; err == nil || err.Code != kerr.InvalidRecord.Code {
				t.Errorf("%s got %v", record.Value, err)
			}
		}
		// Not every client's driver can repeat a header.
		twoRoles := &kgo.Record{Topic: payments, Value: []byte(`{"amount":5,"payer":{"id":1}}`), Headers: []kgo.RecordHeader{
			{Key: "role", Value: []byte("admin")}, {Key: "role", Value: []byte("user")},
		}}
		if err := s.Franz(p.Conn()).ProduceSync(s.Context(), twoRoles).FirstErr(); !errors.Is(err, kerr.InvalidRecord) {
			t.Errorf("a record with two roles got %v", err)
		}
		const unread = `{"note":1,"amount":5,"payer":{"id":1},"note":2}`
		producer.MustSend(client.Record{Topic: payments, Value: unread})
		if got := client.Values(append(s.ReadAll(payments, client.ReadUncommitted), s.ReadAll(orders, client.ReadUncommitted)...)); !slices.Equal(got, []string{unread}) {
			t.Fatalf("the topics have %q", got)
		}
		p.AwaitLog("it is ambiguous")
	})
}
