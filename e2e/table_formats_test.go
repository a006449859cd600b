package e2e

import (
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

// startOrderRegistry has the schemas of encodedOrders, and is unavailable unless serves says otherwise.
func startOrderRegistry(t *testing.T, serves func(*http.Request) bool) (url string) {
	registry := srfake.New()
	t.Cleanup(registry.Close)
	registry.SeedSchema("a", 1, 1, sr.Schema{Schema: `{"type":"record","name":"O","fields":[{"name":"id","type":"int"},{"name":"q","type":"int"}]}`})
	registry.SeedSchema("p", 1, 2, sr.Schema{Type: sr.TypeProtobuf, Schema: `syntax = "proto3"; message O { int32 id = 1; int32 q = 2; }`})
	registry.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		refuses := !serves(r)
		if refuses {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		return refuses
	})
	return registry.URL()
}

// Each format has id 1 with q 1, and then with 9, and id 2 with q 1.
var encodedOrders = map[string][]string{
	"avro":     {"\x00\x00\x00\x00\x01\x02\x02", "\x00\x00\x00\x00\x01\x02\x12", "\x00\x00\x00\x00\x01\x04\x02"},
	"protobuf": {"\x00\x00\x00\x00\x02\x00\x08\x01\x10\x01", "\x00\x00\x00\x00\x02\x00\x08\x01\x10\x09", "\x00\x00\x00\x00\x02\x00\x08\x02\x10\x01"},
	"json":     {"\x00\x00\x00\x00\x03" + `{"id":1,"q":1}`, "\x00\x00\x00\x00\x03" + `{"id":1,"q":9}`, "\x00\x00\x00\x00\x03" + `{"id":2,"q":1}`},
}

func TestViewsOfRegistryFormatsGiveEveryClientTheOriginalBytes(t *testing.T) {
	suite.SomeClients(t, client.Any, func(t *testing.T, s *harness.Scenario, c client.Client) {
		var up atomic.Bool
		registry := startOrderRegistry(t, func(r *http.Request) bool {
			_, password, _ := r.BasicAuth()
			return up.Load() && password == "open-sesame"
		})
		// Each client takes one format, which keeps the number of jobs down.
		format := map[string]string{
			client.FranzGo: "avro", client.Java: "avro", client.Sarama: "protobuf", client.Librdkafka: "protobuf", client.KafkaPython: "json", client.KafkaJS: "json",
			client.KafkaGo: "json",
		}[c.Name]
		orders, writer := s.Topic("orders", 1), tableWriter(t, s.Direct, "")
		for _, value := range encodedOrders[format] {
			writer.MustSend(client.Record{Topic: orders, Value: value})
		}
		u := tableUser{s, t, s.StartProxy(`
schema_registry: {url: "` + registry + `", username: penstock, password: open-sesame}
sow:
  - {name: latest-$ID, source: orders-$ID, key: [/id], format: ` + format + `}
  - {name: wide-$ID, source: latest-$ID, filter: /q > 5}
`)}
		if format != "json" {
			u.p.AwaitLog("the schema registry is unavailable")
		}
		up.Store(true)
		u.expectRows("latest-$ID", `{"id":1,"q":9}`, `{"id":2,"q":1}`)
		u.expectRows("wide-$ID", `{"id":1,"q":9}`)
		s.AwaitTopic(s.Name("wide"))
		consumer := c.Consumer(t, client.ConsumerConfig{Conn: u.p.Conn(), Group: s.Name("readers"), Topics: []string{s.Name("wide")}})
		consumer.AwaitRecords(1)
		writer.MustSend(client.Record{Topic: orders, Value: encodedOrders[format][0]})
		got := consumer.AwaitRecords(2)
		if got[0].Value != encodedOrders[format][1] || !got[1].Tombstone || len(withoutProgress(got[1].Headers)) != 1 || got[1].Headers[0] != (client.Header{Key: "penstock-reason", Value: "match"}) {
			t.Errorf("got %+v", got)
		}
	})
}
