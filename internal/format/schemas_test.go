package format

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"
	"google.golang.org/genproto/googleapis/type/latlng"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"

	"penstock/internal/expr"
)

// A schemaCase wants JSON, or an error that holds want.
type schemaCase struct {
	name, schema, body, want string
	references               []reference
}

func (c schemaCase) check(t *testing.T, format Format, kind sr.SchemaType) {
	server, registry := startRegistry(t)
	root := sr.Schema{Type: kind, Schema: c.schema}
	for at, other := range c.references {
		subject := fmt.Sprint("reference", at)
		server.SeedSchema(subject, 1, 101+at, sr.Schema{Type: kind, Schema: other.text})
		root.References = append(root.References, sr.SchemaReference{Name: other.name, Subject: subject, Version: 1})
	}
	server.SeedSchema("case", 1, 100, root)
	got, err := Decoder{format, registry}.Decode(t.Context(), new([]byte), Part{Bytes: framed(100, c.body), Topic: "elsewhere"})
	if expr.IsJSON([]byte(c.want)) && string(got) == c.want || !expr.IsJSON([]byte(c.want)) && err != nil && strings.Contains(err.Error(), c.want) {
		return
	}
	t.Errorf("got %s, %v\nwant %s", got, err, c.want)
}

func avroRecord(name, fields string) string {
	return `{"type":"record","name":"` + name + `","fields":[` + fields + `]}`
}

func TestAvroIsReadAsLenientlyAsTheRegistrysReadersDo(t *testing.T) {
	field := func(kind string) string { return avroRecord("Row", `{"name":"f","type":`+kind+`}`) }
	holdsSite := `{"name":"site","type":` + avroSite + `}`
	for _, c := range []schemaCase{
		{name: "a hyphen in a namespace", schema: `{"type":"record","name":"Row","namespace":"eu-db.sales","fields":[{"name":"n","type":"int"},{"name":"next","type":["null","Row"]}]}`, body: "\x06\x02\x08\x00", want: `{"n":3,"next":{"n":4,"next":null}}`},
		{name: "any field name", schema: avroRecord("Row", `{"name":"höhe","type":"int"},{"name":"1st item","type":"int"}`), body: "\x06\x08", want: `{"1st item":4,"höhe":3}`},
		{name: "any symbol", schema: field(`{"type":"enum","name":"E","symbols":["in-transit"],"default":"gone"}`), body: "\x00", want: `{"f":"in-transit"}`},
		{name: "a null default for a string", schema: field(`"string","default":null`), body: "\x02y", want: `{"f":"y"}`},
		{name: "a quoted null default", schema: field(`["null","long"],"default":"null"`), body: "\x02\x06", want: `{"f":3}`},
		{name: "a bad default deep down", schema: field(`{"type":"array","items":{"type":"map","values":` + avroRecord("In", `{"name":"default","type":"int","default":"x"}`) + `}}`), body: "\x02\x02\x02k\x06\x00\x00", want: `{"f":[{"k":{"default":3}}]}`},
		{name: "an alias that is another field's name", schema: avroRecord("Row", `{"name":"a","type":"int","aliases":["b"]},{"name":"b","type":"int"}`), body: "\x02\x04", want: `{"a":1,"b":2}`},
		{name: "a decimal with no precision", schema: field(`{"type":"bytes","logicalType":"decimal","scale":1}`), body: "\x02\x07", want: `{"f":"Bw=="}`},
		{name: "a decimal too long for its size", schema: field(`{"type":"fixed","name":"F","size":1,"logicalType":"decimal","precision":9}`), body: "\x07", want: `{"f":"Bw=="}`},
		{name: "a sound fixed decimal", schema: field(`{"type":"fixed","name":"a-b.F","size":1,"logicalType":"decimal","precision":2,"scale":1}`), body: "\x07", want: `{"f":0.7}`},
		{name: "a logical type that is no name", schema: field(`{"type":"int","logicalType":7,"precision":"high"}`), body: "\x06", want: `{"f":3}`},
		{name: "bytes alone", schema: `"bytes"`, body: "\x02a", want: `"AmE="`},
		{name: "no bytes alone", schema: `{"type":"bytes"}`, want: `""`},
		{name: "a decimal alone", schema: `{"type":"bytes","logicalType":"decimal","precision":4,"scale":2}`, body: "\x04\xd2", want: `12.34`},
		{name: "a string alone", schema: `"string"`, body: "\x02a", want: `"a"`},
		{name: "a type with no namespace within one", schema: avroRecord("a.Row", `{"name":"f","type":{"type":"fixed","name":"Row","namespace":"","size":1}}`), body: "\x07", want: `{"f":"Bw=="}`},
		{
			name: "references that share a type", schema: `["From","To"]`, body: "\x02\x02x", want: `{"site":{"city":"x"}}`,
			references: []reference{{"From", avroRecord("From", holdsSite)}, {"To", avroRecord("To", holdsSite)}},
		},
		{name: "one name for two types", schema: `[` + avroSite + `,` + avroRecord("Site", "") + `]`, want: "duplicate"},
		{name: "an unknown type", schema: field(`"Nothing"`), want: `unknown type "Nothing"`},
	} {
		t.Run(c.name, func(t *testing.T) { c.check(t, Avro, sr.TypeAvro) })
	}
}

func TestProtobufIsReadAsLenientlyAsTheRegistrysReadersDo(t *testing.T) {
	const (
		v3      = `syntax = "proto3"; `
		price   = v3 + `import "confluent/type/decimal.proto"; message Row { confluent.type.Decimal d = 1; }`
		entry   = `message ByIdEntry { option map_entry = true; int32 key = 1; string value = 2; }`
		oneMap  = v3 + `message Row { map<string, string> m = 1; message First { string a = 1; } }`
		twoKids = v3 + `message Row { map<string, string> m = 1; message First { string a = 1; int32 n = 2; } message Second { string b = 1; int32 k = 3; } }`
	)
	descriptor, err := proto.Marshal(protodesc.ToFileDescriptorProto(latlng.File_google_type_latlng_proto))
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []schemaCase{
		{name: "a map spelled as its entries", schema: v3 + `package p; message Row { repeated .p.Row.ByIdEntry by_id = 1; ` + entry + ` }`, body: "\x00\x0a\x05\x08\x07\x12\x01x", want: `{"by_id":{"7":"x"}}`},
		{name: "Google's common types", schema: v3 + `import "google/type/date.proto"; import "google/type/interval.proto"; message Row { google.type.Date on = 1; google.type.Interval i = 2; }`, body: "\x00\x0a\x02\x10\x05\x12\x04\x0a\x02\x08\x3c", want: `{"i":{"start_time":"1970-01-01T00:01:00Z"},"on":{"day":0,"month":5,"year":0}}`},
		{name: "a Struct that JSON cannot spell", schema: protobufImports + `message Row { google.protobuf.Struct s = 1; }`, body: "\x00\x0a\x21\x0a\x08\x0a\x01c\x12\x03\x1a\x01x\x0a\x05\x0a\x01e\x12\x00\x0a\x0e\x0a\x01n\x12\x09\x11\x00\x00\x00\x00\x00\x00\xf0\x7f", want: `{"s":{"c":"x","e":null,"n":"Infinity"}}`},
		{name: "another Timestamp of that name", schema: v3 + `package google.protobuf; message Timestamp {}`, body: "\x00", want: "otherwise than Protobuf does"},
		{name: "a decimal", schema: price, body: "\x00\x0a\x08\x0a\x02\x04\xe2\x10\x04\x18\x02", want: `{"d":12.5}`},
		{name: "a negative decimal and scale", schema: price, body: "\x00\x0a\x0e\x0a\x01\xf9\x18\xfe\xff\xff\xff\xff\xff\xff\xff\xff\x01", want: `{"d":-700}`},
		{name: "a decimal beyond its precision", schema: price, body: "\x00\x0a\x08\x0a\x02\x04\xe2\x10\x02\x18\x02", want: `{"d":13}`},
		{name: "an empty decimal", schema: price, body: "\x00\x0a\x00", want: `{"d":0}`},
		{name: "a vast decimal", schema: price, body: "\x00\x0a\x09\x0a\x01\x01\x18\xff\xff\xff\xff\x07", want: "a scale beyond 1000"},
		{name: "another decimal of that name", schema: price, body: "\x00\x0a\x02\x08\x01", want: `{"d":{"units":1}}`, references: []reference{{"confluent/type/decimal.proto", v3 + `package confluent.type; message Decimal { int32 units = 1; }`}}},
		{name: "options with no import", schema: v3 + `option (mine) = 1; message Row { option (confluent.message_meta) = {doc: "d"}; string s = 1 [(confluent.field_meta) = {tags: ["PII"]}, newfangled = true]; }`, body: "\x00\x0a\x01z", want: `{"s":"z"}`},
		{name: "imports that only options need", schema: v3 + `import "confluent/meta.proto"; import "buf/validate/validate.proto"; message Row { string s = 1 [(buf.validate.field).required = true]; } service S { rpc Get(Absent) returns (Row); }`, body: "\x00\x0a\x01z", want: `{"s":"z"}`},
		{name: "an import that a field needs", schema: v3 + `import "site.proto"; message Row { Site s = 1; }`, body: "\x00", want: "no reference for the import of site.proto"},
		{name: "a file that imports itself", schema: v3 + `import "a.proto"; message Row { A a = 1; }`, body: "\x00", want: `{}`, references: []reference{{"a.proto", v3 + `import "a.proto"; message A {}`}}},
		{name: "a file that stands for another", schema: v3 + `import public "a.proto";`, body: "\x00\x08\x01", want: `{"n":1}`, references: []reference{{"a.proto", v3 + `message A { int32 n = 1; }`}}},
		{name: "names that clash only in JSON", schema: v3 + `message Row { int32 a_b = 1; int32 aB = 2; }`, body: "\x00\x08\x01", want: `{"aB":0,"a_b":1}`},
		{name: "proto2", schema: `message Row { enum E { option allow_alias = true; A = 1; B = 1; } optional E e = 1 [default = B]; optional group G = 2 { required int32 n = 3; } repeated E r = 4 [packed = true]; extensions 9; } extend Row { optional int32 x = 9; }`, body: "\x00\x13\x18\x05\x14\x22\x01\x01", want: `{"g":{"n":5},"r":["A"]}`},
		{name: "a descriptor in base64", schema: base64.StdEncoding.EncodeToString(descriptor), body: "\x00", want: `{"latitude":0,"longitude":0}`},
		{name: "edition 2023", schema: `edition = "2023"; message Row { int32 a = 1; int32 b = 2 [features.field_presence = IMPLICIT]; Row r = 3 [features.message_encoding = DELIMITED]; }`, body: "\x00\x1b\x08\x01\x1c", want: `{"b":0,"r":{"a":1,"b":0}}`},
		{name: "edition 2024", schema: `// it's new
			edition = "2024"; import option "mine.proto"; option features.field_presence = IMPLICIT; option features.enforce_naming_style = STYLE_LEGACY;
			export message Row { local enum E { Z = 0; } E local = 1; string export = 2; }`, body: "\x00\x12\x01z", want: `{"export":"z","local":"Z"}`},
		{name: "Java's index after a map", schema: oneMap, body: "\x04\x00\x00\x0a\x01z", want: `{"a":"z"}`},
		{name: "Python's index after a map", schema: oneMap, body: "\x04\x00\x02\x0a\x01z", want: `{"a":"z"}`},
		{name: "an index after a map's entries", schema: v3 + `message Row { repeated ByIdEntry by_id = 1; ` + entry + ` message First { string a = 1; } message Second { string b = 1; } }`, body: "\x04\x00\x02\x0a\x01z", want: `{"a":"z"}`},
		{name: "the index of a map's entries", schema: v3 + `message Row { repeated ByIdEntry by_id = 1; ` + entry + ` }`, body: "\x04\x00\x00", want: "no message at [0 0]"},
		{name: "only Java's type fits", schema: twoKids, body: "\x04\x00\x02\x0a\x01z\x18\x01", want: `{"b":"z","k":1}`},
		{name: "only Python's type fits", schema: twoKids, body: "\x04\x00\x02\x0a\x01z\x10\x01", want: `{"a":"z","n":1}`},
		{name: "both types fit", schema: twoKids, body: "\x04\x00\x02\x0a\x01z", want: "Row.Second as Java counts and Row.First as other clients do"},
		{name: "both types fit alike", schema: v3 + `message Row { map<int32, int32> m = 1; message A { int32 n = 1; } message B { int32 n = 1; } }`, body: "\x04\x00\x02\x08\x01", want: `{"n":1}`},
		{name: "a negative index", schema: oneMap, body: "\x02\x01", want: "no message at [-1]"},
	} {
		t.Run(c.name, func(t *testing.T) { c.check(t, Protobuf, sr.TypeProtobuf) })
	}
}

// serveContexts has id 1 in two contexts, with a reference in each that has one name.
func serveContexts(w http.ResponseWriter, r *http.Request) bool {
	const refers = `"schema":"\"Part\"","references":[{"name":"Part","subject":"part","version":1}]`
	part := func(field string) string {
		return fmt.Sprintf(`{"schema":%q}`, avroRecord("Part", `{"name":"`+field+`","type":"int"}`))
	}
	answer, found := map[string]string{
		"/schemas/ids/1?":                       `{` + refers + `}`,
		"/schemas/ids/1?orders-value":           `{"subject":":.team:orders-value",` + refers + `}`,
		"/schemas/ids/1?orders-key":             `{"subject":":.keys:orders-key","schema":"\"int\""}`,
		"/subjects/part/versions/1?":            part("plain"),
		"/subjects/:.team:part/versions/1?":     part("team"),
		"/schemas/ids/2?orders-value":           `{"schemaType":"PROTOBUF","schema":"message A {} message B { optional int32 n = 1; }"}`,
		"/schemas/guids/" + orderGUID + "?":     `{` + refers + `}`,
		"/schemas/guids/" + orderGUID + "/ids?": `[{"context":".global","id":9}]`,
		"/subjects/:.global:part/versions/1?":   part("global"),
	}[r.URL.Path+"?"+r.URL.Query().Get("subject")]
	if !found {
		w.WriteHeader(http.StatusNotFound)
		answer = `{"error_code":40403}`
	}
	_, _ = w.Write([]byte(answer))
	return true
}

const orderGUID, orderGUIDFrame = "30313233-3435-3637-3839-616263646566", "\x010123456789abcdef"

func TestASchemaIsFoundByTheRecordsHeaderAndSubject(t *testing.T) {
	server, registry := startRegistry(t)
	server.Intercept(serveContexts)
	header := func(name, value string) kgo.RecordHeader { return kgo.RecordHeader{Key: name, Value: []byte(value)} }
	one := string(framed(1, ""))
	for _, c := range []struct {
		name         string
		format       Format
		of           func(*kgo.Record) Part
		topic, bytes string
		headers      []kgo.RecordHeader
		want         string
	}{
		{"the subject's context", Avro, ValueOf, "orders", one + "\x06", nil, `{"team":3}`},
		{"a subject that the registry lacks", Avro, ValueOf, "other", one + "\x06", nil, `{"plain":3}`},
		{"no topic", Avro, ValueOf, "", one + "\x06", nil, `{"plain":3}`},
		{"the key's subject", Avro, KeyOf, "orders", one + "\x06", []kgo.RecordHeader{header(ValueSchemaHeader, orderGUIDFrame)}, `3`},
		{"the key's header", Avro, KeyOf, "orders", "\x06", []kgo.RecordHeader{header(KeySchemaHeader, orderGUIDFrame)}, `{"global":3}`},
		{"the last header", Avro, ValueOf, "orders", "\x06", []kgo.RecordHeader{header(ValueSchemaHeader, one), header(ValueSchemaHeader, orderGUIDFrame)}, `{"global":3}`},
		{"an id in the header", Avro, ValueOf, "orders", "\x06", []kgo.RecordHeader{header(ValueSchemaHeader, one)}, `{"team":3}`},
		{"a null header", Avro, ValueOf, "orders", one + "\x06", []kgo.RecordHeader{{Key: ValueSchemaHeader}}, `{"team":3}`},
		{"a GUID in the frame", Avro, ValueOf, "orders", orderGUIDFrame + "\x06", nil, `{"global":3}`},
		{"JSON behind a GUID", JSON, ValueOf, "orders", orderGUIDFrame + "{}", nil, `{}`},
		{"indexes in the header", Protobuf, ValueOf, "orders", "\x08\x03", []kgo.RecordHeader{header(ValueSchemaHeader, string(framed(2, "\x02\x02")))}, `{"n":3}`},
		{"a damaged header", Avro, ValueOf, "orders", one + "\x06", []kgo.RecordHeader{header(ValueSchemaHeader, "1")}, "the header __value_schema_id holds neither a schema's id nor its GUID"},
		{"an unknown GUID", Avro, ValueOf, "orders", "\x01" + strings.Repeat("\x00", 16), nil, "the schema registry has no schema 00000000-0000-0000-0000-000000000000"},
	} {
		record := &kgo.Record{Topic: c.topic, Key: []byte(c.bytes), Value: []byte(c.bytes), Headers: c.headers}
		got, err := Decoder{c.format, registry}.Decode(t.Context(), new([]byte), c.of(record))
		if err != nil && !errors.Is(err, ErrUnavailable) {
			got = []byte(err.Error())
		}
		if string(got) != c.want {
			t.Errorf("%s: got %s, %v; want %s", c.name, got, err, c.want)
		}
	}
}

func FuzzSchema(f *testing.F) {
	f.Add(strings.Replace(avroOrder, "SITE", avroSite, 1), avroValue(f)[idFrameBytes:])
	f.Add(`edition = "2024"; export message M { map<string, M> m = 1; message N {} }`, []byte("\x0a\x00"))
	f.Fuzz(func(t *testing.T, text string, body []byte) {
		for _, compile := range []func(string, []reference) (codec, error){newAvroCodec, newProtobufCodec} {
			if compiled, err := compile(text, nil); err == nil {
				if got, err := compiled.appendJSON(nil, payload{indexes: []int{0}, body: body}); err == nil && !expr.IsJSON(got) {
					t.Fatalf("got %q", got)
				}
			}
		}
	})
}
