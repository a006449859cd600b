package publish

import (
	"errors"
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
)

// handleReplies acts on one broker's answer, or on the lack of one.
func (d *delivery) handleReplies(queues []*partitionQueue, replies []reply, maybeSent bool, err error) {
	byPartition := make(map[int32]reply, len(replies))
	for _, r := range replies {
		byPartition[r.Partition] = r
	}
	for _, q := range queues {
		if r, answered := byPartition[q.partition]; answered {
			d.handleReply(q, r)
			continue
		}
		q.maybeWritten = q.maybeWritten || maybeSent
		d.expireMetadata()
		if err != nil {
			d.retryBecause(fmt.Sprintf("the partition's leader did not answer: %v", err))
		} else {
			d.retryBecause("the leader left a partition out of its reply")
		}
	}
}

func (d *delivery) handleReply(q *partitionQueue, r reply) {
	code := kerr.TypedErrorForCode(r.ErrorCode)
	if code == nil || code == kerr.DuplicateSequenceNumber {
		d.acknowledge(q, r.BaseOffset)
		return
	}
	err := explain(code, r)
	q.maybeWritten = q.maybeWritten || !precedesAppend(code)
	failure := d.classify(err)
	switch {
	case isAboutSequences(code) && !q.maybeWritten:
		q.stale = true
		d.retryBecause(err.Error())
	case failure == nil:
		if code != kerr.NotEnoughReplicas {
			d.expireMetadata()
		}
		d.retryBecause(err.Error())
	case failure.Cause == TooLarge && q.count > 1 && !q.maybeWritten:
		q.batch, q.limit = nil, q.count/2
	default:
		if len(r.ErrorRecords) > 0 && r.ErrorRecords[0].RelativeOffset >= 0 && int(r.ErrorRecords[0].RelativeOffset) < q.count {
			failure.Record = q.indexes[r.ErrorRecords[0].RelativeOffset]
		} else if q.count == 1 && (failure.Cause == TooLarge || failure.Cause == Rejected) {
			failure.Record = q.indexes[0]
		}
		q.failed = true
		d.fail(failure)
	}
}

func (d *delivery) acknowledge(q *partitionQueue, base int64) {
	for i, index := range q.indexes[:q.count] {
		d.results[index] = Result{Status: Written, Partition: q.partition, Offset: -1}
		if base >= 0 {
			d.results[index].Offset = base + int64(i)
		}
	}
	d.sequences[q.partition] = (d.sequences[q.partition] + int32(q.count)) & math.MaxInt32
	*q = partitionQueue{partition: q.partition, indexes: q.indexes[q.count:], limit: q.limit}
}

// replyError is a broker's code, in the words of whoever gave it.
type replyError struct {
	code    *kerr.Error
	message string
}

func (e replyError) Error() string { return e.message }

func (e replyError) Unwrap() error { return e.code }

func explain(code *kerr.Error, r reply) error {
	message := r.ErrorMessage
	if len(r.ErrorRecords) > 0 && r.ErrorRecords[0].ErrorMessage != nil {
		message = r.ErrorRecords[0].ErrorMessage
	}
	if message == nil || *message == "" {
		return code
	}
	return replyError{code, *message}
}

// classify returns nil for an error that is worth a retry.
func (d *delivery) classify(err error) *Error {
	code, fromBroker := errors.AsType[*kerr.Error](err)
	if !fromBroker {
		return nil
	}
	switch code {
	case kerr.PolicyViolation:
		return failf(Refused, "%v", err)
	case kerr.TopicAuthorizationFailed, kerr.ClusterAuthorizationFailed:
		if d.isPrincipal {
			return failf(Forbidden, "the brokers do not let %s write to %s, or create it", d.token, d.topic)
		}
		return failf(Forbidden, "the brokers do not let the proxy's own identity write to %s; grant it Write on the topic", d.topic)
	case kerr.InvalidTopicException:
		return failf(Forbidden, "the brokers take no writes to %s: %v", d.topic, err)
	case kerr.MessageTooLarge, kerr.RecordListTooLarge:
		return failf(TooLarge, "a record is larger than max.message.bytes of the topic %s", d.topic)
	case kerr.InvalidRecord, kerr.CorruptMessage, kerr.InvalidTimestamp:
		return failf(Rejected, "a record was rejected: %v", err)
	}
	if code.Retriable {
		return nil
	}
	return failf(Unavailable, "cannot write to %s: %v", d.topic, err)
}

func isAboutSequences(code *kerr.Error) bool {
	return code == kerr.OutOfOrderSequenceNumber || code == kerr.UnknownProducerID || code == kerr.InvalidProducerEpoch
}

// precedesAppend reports whether an error proves that its attempt wrote nothing.
// A lost leadership does not: the batch may have reached the next leader.
func precedesAppend(code *kerr.Error) bool {
	switch code {
	case kerr.PolicyViolation, kerr.NotEnoughReplicas, kerr.TopicAuthorizationFailed, kerr.ClusterAuthorizationFailed,
		kerr.InvalidTopicException, kerr.UnknownTopicOrPartition, kerr.UnknownTopicID, kerr.MessageTooLarge, kerr.RecordListTooLarge,
		kerr.InvalidRecord, kerr.CorruptMessage, kerr.InvalidTimestamp, kerr.InvalidRequest:
		return true
	}
	return isAboutSequences(code)
}
