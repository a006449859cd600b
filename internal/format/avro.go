package format

import (
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"time"

	"github.com/twmb/avro"
)

type avroCodec struct {
	schema *avro.Schema
	root   *avro.SchemaNode
}

func newAvroCodec(text string, references []reference) (codec, error) {
	parser := avroParser{defined: map[string]any{}}
	for _, other := range references {
		if _, err := parser.parse(other.text); err != nil {
			return nil, fmt.Errorf("in %s: %w", other.name, err)
		}
	}
	compiled, err := parser.parse(text)
	if err != nil {
		return nil, err
	}
	return &avroCodec{compiled, linkAvro(compiled.Root())}, nil
}

// withLength restores the length of a value that is bytes alone, which the registry's writers leave out.
func (c *avroCodec) withLength(body []byte) []byte {
	if c.root.Type == "bytes" {
		return appendAvroBytes(nil, body)
	}
	return body
}

func (c *avroCodec) appendJSON(dst []byte, message payload) ([]byte, error) {
	var value any
	rest, err := c.schema.Decode(c.withLength(message.body), &value)
	if err != nil {
		return nil, err
	}
	if len(rest) > 0 {
		return nil, fmt.Errorf("%d bytes are left over", len(rest))
	}
	return AppendJSON(dst, plainAvro(value))
}

// plainAvro gives logical types the forms that expressions can compare, which
// Avro's own JSON does not: it spells a decimal as bytes.
func plainAvro(value any) any {
	switch v := value.(type) {
	case map[string]any:
		for name, member := range v {
			v[name] = plainAvro(member)
		}
	case []any:
		for i, element := range v {
			v[i] = plainAvro(element)
		}
	case float32:
		return plainFloat(float64(v), 32)
	case float64:
		return plainFloat(v, 64)
	case *big.Rat:
		return decimal(v)
	case time.Time:
		fraction := big.NewRat(int64(v.Nanosecond())%int64(time.Millisecond), int64(time.Millisecond))
		return decimal(fraction.Add(fraction, big.NewRat(v.UnixMilli(), 1)))
	case time.Duration:
		return decimal(big.NewRat(int64(v), int64(time.Millisecond)))
	case [16]byte:
		return fmt.Sprintf("%x-%x-%x-%x-%x", v[:4], v[4:6], v[6:8], v[8:10], v[10:])
	}
	return value
}

// plainFloat makes text of what JSON has no number for.
func plainFloat(number float64, bits int) any {
	switch {
	case math.IsNaN(number):
		return "NaN"
	case math.IsInf(number, 1):
		return "Infinity"
	case math.IsInf(number, -1):
		return "-Infinity"
	case bits == 32:
		return json.Number(strconv.FormatFloat(number, 'g', -1, bits))
	}
	return number
}

func decimal(number *big.Rat) json.Number {
	places, _ := number.FloatPrec()
	return json.Number(number.FloatString(places))
}
