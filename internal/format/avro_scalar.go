package format

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"maps"
	"math"
	"math/big"
	"regexp"
	"slices"
	"strings"

	"github.com/twmb/avro"
)

const dayMillis = 24 * 60 * 60 * 1000

// appendAvroScalar is the reverse of plainAvro. It refuses what a reader
// that knows the logical type would fail on.
func appendAvroScalar(dst []byte, kind *avro.SchemaNode, value any) ([]byte, error) {
	switch kind.Type {
	case "boolean":
		truth, err := boolOf(value)
		if truth {
			return append(dst, 1), err
		}
		return append(dst, 0), err
	case "int", "long":
		number, err := avroInteger(kind, value)
		return binary.AppendVarint(dst, number), err
	case "float":
		number, err := floatOf(value, 32)
		return binary.LittleEndian.AppendUint32(dst, math.Float32bits(float32(number))), err
	case "double":
		number, err := floatOf(value, 64)
		return binary.LittleEndian.AppendUint64(dst, math.Float64bits(number)), err
	case "enum":
		at := slices.IndexFunc(kind.Symbols, func(symbol string) bool { return value == nil || value == symbol })
		if at < 0 {
			return dst, misfit("a symbol of " + kind.Name)
		}
		return binary.AppendVarint(dst, int64(at)), nil
	case "string":
		text, err := stringOf(value)
		if kind.LogicalType == "uuid" {
			text, err = uuidOf(value)
		}
		return appendAvroBytes(dst, []byte(text)), err
	case "bytes":
		content, err := avroBytes(kind, value)
		return appendAvroBytes(dst, content), err
	case "fixed":
		content, err := avroBytes(kind, value)
		if value == nil {
			content = make([]byte, kind.Size)
		} else if err == nil && len(content) != kind.Size {
			err = misfit(fmt.Sprintf("%d bytes long", kind.Size))
		}
		return append(dst, content...), err
	}
	if kind.Type != "null" || value != nil {
		return dst, misfit("null")
	}
	return dst, nil
}

func appendAvroBytes(dst, content []byte) []byte {
	return append(binary.AppendVarint(dst, int64(len(content))), content...)
}

func avroInteger(kind *avro.SchemaNode, value any) (int64, error) {
	bits := 64
	if kind.Type == "int" {
		bits = 32
	}
	var perMilli *big.Rat
	switch logical := kind.LogicalType; {
	case logical == "date":
		perMilli = big.NewRat(1, dayMillis)
	case strings.HasSuffix(logical, "-millis"):
		perMilli = powerOfTen(0)
	case strings.HasSuffix(logical, "-micros"):
		perMilli = powerOfTen(3)
	case strings.HasSuffix(logical, "-nanos"):
		perMilli = powerOfTen(6)
	default:
		return signedOf(value, bits)
	}
	number, ok := wholeNumber(value, perMilli)
	if ok && strings.HasPrefix(kind.LogicalType, "time-") {
		ok = number.Sign() >= 0 && number.IsInt64() && number.Int64() < dayMillis*perMilli.Num().Int64()
	}
	if !ok || !fitsSigned(number, bits) {
		return 0, misfit("milliseconds that make a " + kind.LogicalType)
	}
	return number.Int64(), nil
}

// avroBytes gives the content of a bytes or a fixed.
func avroBytes(kind *avro.SchemaNode, value any) ([]byte, error) {
	switch kind.LogicalType {
	case "decimal":
		unscaled, ok := wholeNumber(value, powerOfTen(kind.Scale))
		if !ok || len(new(big.Int).Abs(unscaled).String()) > kind.Precision {
			return nil, misfit(fmt.Sprintf("a number of at most %d digits, %d of them after the point", kind.Precision, kind.Scale))
		}
		return twosComplement(unscaled, kind.Size), nil
	case "big-decimal":
		unscaled, scale, err := decimalOf(value)
		if err != nil {
			return nil, err
		}
		return binary.AppendVarint(appendAvroBytes(nil, twosComplement(unscaled, 0)), int64(scale)), nil
	case "uuid":
		text, err := uuidOf(value)
		if err != nil {
			return nil, err
		}
		return hex.DecodeString(strings.ReplaceAll(text, "-", ""))
	case "duration":
		return avroDuration(value)
	}
	return bytesOf(value)
}

var uuidForm = regexp.MustCompile(`^[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}$`)

func uuidOf(value any) (string, error) {
	if value == nil {
		return "00000000-0000-0000-0000-000000000000", nil
	}
	if text, _ := value.(string); uuidForm.MatchString(text) {
		return text, nil
	}
	return "", misfit("a UUID")
}

func avroDuration(value any) (content []byte, err error) {
	members, err := change{to: value}.members()
	if err != nil {
		return nil, err
	}
	names := []string{"Months", "Days", "Milliseconds"}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		if !slices.Contains(names, name) {
			return nil, noSuchField(name)
		}
	}
	for _, name := range names {
		number, err := unsignedOf(members[name], 32)
		if err != nil {
			return nil, within(name, err)
		}
		content = binary.LittleEndian.AppendUint32(content, uint32(number))
	}
	return content, nil
}
