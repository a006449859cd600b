package format

import (
	"encoding/json"
	"errors"
	"math/big"
	"strings"

	"github.com/cockroachdb/apd/v3"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	// A registry's readers have these files built in, so no schema lists them as references.
	_ "google.golang.org/genproto/googleapis/type/calendarperiod"
	_ "google.golang.org/genproto/googleapis/type/color"
	_ "google.golang.org/genproto/googleapis/type/date"
	_ "google.golang.org/genproto/googleapis/type/datetime"
	_ "google.golang.org/genproto/googleapis/type/dayofweek"
	_ "google.golang.org/genproto/googleapis/type/decimal"
	_ "google.golang.org/genproto/googleapis/type/expr"
	_ "google.golang.org/genproto/googleapis/type/fraction"
	_ "google.golang.org/genproto/googleapis/type/interval"
	_ "google.golang.org/genproto/googleapis/type/latlng"
	_ "google.golang.org/genproto/googleapis/type/localized_text"
	_ "google.golang.org/genproto/googleapis/type/money"
	_ "google.golang.org/genproto/googleapis/type/month"
	_ "google.golang.org/genproto/googleapis/type/phone_number"
	_ "google.golang.org/genproto/googleapis/type/postaladdress"
	_ "google.golang.org/genproto/googleapis/type/quaternion"
	_ "google.golang.org/genproto/googleapis/type/timeofday"
	_ "google.golang.org/protobuf/types/known/anypb"
	_ "google.golang.org/protobuf/types/known/apipb"
	_ "google.golang.org/protobuf/types/known/durationpb"
	_ "google.golang.org/protobuf/types/known/emptypb"
	_ "google.golang.org/protobuf/types/known/fieldmaskpb"
	_ "google.golang.org/protobuf/types/known/sourcecontextpb"
	_ "google.golang.org/protobuf/types/known/structpb"
	_ "google.golang.org/protobuf/types/known/timestamppb"
	_ "google.golang.org/protobuf/types/known/typepb"
	_ "google.golang.org/protobuf/types/known/wrapperspb"
)

// googleFile gives one of Google's common files, or nil.
func googleFile(name string) protoreflect.FileDescriptor {
	file, err := protoregistry.GlobalFiles.FindFileByPath(name)
	if err != nil || !strings.HasPrefix(name, "google/") {
		return nil
	}
	return file
}

// confluentFiles are built in too. confluent/meta.proto is not needed, since it only defines options.
func confluentFiles() map[string]string {
	const opening = `syntax = "proto3"; package confluent.type; `
	return map[string]string{
		"confluent/type/decimal.proto": opening + `message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }`,
		"confluent/type/variant.proto": opening + `message Variant { bytes metadata = 1; bytes value = 2; }`,
	}
}

// maxDecimalSize bounds a decimal's bytes and its scale, since its text grows with both.
const maxDecimalSize = 1000

var errDecimalSize = errors.New("a decimal has over 1000 bytes, or a scale beyond 1000")

func isConfluentDecimal(kind protoreflect.MessageDescriptor) bool {
	if kind.FullName() != "confluent.type.Decimal" {
		return false
	}
	// A reference may define the name otherwise.
	for at, want := range []protoreflect.Kind{protoreflect.BytesKind, protoreflect.Uint32Kind, protoreflect.Int32Kind} {
		if field := kind.Fields().ByNumber(protoreflect.FieldNumber(at + 1)); field == nil || field.Kind() != want || field.IsList() {
			return false
		}
	}
	return true
}

// confluentDecimal rounds to the message's precision if it has one, as Confluent's readers do.
func confluentDecimal(message protoreflect.Message) (json.Number, error) {
	field := message.Descriptor().Fields().ByNumber
	bytes, precision, scale := message.Get(field(1)).Bytes(), message.Get(field(2)).Uint(), message.Get(field(3)).Int()
	if len(bytes) > maxDecimalSize || max(scale, -scale) > maxDecimalSize {
		return "", errDecimalSize
	}
	unscaled := new(big.Int).SetBytes(bytes)
	if len(bytes) > 0 && bytes[0] >= 0x80 { // two's complement
		unscaled.Sub(unscaled, new(big.Int).Lsh(big.NewInt(1), uint(8*len(bytes))))
	}
	number := apd.NewWithBigInt(new(apd.BigInt).SetMathBigInt(unscaled), int32(-scale))
	if precision > 0 && int64(precision) < number.NumDigits() {
		if _, err := apd.BaseContext.WithPrecision(uint32(precision)).Round(number, number); err != nil {
			return "", err
		}
	}
	number.Reduce(number)
	return json.Number(number.Text('f')), nil
}

func isValue(kind protoreflect.MessageDescriptor) bool {
	return kind != nil && kind.FullName() == "google.protobuf.Value"
}

// isFreeForm reports the types that stand for any JSON.
func isFreeForm(kind protoreflect.MessageDescriptor) bool {
	return isValue(kind) || kind.FullName() == "google.protobuf.Struct" || kind.FullName() == "google.protobuf.ListValue"
}

// contentOf gives the field that a free-form message is shown as, or nil for a Value that has none.
func contentOf(message protoreflect.Message) protoreflect.FieldDescriptor {
	if kind := message.Descriptor(); isValue(kind) {
		return message.WhichOneof(kind.Oneofs().Get(0))
	}
	return message.Descriptor().Fields().Get(0)
}

// survive is deferred. A schema may give a well-known type other fields than its own, on which the library panics.
func survive(err *error) {
	if recover() != nil {
		*err = errors.New("the schema defines a type of google.protobuf otherwise than Protobuf does")
	}
}
