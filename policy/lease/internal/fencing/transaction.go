package fencing

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/backoff"
	"penstock/internal/control"
	"penstock/policy/lease/internal/leasing"
	"penstock/policy/lease/internal/produce"
	"penstock/policy/lease/internal/stored"
	"penstock/wire"
	"penstock/wire/records"
)

const (
	abortPoll       = 20 * time.Millisecond
	releaseAttempts = 4
	// maxTransactionalID bounds what a client can make the control log store.
	maxTransactionalID = 1024
)

// idCheck is the broker's word on whether the client may use its transactional id.
type idCheck struct {
	asked, answered, denied bool
}

// checkTransactionalID keeps a client from putting another's id on record, which
// the proxy would later fence with its own rights.
func (q *Request) checkTransactionalID() (wait, passed bool) {
	writes := leasing.Select(q.writes, func(w *write) bool { return w.Transactional && w.plan.action == changeState })
	var refusal *produce.Refusal
	switch id := q.transactionalID; {
	case len(writes) == 0:
		return false, true
	case len(id) > maxTransactionalID:
		refusal = produce.Invalid(kerr.InvalidRecord.Code, "the transactional id is too long to fence; use at most %d bytes", maxTransactionalID)
	case id == "" || q.idCheck.denied:
		refusal = produce.Invalid(kerr.TransactionalIDAuthorizationFailed.Code, "")
	case q.idCheck.answered:
		return false, true
	default:
		if !q.idCheck.asked {
			q.idCheck.asked = true
			q.stamps.conn.Ask(rightsProduce(id, writes[0].Topic, q.version), q.readIDCheck)
		}
		return true, false
	}
	for _, w := range writes {
		w.Refusal = refusal
	}
	return false, false
}

// rightsProduce is an empty transactional batch for a partition that cannot exist. The
// broker checks the right to the id first, and then finds nowhere to write.
func rightsProduce(transactionalID, topic string, version int16) *kmsg.ProduceRequest {
	var empty records.Builder
	empty.Open(kmsg.RecordBatch{Attributes: records.TransactionalBit})
	return &kmsg.ProduceRequest{
		Version: min(version, wire.FirstTopicIDVersion-1), TransactionID: &transactionalID, Acks: -1,
		Topics: []kmsg.ProduceRequestTopic{{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: -1, Records: empty.Close()}}}},
	}
}

func (q *Request) readIDCheck(reply kmsg.Response) {
	response, ok := reply.(*kmsg.ProduceResponse)
	q.idCheck.answered = true
	q.idCheck.denied = !ok || len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 ||
		response.Topics[0].Partitions[0].ErrorCode == kerr.TransactionalIDAuthorizationFailed.Code
}

// endsTransaction reports whether w takes over from another transactional producer.
// One that shares the id has fenced its predecessor itself.
func (q *Request) endsTransaction(w *write) bool {
	last := w.plan.state.Transaction
	return last != nil && last.ID != q.transactionalID && last.ProducerID != w.ProducerID
}

// fenceTransaction raises a transactional id's epoch, and returns once its open
// transaction has aborted. That ends the producer on every partition, so one that
// left these partitions with nothing open and nothing in flight is spared.
func (m *Manager) fenceTransaction(ctx context.Context, id string, successors []*write) error {
	describe := kmsg.NewPtrDescribeTransactionsRequest()
	describe.TransactionalIDs = []string{id}
	described, err := describe.RequestWith(ctx, m.cluster.Kafka())
	if err != nil {
		return err
	}
	if len(described.TransactionStates) != 1 {
		return errors.New("the coordinator left the transactional id out of its reply")
	}
	state := described.TransactionStates[0]
	if state.ErrorCode == kerr.TransactionalIDNotFound.Code {
		return nil
	}
	if state.ErrorCode != 0 || !slices.ContainsFunc(successors, func(w *write) bool { return mayStillWrite(state, w) }) {
		return kerr.ErrorForCode(state.ErrorCode)
	}
	request := kmsg.NewPtrInitProducerIDRequest()
	request.TransactionalID, request.TransactionTimeoutMillis = &id, state.TimeoutMillis
	for range backoff.Constant(abortPoll).Attempts(ctx) {
		response, err := request.RequestWith(ctx, m.cluster.Kafka())
		if err != nil {
			return err
		}
		if response.ErrorCode == 0 {
			m.report.fencedTransaction(successors[0].Resource, stored.Clip(id))
		}
		if response.ErrorCode != kerr.ConcurrentTransactions.Code {
			return kerr.ErrorForCode(response.ErrorCode)
		}
	}
	return errors.New("its transaction is still being aborted")
}

func mayStillWrite(state kmsg.DescribeTransactionsResponseTransactionState, successor *write) bool {
	last := successor.plan.state.Transaction
	open := state.State == "Ongoing" && slices.ContainsFunc(state.Topics, func(t kmsg.DescribeTransactionsResponseTransactionStateTopic) bool {
		return t.Topic == successor.Topic && slices.Contains(t.Partitions, successor.Partition)
	})
	return state.ProducerID == last.ProducerID && (open || len(last.Connections) > 0)
}

// Close takes the connection off its transactional producer's states,
// if every write on it was answered. Should that fail, the producer may be fenced
// when it need not be.
func (c *Conn) Close() {
	var keys []string
	for _, p := range c.writers {
		if !p.generation.HasWriter() && c.unanswered == 0 {
			keys = append(keys, p.key)
		}
	}
	c.manager.release(keys, c.id, releaseAttempts)
}

func (m *Manager) release(keys []string, connection uint64, attempts int) {
	log := m.log.State()
	for len(keys) > 0 && attempts > 0 {
		var command control.Command
		count := 0
		for size := 0; count < len(keys) && size < leasing.CommandBytes; count++ {
			if state, position, err := readState(log, keys[count]); err == nil && state.Lists(connection) {
				put := control.Put{Key: keys[count], Value: state.Release(connection).Encode()}
				command.If, command.Put = append(command.If, control.Condition{Key: put.Key, Generation: position}), append(command.Put, put)
				size += 2*len(put.Key) + len(put.Value) + 32
			}
		}
		if packed := keys[:count]; len(command.Put) > 0 {
			m.log.Submit(command, func(result control.Result, err error) {
				if err == nil && !result.Won {
					m.release(packed, connection, attempts-1)
				}
			})
		}
		keys = keys[count:]
	}
}
