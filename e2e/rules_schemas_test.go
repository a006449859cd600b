package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

// registered is a record as a registry's serializers write it, and the JSON that it stands for.
type registered struct{ schema, indexes, body, want string }

var registeredRecords = map[string][]registered{
	"avro": {
		{`{"type":"record","name":"Row","namespace":"eu-db.sales","fields":[{"name":"höhe","type":"int"}]}`, "", "\x06", `{"höhe":3}`},
		{`{"type":"record","name":"Row","fields":[{"name":"s","type":"string","default":null},{"name":"n","type":["null","long"],"default":"null"}]}`, "", "\x02y\x02\x06", `{"n":3,"s":"y"}`},
		{`{"type":"record","name":"Row","fields":[{"name":"d","type":{"type":"bytes","logicalType":"decimal","scale":1}}]}`, "", "\x02\x07", `{"d":"Bw=="}`},
		{`"bytes"`, "", "raw", `"cmF3"`},
	},
	"protobuf": {
		{`syntax = "proto3"; message Row { repeated MEntry m = 1; message MEntry { option map_entry = true; string key = 1; int32 value = 2; } }`, "\x00", "\x0a\x05\x0a\x01k\x10\x03", `{"m":{"k":3}}`},
		{`syntax = "proto3"; import "google/type/date.proto"; import "confluent/type/decimal.proto";
			message Row { google.type.Date on = 1; confluent.type.Decimal d = 2 [(confluent.field_meta) = {doc: "net"}]; }`,
			"\x00", "\x0a\x02\x10\x05\x12\x05\x0a\x01\x7d\x18\x01", `{"d":12.5,"on":{"day":0,"month":5,"year":0}}`},
		{`syntax = "proto3"; message Row { map<string, string> m = 1; message Line { string sku = 1; string name = 2; } }`, "\x04\x00\x00", "\x0a\x01a\x12\x01b", `{"name":"b","sku":"a"}`},
		{`edition = "2024"; message Row { string s = 1; }`, "\x00", "\x0a\x01z", `{"s":"z"}`},
	},
}

// registerRecords gives each of a format's records twice: in a frame, and with a GUID in a header.
// Its ids are in a context that only the topic's subject leads to, and mean something else outside it.
func registerRecords(t *testing.T, format, topic string) (url string, records []*kgo.Record, want []string) {
	registry := srfake.New()
	t.Cleanup(registry.Close)
	answers, kind := map[string]string{}, map[string]sr.SchemaType{"avro": sr.TypeAvro, "protobuf": sr.TypeProtobuf}[format]
	for at, r := range registeredRecords[format] {
		id, guid := at+1, fmt.Sprintf("00000000-0000-0000-0000-%012x", at+1)
		registry.SeedSchema("other", id, id, sr.Schema{Schema: fmt.Sprintf(`{"type":"fixed","name":"Other","size":%d}`, len(r.body))})
		answer := fmt.Sprintf(`{"subject":":.team:%s-value","schemaType":%q,"schema":%q}`, topic, kind, r.schema)
		answers[fmt.Sprintf("/schemas/ids/%d?subject=%s-value", id, topic)], answers["/schemas/guids/"+guid] = answer, answer
		frame, _ := new(sr.ConfluentHeader).AppendEncode(nil, id, nil)
		header, err := new(sr.ConfluentHeader).AppendEncodeGUID(nil, guid, nil)
		harness.Must(t, err)
		records, want = append(records,
			&kgo.Record{Topic: topic, Key: fmt.Append(nil, 2*at), Value: append(frame, r.indexes+r.body...)},
			&kgo.Record{Topic: topic, Key: fmt.Append(nil, 2*at+1), Value: []byte(r.body), Headers: []kgo.RecordHeader{{Key: "__value_schema_id", Value: append(header, r.indexes...)}}},
		), append(want, r.want, r.want)
	}
	registry.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		answer, found := answers[r.URL.RequestURI()]
		if found {
			fmt.Fprint(w, answer)
		}
		return found
	})
	return registry.URL(), records, want
}

func TestRulesAndRoutesReadWhatARegistrysOwnReadersDo(t *testing.T) {
	t.Parallel()
	for format := range registeredRecords {
		t.Run(format, func(t *testing.T) {
			s := suite.Begin(t)
			in, out := s.Topic("in", 1), s.Topic("out", 1)
			registry, records, want := registerRecords(t, format, in)
			p := s.StartProxy(`schema_registry: {url: "` + registry + `"}
rulesets:
  - {name: show, actions: [{format: {header: json, pieces: [{template: "##$body##"}]}}]}
  - {name: convert, actions: [{json: {steps: [{op: get}]}}]}
inspect: [{topic: in-$ID, ruleset: show, format: ` + format + `}]
routes: [{name: convert-$ID, source: in-$ID, format: ` + format + `, rules: [{ruleset: convert, to: {kafka: {topic: out-$ID}}}]}]`)
			producer := s.Franz(p.Conn())
			for at, record := range records {
				if err := producer.ProduceSync(s.Context(), record).FirstErr(); err != nil {
					t.Errorf("the record for %s: %v", want[at], err)
				}
			}
			if t.Failed() {
				return
			}
			s.Until("the route", func() bool { return len(s.ReadAll(out, client.ReadCommitted)) >= len(want) })
			for at, got := range s.ReadAll(out, client.ReadCommitted) {
				namesSchema := slices.ContainsFunc(got.Headers, func(h client.Header) bool { return h.Key == "__value_schema_id" })
				if got.Value != want[at] || routeHeader(got, "json") != want[at] || namesSchema {
					t.Errorf("got %+v, want %s", got, want[at])
				}
			}
		})
	}
}

func TestTablesAndViewsReadWhatARegistrysOwnReadersDo(t *testing.T) {
	s := suite.Begin(t)
	registry, records, want := registerRecords(t, "avro", s.Topic("in", 1))
	harness.Must(t, s.Franz(s.Direct).ProduceSync(s.Context(), records...).FirstErr())
	u := tableUser{s, t, s.StartProxy(`schema_registry: {url: "` + registry + `"}
sow:
  - {name: rows-$ID, source: in-$ID, format: avro}
  - {name: globbed-$ID, source: "i*-$ID", format: avro}
  - {name: high-$ID, source: rows-$ID, filter: '/"höhe" = 3'}`)}
	u.expectRows("rows-$ID", want...)
	u.expectRows("globbed-$ID", want...)
	u.expectRows("high-$ID", want[:2]...)
}
