// Package keys reads a record's own key where that is JSON, Avro or Protobuf, and
// spells it as a table's key. It keeps no state, so any goroutine may use it.
package keys

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/expr"
	"penstock/internal/format"
	"penstock/internal/rawjson"
)

// Key is a decoded key.
type Key struct {
	// Text is what expressions that gave the same value would make of it: a struct is compact JSON, in the order of its names.
	Text []byte
	// json has a struct's fields in their own order.
	json []byte
}

// Decode reads the key of a record that has one. Only format.ErrUnavailable is not the key's own fault.
func Decode(ctx context.Context, decoder format.Decoder, record *kgo.Record) (Key, error) {
	var scratch []byte
	json, err := decoder.Decode(ctx, &scratch, format.KeyOf(record))
	if err != nil {
		return Key{}, err
	}
	return parse(json)
}

// Read is for a table in place, which has nowhere to put a record aside. A key that cannot
// be decoded stays as it is, as do all if the decoder has no format.
func Read(ctx context.Context, decoder format.Decoder, record *kgo.Record) (Key, error) {
	if decoder.Format == "" || record.Key == nil {
		return Key{Text: record.Key}, nil
	}
	key, err := Decode(ctx, decoder, record)
	if err != nil && !errors.Is(err, format.ErrUnavailable) {
		return Key{Text: record.Key}, nil
	}
	return key, err
}

// parse takes JSON, and looks inside the envelope of Kafka Connect's JSON converter.
func parse(json []byte) (Key, error) {
	if !expr.IsJSON(json) {
		return Key{}, errors.New("the record's key is not JSON, as key_format says that it is")
	}
	key := Key{json: bytes.TrimSpace(json)}
	if names, values := key.fields(); slices.Equal(names, []string{"schema", "payload"}) && (values[0][0] == '{' || values[0] == "null") {
		key.json = []byte(values[1])
	}
	value, err := expr.FromJSON(key.json)
	if err == nil {
		key.Text, err = expr.AppendKey([]byte{}, value)
	}
	return key, err
}

// FromText takes a key that is spelled already.
func FromText(text []byte) Key {
	if bytes.HasPrefix(text, []byte("{")) && expr.IsJSON(text) {
		return Key{Text: text, json: text}
	}
	return Key{Text: text}
}

// IsStruct reports whether the key has fields.
func (k Key) IsStruct() bool { return bytes.HasPrefix(k.json, []byte("{")) }

func (k Key) fields() (names, values []string) {
	if k.IsStruct() {
		for name, value := range rawjson.Members(rawjson.View(k.json)) {
			names, values = append(names, name), append(values, value)
		}
	}
	return names, values
}

// AsValue stands in for the value that a tombstone lacks. It has a struct's fields at its top, and
// wherever Debezium's events have those of the row, with or without Kafka Connect's envelope.
func (k Key) AsValue() []byte {
	if !k.IsStruct() || len(k.Text) == len("{}") {
		return nil
	}
	event := fmt.Appendf(nil, `%s,"before":%s,"after":%[2]s`, k.json[:len(k.json)-1], k.json)
	return fmt.Appendf(nil, `%s,"payload":%[1]s}}`, event)
}

// JoinedBy gives the text that a join's expressions make for this key. A struct is matched by one for
// each field: by name if they all end in the fields' names, and otherwise in the struct's own order.
func (k Key) JoinedBy(parts expr.Key) []byte {
	names, fields := k.fields()
	if len(fields) != len(parts) {
		return k.Text
	}
	var named []string
	for _, part := range parts {
		if at := slices.IndexFunc(names, func(name string) bool { return strings.HasSuffix(part.String(), "/"+name) }); at >= 0 {
			named, names[at] = append(named, fields[at]), "\x00" // no name counts twice
		}
	}
	if len(named) == len(fields) {
		fields = named
	}
	values := make([]expr.Value, len(fields))
	for i, field := range fields {
		values[i], _ = expr.FromJSON([]byte(field)) // it is a part of sound JSON
	}
	text, _ := expr.AppendKey([]byte{}, values...) // parse has spelled them once
	return text
}

// Spellings lists the keys that a reader may mean by some text, in a table that has the key like. The
// text may be JSON in any spelling, or the value alone if the keys are structs of one field.
func Spellings(text, like string) []string {
	spellings, meant := []string{text}, []string{text}
	if names, _ := FromText([]byte(like)).fields(); len(names) == 1 {
		for _, value := range []string{text, expr.Text(text).String()} {
			meant = append(meant, "{"+expr.Text(names[0]).String()+":"+value+"}")
		}
	}
	for _, json := range meant {
		if key, err := parse([]byte(json)); err == nil && key.IsStruct() {
			spellings = append(spellings, string(key.Text))
		}
	}
	return spellings
}
