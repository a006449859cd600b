package format

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/bufbuild/protocompile"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
)

const (
	rootFile        = "penstock-root.proto"
	maxMessageDepth = 100
)

func compileProtobuf(text string, references []reference) (appendFunc, error) {
	sources := map[string]string{rootFile: text}
	for _, other := range references {
		sources[other.name] = other.text
	}
	compiler := protocompile.Compiler{
		Resolver: protocompile.WithStandardImports(&protocompile.SourceResolver{Accessor: protocompile.SourceAccessorFromMap(sources)}),
	}
	files, err := compiler.Compile(context.Background(), rootFile)
	if err != nil {
		return nil, err
	}
	return func(dst []byte, encoded payload) ([]byte, error) {
		kind, err := messageType(files[0], encoded.indexes)
		if err != nil {
			return nil, err
		}
		message := dynamicpb.NewMessage(kind)
		if err := (proto.UnmarshalOptions{RecursionLimit: maxMessageDepth}).Unmarshal(encoded.body, message); err != nil {
			return nil, err
		}
		room := maxJSONBytes
		plain := plainMessage(message, &room)
		if room < 0 {
			return nil, errTooLarge
		}
		return AppendJSON(dst, plain)
	}, nil
}

// messageType reads the indexes that say which of a file's messages follows.
func messageType(file protoreflect.FileDescriptor, indexes []int) (kind protoreflect.MessageDescriptor, err error) {
	among := file.Messages()
	for _, index := range indexes {
		if index < 0 || index >= among.Len() {
			return nil, fmt.Errorf("there is no message at %v", indexes)
		}
		kind = among.Get(index)
		among = kind.Messages()
	}
	if kind == nil {
		return nil, errors.New("it names no message")
	}
	return kind, nil
}

// plainMessage differs from Protobuf's own JSON in that 64-bit integers are
// numbers, which sort as such. Defaults are shown, so a few bytes can stand for
// much text: it stops when room runs out.
func plainMessage(message protoreflect.Message, room *int) any {
	if message.Descriptor().ParentFile().Package() == "google.protobuf" {
		if text, err := protojson.Marshal(message.Interface()); err == nil {
			return json.RawMessage(text)
		}
	}
	fields, members := message.Descriptor().Fields(), map[string]any{}
	for i := 0; i < fields.Len() && *room >= 0; i++ {
		if field := fields.Get(i); message.Has(field) || !field.HasPresence() {
			*room -= len(field.Name()) + len(`"":0,`)
			members[string(field.Name())] = plainField(field, message.Get(field), room)
		}
	}
	return members
}

func plainField(field protoreflect.FieldDescriptor, value protoreflect.Value, room *int) any {
	switch {
	case field.IsMap():
		members := map[string]any{}
		for key, member := range value.Map().Range {
			members[key.String()] = plainValue(field.MapValue(), member, room)
		}
		return members
	case field.IsList():
		elements := make([]any, value.List().Len())
		for i := range elements {
			elements[i] = plainValue(field, value.List().Get(i), room)
		}
		return elements
	}
	return plainValue(field, value, room)
}

func plainValue(field protoreflect.FieldDescriptor, value protoreflect.Value, room *int) any {
	switch field.Kind() {
	case protoreflect.MessageKind, protoreflect.GroupKind:
		return plainMessage(value.Message(), room)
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
