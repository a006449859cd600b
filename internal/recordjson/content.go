package recordjson

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"iter"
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

func (h headers) MarshalJSON() ([]byte, error) { return h.append(nil), nil }

func (h headers) append(dst []byte) []byte {
	return append(append(append(dst, '{'), bytes.Join(h, []byte(","))...), '}')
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
		shown.addHeader(h.Key, h.Value)
	}
	return shown
}

func (c *Content) addHeader(key string, data []byte) {
	name, _ := AppendText(nil, strings.ToValidUTF8(key, "\uFFFD"))
	value, encoding := showBytes(data)
	if member := slices.Concat(name, []byte(":"), value); encoding == "" {
		c.Headers = append(c.Headers, member)
	} else {
		c.BinaryHeaders = append(c.BinaryHeaders, member)
	}
}

// AppendHeaders adds a Content's members for some headers, each after a comma.
func AppendHeaders(dst []byte, all iter.Seq2[string, []byte]) []byte {
	var shown Content
	for key, value := range all {
		shown.addHeader(key, value)
	}
	if dst = shown.Headers.append(append(dst, `,"headers":`...)); len(shown.BinaryHeaders) > 0 {
		return shown.BinaryHeaders.append(append(dst, `,"binary_headers":`...))
	}
	return dst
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

func needsEscape(r rune) bool {
	return r < ' ' || r > '~' || r == '"' || r == '\\' || r == '<' || r == '>' || r == '&'
}

// AppendText writes any bytes as a JSON string.
func AppendText(dst []byte, text string) (_ []byte, encoding string) {
	if !utf8.ValidString(text) {
		return append(base64.StdEncoding.AppendEncode(append(dst, '"'), []byte(text)), '"'), "base64"
	}
	if !strings.ContainsFunc(text, needsEscape) {
		return append(append(append(dst, '"'), text...), '"'), "text"
	}
	quoted, _ := json.Marshal(text) // a string cannot fail
	return append(dst, quoted...), "text"
}
