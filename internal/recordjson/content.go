package recordjson

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kgo"
)

// TimeLayout is for times in UTC.
const TimeLayout = "2006-01-02T15:04:05.000Z"

// Content is a record's key, value and headers.
type Content struct {
	Key         json.RawMessage `json:"key"`
	KeyEncoding string          `json:"key_encoding,omitempty"`
	Value       json.RawMessage `json:"value"`
	Encoding    string          `json:"encoding,omitempty"`
	Headers     headers         `json:"headers"`
	// BinaryHeaders has, in base64, those that are not text.
	BinaryHeaders headers `json:"binary_headers,omitempty"`
}

// headers is a JSON object that keeps their order and their repeats, as Kafka does.
type headers [][]byte

func (h headers) MarshalJSON() ([]byte, error) {
	return slices.Concat([]byte("{"), bytes.Join(h, []byte(",")), []byte("}")), nil
}

// Show keeps every byte of a record.
func Show(m *kgo.Record) (shown Content) {
	shown.Key, shown.KeyEncoding = showBytes(m.Key)
	if shown.Value, shown.Encoding = showBytes(m.Value); utf8.Valid(m.Value) && json.Valid(m.Value) {
		shown.Value, shown.Encoding = m.Value, "json"
	} else if m.Value != nil {
		shown.Encoding = cmp.Or(shown.Encoding, "text")
	}
	for _, h := range m.Headers {
		name, _ := AppendText(nil, strings.ToValidUTF8(h.Key, "\uFFFD"))
		value, encoding := showBytes(h.Value)
		if member := slices.Concat(name, []byte(":"), value); encoding == "" {
			shown.Headers = append(shown.Headers, member)
		} else {
			shown.BinaryHeaders = append(shown.BinaryHeaders, member)
		}
	}
	return shown
}

// showBytes names an encoding only where it is not text.
func showBytes(data []byte) (_ json.RawMessage, encoding string) {
	if data == nil {
		return json.RawMessage("null"), ""
	}
	quoted, encoding := AppendText(nil, string(data))
	if encoding == "text" {
		return quoted, ""
	}
	return quoted, encoding
}

// AppendText writes any bytes as a JSON string.
func AppendText(dst []byte, text string) (_ []byte, encoding string) {
	if !utf8.ValidString(text) {
		return append(base64.StdEncoding.AppendEncode(append(dst, '"'), []byte(text)), '"'), "base64"
	}
	quoted, _ := json.Marshal(text) // a string cannot fail
	return append(dst, quoted...), "text"
}
