package e2e

import (
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

const orderRules = `
rulesets:
  - {name: wide, match: /q > 5, actions: [{extract: {jsonpath: {id: $.id}}}]}
`

func TestAvroAndProtobufAreInspectedOnceTheRegistryIsBack(t *testing.T) {
	suite.SomeClients(t, client.Any, func(t *testing.T, s *harness.Scenario, c client.Client) {
		var asked atomic.Bool
		registry := startOrderRegistry(t, func(*http.Request) bool { return asked.Swap(true) })
		p := s.StartProxy(orderRules + `schema_registry: {url: "` + registry + `"}
inspect: [{topic: avro-$ID, ruleset: wide, format: avro}, {topic: protobuf-$ID, ruleset: wide, format: protobuf}]`)
		topics := map[string]string{"avro": s.Topic("avro", 1), "protobuf": s.Topic("protobuf", 1)}
		producer := c.Producer(t, client.ProducerConfig{Conn: p.Conn(), Delivery: client.AcksAll})
		producer.MustSend(client.Record{Topic: topics["avro"], Value: encodedOrders["avro"][1]})
		p.AwaitLog("the schema registry is unavailable")
		producer.MustSend(client.Record{Topic: topics["protobuf"], Value: encodedOrders["protobuf"][1]})
		for format, topic := range topics {
			for _, value := range []string{encodedOrders[format][0], encodedOrders[format][1][:7] + "\x7f\x7f", "\x00\x00\x00\x00\x09\x02\x12", `{"id":1,"q":9}`} {
				if err := producer.Send(client.Record{Topic: topic, Value: value}).Err; err == nil || err.Code != kerr.InvalidRecord.Code {
					t.Errorf("%q as %s got %v", value, format, err)
				}
			}
			got := s.ReadAll(topic, client.ReadUncommitted)
			if len(got) != 1 || got[0].Value != encodedOrders[format][1] || !slices.Equal(got[0].Headers, []client.Header{{Key: "id", Value: "1"}}) {
				t.Errorf("%s has %+v", topic, got)
			}
		}
	})
}

func TestARequestFinishesUnderTheRulesThatAReloadRemoves(t *testing.T) {
	s := suite.Begin(t)
	var asked atomic.Bool
	answer := make(chan struct{})
	release := sync.OnceFunc(func() { close(answer) })
	defer release()
	registry := startOrderRegistry(t, func(*http.Request) bool {
		asked.Store(true)
		<-answer
		return true
	})
	without := `schema_registry: {url: "` + registry + `"}`
	with := without + orderRules + "inspect: [{topic: avro-$ID, ruleset: wide, format: avro, on_miss: pass}]"
	topic, p := s.Topic("avro", 1), s.StartProxy(with)
	reload := func(config string) {
		p.Configure(config)
		if status, text := p.HTTP(http.MethodPost, "/v1/reload", ""); status != http.StatusOK {
			t.Fatal(text)
		}
	}
	producer := suite.Client(t, client.FranzGo).Producer(t, client.ProducerConfig{Conn: p.Conn(), Delivery: client.AcksAll})
	want := encodedOrders["avro"][1:]
	first := producer.SendAsync(client.Record{Topic: topic, Value: want[0]})
	s.Until("the request to wait for its schema", asked.Load)
	reload(without)
	release()
	first.Wait()
	reload(with)
	producer.MustSend(client.Record{Topic: topic, Value: want[1]})
	if got := s.ReadAll(topic, client.ReadUncommitted); !slices.Equal(client.Values(got), want) || len(got[0].Headers) != 1 {
		t.Errorf("the topic has %+v", got)
	}
}
