package stored

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"penstock/internal/krecord"

	"github.com/twmb/franz-go/pkg/kgo"
)

// The headers that a queue adds, always last and in this order. Only records in
// the log have an envelope, and only dead letters the rest.
const (
	idHeader       = "penstock-id"
	attemptHeader  = "penstock-attempt"
	envelopeHeader = "penstock-envelope"
	deadHeaders    = 6
)

// Job is a source record on its way through a queue.
type Job struct {
	// Record has the source's topic, partition and offset, and none of the queue's headers.
	*kgo.Record
	Attempt int
	Envelope
}

// Envelope is what the log keeps about a job that consumers do not see.
type Envelope struct {
	Format int `json:"format"`
	// Due is in Unix milliseconds.
	Due int64 `json:"due,omitempty"`
	// Alone marks a suspect, which is delivered with no other.
	Alone bool `json:"alone,omitempty"`
	// Returns counts the leavers that have given it back, and Returned is when the last did, in Unix milliseconds.
	Returns  int   `json:"returns,omitempty"`
	Returned int64 `json:"returned,omitempty"`
	// Pull is the batch that it was handed out in. With End, the record closes
	// that batch and holds no job.
	Pull string `json:"pull,omitempty"`
	End  bool   `json:"end,omitempty"`
	// Death is why a job that was taken from the dead letters got there.
	Death *string `json:"death,omitempty"`
}

// Take copies a source record, so that it does not keep a whole fetch in memory.
// A record that has been through a queue before loses that queue's two headers.
func Take(source *kgo.Record) Job {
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
	return Job{Record: record, Attempt: 1}
}

func (j Job) record(topic string, partition int32, more ...kgo.RecordHeader) *kgo.Record {
	id := append(append(make([]byte, 0, len(j.Topic)+32), j.Topic...), ':')
	id = strconv.AppendInt(append(strconv.AppendInt(id, int64(j.Partition), 10), ':'), j.Offset, 10)
	own := []kgo.RecordHeader{{Key: idHeader, Value: id}, {Key: attemptHeader, Value: strconv.AppendInt(nil, int64(j.Attempt), 10)}}
	return &kgo.Record{
		Topic: topic, Partition: partition, Key: j.Key, Value: j.Value, Timestamp: j.Timestamp, Headers: slices.Concat(j.Headers, own, more),
	}
}

// Delivery is the job as a member reads it from a lane.
func (j Job) Delivery(topic string, lane int32) *kgo.Record { return j.record(topic, lane) }

// Entry is the job as the log keeps it.
func (j Job) Entry(topic string, partition int32) *kgo.Record {
	j.Format = Format
	return j.record(topic, partition, kgo.RecordHeader{Key: envelopeHeader, Value: Encode(j.Envelope)})
}

// EndOf is the entry that closes a batch.
func EndOf(pull, topic string) *kgo.Record {
	return Job{Record: &kgo.Record{}, Envelope: Envelope{Pull: pull, End: true}}.Entry(topic, Handed)
}

// Letter is the job as a dead letter.
func (j Job) Letter(topic, group, reason string) *kgo.Record {
	return j.record(topic, 0, j.Obituary(group, reason)...)
}

// Obituary is the headers that Kafka gives its own dead letters (KIP-1191).
func (j Job) Obituary(group, reason string) (headers []kgo.RecordHeader) {
	for _, pair := range [deadHeaders][2]any{
		{"topic", j.Topic}, {"partition", j.Partition}, {"offset", j.Offset}, {"group", group}, {"delivery.count", j.Attempt}, {"message", reason},
	} {
		headers = append(headers, kgo.RecordHeader{Key: fmt.Sprint(krecord.DeadPrefix, pair[0]), Value: fmt.Append(nil, pair[1])})
	}
	return headers
}

// ReadDelivery is the inverse of Delivery.
func ReadDelivery(record *kgo.Record) (Job, error) { return read(record, 0) }

// ReadEntry is the inverse of Entry.
func ReadEntry(record *kgo.Record) (Job, error) {
	job, err := read(record, 1)
	if err == nil {
		job.Envelope, err = Decode[Envelope](record.Headers[len(record.Headers)-1].Value)
	}
	return job, err
}

// ReadLetter is the inverse of Letter. The reason is in Death.
func ReadLetter(record *kgo.Record) (Job, error) {
	job, err := read(record, deadHeaders)
	if err == nil {
		job.Death = new(string(record.Headers[len(record.Headers)-1].Value))
	}
	return job, err
}

func read(record *kgo.Record, trailing int) (Job, error) {
	foreign := func() (Job, error) {
		return Job{}, fmt.Errorf("offset %d in partition %d of %s was not written by the queue; keep clients from writing there directly", record.Offset, record.Partition, record.Topic)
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
	job := Take(&kgo.Record{
		Topic: id[0], Partition: int32(partition), Offset: offset, Timestamp: record.Timestamp,
		Key: record.Key, Value: record.Value, Headers: record.Headers[:at],
	})
	job.Attempt = attempt
	return job, nil
}
