package lease

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/control"
	"penstock/internal/gate"
	"penstock/internal/wake"
	"penstock/policy/lease/internal/ledger"
)

const (
	abortPoll       = 20 * time.Millisecond
	releaseAttempts = 4
	// maxTransactionalID bounds what a client can make the control log store.
	maxTransactionalID = 1024
)

func (a *admission) transactionalID() string {
	if a.request.TransactionID == nil {
		return ""
	}
	return *a.request.TransactionID
}

// idCheck is the broker's word on whether the client may use its transactional id.
type idCheck struct {
	asked, answered, denied bool
}

// checkTransactionalID keeps a client from putting another's id on record, which
// the proxy would later fence with its own rights. It reports whether to wait.
func (a *admission) checkTransactionalID() bool {
	writes := a.selectWrites(func(w *write) bool { return w.transactional && w.plan.course == opening })
	id := a.transactionalID()
	var refusal gate.Refusal
	switch {
	case len(writes) == 0:
		return false
	case len(id) > maxTransactionalID:
		refusal = gate.Refusal{Code: kerr.InvalidRecord.Code, Message: "the transactional id is too long to fence; use at most 1024 bytes"}
	case id == "" || a.idCheck.denied:
		refusal.Code = kerr.TransactionalIDAuthorizationFailed.Code
	case a.idCheck.answered:
		return false
	default:
		if !a.idCheck.asked {
			a.idCheck.asked = true
			a.conn.Ask(probe(id, writes[0].Topic, a.request.Version), a.readProbe)
		}
		return true
	}
	for _, w := range writes {
		a.objections[w] = objection{reasonInvalid, refusal}
	}
	return false
}

// probe is an empty transactional batch for a partition that cannot exist. The
// broker checks the right to the id first, and then finds nowhere to write.
func probe(transactionalID, topic string, version int16) *kmsg.ProduceRequest {
	const transactional, lengthAt, lengthEnd = 1 << 4, 8, 12
	batch := (&kmsg.RecordBatch{Magic: 2, Attributes: transactional}).AppendTo(nil)
	binary.BigEndian.PutUint32(batch[lengthAt:], uint32(len(batch)-lengthEnd))
	return &kmsg.ProduceRequest{
		Version: min(version, firstVersionWithTopicIDs-1), TransactionID: &transactionalID, Acks: -1,
		Topics: []kmsg.ProduceRequestTopic{{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: -1, Records: batch}}}},
	}
}

func (a *admission) readProbe(reply kmsg.Response) {
	response, ok := reply.(*kmsg.ProduceResponse)
	a.idCheck.answered = true
	a.idCheck.denied = !ok || len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 ||
		response.Topics[0].Partitions[0].ErrorCode == kerr.TransactionalIDAuthorizationFailed.Code
}

// endsTransaction reports whether w takes over from another transactional producer.
// One that shares the id has fenced its predecessor itself.
func (a *admission) endsTransaction(w *write) bool {
	last := w.plan.record.Transaction
	return last != nil && last.ID != a.transactionalID() && last.ProducerID != w.ProducerID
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
	for {
		response, err := request.RequestWith(ctx, m.cluster.Kafka())
		if err != nil {
			return err
		}
		if response.ErrorCode == 0 {
			m.fencing.fencedTransaction(successors[0].Resource, ledger.Clip(id))
		}
		if response.ErrorCode != kerr.ConcurrentTransactions.Code {
			return kerr.ErrorForCode(response.ErrorCode)
		}
		if !wake.Pause(ctx, abortPoll) {
			return errors.New("its transaction is still being aborted")
		}
	}
}

func mayStillWrite(state kmsg.DescribeTransactionsResponseTransactionState, successor *write) bool {
	last := successor.plan.record.Transaction
	open := state.State == "Ongoing" && slices.ContainsFunc(state.Topics, func(t kmsg.DescribeTransactionsResponseTransactionStateTopic) bool {
		return t.Topic == successor.Topic && slices.Contains(t.Partitions, successor.Partition)
	})
	return state.ProducerID == last.ProducerID && (open || len(last.Connections) > 0)
}

// releasePens takes a closed connection off its transactional producer's records,
// if every write on it was answered. Should that fail, the producer may be fenced
// when it need not be.
func (h *handler) releasePens() {
	var keys []string
	for _, p := range h.pens.open {
		if !p.HasWriter() && h.pens.unanswered == 0 {
			keys = append(keys, p.key)
		}
	}
	h.release(keys, h.pens.connection, releaseAttempts)
}

func (m *Manager) release(keys []string, connection uint64, attempts int) {
	v, _ := m.view()
	for len(keys) > 0 && attempts > 0 {
		var command control.Command
		count := 0
		for size := 0; count < len(keys) && size < commandBytes; count++ {
			if record, position, err := v.stamp(keys[count]); err == nil && record.Lists(connection) {
				put := control.Put{Key: keys[count], Value: record.Release(connection).Encode()}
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
