package format

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/avro"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
)

// In these schemas many values look alike as JSON, and differ as bytes.
const (
	avroEverything = `{"type":"record","name":"a.All","fields":[
		{"name":"text","type":"string"},{"name":"flag","type":"boolean"},{"name":"raw","type":"bytes"},{"name":"nothing","type":"null"},
		{"name":"numbers","type":{"type":"array","items":["int","long","float","double"]}},
		{"name":"texts","type":{"type":"map","values":["null",{"type":"enum","name":"E","symbols":["A","B"]},"bytes",{"type":"fixed","name":"F","size":3},"string"]}},
		{"name":"twins","type":[{"type":"record","name":"L","fields":[{"name":"s","type":"string"},{"name":"e","type":"E"}]},
			{"type":"record","name":"b.L","fields":[{"name":"s","type":"string"},{"name":"e","type":"a.E"}]},{"type":"map","values":"string"}]},
		{"name":"price","type":["double",{"type":"bytes","logicalType":"decimal","precision":4,"scale":2}]},
		{"name":"cost","type":{"type":"fixed","name":"C","size":5,"logicalType":"decimal","precision":9,"scale":3}},
		{"name":"at","type":{"type":"long","logicalType":"timestamp-nanos"}},{"name":"seen","type":{"type":"long","logicalType":"timestamp-millis"}},
		{"name":"on","type":{"type":"int","logicalType":"date"}},{"name":"id","type":{"type":"fixed","name":"U","size":16,"logicalType":"uuid"}},
		{"name":"span","type":{"type":"fixed","name":"D","size":12,"logicalType":"duration"}},{"name":"next","type":["null","All"]}]}`
	protobufEverything = protobufImports + `message All {
		enum E { A = 0; B = 1; }
		string text = 1; bool flag = 2; bytes raw = 3; optional int32 rank = 4; uint64 count = 5; sfixed64 delta = 6; float ratio = 7;
		repeated double weights = 8; repeated E states = 9; map<string, string> texts = 10; map<sint64, bytes> blobs = 11; map<bool, E> flags = 12;
		oneof choice { string word = 13; uint32 number = 14; All next = 15; }
		repeated confluent.type.Decimal prices = 16; google.protobuf.Timestamp at = 17; google.protobuf.Int64Value boxed = 18;
		google.protobuf.Struct free = 19; google.protobuf.Value loose = 20; repeated google.protobuf.Any packed = 21; google.protobuf.StringValue note = 22; }`
)

const secret = "secret"

// chance makes values. Each string holds the secret, but for a map's keys.
type chance struct{ *rand.Rand }

func (c chance) integer(bits int) int64 { return int64(c.Uint64()) >> (64 - 1 - c.IntN(bits)) }

func (c chance) float() float64 {
	return []float64{0, math.Copysign(0, -1), 1, 0.1, math.NaN(), math.Inf(-1), c.NormFloat64() * 1e30}[c.IntN(7)]
}

func (c chance) text() string { return secret + []string{"", "é<", "\x00\"", "\u2028"}[c.IntN(4)] }

func (c chance) bytes(size int) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, c.Uint64()), c.Uint64())[:size]
}

// appendAvro writes each array and map as one block, with its keys in order.
func (c chance) appendAvro(dst []byte, kind *avro.SchemaNode) []byte {
	switch kind.Type {
	case "record":
		for i := range kind.Fields {
			dst = c.appendAvro(dst, &kind.Fields[i].Type)
		}
	case "union":
		branch := c.IntN(len(kind.Branches))
		return c.appendAvro(binary.AppendVarint(dst, int64(branch)), &kind.Branches[branch])
	case "array", "map":
		count := c.IntN(5)
		if count > 0 {
			dst = binary.AppendVarint(dst, int64(count))
		}
		for i := range count {
			if kind.Type == "map" {
				dst = c.appendAvro(appendAvroBytes(dst, fmt.Append(nil, i)), kind.Values)
			} else {
				dst = c.appendAvro(dst, kind.Items)
			}
		}
		return append(dst, 0)
	case "boolean":
		return append(dst, byte(c.IntN(2)))
	case "enum":
		return append(dst, byte(2*c.IntN(2)))
	case "int":
		return binary.AppendVarint(dst, c.integer(32))
	case "long":
		return binary.AppendVarint(dst, c.integer(64))
	case "float":
		return binary.LittleEndian.AppendUint32(dst, math.Float32bits(float32(c.float())))
	case "double":
		return binary.LittleEndian.AppendUint64(dst, math.Float64bits(c.float()))
	case "string":
		return appendAvroBytes(dst, []byte(c.text()))
	case "bytes":
		return appendAvroBytes(dst, c.bytes(1+c.IntN(4)))
	case "fixed":
		return append(dst, c.bytes(kind.Size)...)
	}
	return dst
}

func (c chance) message(kind protoreflect.MessageDescriptor, depth int) *dynamicpb.Message {
	message := dynamicpb.NewMessage(kind)
	for i := range kind.Fields().Len() {
		switch field := kind.Fields().Get(i); {
		case c.IntN(3) == 0 || depth > 3:
		case field.IsMap():
			for key := range c.IntN(4) {
				name := c.value(field.MapKey(), depth)
				if field.MapKey().Kind() == protoreflect.StringKind {
					name = protoreflect.ValueOfString(fmt.Sprint(key))
				}
				message.Mutable(field).Map().Set(name.MapKey(), c.value(field.MapValue(), depth))
			}
		case field.IsList():
			for range c.IntN(4) {
				message.Mutable(field).List().Append(c.value(field, depth))
			}
		default:
			message.Set(field, c.value(field, depth))
		}
	}
	if isValue(kind) && contentOf(message) == nil { // which would come back as null
		message.Set(kind.Fields().ByName("bool_value"), protoreflect.ValueOfBool(true))
	}
	return message
}

func (c chance) value(field protoreflect.FieldDescriptor, depth int) protoreflect.Value {
	switch field.Kind() {
	case protoreflect.MessageKind:
		return protoreflect.ValueOfMessage(c.message(field.Message(), depth+1))
	case protoreflect.EnumKind:
		return protoreflect.ValueOfEnum(protoreflect.EnumNumber(c.IntN(2*field.Enum().Values().Len() - 1)))
	}
	return protoreflect.ValueOf(map[protoreflect.Kind]any{
		protoreflect.BoolKind: c.IntN(2) == 0, protoreflect.StringKind: c.text(), protoreflect.BytesKind: c.bytes(c.IntN(4)),
		protoreflect.Int32Kind: int32(c.integer(8)), protoreflect.Uint32Kind: uint32(c.IntN(5)), protoreflect.Uint64Kind: c.Uint64(),
		protoreflect.Int64Kind: c.integer(64), protoreflect.Sint64Kind: c.integer(64), protoreflect.Sfixed64Kind: c.integer(64),
		protoreflect.FloatKind: float32(c.float()), protoreflect.DoubleKind: c.float(),
	}[field.Kind()])
}

// hide replaces, nulls or removes each string that holds the secret.
func (c chance) hide(value any) any {
	switch v := value.(type) {
	case map[string]any:
		for _, name := range slices.Sorted(maps.Keys(v)) {
			held := v[name]
			if v[name] = c.hide(held); v[name] == nil && held != nil && c.IntN(2) == 0 {
				delete(v, name)
			}
		}
	case []any:
		for i := range v {
			v[i] = c.hide(v[i])
		}
	case string:
		if strings.Contains(v, secret) {
			return []any{nil, "***"}[c.IntN(2)]
		}
	}
	return value
}

// A generator makes values of one schema, and reads a field of one as the library alone does.
type generator struct {
	Decoder
	value func(chance) []byte
	field func(value []byte, name string) string
}

func generators(tb testing.TB) []generator {
	must := func(err error) {
		if err != nil {
			tb.Fatal(err)
		}
	}
	schema := avro.MustParse(avroEverything)
	root := linkAvro(schema.Root())
	file, _, err := linkProtobuf(protobufEverything, nil)
	must(err)
	kind := file.Messages().Get(0)
	marshal := func(message proto.Message) string {
		body, err := proto.MarshalOptions{Deterministic: true}.Marshal(message)
		must(err)
		return string(body)
	}
	return []generator{{
		decoderOf(tb, Avro, avroEverything),
		func(c chance) []byte { return c.appendAvro(framed(100, ""), root) },
		func(value []byte, name string) string {
			var fields map[string]any
			_, err := schema.Decode(value[idFrameBytes:], &fields, avro.TaggedUnions())
			must(err)
			return fmt.Sprint(fields[name])
		},
	}, {
		decoderOf(tb, Protobuf, protobufEverything),
		func(c chance) []byte { return framed(100, "\x00"+marshal(c.message(kind, 0))) },
		func(value []byte, name string) string {
			whole, part, field := dynamicpb.NewMessage(kind), dynamicpb.NewMessage(kind), kind.Fields().ByName(protoreflect.Name(name))
			if must(proto.Unmarshal(value[idFrameBytes+1:], whole)); whole.Has(field) {
				part.Set(field, whole.Get(field))
			}
			return marshal(part)
		},
	}}
}

// masked gives a value after a change to its JSON.
func (g generator) masked(t *testing.T, value []byte, mask func(members map[string]any)) []byte {
	t.Helper()
	shown, decodeErr := g.Decode(t.Context(), new([]byte), Part{Bytes: value})
	document, parseErr := parseJSON(shown)
	members, _ := document.(map[string]any)
	mask(members)
	changed, marshalErr := json.Marshal(members)
	encoded, err := g.Encode(t.Context(), Part{Bytes: value}, changed)
	if err == nil {
		_, err = g.Decode(t.Context(), new([]byte), Part{Bytes: encoded})
	}
	if err = errors.Join(decodeErr, parseErr, marshalErr, err); err != nil {
		t.Fatalf("from %s\nto %s:\n%v", shown, changed, err)
	}
	return encoded
}

func eachRandomValue(t *testing.T, check func(*testing.T, generator, chance, []byte)) {
	for _, g := range generators(t) {
		t.Run(string(g.Format), func(t *testing.T) {
			for seed := range uint64(100) {
				c := chance{rand.New(rand.NewPCG(seed, 0))}
				if check(t, g, c, g.value(c)); t.Failed() {
					t.Fatalf("with seed %d", seed)
				}
			}
		})
	}
}

func TestUnchangedJSONGivesTheSameBytes(t *testing.T) {
	eachRandomValue(t, func(t *testing.T, g generator, _ chance, value []byte) {
		if got := g.masked(t, value, func(map[string]any) {}); !bytes.Equal(got, value) {
			t.Errorf("got %q\nwant %q", got, value)
		}
	})
}

func TestWhatAMaskHidesIsGoneFromTheBytes(t *testing.T) {
	eachRandomValue(t, func(t *testing.T, g generator, c chance, value []byte) {
		if got := g.masked(t, value, func(members map[string]any) { c.hide(members) }); bytes.Contains(got, []byte(secret)) {
			t.Errorf("got %q", got)
		}
	})
}

func TestRemovedFieldsAreEmptyAndTheOthersAreAsTheyWere(t *testing.T) {
	eachRandomValue(t, func(t *testing.T, g generator, c chance, value []byte) {
		// The empty fields come from another value, so they cannot depend on this one.
		empty, want := g.masked(t, g.value(c), func(members map[string]any) { clear(members) }), map[string][]byte{}
		got := g.masked(t, value, func(members map[string]any) {
			for _, name := range slices.Sorted(maps.Keys(members)) {
				if want[name] = value; c.IntN(2) == 0 {
					want[name] = empty
					delete(members, name)
				}
			}
		})
		for name, from := range want {
			if g.field(got, name) != g.field(from, name) {
				t.Errorf("%s is %q, and not %q", name, g.field(got, name), g.field(from, name))
			}
		}
	})
}

func FuzzEncode(f *testing.F) {
	all := generators(f)
	for at, g := range all {
		for seed := range uint64(3) {
			c := chance{rand.New(rand.NewPCG(seed, 0))}
			other, _ := g.Decode(f.Context(), new([]byte), Part{Bytes: g.value(c)})
			f.Add(uint8(at), g.value(c)[idFrameBytes:], other)
		}
	}
	f.Fuzz(func(t *testing.T, at uint8, body, changed []byte) {
		g, original := all[int(at)%len(all)], Part{Bytes: framed(100, string(body))}
		shown, err := g.Decode(t.Context(), new([]byte), original)
		if err != nil {
			return
		}
		same, encodeErr := g.Encode(t.Context(), original, shown)
		again, decodeErr := g.Decode(t.Context(), new([]byte), Part{Bytes: same})
		before, _ := parseJSON(shown)
		after, _ := parseJSON(again)
		if err := errors.Join(encodeErr, decodeErr); err != nil || !(change{from: before, to: after}).unchanged() {
			t.Fatalf("%s\ncame back as\n%s\n%v", shown, again, err)
		}
		if encoded, err := g.Encode(t.Context(), original, changed); err == nil {
			if _, err := g.Decode(t.Context(), new([]byte), Part{Bytes: encoded}); err != nil {
				t.Fatalf("%s gave %q: %v", changed, encoded, err)
			}
		}
	})
}
