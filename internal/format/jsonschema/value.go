package jsonschema

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"penstock/internal/rawjson"
)

// maxDigits bounds a number's length and its exponent. Numbers are compared exactly, so 1e999999 would be spelled out.
const maxDigits = 1000

// A RepeatedNameError is for an object that has a name twice. Parsers differ on which counts.
type RepeatedNameError struct{ Name string }

func (e *RepeatedNameError) Error() string {
	return fmt.Sprintf("a JSON object repeats the name %.100q", e.Name)
}

// decode gives valid JSON as the library wants it.
func decode(ctx context.Context, text string) (_ any, err error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	switch text[0] {
	case '{':
		object := map[string]any{}
		for name, member := range rawjson.Members(text) {
			if _, repeated := object[name]; repeated {
				return nil, &RepeatedNameError{strings.Clone(name)}
			} else if object[name], err = decode(ctx, member); err != nil {
				return nil, err
			}
		}
		return object, nil
	case '[':
		array := []any{}
		for element := range rawjson.Elements(text) {
			value, err := decode(ctx, element)
			if err != nil {
				return nil, err
			}
			array = append(array, value)
		}
		return array, nil
	case '"':
		return rawjson.Unquote(text), nil
	case 't', 'f':
		return text[0] == 't', nil
	case 'n':
		return nil, nil
	}
	exponent := 0
	if at := strings.IndexAny(text, "eE"); at >= 0 {
		exponent, _ = strconv.Atoi(text[at+1:]) // one that is out of range gives the nearest
	}
	if len(text) > maxDigits || exponent > maxDigits || exponent < -maxDigits {
		return nil, fmt.Errorf("a number has over %d digits, or an exponent beyond that", maxDigits)
	}
	return json.Number(text), nil
}

// appendCanonical gives the same bytes for just those values that JSON Schema takes as equal.
func (v *validator) appendCanonical(dst []byte, value any) []byte {
	v.step()
	switch value := value.(type) {
	case map[string]any:
		dst = append(dst, '{')
		for _, name := range slices.Sorted(maps.Keys(value)) {
			dst = v.appendCanonical(rawjson.AppendQuoted(dst, name), value[name])
		}
		return append(dst, '}')
	case []any:
		dst = append(dst, '[')
		for _, element := range value {
			dst = v.appendCanonical(dst, element)
		}
		return append(dst, ']')
	case string:
		return rawjson.AppendQuoted(dst, value)
	case json.Number:
		number, _ := new(big.Rat).SetString(string(value)) // decode has bounded it
		return append(append(dst, number.RatString()...), ',')
	}
	return fmt.Append(dst, value)
}
