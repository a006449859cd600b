// Package relay carries claimed batches to their partitions' leaders. A Relay belongs
// to one goroutine at a time, but for Close.
package relay

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"penstock/internal/backoff"
	"penstock/internal/kafka"
)

// FirstImplicitVersion is the Produce version from which a transactional write
// adds its partition to the transaction by itself.
const FirstImplicitVersion = 12

// Result is a broker's answer for one partition.
type Result = kmsg.ProduceResponseTopicPartition

// Batch is one partition's part of a client's Produce request.
type Batch struct {
	Topic           string
	Partition       int32
	Records         []byte
	TransactionalID *string
	// Repeatable says that the broker would drop a second copy.
	Repeatable bool
	// Check is asked before each attempt, and its error stops the batch.
	Check func(retry bool) error
}

// Relay sends one client connection's batches under the proxy's identity. It has
// connections of its own, because a broker serves each one request at a time.
type Relay struct {
	cluster  *kafka.Client
	kafka    *kgo.Client
	implicit bool
	leaders  map[string][]int32
}

// New suits a client that speaks the given Produce version. It does no I/O.
func New(c *kafka.Client, version int16) (*Relay, error) {
	r := &Relay{cluster: c, implicit: version >= FirstImplicitVersion, leaders: make(map[string][]int32)}
	// The version tells the broker which transaction protocol the client follows.
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(int16(kmsg.Produce), FirstImplicitVersion-1)
	if r.implicit {
		versions.SetMaxKeyVersion(int16(kmsg.Produce), FirstImplicitVersion)
	}
	var err error
	r.kafka, err = c.NewKafka(kgo.MaxVersions(versions), kgo.ClientID("penstock-claim"))
	return r, err
}

// Suits reports whether the relay can carry requests of a Produce version.
func (r *Relay) Suits(version int16) bool { return r.implicit == (version >= FirstImplicitVersion) }

// Close ends the relay's connections.
func (r *Relay) Close() { r.kafka.Close() }

// Send writes b with acks=all, and follows the partition's leader until ctx ends.
// The result never speaks of leaders, since the client would take that to be
// about the claim topic.
func (r *Relay) Send(ctx context.Context, b Batch) Result {
	mayHaveLanded, retries := false, backoff.Policy{First: 10 * time.Millisecond, Max: 250 * time.Millisecond}
	for n := 0; ; n++ {
		err := b.Check(n > 0)
		if err != nil {
			return undelivered(b, mayHaveLanded, err)
		}
		var leader int32
		if leader, err = r.leader(ctx, b); err == nil {
			var result Result
			if result, err = r.attempt(ctx, leader, b); err == nil && !misdirected(result.ErrorCode) {
				return result
			}
			// A leader that steps down may have appended the batch first.
			mayHaveLanded = true
			if err == nil {
				err = kerr.ErrorForCode(result.ErrorCode)
			} else if !b.Repeatable && !undialled(err) {
				delete(r.leaders, b.Topic)
				return undelivered(b, true, err)
			}
		}
		delete(r.leaders, b.Topic)
		if !retries.Wait(ctx, n) {
			return undelivered(b, mayHaveLanded, err)
		}
	}
}

func (r *Relay) leader(ctx context.Context, b Batch) (int32, error) {
	if int(b.Partition) >= len(r.leaders[b.Topic]) {
		topic, err := r.cluster.Describe(ctx, b.Topic)
		if err != nil {
			return 0, err
		}
		r.leaders[b.Topic] = topic.Leaders
	}
	if leaders := r.leaders[b.Topic]; int(b.Partition) < len(leaders) && leaders[b.Partition] >= 0 {
		return leaders[b.Partition], nil
	}
	return 0, kerr.LeaderNotAvailable
}

func (r *Relay) attempt(ctx context.Context, leader int32, b Batch) (Result, error) {
	deadline, _ := ctx.Deadline()
	request := &kmsg.ProduceRequest{
		TransactionID: b.TransactionalID, Acks: -1, TimeoutMillis: int32(max(time.Until(deadline).Milliseconds(), 1)),
		Topics: []kmsg.ProduceRequestTopic{{
			Topic: b.Topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: b.Partition, Records: b.Records}},
		}},
	}
	response, err := request.RequestWith(ctx, r.kafka.Broker(int(leader)))
	if err != nil {
		return Result{}, err
	}
	if len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
		return Result{}, errors.New("the broker did not answer for the partition")
	}
	return response.Topics[0].Partitions[0], nil
}

func misdirected(code int16) bool {
	switch code {
	case kerr.NotLeaderForPartition.Code, kerr.LeaderNotAvailable.Code, kerr.UnknownTopicOrPartition.Code,
		kerr.KafkaStorageError.Code, kerr.ReplicaNotAvailable.Code:
		return true
	}
	return false
}

func undialled(err error) bool {
	failure, ok := errors.AsType[*net.OpError](err)
	return ok && failure.Op == "dial"
}

// undelivered tells the client to retry, with a code that says whether the batch
// may be in the log all the same.
func undelivered(b Batch, mayHaveLanded bool, cause error) Result {
	result := kmsg.NewProduceResponseTopicPartition()
	result.Partition, result.BaseOffset, result.ErrorCode = b.Partition, -1, kerr.NotEnoughReplicas.Code
	if mayHaveLanded {
		result.ErrorCode = kerr.RequestTimedOut.Code
	}
	result.ErrorMessage = new(fmt.Sprintf("Penstock could not write to partition %d of %s: %v", b.Partition, b.Topic, cause))
	return result
}
