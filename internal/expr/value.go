package expr

import (
	"strings"
	"unicode/utf8"

	"penstock/internal/rawjson"
)

// Kind is the type of a Value.
type Kind uint8

// The kinds, in the order of Compare.
const (
	Null Kind = iota
	Bool
	Number
	String
	Array
	Object
)

// Value is the result of an expression. The zero Value is null, which a missing
// field is too. Use Compare, not ==.
type Value struct {
	// text is a string's content, or the JSON of an array, an object or a
	// number. A number that was computed has none, unless it is wide.
	text string
	// A number that is not wide is coefficient × 10^exponent. True is 1.
	coefficient int64
	exponent    int32
	kind        Kind
}

// Int is a number.
func Int(n int64) Value { return Value{kind: Number, coefficient: n} }

// Text is a string.
func Text(content string) Value { return Value{kind: String, text: content} }

func boolean(holds bool) Value {
	if holds {
		return Value{kind: Bool, coefficient: 1}
	}
	return Value{kind: Bool}
}

// FromJSON reads one JSON value. The result refers to its bytes.
func FromJSON(value []byte) (Value, error) {
	text, err := rawjson.Parse("the value", rawjson.View(value))
	return fromRaw(text), err
}

// fromRaw takes valid JSON, or "" for what is missing.
func fromRaw(raw string) Value {
	if raw == "" {
		return Value{}
	}
	switch raw[0] {
	case '"':
		return Text(rawjson.Unquote(raw))
	case '{':
		return Value{kind: Object, text: raw}
	case '[':
		return Value{kind: Array, text: raw}
	case 't', 'f':
		return boolean(raw[0] == 't')
	case 'n':
		return Value{}
	}
	return parseNumber(raw)
}

func fromBytes(content []byte) Value {
	if content == nil {
		return Value{}
	}
	return Text(rawjson.View(content))
}

// Kind is the value's type.
func (v Value) Kind() Kind { return v.kind }

// IsNull reports whether the value is null or missing.
func (v Value) IsNull() bool { return v.kind == Null }

// Text is a string's content, or the canonical text of a number or a boolean.
func (v Value) Text() (string, bool) {
	switch v.kind {
	case String:
		return v.text, true
	case Bool, Number:
		text, err := appendCanonical(nil, v, 0)
		return string(text), err == nil
	}
	return "", false
}

// Clone is the same value in memory of its own.
func (v Value) Clone() Value {
	v.text = strings.Clone(v.text)
	return v
}

// Canonical is a Clone in the one spelling that equal values share.
func (v Value) Canonical() Value {
	if v.kind == Number || v.kind >= Array {
		if text, err := appendCanonical(nil, v, 0); err == nil {
			return fromRaw(string(text))
		}
	}
	return v.Clone()
}

// Size is the bytes that a Clone takes, the Value itself included.
func (v Value) Size() int { return 32 + len(v.text) }

// AppendJSON adds the value as JSON on one line. A number from a record keeps its
// spelling. What is not UTF-8, in a string from a key or a header, becomes U+FFFD.
func (v Value) AppendJSON(dst []byte) []byte {
	switch {
	case v.kind == Null:
		return append(dst, "null"...)
	case v.kind == Bool && v.coefficient == 1:
		return append(dst, "true"...)
	case v.kind == Bool:
		return append(dst, "false"...)
	case v.kind == String && utf8.ValidString(v.text):
		return rawjson.AppendQuoted(dst, v.text)
	case v.kind == String:
		return rawjson.AppendQuoted(dst, strings.ToValidUTF8(v.text, "\uFFFD"))
	case v.text == "":
		return v.digits().append(dst)
	}
	return rawjson.AppendCompact(dst, v.text)
}

// String is the value as JSON.
func (v Value) String() string { return string(v.AppendJSON(nil)) }
