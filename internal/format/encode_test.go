package format

import (
	"bytes"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"
)

// decoderOf serves one schema, whose id is 100.
func decoderOf(tb testing.TB, format Format, text string) Decoder {
	server, registry := startRegistry(tb)
	kind := map[Format]sr.SchemaType{Avro: sr.TypeAvro, Protobuf: sr.TypeProtobuf}[format]
	server.SeedSchema("case", 1, 100, sr.Schema{Type: kind, Schema: text})
	return Decoder{format, registry}
}

// An encodeCase wants bytes, or else an error that ends in refusal.
type encodeCase struct{ name, schema, body, changed, want, refusal string }

func (c encodeCase) check(t *testing.T, format Format) {
	got, err := decoderOf(t, format, c.schema).Encode(t.Context(), Part{Bytes: framed(100, c.body)}, []byte(c.changed))
	if c.refusal != "" {
		if err == nil || !strings.HasSuffix(err.Error(), c.refusal) {
			t.Errorf("got %q, %v\nwant %s", got, err, c.refusal)
		}
	} else if want := framed(100, c.want); err != nil || !bytes.Equal(got, want) {
		t.Errorf("got %q, %v\nwant %q", got, err, want)
	}
}

func TestChangedJSONIsWrittenAsAvro(t *testing.T) {
	field := func(kind string) string { return avroRecord("Row", `{"name":"f","type":`+kind+`}`) }
	logical := func(kind, name string) string { return field(`{"type":"` + kind + `","logicalType":"` + name + `"}`) }
	price := field(`{"type":"bytes","logicalType":"decimal","precision":4,"scale":2}`)
	numbers := field(`{"type":"array","items":["int","long","double"]}`)
	twins := field(`[` + avroRecord("A", `{"name":"s","type":"string"}`) + `,` + avroRecord("B", `{"name":"s","type":"string"}`) + `]`)
	tree := field(`["int","Row",` + avroRecord("Twin", `{"name":"f","type":["int","Row","Twin"]}`) + `]`)
	colour := field(`{"type":"enum","name":"E","symbols":["RED","BLUE"]}`)
	span := field(`{"type":"fixed","name":"D","size":12,"logicalType":"duration"}`)
	for _, c := range []encodeCase{
		{name: "a string", schema: field(`"string"`), body: "\x02a", changed: `{"f":"**"}`, want: "\x04**"},
		{name: "a removed string", schema: field(`"string","default":"d"`), body: "\x02a", changed: `{}`, want: "\x00"},
		{name: "a removed option", schema: field(`["string","null"]`), body: "\x00\x02a", changed: `{}`, want: "\x02"},
		{name: "a removed choice", schema: field(`["int","string"]`), body: "\x02\x02a", changed: `{"f":null}`, want: "\x00\x00"},
		{name: "a removed record", schema: field(avroSite), body: "\x02a", changed: `{}`, want: "\x00"},
		{name: "a removed symbol", schema: colour, body: "\x02", changed: `{}`, want: "\x00"},
		{name: "a removed decimal", schema: price, body: "\x02\x07", changed: `{}`, want: "\x02\x00"},
		{name: "a removed UUID", schema: logical("string", "uuid"), body: "\x02a", changed: `{}`, want: "\x4800000000-0000-0000-0000-000000000000"},
		{name: "a filled option", schema: field(`["null","long"]`), body: "\x00", changed: `{"f":3.0}`, want: "\x02\x06"},
		{name: "the branch stays", schema: twins, body: "\x02\x02a", changed: `{"f":{"s":"b"}}`, want: "\x02\x02b"},
		{name: "the branch must change", schema: field(`["long","string"]`), body: "\x00\x06", changed: `{"f":"*"}`, want: "\x02\x02*"},
		{name: "moved elements keep their branches", schema: numbers, body: "\x06\x00\x02\x02\x04\x00\x06\x00", changed: `{"f":[2,3]}`, want: "\x04\x02\x04\x00\x06\x00"},
		{name: "a block with its size", schema: numbers, body: "\x01\x04\x02\x04\x00", changed: `{"f":[2]}`, want: "\x02\x02\x04\x00"},
		{name: "a key given twice", schema: field(`{"type":"map","values":"string"}`), body: "\x04\x02k\x02a\x02k\x02b\x00", changed: `{"f":{"k":"b"}}`, want: "\x02\x02k\x02b\x00"},
		{name: "a removed key", schema: field(`{"type":"map","values":["null","int"]}`), body: "\x02\x02k\x02\x02\x00", changed: `{"f":{}}`, want: "\x00"},
		{name: "a negative decimal", schema: price, body: "\x02\x07", changed: `{"f":-1.29}`, want: "\x04\xff\x7f"},
		{name: "a fixed decimal", schema: field(`{"type":"fixed","name":"F","size":3,"logicalType":"decimal","precision":4,"scale":1}`), body: "abc", changed: `{"f":-0.1}`, want: "\xff\xff\xff"},
		{name: "a big decimal keeps its scale", schema: logical("bytes", "big-decimal"), body: "\x06\x02\x0a\x02", changed: `{"f":1}`, want: "\x06\x02\x0a\x02"},
		{name: "a big decimal", schema: logical("bytes", "big-decimal"), body: "\x06\x02\x0a\x02", changed: `{"f":0.07}`, want: "\x06\x02\x07\x04"},
		{name: "microseconds", schema: logical("long", "timestamp-micros"), body: "\x00", changed: `{"f":0.003}`, want: "\x06"},
		{name: "a date", schema: logical("int", "date"), body: "\x00", changed: `{"f":172800000}`, want: "\x04"},
		{name: "a duration", schema: span, body: "aaaabbbbcccc", changed: `{"f":{"Days":1}}`, want: "\x00\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x00"},
		{name: "infinity", schema: field(`"float"`), body: "aaaa", changed: `{"f":"-Infinity"}`, want: "\x00\x00\x80\xff"},
		{name: "bytes alone", schema: `"bytes"`, body: "abc", changed: `"eA=="`, want: "x"},
		{name: "a type that holds itself", schema: avroRecord("a.Row", `{"name":"n","type":"int"},{"name":"next","type":["null","Row"]}`), body: "\x06\x02\x08\x00", changed: `{"n":3,"next":{}}`, want: "\x06\x02\x00\x00"},
		{name: "an endless empty value", schema: field(`["Row","int"]`), body: "\x02\x02", changed: `{}`, refusal: "too large or too deep"},
		{name: "a misfit deep among twins", schema: tree, body: strings.Repeat("\x02", 50) + "\x00\x02", changed: strings.Repeat(`{"f":`, 51) + `"*"` + strings.Repeat("}", 51), refusal: strings.Repeat("/f", 51) + " must be a whole number of 32 bits"},
		{name: "an unknown member", schema: field(avroSite), body: "\x02a", changed: `{"f":{"a/b":1}}`, refusal: "/f/a~1b is not a field"},
		{name: "text for a number", schema: numbers, body: "\x00", changed: `{"f":[1,"*"]}`, refusal: "/f/1 must be a whole number of 32 bits"},
		{name: "too large an int", schema: field(`"int"`), body: "\x00", changed: `{"f":2147483648}`, refusal: "/f must be a whole number of 32 bits"},
		{name: "a vast number", schema: price, body: "\x02\x07", changed: `{"f":1e999999}`, refusal: "2 of them after the point"},
		{name: "too many places", schema: price, body: "\x02\x07", changed: `{"f":0.001}`, refusal: "2 of them after the point"},
		{name: "too many digits", schema: price, body: "\x02\x07", changed: `{"f":100}`, refusal: "2 of them after the point"},
		{name: "part of a day", schema: logical("int", "date"), body: "\x00", changed: `{"f":5}`, refusal: "/f must be milliseconds that make a date"},
		{name: "a time after midnight", schema: logical("int", "time-millis"), body: "\x00", changed: `{"f":86400000}`, refusal: "make a time-millis"},
		{name: "no UUID", schema: logical("string", "uuid"), body: "\x02a", changed: `{"f":"***"}`, refusal: "/f must be a UUID"},
		{name: "no symbol", schema: colour, body: "\x02", changed: `{"f":"***"}`, refusal: "/f must be a symbol of E"},
		{name: "no base64", schema: field(`"bytes"`), body: "\x00", changed: `{"f":"***"}`, refusal: "/f must be bytes in base64"},
		{name: "too short a fixed", schema: field(`{"type":"fixed","name":"F","size":2}`), body: "ab", changed: `{"f":"eA=="}`, refusal: "/f must be 2 bytes long"},
		{name: "no JSON", schema: `"int"`, body: "\x00", changed: `1 2`, refusal: "the changed value is not JSON"},
	} {
		t.Run(c.name, func(t *testing.T) { c.check(t, Avro) })
	}
}

const protobufImports = `syntax = "proto3"; import "confluent/type/decimal.proto"; import "google/protobuf/any.proto";
	import "google/protobuf/struct.proto"; import "google/protobuf/timestamp.proto"; import "google/protobuf/wrappers.proto"; `

func TestChangedJSONIsWrittenAsProtobuf(t *testing.T) {
	row := func(fields string) string { return protobufImports + `message Row { ` + fields + ` }` }
	choice, price := row(`oneof o { int32 a = 1; string b = 2; }`), row(`confluent.type.Decimal d = 1;`)
	const closed = `message Row { enum E { A = 3; B = 4; } required E e = 1; required Row.In in = 2; message In { required string s = 1 [default = "d"]; } }`
	const packed = "\x0a\x19/google.protobuf.Duration"
	for _, c := range []encodeCase{
		{name: "a string", schema: row(`string s = 1; int32 n = 2;`), body: "\x00\x0a\x01a\x10\x01", changed: `{"s":"**","n":1}`, want: "\x00\x0a\x02**\x10\x01"},
		{name: "unknown fields", schema: row(`Row r = 1;`), body: "\x00\x0a\x03\x12\x01a\x12\x01b", changed: `{"r":{}}`, want: "\x00\x0a\x00"},
		{name: "presence", schema: row(`optional int32 a = 1; optional int32 b = 2; optional int32 c = 3;`), body: "\x00\x08\x00\x10\x01", changed: `{"a":0,"b":null}`, want: "\x00\x08\x00"},
		{name: "the indexes", schema: row(`message A {} message B { int32 n = 1; }`), body: "\x04\x00\x02\x08\x01", changed: `{"n":2}`, want: "\x04\x00\x02\x08\x02"},
		{name: "Python's indexes", schema: row(`map<int32, int32> m = 1; message A { int32 n = 1; }`), body: "\x04\x00\x02\x08\x01", changed: `{"n":2}`, want: "\x04\x00\x02\x08\x02"},
		{name: "another choice", schema: choice, body: "\x00\x08\x01", changed: `{"b":""}`, want: "\x00\x12\x00"},
		{name: "required fields", schema: closed, body: "\x00\x08\x04\x12\x03\x0a\x01a", changed: `{}`, want: "\x00\x08\x03\x12\x02\x0a\x00"},
		{name: "a map", schema: row(`map<sint32, string> m = 1;`), body: "\x00\x0a\x05\x08\x02\x12\x01a", changed: `{"m":{"-1":null}}`, want: "\x00\x0a\x04\x08\x01\x12\x00"},
		{name: "an enum's unknown number", schema: row(`enum E { Z = 0; Y = 1; } repeated E e = 1;`), body: "\x00\x0a\x01\x07", changed: `{"e":["Y",7,null]}`, want: "\x00\x0a\x03\x01\x07\x00"},
		{name: "a decimal keeps its scale", schema: price, body: "\x00\x0a\x07\x0a\x01\x0a\x18\x01\x20\x01", changed: `{"d":1}`, want: "\x00\x0a\x05\x0a\x01\x0a\x18\x01"},
		{name: "a decimal", schema: price, body: "\x00", changed: `{"d":-1.5}`, want: "\x00\x0a\x07\x0a\x01\xf1\x10\x02\x18\x01"},
		{name: "a timestamp", schema: row(`google.protobuf.Timestamp t = 1;`), body: "\x00", changed: `{"t":"1970-01-01T00:01:00.000000001Z"}`, want: "\x00\x0a\x04\x08\x3c\x10\x01"},
		{name: "a null Value", schema: row(`google.protobuf.Value a = 1; google.protobuf.Value b = 2;`), body: "\x00\x0a\x02\x20\x01\x12\x02\x20\x01", changed: `{"a":null}`, want: "\x00\x0a\x02\x08\x00"},
		{name: "null for a list of Values", schema: row(`repeated google.protobuf.Value a = 1;`), body: "\x00\x0a\x02\x20\x01", changed: `{"a":null}`, want: "\x00"},
		{name: "an Any of the user's", schema: row(`google.protobuf.Any a = 1;`), body: "\x00\x0a\x06\x0a\x01T\x12\x01a", changed: `{"a":{"type_url":"T"}}`, want: "\x00\x0a\x03\x0a\x01T"},
		{name: "unknown fields in an Any", schema: row(`google.protobuf.Any a = 1;`), body: "\x00\x0a\x22" + packed + "\x12\x05\x08\x01\x1a\x01a", changed: `{"a":{"@type":"/google.protobuf.Duration","value":"1s"}}`, want: "\x00\x0a\x1f" + packed + "\x12\x02\x08\x01"},
		{name: "an unknown member", schema: row(`Row r = 1;`), body: "\x00", changed: `{"r":{"x":null}}`, refusal: "/r/x is not a field"},
		{name: "two choices", schema: choice, body: "\x00\x08\x01", changed: `{"a":1,"b":""}`, refusal: "/b must be left out, since a is set in the same oneof"},
		{name: "a closed enum", schema: closed, body: "\x00\x08\x04\x12\x02\x0a\x00", changed: `{"e":9}`, refusal: "/e must be a value of Row.E"},
		{name: "a negative count", schema: row(`repeated uint64 n = 1;`), body: "\x00", changed: `{"n":[-1]}`, refusal: "/n/0 must be a whole number of 64 bits, and not negative"},
		{name: "a key of another type", schema: row(`map<bool, string> m = 1;`), body: "\x00", changed: `{"m":{"null":""}}`, refusal: "/m/null must be a key of type bool"},
		{name: "no timestamp", schema: row(`google.protobuf.Timestamp t = 1;`), body: "\x00", changed: `{"t":"***"}`, refusal: "/t must be the JSON of a google.protobuf.Timestamp"},
		{name: "no Any", schema: row(`google.protobuf.Any a = 1;`), body: "\x00", changed: `{"a":"***"}`, refusal: "/a must be an object"},
	} {
		t.Run(c.name, func(t *testing.T) { c.check(t, Protobuf) })
	}
}

func TestAValueIsWrittenWithTheFrameThatItHad(t *testing.T) {
	decoder := decoderOf(t, Protobuf, `syntax = "proto3"; message Row { int32 n = 1; }`)
	record := &kgo.Record{Value: []byte("\x08\x01"), Headers: []kgo.RecordHeader{{Key: ValueSchemaHeader, Value: framed(100, "\x00")}}}
	if got, err := decoder.Encode(t.Context(), ValueOf(record), []byte(`{}`)); err != nil || got == nil || len(got) > 0 {
		t.Errorf("with a header: got %#v, %v; want no bytes, and no tombstone", got, err)
	}
	if got, err := (Decoder{}).Encode(t.Context(), Part{Bytes: framed(7, `{"a":1}`)}, []byte(`{}`)); err != nil || !bytes.Equal(got, framed(7, `{}`)) {
		t.Errorf("JSON: got %q, %v", got, err)
	}
}
