package format

import (
	"encoding/json"
	"maps"
	"math/big"
	"slices"
	"strconv"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
)

// appendChanged fills a new message, so that only what the changed JSON has can reach it.
func (c *protobufCodec) appendChanged(dst []byte, message payload, to any) (_ []byte, err error) {
	defer survive(&err)
	old := c.decode(nil, message)
	if old.err != nil {
		return nil, old.err
	}
	edit, err := changeOf(old.json, to)
	if err != nil {
		return nil, err
	}
	fresh := dynamicpb.NewMessage(old.message.Descriptor())
	if err := new(protobufWriter).fill(fresh, old.message, edit); err != nil {
		return nil, err
	}
	return proto.MarshalOptions{Deterministic: true}.MarshalAppend(dst, fresh)
}

type protobufWriter struct{ depth, written int }

// fill takes an old that is empty if the message is new.
func (w *protobufWriter) fill(message, old protoreflect.Message, edit change) error {
	w.depth++
	defer func() { w.depth-- }()
	kind := message.Descriptor()
	if w.written += 1 + kind.Fields().Len(); w.depth > maxMessageDepth || w.written > maxWrittenValues {
		return errEndless
	}
	switch {
	case isConfluentDecimal(kind):
		return fillDecimal(message, old, edit)
	case isFreeForm(kind):
		return w.fillFreeForm(message, old, edit)
	case hasOwnJSON(old, edit):
		text, _ := json.Marshal(edit.to) // it came from JSON
		if (protojson.UnmarshalOptions{RecursionLimit: maxMessageDepth}).Unmarshal(text, message.Interface()) != nil {
			return misfit("the JSON of a " + string(kind.FullName()))
		}
		return nil
	}
	members, err := edit.members()
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		if kind.Fields().ByName(protoreflect.Name(name)) == nil {
			return noSuchField(name)
		}
	}
	for i := range kind.Fields().Len() {
		field := kind.Fields().Get(i)
		name := string(field.Name())
		value, given := members[name]
		if value == nil && field.Cardinality() != protoreflect.Required && (!given || field.IsList() || !isValue(field.Message())) {
			continue
		}
		if err := w.set(message, old, field, edit.member(name)); err != nil {
			return within(name, err)
		}
	}
	return nil
}

// fillFreeForm leaves a Value's unchanged text in the field that it came from, which may be NaN's.
func (w *protobufWriter) fillFreeForm(message, old protoreflect.Message, edit change) error {
	name := protoreflect.Name("null_value")
	switch edit.to.(type) {
	case json.Number:
		name = "number_value"
	case string:
		name = "string_value"
	case bool:
		name = "bool_value"
	case map[string]any:
		name = "struct_value"
	case []any:
		name = "list_value"
	}
	field := contentOf(old)
	if isValue(old.Descriptor()) && (name != "string_value" || field == nil || !edit.unchanged()) {
		field = old.Descriptor().Fields().ByName(name)
	}
	return w.set(message, old, field, edit)
}

// hasOwnJSON reports whether a changed message is in the form of a well-known type. One that
// the library cannot spell, such as an Any of the user's own type, was shown by its fields.
func hasOwnJSON(old protoreflect.Message, edit change) bool {
	members, isObject := edit.to.(map[string]any)
	switch kind := old.Descriptor(); {
	case kind.ParentFile().Package() != "google.protobuf" || edit.to == nil:
		return false
	case kind.FullName() == "google.protobuf.Any":
		return members["@type"] != nil
	case !isObject || edit.from == nil:
		return true
	}
	_, err := protojson.Marshal(old.Interface())
	return err == nil
}

func fillDecimal(message, old protoreflect.Message, edit change) error {
	field := message.Descriptor().Fields().ByNumber
	if edit.unchanged() {
		for number := range protoreflect.FieldNumber(3) {
			if kept := field(number + 1); old.Has(kept) {
				message.Set(kept, old.Get(kept))
			}
		}
		return nil
	}
	unscaled, scale, err := decimalOf(edit.to)
	if err != nil {
		return err
	}
	message.Set(field(1), protoreflect.ValueOfBytes(twosComplement(unscaled, 0)))
	message.Set(field(2), protoreflect.ValueOfUint32(uint32(len(new(big.Int).Abs(unscaled).String()))))
	message.Set(field(3), protoreflect.ValueOfInt32(int32(scale)))
	return nil
}

func (w *protobufWriter) set(message, old protoreflect.Message, field protoreflect.FieldDescriptor, edit change) error {
	switch {
	case field.IsMap():
		return w.fillMap(message.Mutable(field).Map(), old.Get(field).Map(), field, edit)
	case field.IsList():
		return w.fillList(message.Mutable(field).List(), old.Get(field).List(), field, edit)
	}
	if choice := field.ContainingOneof(); choice != nil && message.WhichOneof(choice) != nil {
		return misfit("left out, since " + string(message.WhichOneof(choice).Name()) + " is set in the same oneof")
	}
	value, err := w.value(field, old.Get(field), edit)
	if err == nil {
		message.Set(field, value)
	}
	return err
}

func (w *protobufWriter) fillList(list, old protoreflect.List, field protoreflect.FieldDescriptor, edit change) error {
	elements, err := edit.elements()
	if err != nil {
		return err
	}
	for i, element := range elements {
		var was protoreflect.Value
		if element.source >= 0 && element.source < old.Len() {
			was = old.Get(element.source)
		}
		value, err := w.value(field, was, element.change)
		if err != nil {
			return within(strconv.Itoa(i), err)
		}
		list.Append(value)
	}
	return nil
}

func (w *protobufWriter) fillMap(entries, old protoreflect.Map, field protoreflect.FieldDescriptor, edit change) error {
	members, err := edit.members()
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		var spelled any = name
		if field.MapKey().Kind() != protoreflect.StringKind {
			if parsed, _ := parseJSON([]byte(name)); parsed != nil {
				spelled = parsed
			}
		}
		key, err := protobufScalar(field.MapKey(), spelled)
		if err != nil {
			return within(name, misfit("a key of type "+field.MapKey().Kind().String()))
		}
		value, err := w.value(field.MapValue(), old.Get(key.MapKey()), edit.member(name))
		if err != nil {
			return within(name, err)
		}
		entries.Set(key.MapKey(), value)
	}
	return nil
}

// value takes an old that is not valid if the value is new.
func (w *protobufWriter) value(field protoreflect.FieldDescriptor, old protoreflect.Value, edit change) (protoreflect.Value, error) {
	kind := field.Message()
	switch {
	case kind == nil && old.IsValid() && edit.unchanged():
		return old, nil
	case kind == nil:
		return protobufScalar(field, edit.to)
	case !old.IsValid():
		old, edit.from = protoreflect.ValueOfMessage(dynamicpb.NewMessage(kind)), nil
	}
	fresh := dynamicpb.NewMessage(kind)
	return protoreflect.ValueOfMessage(fresh), w.fill(fresh, old.Message(), edit)
}

func protobufScalar(field protoreflect.FieldDescriptor, value any) (protoreflect.Value, error) {
	switch field.Kind() {
	case protoreflect.BoolKind:
		truth, err := boolOf(value)
		return protoreflect.ValueOfBool(truth), err
	case protoreflect.Int32Kind, protoreflect.Sint32Kind, protoreflect.Sfixed32Kind:
		number, err := signedOf(value, 32)
		return protoreflect.ValueOfInt32(int32(number)), err
	case protoreflect.Int64Kind, protoreflect.Sint64Kind, protoreflect.Sfixed64Kind:
		number, err := signedOf(value, 64)
		return protoreflect.ValueOfInt64(number), err
	case protoreflect.Uint32Kind, protoreflect.Fixed32Kind:
		number, err := unsignedOf(value, 32)
		return protoreflect.ValueOfUint32(uint32(number)), err
	case protoreflect.Uint64Kind, protoreflect.Fixed64Kind:
		number, err := unsignedOf(value, 64)
		return protoreflect.ValueOfUint64(number), err
	case protoreflect.FloatKind:
		number, err := floatOf(value, 32)
		return protoreflect.ValueOfFloat32(float32(number)), err
	case protoreflect.DoubleKind:
		number, err := floatOf(value, 64)
		return protoreflect.ValueOfFloat64(number), err
	case protoreflect.BytesKind:
		content, err := bytesOf(value)
		return protoreflect.ValueOfBytes(content), err
	case protoreflect.EnumKind:
		number, err := enumOf(field.Enum(), value)
		return protoreflect.ValueOfEnum(number), err
	}
	text, err := stringOf(value)
	return protoreflect.ValueOfString(text), err
}

// enumOf takes a name or a number. A closed enum's readers know only the numbers that it lists.
func enumOf(kind protoreflect.EnumDescriptor, value any) (protoreflect.EnumNumber, error) {
	if value == nil {
		return kind.Values().Get(0).Number(), nil
	}
	name, _ := value.(string)
	if named := kind.Values().ByName(protoreflect.Name(name)); named != nil {
		return named.Number(), nil
	}
	number, err := signedOf(value, 32)
	if err != nil || kind.IsClosed() && kind.Values().ByNumber(protoreflect.EnumNumber(number)) == nil {
		return 0, misfit("a value of " + string(kind.FullName()))
	}
	return protoreflect.EnumNumber(number), nil
}
