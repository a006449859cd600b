package stored

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/headers"
)

// The headers that a queue adds, always last and in this order. Only records in
// the log have an envelope, and only dead letters the rest.
const (
	idHeader       = "penstock-id"
	attemptHeader  = "penstock-attempt"
	envelopeHeader = "penstock-envelope"
	deadHeaders    = 6
)

// Item is a source record on its way through a queue.
type Item struct {
	// Record has the source's topic, partition and offset, and none of the queue's headers.
	*kgo.Record
	Attempt int
	Envelope
}

// Envelope is what the log keeps about an item that consumers do not see.
type Envelope struct {
	Format int `json:"format"`
	// Due is in Unix milliseconds.
	Due int64 `json:"due,omitempty"`
	// Isolated marks a suspect, which is delivered with no other.
	Isolated bool `json:"alone,omitempty"`
	// Returns counts the leavers that have given it back, and Returned is when the last did, in Unix milliseconds.
	Returns  int   `json:"returns,omitempty"`
	Returned int64 `json:"returned,omitempty"`
	// Pull is the batch that it was handed out in. With End, the record closes
	// that batch and holds no item.
	Pull string `json:"pull,omitempty"`
	End  bool   `json:"end,omitempty"`
	// DeadReason is why an item that was taken from the dead letters got there.
	DeadReason *string `json:"death,omitempty"`
}

// NewItem copies a source record, so that it does not keep a whole fetch in memory.
// A record that has been through a queue before loses that queue's two headers.
func NewItem(source *kgo.Record) Item {
	size := len(source.Key) + len(source.Value)
	for _, header := range source.Headers {
		size += len(header.Value)
	}
	buffer := make([]byte, 0, size)
	keep := func(bytes []byte) []byte {
		if bytes == nil {
			return nil
		}
		buffer = append(buffer, bytes...)
		return slices.Clip(buffer[len(buffer)-len(bytes):])
	}
	record := &kgo.Record{
		Topic: source.Topic, Partition: source.Partition, Offset: source.Offset, Timestamp: source.Timestamp,
		Key: keep(source.Key), Value: keep(source.Value),
	}
	for _, header := range source.Headers {
		if header.Key != idHeader && header.Key != attemptHeader {
			record.Headers = append(record.Headers, kgo.RecordHeader{Key: header.Key, Value: keep(header.Value)})
		}
	}
	return Item{Record: record, Attempt: 1}
}

func (i Item) record(topic string, partition int32, more ...kgo.RecordHeader) *kgo.Record {
	id := append(append(make([]byte, 0, len(i.Topic)+32), i.Topic...), ':')
	id = strconv.AppendInt(append(strconv.AppendInt(id, int64(i.Partition), 10), ':'), i.Offset, 10)
	own := []kgo.RecordHeader{{Key: idHeader, Value: id}, {Key: attemptHeader, Value: strconv.AppendInt(nil, int64(i.Attempt), 10)}}
	return &kgo.Record{
		Topic: topic, Partition: partition, Key: i.Key, Value: i.Value, Timestamp: i.Timestamp, Headers: slices.Concat(i.Headers, own, more),
	}
}

// Delivery is the item as a member reads it from a lane.
func (i Item) Delivery(topic string, lane int32) *kgo.Record { return i.record(topic, lane) }

// Entry is the item as the log keeps it.
func (i Item) Entry(topic string, partition int32) *kgo.Record {
	i.Format = Format
	return i.record(topic, partition, kgo.RecordHeader{Key: envelopeHeader, Value: Encode(i.Envelope)})
}

// EndOfPull is the entry that closes a batch.
func EndOfPull(pull, topic string) *kgo.Record {
	return Item{Record: &kgo.Record{}, Envelope: Envelope{Pull: pull, End: true}}.Entry(topic, HTTP)
}

// DeadLetter is the item as a dead letter.
func (i Item) DeadLetter(topic, group, reason string) *kgo.Record {
	return i.record(topic, 0, i.ErrorHeaders(group, reason)...)
}

// ErrorHeaders is the headers that Kafka gives its own dead letters (KIP-1191).
func (i Item) ErrorHeaders(group, reason string) (list []kgo.RecordHeader) {
	for _, pair := range [deadHeaders][2]any{
		{"topic", i.Topic}, {"partition", i.Partition}, {"offset", i.Offset}, {"group", group}, {"delivery.count", i.Attempt}, {"message", reason},
	} {
		list = append(list, kgo.RecordHeader{Key: fmt.Sprint(headers.ErrorPrefix, pair[0]), Value: fmt.Append(nil, pair[1])})
	}
	return list
}

// ReadDelivery is the inverse of Delivery.
func ReadDelivery(record *kgo.Record) (Item, error) { return read(record, 0) }

// ReadEntry is the inverse of Entry.
func ReadEntry(record *kgo.Record) (Item, error) {
	item, err := read(record, 1)
	if err == nil {
		item.Envelope, err = Decode[Envelope](record.Headers[len(record.Headers)-1].Value)
	}
	return item, err
}

// ReadDeadLetter is the inverse of DeadLetter. The reason is in DeadReason.
func ReadDeadLetter(record *kgo.Record) (Item, error) {
	item, err := read(record, deadHeaders)
	if err == nil {
		item.DeadReason = new(string(record.Headers[len(record.Headers)-1].Value))
	}
	return item, err
}

func read(record *kgo.Record, trailing int) (Item, error) {
	foreign := func() (Item, error) {
		return Item{}, fmt.Errorf("offset %d in partition %d of %s was not written by the queue; keep clients from writing there directly", record.Offset, record.Partition, record.Topic)
	}
	at := len(record.Headers) - trailing - 2
	if at < 0 || record.Headers[at].Key != idHeader || record.Headers[at+1].Key != attemptHeader {
		return foreign()
	}
	id := strings.Split(string(record.Headers[at].Value), ":")
	attempt, err := strconv.Atoi(string(record.Headers[at+1].Value))
	if len(id) != 3 || err != nil {
		return foreign()
	}
	partition, partitionErr := strconv.ParseInt(id[1], 10, 32)
	offset, offsetErr := strconv.ParseInt(id[2], 10, 64)
	if partitionErr != nil || offsetErr != nil {
		return foreign()
	}
	item := NewItem(&kgo.Record{
		Topic: id[0], Partition: int32(partition), Offset: offset, Timestamp: record.Timestamp,
		Key: record.Key, Value: record.Value, Headers: record.Headers[:at],
	})
	item.Attempt = attempt
	return item, nil
}
