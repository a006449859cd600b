//go:build kafka

package e2e

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"penstock/e2e/client"
	"penstock/e2e/harness"
	"penstock/internal/testkit/fakeaws"
)

func TestARouteFillsEveryFieldOfSQS(t *testing.T) {
	r := beginAWS(t, 1)
	plain, byID, byContent := r.queue(r.Name("plain")), r.queue(r.Name("eu")+".fifo"), r.queue(r.Name("content")+".fifo")
	r.start(`rules: [
  {name: by-id, all: [/id IS NOT NULL], to: {sqs: {
    queue: {expr: "CONCAT(/region, '-$ID.fifo')"}, allow: ['*-$ID.fifo'], group_id: {expr: KEY()}, deduplication_id: {expr: /id},
    attributes: {origin: shop, total: {type: number, expr: /total}, trace: {type: binary, expr: "HEADER('trace')"}, note: {expr: /note}}}}},
  {name: by-content, all: [/ping IS NOT NULL], to: {sqs: {queue: '` + awsARN("sqs", "content-$ID.fifo") + `', group_id: all, deduplication_id: content}}},
  {name: rest, to: {sqs: plain-$ID}}]`)

	const order, ping, text = `{"id":7,"region":"eu","total":12.5}`, `{"ping":1}`, "not JSON: <é> & 😀"
	r.write(recordsWithValues("aborted")...)
	harness.Must(t, r.writer.Abort())
	r.commit(client.Record{Key: "ann", Value: order, Headers: []client.Header{{Key: "trace", Value: "\x00\x01"}}},
		client.Record{Key: "ann", Value: `{"id":7,"region":"eu","total":0}`})
	r.commit(recordsWithValues(ping, ping, text)...)
	r.awaitCounts(5, 0, 0)

	r.expect("the calculated queue", byID(), []awsMessage{{
		Body: order, Group: "ann", DeduplicationID: "7",
		Attributes: map[string]string{"origin": "String shop", "total": "Number 12.5", "trace": "Binary \x00\x01"},
	}})
	r.expect("the queue named by ARN", byContent(), []awsMessage{{Body: ping, Group: "all", DeduplicationID: fmt.Sprintf("%x", sha256.Sum256([]byte(ping)))}})
	r.expect("the standard queue", plain(), []awsMessage{{Body: text}})
}

func TestARouteFillsEveryFieldOfSNS(t *testing.T) {
	r := beginAWS(t, 1)
	news, ordered := r.topic(r.Name("news"), false), r.topic(r.Name("eu")+".fifo", true)
	r.start(`on_record_failure: ignore, rules: [
  {name: sms, all: [/phone IS NOT NULL], to: {sns: {phone_number: {expr: /phone}, allow: ['+155555501??'], attributes: {AWS.SNS.SMS.SMSType: Transactional}}}},
  {name: ordered, all: [/id IS NOT NULL], to: {sns: {
    topic: {expr: "CONCAT('` + awsARN("sns", "") + `', /region, '-$ID.fifo')"}, allow: ['` + awsARN("sns", "*-$ID.fifo") + `'],
    group_id: {expr: /region}, deduplication_id: {expr: /id}, attributes: {id: {type: number, expr: /id}}}}},
  {name: news, to: {sns: {topic: '` + awsARN("sns", "news-$ID") + `', subject: {expr: /title}, attributes: {tags: {type: string_array, expr: /tags}, raw: {type: binary, value: bytes}}}}}]`)

	const order, story, sms = `{"id":7,"region":"eu"}`, `{"title":"Thé & co","tags":["a",1]}`, `{"phone":"+15555550100"}`
	r.commit(recordsWithValues(order, story, sms, `{"phone":"+447700900123"}`)...)
	r.awaitCounts(3, 1, 0)

	r.expect("the FIFO topic", ordered(), []awsMessage{{
		Body: order, Group: "eu", DeduplicationID: "7", Attributes: map[string]string{"id": "Number 7"},
	}})
	type attribute struct{ Type, Value string }
	type notification struct {
		Subject, Message  string
		MessageAttributes map[string]attribute
	}
	var got []notification
	for i, body := range news.bodies() {
		got = append(got, notification{})
		harness.Must(t, json.Unmarshal([]byte(body), &got[i]))
	}
	r.expect("the standard topic", got, []notification{{"Thé & co", story, map[string]attribute{"tags": {"String.Array", `["a",1]`}, "raw": {"Binary", "Ynl0ZXM="}}}})
	// moto takes text messages, and has no call that lists them.
	var texts []string
	for _, call := range r.front.Calls("Publish") {
		texts = append(texts, call.Destination+" "+call.Entries[0].Body)
	}
	r.expect("the text messages", texts, []string{"+15555550100 " + sms})
}

func TestARouteFillsEveryFieldOfKinesis(t *testing.T) {
	r := beginAWS(t, 1)
	eu, rest := r.stream(r.Name("eu")), r.stream(r.Name("rest"))
	r.start(`rules: [
  {name: regional, all: [/region IS NOT NULL], to: {kinesis: {stream: {expr: "CONCAT(/region, '-$ID')"}, allow: ['*-$ID'], partition_key: {expr: /customer}}}},
  {name: rest, to: {kinesis: '` + awsARN("kinesis", "stream/rest-$ID") + `'}}]`)

	const order = `{"region":"eu","customer":"zoë"}`
	r.commit(client.Record{Key: "ann", Value: order}, client.Record{Key: "bob", Value: "\x00\x01"}, client.Record{Key: "bob", Value: "next"})
	r.awaitCounts(3, 0, 0)
	r.expect("the calculated stream", eu(), []awsMessage{{Body: order, Group: "zoë"}})
	r.expect("the stream named by ARN", rest(), []awsMessage{{Body: "\x00\x01", Group: "bob"}, {Body: "next", Group: "bob"}})
}

func TestARouteFillsEveryFieldOfEventBridge(t *testing.T) {
	r := beginAWS(t, 1)
	audit, eu := r.bus(r.Name("audit")), r.bus(r.Name("eu"))
	r.start(`on_record_failure: ignore, rules: [
  {name: orders, all: [/order IS NOT NULL], to: {eventbridge: {
    buses: [audit-$ID, {expr: "CONCAT(/region, '-$ID')"}], allow: ['*-$ID'],
    source: shop, detail_type: {expr: /kind}, detail: {expr: /order}, resources: [till, {expr: /items}]}}},
  {name: rest, to: {eventbridge: {buses: [{expr: /bus}], allow: ['*-$ID'], source: {expr: TOPIC()}, detail_type: other}}}]`)

	whole := fmt.Sprintf(`{"bus":%q}`, r.Name("eu"))
	r.commit(recordsWithValues(`{"region":"eu","kind":"placed","order":{"id":7},"items":["a","b"]}`)...)
	r.awaitCounts(1, 0, 0)
	r.commit(recordsWithValues(fmt.Sprintf(`{"bus":%q}`, r.Name("nowhere")), whole)...)
	r.awaitCounts(2, 1, 0)

	placed := awsMessage{Body: `{"id":7}`, Attributes: map[string]string{"source": "shop", "detail_type": "placed", "resources": "till a b"}}
	r.expect("the constant bus", audit(), []awsMessage{placed})
	r.expect("the calculated bus", eu(), []awsMessage{placed, {Body: whole, Attributes: map[string]string{"source": r.source, "detail_type": "other", "resources": ""}}})
}

func TestAWSGetsAvroAsJSONOrAsARulesetShapedIt(t *testing.T) {
	r := beginAWS(t, 1)
	registry := srfake.New()
	t.Cleanup(registry.Close)
	registry.SeedSchema("orders", 1, 1, sr.Schema{Schema: `{"type":"record","name":"Order","fields":[{"name":"id","type":"int"},{"name":"card","type":"int"}]}`})
	inbox := r.queue(r.Name("out") + ".fifo")
	r.startWith("schema_registry: {url: '" + registry.URL() + "'}\n" +
		"rulesets: [{name: mask, actions: [{json: {steps: [{op: remove, selector: $.card}]}}]}]\n" +
		r.config(`format: avro, rules: [
  {name: masked, all: [/card > 0], ruleset: mask, to: {sqs: {queue: out-$ID.fifo, group_id: all}}},
  {name: plain, to: {sqs: {queue: '`+awsARN("sqs", "out-$ID.fifo")+`', group_id: all}}}]`))

	const frame = "\x00\x00\x00\x00\x01"
	r.commit(recordsWithValues(frame+"\x02\x00", frame+"\x04\x12", frame+"\x06\x00", frame+"\x08\x12")...)
	r.awaitCounts(4, 0, 0)
	r.expect("the queue", inbox.bodies(), []string{`{"card":0,"id":1}`, `{"id":2}`, `{"card":0,"id":3}`, `{"id":4}`})
}

func TestRulesTestShowsAnAWSMessageAndCallsNothing(t *testing.T) {
	s, front := suite.Begin(t), fakeaws.Start(t, "")
	p := s.NewProxy()
	p.Configure("routes: [{name: r, source: orders, aws: {region: eu-west-1, endpoint: '" + front.URL + "'}, rules: [{to: {sqs: {queue: q.fifo, group_id: {expr: /who}, deduplication_id: {expr: /id}}}}]}]")
	cmd := s.Command("rules", "test", "--config", p.ConfigFile, "--route", "r", "-o", "json")
	cmd.Env, cmd.Stdin = append(cmd.Env, fakeaws.Environment()...), strings.NewReader(`{"who":"ann","id":7}`+"\n"+`{"who":"a b","id":8}`)
	got := s.Spawn(cmd).Wait()
	expectOutcome(t, got, 0, `[{"deduplication_id":"7","group_id":"ann","queue":"q.fifo","service":"sqs"}]`, "")
	expectOutcome(t, got, 0, "sqs: the group_id has the character U+0020", "")
	if calls := front.Calls(); len(calls) > 0 {
		t.Errorf("it called %s", calls[0].Action)
	}
}
