package groups

import (
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/krecord"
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
}

// Message is one delivery of a record. The record has its source's topic,
// partition and offset.
type Message struct {
	ID      string
	Attempt int
	*kgo.Record
}

// Verdict is what a consumer says of a delivery.
type Verdict string

// The verdicts. A queue stores these words.
const (
	Ack    Verdict = "ack"
	Nack   Verdict = "nack"
	Reject Verdict = "reject"
	Extend Verdict = "extend"
)

// headerFraming is the most that a header's two lengths take.
const headerFraming = 10

// Size is what a record counts towards MaxBatchBytes.
func Size(record *kgo.Record) int { return krecord.Size(record, headerFraming) }
