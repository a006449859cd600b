package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

const paymentRules = `
rulesets:
  - {name: valid-payment, match: /amount > 0}
  - name: mask
    actions: [{json: {steps: [{op: remove, selector: $.card}]}}]
inspect:
  - {topic: checked-$ID, ruleset: valid-payment}
  - {topic: masked-$ID, ruleset: {all: [valid-payment, mask]}, result_header: true}
`

func payment(topic string, amount int) client.Record {
	return client.Record{Topic: topic, Value: fmt.Sprintf(`{"amount":%d,"card":"%s"}`, amount, strings.Repeat("4", 200))}
}

func TestEveryClientsRecordsAreChangedInEveryCodecAndInTransactions(t *testing.T) {
	suite.EachClient(t, client.Transactions, func(t *testing.T, s *harness.Scenario, c client.Client) {
		topic, p := s.Topic("masked", 1), s.StartProxy(paymentRules+"leases: [{topic: masked-$ID, mode: shared}]")
		codecs := []string{"none", "gzip"}
		if c.Has(client.AllCodecs) {
			codecs = append(codecs, "snappy", "lz4", "zstd")
		}
		var want []string
		for _, codec := range codecs {
			producer := c.Producer(t, client.ProducerConfig{Conn: p.Conn(), Codec: codec, Delivery: client.Idempotent})
			producer.MustSend(payment(topic, len(want)+1), payment(topic, len(want)+2))
			producer.Close()
			want = append(want, fmt.Sprintf(`{"amount":%d}`, len(want)+1), fmt.Sprintf(`{"amount":%d}`, len(want)+2))
		}
		producer := c.Producer(t, client.ProducerConfig{Conn: p.Conn(), TransactionalID: s.Name("payer")})
		for amount, end := range []func() error{producer.Abort, producer.Commit} {
			harness.Must(t, producer.Begin())
			producer.MustSend(payment(topic, 100+amount))
			harness.Must(t, end())
		}
		want = append(want, `{"amount":101}`)
		s.Until("the commit", func() bool { return len(s.ReadAll(topic, client.ReadCommitted)) >= len(want) })
		got := s.ReadAll(topic, client.ReadCommitted)
		if !slices.Equal(client.Values(got), want) || !slices.Equal(got[0].Headers, []client.Header{{Key: "penstock-rc", Value: "0"}}) {
			t.Errorf("the topic has %v, want %v", got, want)
		}
	})
}

// What a client reports as written must be in the log once, and nothing else. With idempotence it is also in order.
func TestARejectionLosesNoOtherRecordInAnyClient(t *testing.T) {
	suite.SomeClients(t, client.Transactions, func(t *testing.T, s *harness.Scenario, c client.Client) {
		checked, free, p := s.Topic("checked", 1), s.Topic("free", 1), s.StartProxy(paymentRules)
		written, amount := map[string][]string{}, 0
		// Each record has a send of its own, since KafkaJS gives one outcome for a whole send.
		send := func(producer *client.Producer, signs []int, topics ...string) (results []client.Result) {
			var records []client.Record
			var pending []client.Pending
			for _, sign := range signs {
				for _, topic := range topics {
					if amount++; topic == checked {
						records = append(records, payment(topic, sign*amount))
					} else {
						records = append(records, payment(topic, amount))
					}
					pending = append(pending, producer.SendAsync(records[len(records)-1]))
				}
			}
			for i, record := range records {
				if results = append(results, pending[i].Wait()[0]); results[i].Err == nil {
					written[record.Topic] = append(written[record.Topic], record.Value)
				}
			}
			return results
		}
		for _, delivery := range []client.Delivery{client.Idempotent, client.AcksAll} {
			config := client.ProducerConfig{Conn: p.Conn(), Delivery: delivery}
			producer := c.Producer(t, config)
			// A refusal is first the very first that the producer hears, and then comes amid other writes.
			for _, signs := range [][]int{{-1}, {1, -1, 1, 1}} {
				topics := []string{checked, free}[:min(len(signs), 2)]
				refusal := send(producer, signs, topics...)[slices.Index(signs, -1)*len(topics)].Err
				if refusal == nil || refusal.Code != kerr.InvalidRecord.Code {
					t.Fatalf("a bad payment got %v", refusal)
				} else if (c.Name == client.Java || c.Name == client.KafkaPython) && !strings.Contains(refusal.Text, "does not match the ruleset valid-payment") {
					t.Errorf("the client does not show the reason: %v", refusal)
				}
				if c.Name == client.KafkaPython && delivery == client.Idempotent { // it takes any such error for fatal
					producer.Kill()
					producer = c.Producer(t, config)
				}
				for _, topic := range []string{checked, free} {
					if err := send(producer, []int{1}, topic)[0].Err; err != nil {
						t.Fatalf("after a refusal, a good payment got %v", err)
					}
				}
			}
			producer.Kill()
			for _, topic := range []string{checked, free} {
				got := client.Values(s.ReadAll(topic, client.ReadUncommitted))
				if c.Name == client.KafkaPython && delivery == client.Idempotent && topic == free {
					// Its fatal error also fails what is in flight to other brokers, which may land.
					landed := slices.Compact(slices.Clone(got))
					if slices.Equal(slices.DeleteFunc(slices.Clone(landed), func(v string) bool { return !slices.Contains(written[topic], v) }), written[topic]) {
						written[topic] = landed
					}
				} else if delivery != client.Idempotent {
					slices.Sort(got)
					slices.Sort(written[topic])
				}
				if !slices.Equal(got, written[topic]) || strings.Contains(strings.Join(got, ""), `:-`) {
					t.Errorf("%s has %.14s, and the client reported %.14s as written", topic, got, written[topic])
				}
			}
		}
	})
}

func TestRulesBindEveryWayInAndFollowAReload(t *testing.T) {
	s := suite.Begin(t)
	const claim = "leases: [{topic: checked-$ID, claim_topic: claim-$ID}]\n"
	checked, p := s.Topic("checked", 1), s.StartProxy(paymentRules+claim)
	s.AwaitTopic(s.Name("claim"))
	franz := suite.Client(t, client.FranzGo)
	expect := func(through *harness.Proxy, topic string, amount int, code int16) {
		t.Helper()
		producer := franz.Producer(t, client.ProducerConfig{Conn: through.Conn()})
		defer producer.Close()
		if err := producer.Send(payment(topic, amount)).Err; (err == nil) != (code == 0) || err != nil && err.Code != code {
			t.Fatalf("the amount %d got %v, want code %d", amount, err, code)
		}
	}
	expect(p, s.Name("claim"), 0, kerr.InvalidRecord.Code)
	status, text := p.HTTP(http.MethodPost, "/v1/topics/"+checked+"/records", `{"records":[{"value":{"amount":1}},{"value":"text"}]}`)
	if status != http.StatusUnprocessableEntity || !strings.Contains(text, `"record":1`) || !strings.Contains(text, "does not match the ruleset valid-payment") {
		t.Errorf("a bad record over HTTP got %d %s", status, text)
	}
	if _, leases := p.HTTP(http.MethodGet, "/v1/leases", ""); !strings.Contains(leases, `"leases":[]`) || p.Metric("penstock_inspect_refusals_total", `outcome="refused"`) != 2 {
		t.Errorf("the refused writes left %s", leases)
	}

	lacking := s.StartProxy(claim)
	s.Until("it to hear of its peer", func() bool { return lacking.Metric("penstock_control_policies_differ") == 1 })
	impatient := s.Franz(lacking.Conn(), kgo.DisableIdempotentWrite(), kgo.RecordRetries(1))
	if err := impatient.ProduceSync(s.Context(), &kgo.Record{Topic: checked, Value: []byte("unchecked")}).FirstErr(); err == nil {
		t.Error("a proxy that lacks the rules let a record through")
	}
	lacking.Stop()

	p.Configure(strings.Replace(paymentRules, "checked-$ID", "claim-$ID", 1) + claim)
	p.HTTP(http.MethodPost, "/v1/reload", "")
	expect(p, s.Name("claim"), 0, kerr.InvalidRecord.Code)

	p.Configure(strings.Replace(paymentRules, "ruleset: valid-payment}", "ruleset: valid-payment, enforce: false}", 1) + claim)
	p.HTTP(http.MethodPost, "/v1/reload", "")
	expect(p, checked, 0, 0)
	if p.Metric("penstock_inspect_refusals_total", `outcome="would_refuse"`) != 1 || len(s.ReadAll(checked, client.ReadUncommitted)) != 1 {
		t.Error("the trial was not counted, or refused records were written")
	}
}

func TestABatchThatIsTooLargeOrTooSlowIsRefusedAndTheNextGoesThrough(t *testing.T) {
	s := suite.Begin(t)
	topic, p := s.Topic("xml", 1), s.StartProxy(`
rule_limits: {max_batch_bytes: 400000, max_record_time: 300ms}
rulesets: [{name: count, actions: [{extract: {xpath: {n: "count(//a[count(//a) > 0])"}}}]}]
inspect: [{topic: xml-$ID, ruleset: count}, {topic: trial-$ID, ruleset: count, enforce: false}]`)
	writer := s.Franz(p.Conn(), kgo.ProducerBatchCompression(kgo.ZstdCompression()))
	for _, c := range []struct {
		elements int
		want     error
	}{{110_000, kerr.MessageTooLarge}, {1, nil}, {50_000, kerr.InvalidRecord}, {2, nil}} {
		record := &kgo.Record{Topic: topic, Value: []byte("<r>" + strings.Repeat("<a/>", c.elements) + "</r>")}
		if err := writer.ProduceSync(s.Context(), record).FirstErr(); !errors.Is(err, c.want) {
			t.Errorf("%d elements: got %v, want %v", c.elements, err, c.want)
		}
	}
	p.AwaitLog("longer than rule_limits.max_record_time")
	slow := &kgo.Record{Topic: s.Topic("trial", 1), Value: []byte("<r>" + strings.Repeat("<a/>", 50_000) + "</r>")}
	if err := writer.ProduceSync(s.Context(), slow).FirstErr(); err != nil || p.Metric("penstock_inspect_refusals_total", `outcome="would_refuse"`) != 1 {
		t.Errorf("a slow record under a rule on trial got %v, or was not counted", err)
	}
	if got := s.ReadAll(topic, client.ReadUncommitted); len(got) != 2 || got[1].Headers[0].Value != "2" {
		t.Errorf("the topic has %v", got)
	}
}

func TestRulesAreTriedOverHTTPAndWithNoBroker(t *testing.T) {
	s := suite.Begin(t)
	p := s.StartProxy(paymentRules)
	_, text := p.HTTP(http.MethodPost, "/v1/rules/evaluate", fmt.Sprintf(`{"topic":%q,"records":[{"value":{"amount":2,"card":"4"}},{"value":{}}]}`, s.Name("masked")))
	for _, want := range []string{
		`{"result":0,"hits":["valid-payment","mask"],"verdict":"accept","record":{"key":null,"value":{"amount":2},"encoding":"json","headers":{"penstock-rc":"0"}}}`,
		`{"result":1,"hits":[],"verdict":"reject","reason":"the record does not match the ruleset valid-payment"`,
	} {
		if !strings.Contains(text, want) {
			t.Errorf("got %s, want %s", text, want)
		}
	}
	if status, text := p.HTTP(http.MethodPost, "/v1/rules/evaluate", `{"ruleset":"masc","records":[{"value":1}]}`); status != http.StatusBadRequest || !strings.Contains(text, "did you mean") {
		t.Errorf("got %d %s", status, text)
	}

	p.Stop()
	run := func(cmd *exec.Cmd, input string) harness.Outcome {
		cmd.Stdin = strings.NewReader(input)
		return s.Spawn(cmd).Wait()
	}
	test := func(args ...string) *exec.Cmd {
		return s.Command(append([]string{"rules", "test", "-c", p.ConfigFile}, args...)...)
	}
	const lines = "\uFEFF{\"amount\":2,\"card\":\"4\"}\r\n\r\nnot JSON\n"
	expectOutcome(t, run(test("--ruleset", "valid-payment,mask", "-o", "values"), lines), 0, "{\"amount\":2}\nnot JSON\n", "")
	expectOutcome(t, run(test("--topic", s.Name("checked")), lines), 0, "3     1       reject", "")
	expectOutcome(t, run(test("--topic", s.Name("checked"), "-o", "json"), lines), 0, `{"result":0,"hits":["valid-payment"]`, "")
	expectOutcome(t, run(test("--topic", "other"), lines), 2, "", "no entry of inspect")

	own, args := filepath.Join(t.TempDir(), "own"), []string{"rules", "test", "-c", "../examples/plugin/penstock.yaml", "--topic", "visits", "-H", "user=someone"}
	if out, err := exec.Command("go", "build", "-o", own, "../examples/plugin").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	if out := run(exec.Command(own, args...), "hello"); !regexp.MustCompile(`accept +hide-user +user=[0-9a-f]{16} `).MatchString(out.Stdout) {
		t.Errorf("the example printed %+v", out)
	}
	expectOutcome(t, run(s.Command(args...), "hello"), 2, "", `has no plug-in "pseudonym"`)
}
