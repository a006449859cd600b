// Package recordjson spells records as the HTTP API takes and shows them. It has no state.
package recordjson

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/publish"
	"penstock/internal/rawjson"
)

// Posted is a record in a request's body, which is known to be JSON in UTF-8.
type Posted struct {
	Key         json.RawMessage `json:"key"`
	KeyEncoding string          `json:"key_encoding"`
	Value       json.RawMessage `json:"value"`
	Encoding    string          `json:"encoding"`
	Headers     json.RawMessage `json:"headers"`
	Partition   *int32          `json:"partition"`
}

// Decode gives errors that begin with the field's name.
func (p Posted) Decode() (record publish.Record, err error) {
	record.Partition = publish.AnyPartition
	switch {
	case p.Value == nil:
		// A forgotten value must not delete a row.
		return record, errors.New("value is missing; give null for a tombstone")
	case p.Partition != nil && *p.Partition < 0:
		return record, errors.New("partition must be 0 or more; leave it out to go by the key")
	case p.Partition != nil:
		record.Partition = *p.Partition
	}
	if record.Key, err = decodeField("key", p.Key, "key_encoding", p.KeyEncoding); err != nil {
		return record, err
	}
	if record.Value, err = decodeField("value", p.Value, "encoding", p.Encoding); err != nil {
		return record, err
	}
	record.Headers, err = decodeHeaders(p.Headers)
	return record, err
}

// decodeField takes a string as text, and other JSON as itself, unless told otherwise.
func decodeField(name string, raw []byte, encodingName, encoding string) ([]byte, error) {
	switch {
	case encoding != "" && encoding != "json" && encoding != "text" && encoding != "base64":
		return nil, fmt.Errorf("%s is %q; use json, text or base64", encodingName, encoding)
	case raw == nil || string(raw) == "null":
		return nil, nil
	case encoding == "json" || encoding == "" && raw[0] != '"':
		return raw, nil
	case raw[0] != '"':
		return nil, fmt.Errorf("%s must be a string, since %s is %s", name, encodingName, encoding)
	}
	text, err := unquote(rawjson.View(raw))
	if err == nil && encoding == "base64" {
		if text, err = base64.StdEncoding.AppendDecode([]byte{}, text); err != nil {
			err = fmt.Errorf("is not standard base64 with padding: %w", err)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%s %w", name, err)
	}
	return text, nil
}

// decodeHeaders keeps their order and their repeats, as Kafka does.
func decodeHeaders(raw []byte) (headers []kgo.RecordHeader, _ error) {
	if raw == nil || string(raw) == "null" {
		return nil, nil
	}
	if raw[0] != '{' {
		return nil, errors.New(`headers must be an object, such as {"trace":"a1"}`)
	}
	for name, value := range rawjson.QuotedMembers(rawjson.View(raw)) {
		key, err := unquote(name)
		if err != nil {
			return nil, fmt.Errorf("headers: a name %w", err)
		}
		header := kgo.RecordHeader{Key: string(key)}
		switch value[0] {
		case 'n':
		case '"':
			header.Value, err = unquote(value)
		default:
			err = errors.New("must be a string or null")
		}
		if err != nil {
			return nil, fmt.Errorf("headers: %q %w", key, err)
		}
		headers = append(headers, header)
	}
	return headers, nil
}

// unquote never returns nil, since an empty string is not a null.
func unquote(quoted string) ([]byte, error) {
	text, exact := rawjson.UnquoteExact(quoted)
	if !exact {
		return nil, errors.New("holds half of a surrogate pair, which has no UTF-8; send such bytes in base64")
	}
	return append([]byte{}, text...), nil
}
