package format

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"penstock/internal/format/jsonschema"
	"penstock/internal/testkit"
)

func checkRegistered(t *testing.T, registry *Registry, record *kgo.Record) error {
	registered, err := registry.Registered(t.Context(), ValueOf(record))
	if err != nil {
		return err
	}
	return registered.Check(t.Context(), ValueOf(record), jsonschema.Limits{MaxDepth: 10, MaxValues: 100})
}

func TestAValueMustFitASchemaOfItsTopicsSubject(t *testing.T) {
	server, registry := startRegistry(t)
	server.SeedSchema("line", 1, 10, sr.Schema{Type: sr.TypeJSON, Schema: `{"properties":{"qty":{"minimum":1}}}`})
	for at, schema := range []sr.Schema{
		{Type: sr.TypeJSON, Schema: `{"$id":"https://example.com/order","items":[{"$ref":"parts/line.json"}]}`, References: []sr.SchemaReference{{Name: "parts/line.json", Subject: "line", Version: 1}}},
		{Schema: `{"type":"record","name":"R","fields":[{"name":"site","type":` + avroSite + `},{"name":"e","type":{"type":"enum","name":"E","symbols":["A"]}}]}`},
		{Type: sr.TypeProtobuf, Schema: `syntax = "proto2"; message R { repeated L lines = 1; repeated int32 n = 2; extensions 9; } message L { required string sku = 1; }`},
		{Type: sr.TypeJSON, Schema: `{"$ref":"line"}`},
	} {
		server.SeedSchema("t-value", at+1, 11+at, schema)
	}
	server.SeedSchema(":.team:u-value", 1, 11, sr.Schema{Schema: `"int"`})
	for _, c := range []struct {
		topic      string
		id         uint32
		body, want string
	}{
		{"t", 11, `[{"qty":1}]`, ""}, {"t", 11, `[{"qty":0}]`, "the value does not fit its schema, 11: /0/qty must be at least 1"},
		{"t", 12, "\x02a\x00", ""}, {"t", 12, "\x08a", "site.city"}, {"t", 12, "\x02a\x02", "field e"},
		{"t", 13, "\x00\x0a\x03\x0a\x01a\x10\x01\x12\x02\x01\x02\x48\x01", ""},
		{"t", 13, "\x00\x0a\x03\x0a\x01a\x0a\x02\x08\x01", "/lines/1/sku must be of type string"},
		{"t", 13, "\x00\x0a\x00", "/lines/0/sku is missing"}, {"t", 13, "\x00\x0a\x03\x0a\x01\xff", "/lines/0/sku must be UTF-8"},
		{"t", 13, "\x00\x0a\x09", "/lines is cut short"}, {"t", 13, "\x00\x12\x01\x80", "/n is cut short"},
		{"t", 13, "\x00\x18\x01", "it has a field numbered 3, which R lacks"}, {"t", 13, "\x02\x08", "there is no message at [4]"},
		{"t", 14, `{}`, "refers to line, which is not among its references"},
		{"t", 10, `{}`, "schema 10 is not registered under the subject t-value"}, {"t", 99, `{}`, "schema 99 is not registered"},
		{"u", 11, "\x02", ""}, {"v", 11, `[]`, "not registered under the subject v-value"}, {"", 11, `[]`, "has no topic"},
	} {
		inHeader := &kgo.Record{Topic: c.topic, Value: []byte(c.body), Headers: []kgo.RecordHeader{{Key: ValueSchemaHeader, Value: framed(c.id, "")}}}
		records := []*kgo.Record{{Topic: c.topic, Value: framed(c.id, c.body)}, inHeader}
		if c.id == 13 { // the message's indexes go with the id
			records = records[:1]
		}
		for _, record := range records {
			if err := checkRegistered(t, registry, record); (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) || errors.Is(err, ErrUnavailable) {
				t.Errorf("%+v: got %v", c, err)
			}
		}
	}
}

func TestAGUIDMustBeOfTheTopicsSubjectInItsOwnContext(t *testing.T) {
	server, registry := startRegistry(t)
	server.SeedSchema("other", 1, 20, sr.Schema{Schema: `"long"`})
	server.SeedSchema(":.team:t-value", 1, 20, sr.Schema{Schema: `"int"`})
	server.SeedSchema("t-value", 1, 21, sr.Schema{Schema: `["int"]`})
	for subject, fits := range map[string]bool{"other": false, ":.team:t-value": true, "t-value": true} {
		schema, _ := server.GetSchema(subject, 1)
		header, err := new(sr.ConfluentHeader).AppendEncodeGUID(nil, schema.GUID, nil)
		if err != nil {
			t.Fatal(err)
		}
		record := &kgo.Record{Topic: "t", Value: []byte{0}, Headers: []kgo.RecordHeader{{Key: ValueSchemaHeader, Value: header}}}
		if _, err := registry.Registered(t.Context(), ValueOf(record)); (err == nil) != fits || errors.Is(err, ErrUnavailable) {
			t.Errorf("%s: got %v", subject, err)
		}
	}
}

func TestASubjectIsReadPageByPage(t *testing.T) {
	server, registry := startRegistry(t)
	server.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if !strings.HasSuffix(r.URL.Path, "/versions") {
			return false
		}
		// From the second page on it has no more, as a registry with no pages does from the first.
		fmt.Fprintf(w, `[{"subject":"t%t-value","version":1}]`, r.URL.Query().Has("offset"))
		return true
	})
	for topic, fits := range map[string]bool{"ttrue": true, "u": false} {
		if err := checkRegistered(t, registry, &kgo.Record{Topic: topic, Value: framed(1, "\x00")}); (err == nil) != fits || errors.Is(err, ErrUnavailable) {
			t.Errorf("%s: got %v", topic, err)
		}
	}
}

func TestARegistrationOutlastsAnOutageAndEndsWithItsVersion(t *testing.T) {
	server, registry := startRegistry(t)
	var asked atomic.Int32
	var down, deleted atomic.Bool
	server.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
		if asked.Add(1); down.Load() {
			w.WriteHeader(http.StatusBadGateway)
		} else if deleted.Load() {
			fmt.Fprint(w, "[]")
		}
		return down.Load() || deleted.Load()
	})
	check := func() error { return checkRegistered(t, registry, &kgo.Record{Topic: "t", Value: framed(20, "\x02")}) }
	age := func() {
		registry.mu.Lock()
		defer registry.mu.Unlock()
		for id, known := range registry.schemas {
			if id.inSubject {
				registry.schemas[id] = &schema{err: known.err, expires: time.Unix(1, 0)}
			}
		}
	}
	if down.Store(true); !errors.Is(check(), ErrUnavailable) {
		t.Error("an outage was taken for an answer")
	}
	down.Store(false)
	if err, before := check(), asked.Load(); err == nil || check() == nil || asked.Load() != before {
		t.Errorf("before it is registered: got %v, and %d more requests", err, asked.Load()-before)
	}
	server.SeedSchema("t-value", 1, 20, sr.Schema{Schema: `"int"`})
	if age(); check() != nil {
		t.Errorf("once it is registered: got %v", check())
	}
	down.Store(true)
	before := asked.Load()
	testkit.Eventually(t, "the registry to be asked again", func() bool {
		if age(); check() != nil {
			t.Error("the outage refused a schema that was known")
		}
		return asked.Load() > before+1
	})
	deleted.Store(true)
	down.Store(false)
	testkit.Eventually(t, "the deletion to count", func() bool { age(); return check() != nil })
}

func FuzzProtobufFields(f *testing.F) {
	compiled, err := newProtobufCodec(`syntax = "proto2"; message R { repeated R r = 1; repeated sint32 n = 2; map<string, double> m = 3; optional group G = 4 { required string s = 1; } }`, nil)
	if err != nil {
		f.Fatal(err)
	}
	f.Add([]byte("\x0a\x02\x10\x01\x12\x01\x01\x23\x0a\x00\x24"))
	f.Fuzz(func(t *testing.T, body []byte) {
		protobuf, message := compiled.(*protobufCodec), payload{indexes: []int{0}, body: body}
		if decoded := protobuf.decode(nil, message); protobuf.checkFields(message) == nil && decoded.unknown {
			t.Fatal("it fits, and has bytes that belong to no field")
		}
	})
}
