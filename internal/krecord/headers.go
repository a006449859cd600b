package krecord

import (
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"
)

// The headers that several features read or write.
const (
	// OpHeader makes a record a delta or a delete.
	OpHeader  = "penstock-op"
	TTLHeader = "penstock-ttl"
	// ProgressHeader ends a table's records. It tells the next maintainer where each came from, and what is written already.
	ProgressHeader = "penstock-progress"
	// DeadPrefix opens the names that Kafka gives the headers of its own dead letters (KIP-1191).
	DeadPrefix = "__dlq.errors."
)

// AppendObituary adds the headers that say where a failed record was, if it came from a topic, and why it failed.
func AppendObituary(headers []kgo.RecordHeader, failed *kgo.Record, message []byte) []kgo.RecordHeader {
	if failed.Topic != "" {
		headers = append(headers,
			kgo.RecordHeader{Key: DeadPrefix + "topic", Value: []byte(failed.Topic)},
			kgo.RecordHeader{Key: DeadPrefix + "partition", Value: strconv.AppendInt(nil, int64(failed.Partition), 10)},
			kgo.RecordHeader{Key: DeadPrefix + "offset", Value: strconv.AppendInt(nil, failed.Offset, 10)},
		)
	}
	return append(headers, kgo.RecordHeader{Key: DeadPrefix + "message", Value: message})
}
