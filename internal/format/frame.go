package format

import (
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"penstock/internal/headers"
)

// The headers that name a schema in place of a frame. They hold what the frame would.
const (
	KeySchemaHeader   = "__key_schema_id"
	ValueSchemaHeader = "__value_schema_id"
)

// A frame is a zero byte and a schema's id, or a one and its GUID.
const idFrameBytes, guidFrameBytes = 5, 17

// Part is a record's key or value, with what it takes to find its schema.
type Part struct {
	Bytes []byte
	IsKey bool
	// Topic is the one that the record was first written to, if that is known. An id
	// belongs to a context, which the registry finds by the topic's subject.
	Topic string
	// Headers may be nil.
	Headers headers.Getter
}

// ValueOf is a record's value.
func ValueOf(record *kgo.Record) Part {
	return Part{Bytes: record.Value, Topic: record.Topic, Headers: headers.Of(record)}
}

// KeyOf is a record's key.
func KeyOf(record *kgo.Record) Part {
	return Part{Bytes: record.Key, IsKey: true, Topic: record.Topic, Headers: headers.Of(record)}
}

// name is also how the part's subject ends.
func (p Part) name() string {
	if p.IsKey {
		return "key"
	}
	return "value"
}

// payload is an encoded message. indexes say which of a Protobuf schema's types it has.
type payload struct {
	indexes []int
	body    []byte
}

// parse finds the part's schema where Confluent's readers do: in its header, or else in its frame.
func (p Part) parse(format Format) (id schemaID, message payload, err error) {
	headerName, header, frame := ValueSchemaHeader, []byte(nil), p.Bytes
	if p.IsKey {
		headerName = KeySchemaHeader
	}
	if p.Headers != nil {
		if header = p.Headers.Header(headerName); header != nil {
			frame = header
		}
	}
	var framing sr.ConfluentHeader
	id.number, id.guid, message.body, err = framing.DecodeIDOrGUID(frame)
	switch {
	case err != nil && header != nil:
		return id, message, fmt.Errorf("the header %s holds neither a schema's id nor its GUID", headerName)
	case err != nil:
		return id, message, fmt.Errorf("the %s is not %s in the Schema Registry's framing, which begins with a zero byte and a schema id, and the record has no header %s", p.name(), format, headerName)
	case id.number > math.MaxInt32: // a registry cannot even say that it has no such id
		return id, message, fmt.Errorf("the %s's schema id, %s, is out of range", p.name(), id)
	case id.guid == "":
		id.topic, id.part = p.Topic, p.name()
	}
	if format == Protobuf {
		if message.indexes, message.body, err = framing.DecodeIndex(message.body, maxMessageDepth); err != nil {
			return id, message, fmt.Errorf("the %s's message indexes are damaged: %w", p.name(), err)
		}
	}
	if header != nil {
		message.body = p.Bytes
	}
	return id, message, nil
}

// Unframe splits a value from the Schema Registry's frame, which is nil if it has none.
func Unframe(value []byte) (frame, body []byte) {
	var size int
	switch {
	case len(value) >= idFrameBytes && value[0] == 0:
		size = idFrameBytes
	case len(value) >= guidFrameBytes && value[0] == 1:
		size = guidFrameBytes
	default:
		return nil, value
	}
	return value[:size:size], value[size:]
}
