package shown

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/gate/filters"
	"penstock/internal/kafka"
)

const (
	recordFormat    = 1
	topicPartitions = 16
	keyBytes        = 8
	// maxRecordKeys keeps a record well within any broker's limit.
	maxRecordKeys = 32 << 10

	retention = 8 * 24 * time.Hour
)

// TopicSpec is that of the ledger's topic.
func TopicSpec(c *kafka.Client) kafka.TopicSpec {
	return kafka.TopicSpec{
		Name: c.Name(filters.ShownTopic), Partitions: topicPartitions,
		Require: map[string]string{"cleanup.policy": "delete", "retention.ms": strconv.FormatInt(retention.Milliseconds(), 10), "retention.bytes": "-1"},
		Prefer:  map[string]string{"segment.ms": "86400000"},
	}
}

// Key stands for a row's key as Kafka has it.
type Key uint64

// KeyOf is a stored format.
func KeyOf(key []byte) Key {
	sum := sha256.Sum256(key)
	return Key(binary.BigEndian.Uint64(sum[:]))
}

// nameOf is the key of a Set's records.
func nameOf(table, audience string) string {
	sum := sha256.Sum256([]byte(audience))
	return fmt.Sprintf("%s/%x", table, sum[:16])
}

func partitionOf(name string) int32 { return int32(crc32.ChecksumIEEE([]byte(name)) % topicPartitions) }

type recordValue struct {
	Format int `json:"format"`
	// Partition is the table's.
	Partition int32  `json:"partition"`
	Keys      []byte `json:"keys"`
}

func encode(name string, partition int32, keys []Key, at time.Time) *kgo.Record {
	value := recordValue{Format: recordFormat, Partition: partition}
	for _, key := range keys {
		value.Keys = binary.BigEndian.AppendUint64(value.Keys, uint64(key))
	}
	text, _ := json.Marshal(value) // it has only numbers and bytes
	return &kgo.Record{Partition: partitionOf(name), Key: []byte(name), Value: text, Timestamp: at}
}

// decode finds no keys in what no proxy wrote.
func decode(record *kgo.Record) (partition int32, keys []Key, _ error) {
	var value recordValue
	damaged := json.Unmarshal(record.Value, &value) != nil
	if value.Format > recordFormat {
		return 0, nil, fmt.Errorf("the record at offset %d of partition %d of topic %s has format %d; upgrade this proxy", record.Offset, record.Partition, record.Topic, value.Format)
	}
	for rest := value.Keys; !damaged && value.Format == recordFormat && len(rest) >= keyBytes; rest = rest[keyBytes:] {
		keys = append(keys, Key(binary.BigEndian.Uint64(rest)))
	}
	return value.Partition, keys, nil
}
