package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

// startSubjectRegistry has the schemas of encodedOrders under a topic's subject, and id 4 under another.
func startSubjectRegistry(t *testing.T, topic string, down func() bool) (url string) {
	registry := srfake.New()
	t.Cleanup(registry.Close)
	for at, schema := range []sr.Schema{
		{Schema: `{"type":"record","name":"O","fields":[{"name":"id","type":"int"},{"name":"q","type":"int"}]}`},
		{Type: sr.TypeProtobuf, Schema: `syntax = "proto3"; message O { int32 id = 1; int32 q = 2; }`},
		{Type: sr.TypeJSON, Schema: `{"properties":{"q":{"minimum":5}}}`},
	} {
		registry.SeedSchema(topic+"-value", at+1, at+1, schema)
	}
	registry.SeedSchema("other-value", 1, 4, sr.Schema{Type: sr.TypeJSON, Schema: `{}`})
	registry.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
		refuses := down()
		if refuses {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		return refuses
	})
	return registry.URL()
}

func TestOnlyRecordsThatFitTheirSchemaAreWritten(t *testing.T) {
	suite.SomeClients(t, client.Any, func(t *testing.T, s *harness.Scenario, c client.Client) {
		var asked atomic.Bool
		registered, filed, p := s.Topic("registered", 1), s.Topic("filed", 1), s.NewProxy()
		write := func(name, text string) {
			harness.Must(t, os.WriteFile(filepath.Join(filepath.Dir(p.ConfigFile), name), []byte(text), 0o600))
		}
		write("order.json", `{"properties":{"q":{"$ref":"q.json"}}}`)
		write("q.json", `{"minimum":5}`)
		p.Configure(`schema_registry: {url: "` + startSubjectRegistry(t, registered, func() bool { return !asked.Swap(true) }) + `"}
rulesets: [{name: registered, actions: [{schema: {registry: true}}]}, {name: filed, actions: [{schema: {file: order.json}}]}]
inspect: [{topic: registered-$ID, ruleset: registered}, {topic: filed-$ID, ruleset: filed, format: avro}]`)
		p.Start()
		producer := c.Producer(t, client.ProducerConfig{Conn: p.Conn(), Delivery: client.AcksAll})
		want := map[string][]string{}
		accept := func(topic, value string) {
			producer.MustSend(client.Record{Topic: topic, Value: value})
			want[topic] = append(want[topic], value)
		}
		for _, format := range []string{"json", "avro", "protobuf"} {
			accept(registered, encodedOrders[format][1])
		}
		p.AwaitLog("the schema registry is unavailable")
		accept(filed, encodedOrders["avro"][1])
		for _, bad := range [][3]string{
			{registered, encodedOrders["json"][0], "its schema, 3: /q must be at least 5"},
			{registered, encodedOrders["avro"][0][:6], "field q"},
			{registered, encodedOrders["protobuf"][0][:8] + "\x12\x00", "/q must be of type int32"},
			{registered, "\x00\x00\x00\x00\x04{}", "schema 4 is not registered under the subject " + registered + "-value"},
			{registered, `{"q":9}`, "Schema Registry's framing"},
			{filed, encodedOrders["avro"][0], "schema: /q must be at least 5"},
		} {
			err := producer.Send(client.Record{Topic: bad[0], Value: bad[1]}).Err
			if err == nil || err.Code != kerr.InvalidRecord.Code || (c.Name == client.Java || c.Name == client.KafkaPython) && !strings.Contains(err.Text, bad[2]) {
				t.Fatalf("%q got %v", bad[1], err)
			}
			p.AwaitLog(bad[2])
		}
		write("q.json", `{"minimum":1}`)
		if status, text := p.HTTP(http.MethodPost, "/v1/reload", ""); status != http.StatusOK {
			t.Fatal(text)
		}
		accept(filed, encodedOrders["avro"][0])
		for topic, values := range want {
			if got := client.Values(s.ReadAll(topic, client.ReadUncommitted)); !slices.Equal(got, values) {
				t.Errorf("%s has %q, want %q", topic, got, values)
			}
		}
	})
}

func TestARouteWaitsForTheRegistryToCheckASchema(t *testing.T) {
	s := suite.Begin(t)
	var asked atomic.Bool
	in, out := s.Topic("in", 1), s.Topic("out", 1)
	suite.Client(t, client.FranzGo).Producer(t, client.ProducerConfig{Conn: s.Direct}).MustSend(
		client.Record{Topic: in, Value: encodedOrders["json"][1]}, client.Record{Topic: in, Value: encodedOrders["json"][0]})
	s.StartProxy(`schema_registry: {url: "` + startSubjectRegistry(t, in, func() bool { return !asked.Swap(true) }) + `"}
rulesets: [{name: registered, actions: [{schema: {registry: true}}]}]
routes: [{name: check-$ID, source: in-$ID, start: earliest, rules: [{ruleset: registered, to: {kafka: {topic: out-$ID}}}]}]`)
	s.Until("the route", func() bool { return len(s.ReadAll(out, client.ReadCommitted)) > 0 })
	var failed []client.Record
	s.Until("the misfit", func() bool {
		failed = s.ReadAll(s.Name("check")+".errors", client.ReadCommitted)
		return len(failed) > 0
	})
	if got := client.Values(s.ReadAll(out, client.ReadCommitted)); !slices.Equal(got, encodedOrders["json"][1:2]) || len(failed) != 1 ||
		!strings.Contains(routeHeader(failed[0], "__dlq.errors.message"), "/q must be at least 5") {
		t.Errorf("the route sent %q, and failed %+v", got, failed)
	}
}
