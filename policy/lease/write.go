package lease

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate"
	"penstock/policy/lease/internal/ledger"
	"penstock/policy/lease/internal/sequence"
	"penstock/policy/lease/internal/stamp"
	"penstock/wire"
)

// write is one partition's batch in a request that is being decided.
type write struct {
	sequence.Batch
	address       replyKey
	transactional bool
	flaw          error // why the batch cannot be read
	header        wire.BatchHeader
	contents      stamp.Contents
	history       history
	plan          plan
	freshID       *int64 // a producer id for the partition, if it needs one

	// Worked out afresh each time that the request is looked at.
	rule    *Rule
	leased  ledger.Resource // what the lease is on: the partition or its topic
	claim   ledger.Claim
	seated  bool
	lease   *ledger.Record
	outcome ledger.Outcome
	edit    edit
}

// readWrites lists a request's batches, and drops their records from it.
func readWrites(request *kmsg.ProduceRequest) []*write {
	var writes []*write
	for _, topic := range request.Topics {
		for i, partition := range topic.Partitions {
			w := &write{address: replyKey{topic.Topic, topic.TopicID, partition.Partition}}
			if w.Batch, w.header, w.flaw = readBatch(topic.Topic, partition); w.idempotent() {
				w.contents, w.transactional = stamp.Summarize(w.header, partition.Records), w.header.Transactional()
			}
			topic.Partitions[i].Records = nil
			writes = append(writes, w)
		}
	}
	return writes
}

func (w *write) idempotent() bool { return w.ProducerID != ledger.NoID }

// needsSeat reports whether w is on a leased partition that this connection
// may not yet write to. A batch that has landed needs none: the broker will
// only acknowledge it again.
func (w *write) needsSeat() bool {
	return w.rule != nil && !w.seated && (w.outcome == ledger.Grant || w.outcome == ledger.Join || !w.history.landed)
}

// reason is why a request was refused. It is a metric label.
type reason string

const (
	reasonHeld        reason = "held"
	reasonGrace       reason = "grace"
	reasonSequence    reason = "sequence"
	reasonUnavailable reason = "unavailable"
	reasonInvalid     reason = "invalid"
	reasonWaiting     reason = "waiting"
	reasonFenced      reason = "fenced"
	reasonRevoked     reason = "revoked"
	reasonPrincipal   reason = "principal"
	reasonIdempotence reason = "idempotence"
)

// objection is why one write stops its whole request.
type objection struct {
	reason reason
	gate.Refusal
}

func final(why reason, message string) objection {
	return objection{why, gate.Refusal{Code: kerr.PolicyViolation.Code, Message: message}}
}

func retry(why reason, message string) objection {
	return objection{why, gate.Refusal{Code: kerr.NotEnoughReplicas.Code, Message: message}}
}

func undecided(partition ledger.Resource, cause error) objection {
	return retry(reasonUnavailable, fmt.Sprintf("Penstock cannot decide who may write to %s: %v", partition, cause))
}

func outOfOrder(partition ledger.Resource) objection {
	return retry(reasonSequence, fmt.Sprintf("an earlier batch for %s may have been refused; send the oldest first", partition))
}
