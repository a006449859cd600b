// Package produce reads and edits Produce requests and their replies, and names the
// reasons for refusing one. It keeps no state.
package produce

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/policy/lease/internal/sequence"
	"penstock/policy/lease/internal/stored"
	"penstock/wire"
)

// Address names a partition as a request and its reply do: by topic name or by topic id.
type Address struct {
	Topic     string
	ID        [16]byte
	Partition int32
}

// At returns the Address of a topic's partition.
func At(topic string, id [16]byte, partition int32) Address { return Address{topic, id, partition} }

// Batch is one partition of a request, less its records.
type Batch struct {
	sequence.Batch
	Address       Address
	Header        wire.BatchHeader
	Transactional bool
	// Err is why the batch cannot be read. It then has no producer.
	Err error
}

// ReadBatch leaves Topic empty if the request has only the topic's id.
func ReadBatch(topic kmsg.ProduceRequestTopic, partition kmsg.ProduceRequestTopicPartition) Batch {
	b := Batch{Address: At(topic.Topic, topic.TopicID, partition.Partition)}
	b.Topic, b.Partition, b.ProducerID = topic.Topic, partition.Partition, stored.NoID
	switch b.Header, b.Err = wire.ParseBatchHeader(partition.Records); {
	case b.Err != nil || b.Header.ProducerID < 0:
	case b.Header.BaseSequence < 0:
		// A broker refuses it too, and no generation could cover it.
		b.Err = fmt.Errorf("it has a producer id and the negative sequence %d", b.Header.BaseSequence)
	default:
		b.ProducerID, b.Epoch, b.Sequence = b.Header.ProducerID, b.Header.ProducerEpoch, b.Header.BaseSequence
		b.Transactional = b.Header.Transactional()
	}
	return b
}

// Idempotent reports whether the batch has a producer id.
func (b *Batch) Idempotent() bool { return b.ProducerID != stored.NoID }
