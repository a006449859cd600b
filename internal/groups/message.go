package groups

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/recordjson"
	"penstock/wire/records"
)

// The limits of one batch for a consumer over HTTP.
const (
	MaxBatchMessages = 100
	MaxBatchBytes    = 1_000_000
)

// Pull is a request for a batch.
type Pull struct {
	// Consumer tells one caller from another.
	Consumer string
	Topics   []string
	Count    int
	Timeout  time.Duration
	// DeadLetters takes from a queue's dead letters instead.
	DeadLetters bool
	// Show applies the consumer's filters, in a group that is no queue.
	Show Show
}

// Show visits some records of one topic in order, until visit gives false. shown is the record as
// its consumer sees it, which visit may keep, or nil if it is hidden. There is at least one record.
type Show func(ctx context.Context, records []*kgo.Record, visit func(stored, shown *kgo.Record) (more bool)) error

// ShowAll is the Show of a consumer that has no filter.
func ShowAll(_ context.Context, records []*kgo.Record, visit func(stored, shown *kgo.Record) bool) error {
	for _, record := range records {
		if !visit(record, record) {
			break
		}
	}
	return nil
}

// Message is one delivery of a record. The record has its source's topic,
// partition and offset.
type Message struct {
	ID      string
	Attempt int
	*kgo.Record
}

// DeadLetterPrefix opens the id of a dead letter's delivery. An id without it has no effect on a dead letter.
const DeadLetterPrefix = "dead-"

// AckType is what a consumer says of a delivery.
type AckType string

// The types. A queue stores these words.
const (
	Ack    AckType = "ack"
	Nack   AckType = "nack"
	Reject AckType = "reject"
	Extend AckType = "extend"
)

// headerFraming is the most that a header's two lengths take.
const headerFraming = 10

// Size is what a record counts towards MaxBatchBytes.
func Size(record *kgo.Record) int { return records.Size(record, headerFraming) }

// MessageJSON is a Message as a consumer over HTTP gets it.
type MessageJSON struct {
	ID string `json:"id"`
	recordjson.Content
	Attempt   int    `json:"attempt"`
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
	Timestamp string `json:"timestamp"`
	Reason    string `json:"reason,omitempty"`
}

// JSON gives the form that the API shows.
func (m Message) JSON() MessageJSON {
	return MessageJSON{
		ID: m.ID, Content: recordjson.Show(m.Record), Attempt: m.Attempt, Topic: m.Topic, Partition: m.Partition, Offset: m.Offset,
		Timestamp: m.Timestamp.UTC().Format(recordjson.TimeLayout),
	}
}
