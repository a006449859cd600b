package cli

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/expr"
	"penstock/internal/headers"
)

// LineFormat turns a line into a record.
type LineFormat struct {
	key           *string
	separator     string
	keyExpression expr.Key
	headers       map[string]string
	partition     *int32
	base64        bool

	delta, remove, tombstone bool
}

// AddFlags adds the flags that say how lines are read.
func (f *LineFormat) AddFlags(command *cobra.Command) {
	flags := command.Flags()
	flags.StringP("key", "k", "", "the key of every record")
	flags.StringVarP(&f.separator, "key-separator", "K", "", "each line is a key, this `text`, and a value; \\t is a tab")
	flags.StringArray("key-from", nil, "compute the key from the JSON value with this `expression`, as a table does; may be repeated")
	flags.StringArrayP("header", "H", nil, "a header for every record, as `NAME=VALUE`; may be repeated")
	flags.Int32P("partition", "p", 0, "write to this partition, whatever the key")
	flags.BoolVar(&f.base64, "base64", false, "the values are in base64")
	flags.BoolVar(&f.delta, "delta", false, "each value is a merge patch for its row")
	flags.BoolVar(&f.remove, "delete", false, "each value is a sample, and deletes the row that has its key")
	flags.BoolVar(&f.tombstone, "tombstone", false, "each line is a key, and is written with a null value")
	flags.Duration("ttl", 0, "the rows' lifetime; 0 is for ever")
	command.MarkFlagsMutuallyExclusive("key", "key-separator", "key-from", "tombstone")
	command.MarkFlagsMutuallyExclusive("delta", "delete", "tombstone")
	command.MarkFlagsMutuallyExclusive("ttl", "delete", "tombstone")
	command.MarkFlagsMutuallyExclusive("base64", "tombstone")
}

// ReadFlags reads them once they are parsed.
func (f *LineFormat) ReadFlags(command *cobra.Command) error {
	flags := command.Flags() // whose getters fail only for a flag that is not defined
	if key, _ := flags.GetString("key"); flags.Changed("key") {
		f.key = &key
	}
	if f.separator = strings.ReplaceAll(f.separator, `\t`, "\t"); f.separator == "" && flags.Changed("key-separator") {
		return errors.New("--key-separator is empty")
	}
	if partition, _ := flags.GetInt32("partition"); partition < 0 {
		return errors.New("--partition must be 0 or more")
	} else if flags.Changed("partition") {
		f.partition = &partition
	}
	sources, _ := flags.GetStringArray("key-from")
	for _, source := range sources {
		part, err := expr.Compile(source)
		if err != nil {
			return fmt.Errorf("--key-from: %w", err)
		}
		if uses := part.Uses(); uses.Metadata || uses.Now {
			return fmt.Errorf("--key-from: %s reads more than the value, which is all that a line has; write a topic or a header as text, such as 'orders'", part)
		}
		f.keyExpression = append(f.keyExpression, part)
	}
	f.headers = map[string]string{}
	if f.delta {
		f.headers[headers.Op] = "merge"
	} else if f.remove {
		f.headers[headers.Op] = "delete"
	}
	if ttl, _ := flags.GetDuration("ttl"); ttl < 0 {
		return errors.New("--ttl cannot be negative")
	} else if flags.Changed("ttl") {
		f.headers[headers.TTL] = ttl.String()
	}
	given, _ := flags.GetStringArray("header")
	for _, header := range given {
		name, value, whole := strings.Cut(header, "=")
		if _, repeated := f.headers[name]; repeated {
			return fmt.Errorf("--header: %q is set twice", name)
		} else if !whole || name == "" || !utf8.ValidString(header) {
			return fmt.Errorf("--header: %q is not NAME=VALUE in UTF-8", header)
		}
		f.headers[name] = value
	}
	return nil
}

// PostedRecord is a record as the API takes it.
type PostedRecord struct {
	Key         *string           `json:"key,omitempty"`
	KeyEncoding string            `json:"key_encoding,omitempty"`
	Value       *string           `json:"value"`
	Encoding    string            `json:"encoding,omitempty"`
	Headers     map[string]string `json:"headers,omitempty"`
	Partition   *int32            `json:"partition,omitempty"`
}

// Record converts one line.
func (f *LineFormat) Record(line string) (PostedRecord, error) {
	key, value := f.key, &line
	switch {
	case f.tombstone:
		key, value = &line, nil
	case f.separator != "":
		before, after, found := strings.Cut(line, f.separator)
		if !found {
			return PostedRecord{}, fmt.Errorf("it has no %q between a key and a value", f.separator)
		}
		if key, value = &before, &after; f.remove && after == "" {
			value = nil
		}
	}
	if value != nil && f.base64 {
		decoded, err := base64.StdEncoding.DecodeString(*value)
		if err != nil {
			return PostedRecord{}, fmt.Errorf("the value is not base64: %w", err)
		}
		value = new(string(decoded))
	} else if value != nil && (f.delta || f.remove) && !json.Valid([]byte(*value)) {
		return PostedRecord{}, errors.New("the value is not JSON, as a delta or a sample must be; to delete by key, use --tombstone")
	}
	if len(f.keyExpression) > 0 {
		var document expr.Record
		document.Reset([]byte(*value))
		computed, err := f.keyExpression.Append(nil, &document)
		if document.Err() != nil {
			return PostedRecord{}, fmt.Errorf("%w; each line must be one whole value, as jq -c writes it", document.Err())
		} else if err != nil {
			return PostedRecord{}, err
		}
		key = new(string(computed))
	}
	record := PostedRecord{Headers: f.headers, Partition: f.partition}
	record.Key, record.KeyEncoding = asJSONString(key)
	record.Value, record.Encoding = asJSONString(value)
	return record, nil
}

// asJSONString keeps every byte: a JSON value is sent as text too, so that its spaces stay.
func asJSONString(text *string) (_ *string, encoding string) {
	if text == nil || utf8.ValidString(*text) {
		return text, ""
	}
	return new(base64.StdEncoding.EncodeToString([]byte(*text))), "base64"
}

// Kafka is the record that the API would make of a posted one.
func (p PostedRecord) Kafka() *kgo.Record {
	decode := func(text *string, encoding string) []byte {
		if text == nil {
			return nil
		} else if encoding != "base64" {
			return []byte(*text)
		}
		data, _ := base64.StdEncoding.DecodeString(*text) // it was encoded a moment ago
		return data
	}
	record := &kgo.Record{Key: decode(p.Key, p.KeyEncoding), Value: decode(p.Value, p.Encoding), Partition: *cmp.Or(p.Partition, new(int32)), Timestamp: time.Now()}
	for _, name := range slices.Sorted(maps.Keys(p.Headers)) {
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: name, Value: []byte(p.Headers[name])})
	}
	return record
}
