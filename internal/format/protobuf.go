package format

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
)

const maxMessageDepth = 100

type protobufCodec struct {
	file    protoreflect.FileDescriptor
	implied map[protoreflect.FullName]bool
}

func newProtobufCodec(text string, references []reference) (codec, error) {
	file, implied, err := linkProtobuf(text, references)
	if err != nil {
		return nil, err
	}
	return &protobufCodec{file, implied}, nil
}

func (c *protobufCodec) appendJSON(dst []byte, message payload) ([]byte, error) {
	decoded := c.decode(dst, message)
	return decoded.json, decoded.err
}

func (c *protobufCodec) decode(dst []byte, message payload) decodedMessage {
	// Java's indexes count the messages in the schema's text. Those of Python
	// and others also count the entry type that each map<K, V> implies.
	java, others := messageAt(c.file, message.indexes, c.implied), messageAt(c.file, message.indexes, nil)
	switch {
	case java == nil && others == nil:
		return decodedMessage{err: fmt.Errorf("there is no message at %v", message.indexes)}
	case java == nil:
		java = others
	case others != nil && others != java:
		return decodeEither(dst, java, others, message)
	}
	return decodeMessage(dst, java, message.body)
}

// messageAt counts all messages but those skipped. It gives nil where there is
// none, or a map's entry, which is never a record's own type.
func messageAt(file protoreflect.FileDescriptor, indexes []int, skipped map[protoreflect.FullName]bool) (kind protoreflect.MessageDescriptor) {
	among := file.Messages()
	for _, index := range indexes {
		kind = nil
		for i := 0; i < among.Len() && index >= 0 && kind == nil; i++ {
			if next := among.Get(i); !skipped[next.FullName()] {
				if index--; index < 0 {
					kind = next
				}
			}
		}
		if kind == nil || kind.IsMapEntry() {
			return nil
		}
		among = kind.Messages()
	}
	return kind
}

// decodeEither takes the type that the bytes fit better, and does not guess.
func decodeEither(dst []byte, one, other protoreflect.MessageDescriptor, message payload) decodedMessage {
	a, b := decodeMessage(nil, one, message.body), decodeMessage(nil, other, message.body)
	switch {
	case b.fit() > a.fit():
		a = b
	case a.err == nil && a.fit() == b.fit() && !bytes.Equal(a.json, b.json):
		a.err = fmt.Errorf("the message at %v is %s as Java counts and %s as other clients do, and the bytes fit both; declare the type outside any message that has a map",
			message.indexes, one.FullName(), other.FullName())
	}
	a.json = slices.Concat(dst, a.json)
	return a
}

// decodedMessage is a message's bytes, taken as one type.
type decodedMessage struct {
	message *dynamicpb.Message
	json    []byte
	err     error
	// unknown says that some bytes belong to no field.
	unknown bool
	// budget is what is left of maxJSONBytes. Defaults are shown, so a few bytes can stand for much text.
	budget int
}

func decodeMessage(dst []byte, kind protoreflect.MessageDescriptor, body []byte) (r decodedMessage) {
	defer survive(&r.err)
	r = decodedMessage{budget: maxJSONBytes, message: dynamicpb.NewMessage(kind)}
	if r.err = (proto.UnmarshalOptions{RecursionLimit: maxMessageDepth}).Unmarshal(body, r.message); r.err == nil {
		if plain := r.plainMessage(r.message); r.err == nil {
			r.json, r.err = AppendJSON(dst, plain)
		}
	}
	return r
}

func (r *decodedMessage) fit() int {
	switch {
	case r.err != nil:
		return 0
	case r.unknown:
		return 1
	}
	return 2
}

func (r *decodedMessage) spend(size int) {
	if r.budget -= size; r.budget < 0 {
		r.err = errTooLarge
	}
}

// plainMessage differs from Protobuf's own JSON in that 64-bit integers and
// decimals are numbers, which sort as such.
func (r *decodedMessage) plainMessage(message protoreflect.Message) any {
	r.unknown = r.unknown || len(message.GetUnknown()) > 0
	switch kind := message.Descriptor(); {
	case r.err != nil:
		return nil
	case isConfluentDecimal(kind):
		var number json.Number
		number, r.err = confluentDecimal(message)
		r.spend(len(number))
		return number
	case kind.ParentFile().Package() == "google.protobuf":
		if text, err := protojson.Marshal(message.Interface()); err == nil {
			return json.RawMessage(text)
		}
		// One NaN must not move the members beside it from the paths at which masks look for them.
		if isFreeForm(kind) {
			if field := contentOf(message); field != nil {
				return r.plainField(field, message.Get(field))
			}
			return nil
		}
	}
	fields, members := message.Descriptor().Fields(), map[string]any{}
	for i := 0; i < fields.Len() && r.err == nil; i++ {
		if field := fields.Get(i); message.Has(field) || !field.HasPresence() {
			r.spend(len(field.Name()) + len(`"":0,`))
			members[string(field.Name())] = r.plainField(field, message.Get(field))
		}
	}
	return members
}

func (r *decodedMessage) plainField(field protoreflect.FieldDescriptor, value protoreflect.Value) any {
	switch {
	case field.IsMap():
		members := map[string]any{}
		for key, member := range value.Map().Range {
			members[key.String()] = r.plainValue(field.MapValue(), member)
		}
		return members
	case field.IsList():
		elements := make([]any, value.List().Len())
		for i := range elements {
			elements[i] = r.plainValue(field, value.List().Get(i))
		}
		return elements
	}
	return r.plainValue(field, value)
}

func (r *decodedMessage) plainValue(field protoreflect.FieldDescriptor, value protoreflect.Value) any {
	switch field.Kind() {
	case protoreflect.MessageKind, protoreflect.GroupKind:
		return r.plainMessage(value.Message())
	case protoreflect.EnumKind:
		if named := field.Enum().Values().ByNumber(value.Enum()); named != nil {
			return named.Name()
		}
	case protoreflect.FloatKind:
		return plainFloat(value.Float(), 32)
	case protoreflect.DoubleKind:
		return plainFloat(value.Float(), 64)
	case protoreflect.BytesKind:
		return append([]byte{}, value.Bytes()...) // nil would be null
	}
	return value.Interface()
}
