package format

import (
	"cmp"
	"fmt"
	"strconv"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

var errDamagedField = &fieldError{problem: "is cut short or damaged"}

// checkFields finds the field that does not fit. Protobuf's own decoder names none,
// and passes over a field of the wrong type as it does over one that is unknown.
func (c *protobufCodec) checkFields(message payload) (first error) {
	for _, skipped := range []map[protoreflect.FullName]bool{c.implied, nil} {
		if kind := messageAt(c.file, message.indexes, skipped); kind != nil {
			err := checkWireMessage(kind, message.body, maxMessageDepth)
			if err == nil {
				return nil
			}
			first = cmp.Or(first, err)
		}
	}
	return first
}

func checkWireMessage(kind protoreflect.MessageDescriptor, body []byte, depth int) error {
	if depth == 0 {
		return fmt.Errorf("it is nested more than %d deep", maxMessageDepth)
	}
	counts := map[protowire.Number]int{}
	for len(body) > 0 {
		number, wireType, tagSize := protowire.ConsumeTag(body)
		if tagSize < 0 {
			return &fieldError{problem: "has bytes that begin no field"}
		}
		field, size := kind.Fields().ByNumber(number), protowire.ConsumeFieldValue(number, wireType, body[tagSize:])
		switch {
		case field == nil && (size < 0 || !kind.ExtensionRanges().Has(number)):
			return &fieldError{problem: fmt.Sprintf("has a field numbered %d, which %s lacks", number, kind.FullName())}
		case size < 0:
			return within(string(field.Name()), errDamagedField)
		case field != nil:
			if err := checkWireField(field, wireType, body[tagSize:tagSize+size], depth); err != nil {
				if field.IsList() && field.Message() != nil {
					err = within(strconv.Itoa(counts[number]), err)
				}
				return within(string(field.Name()), err)
			}
			counts[number]++
		}
		body = body[tagSize+size:]
	}
	for i, required := 0, kind.RequiredNumbers(); i < required.Len(); i++ {
		if counts[required.Get(i)] == 0 {
			return within(string(kind.Fields().ByNumber(required.Get(i)).Name()), &fieldError{problem: "is missing"})
		}
	}
	return nil
}

// checkWireField takes a value that is whole.
func checkWireField(field protoreflect.FieldDescriptor, got protowire.Type, value []byte, depth int) error {
	want := wireTypeOf(field.Kind())
	if got == protowire.BytesType {
		value, _ = protowire.ConsumeBytes(value)
	}
	switch {
	case got == protowire.BytesType && field.IsList() && want != protowire.BytesType && want != protowire.StartGroupType:
		for len(value) > 0 { // packed
			size := protowire.ConsumeFieldValue(field.Number(), want, value)
			if size < 0 {
				return errDamagedField
			}
			value = value[size:]
		}
	case got != want:
		return misfit("of type " + field.Kind().String())
	case field.Kind() == protoreflect.StringKind && !utf8.Valid(value):
		return misfit("UTF-8")
	case field.Message() != nil:
		if got == protowire.StartGroupType {
			value, _ = protowire.ConsumeGroup(field.Number(), value)
		}
		return checkWireMessage(field.Message(), value, depth-1)
	}
	return nil
}

func wireTypeOf(kind protoreflect.Kind) protowire.Type {
	switch kind {
	case protoreflect.StringKind, protoreflect.BytesKind, protoreflect.MessageKind:
		return protowire.BytesType
	case protoreflect.GroupKind:
		return protowire.StartGroupType
	case protoreflect.FloatKind, protoreflect.Fixed32Kind, protoreflect.Sfixed32Kind:
		return protowire.Fixed32Type
	case protoreflect.DoubleKind, protoreflect.Fixed64Kind, protoreflect.Sfixed64Kind:
		return protowire.Fixed64Type
	}
	return protowire.VarintType
}
