package lease

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/kafka"
	"penstock/policy/lease/internal/ledger"
)

// maxQuestions is how many questions one request has the proxy ask at a time.
const maxQuestions = 16

// prepareStamps does what has to precede a change to a partition's record.
// Whatever harms the last writer waits until the lease has been won.
func (a *admission) prepareStamps(time.Time) bool {
	if a.checkTransactionalID() || len(a.objections) > 0 {
		return len(a.objections) == 0
	}
	writes := a.selectWrites(func(w *write) bool {
		return w.plan.course == opening && !w.plan.prepared && (w.seated || !w.retiresEpoch() && !a.endsTransaction(w))
	})
	if len(writes) == 0 {
		return false
	}
	var replaced []ledger.Resource
	drafts, transactions := make([]write, len(writes)), make(map[string][]*write)
	for i, w := range writes {
		if drafts[i] = *w; w.plan.record.Idempotent() {
			replaced = append(replaced, w.Resource)
		}
		if a.endsTransaction(w) {
			id := w.plan.record.Transaction.ID
			transactions[id] = append(transactions[id], &drafts[i])
		}
	}
	return a.background(questionTimeout, func(ctx context.Context) func() {
		err := a.prepare(ctx, drafts, replaced, transactions)
		return func() {
			a.failure = err
			for i, w := range writes {
				w.freshID, w.plan.end, w.plan.prepared = drafts[i].freshID, drafts[i].plan.end, err == nil
			}
		}
	})
}

func (m *Manager) prepare(ctx context.Context, writes []write, replaced []ledger.Resource, transactions map[string][]*write) error {
	var ends map[ledger.Resource]int64
	if len(replaced) > 0 {
		var err error
		if ends, err = m.highWatermarks(ctx, replaced); m.passingFailure("ListOffsets", err) != nil {
			return err
		}
	}
	for id, successors := range transactions {
		if err := m.fencing.excuse("a transactional producer", id, m.fenceTransaction(ctx, id, successors)); err != nil {
			return err
		}
	}
	return inParallel(len(writes), func(i int) (err error) {
		w := &writes[i]
		w.plan.end = ends[w.Resource]
		if w.retiresEpoch() {
			err = m.fencing.excuse("the last stamped writer", w.String(), m.retireEpoch(ctx, w))
		}
		if err == nil && w.needsProducerID() && w.freshID == nil {
			w.freshID, err = m.newProducerID(ctx)
		}
		return err
	})
}

// needsProducerID is also true when the broker has an epoch that the record does
// not know of, since there is no telling how far ahead it is.
func (w *write) needsProducerID() bool {
	return !w.transactional && (w.plan.record.Exhausted() || w.plan.burnt)
}

// retiresEpoch reports that w will not carry the partition's producer id, so that
// its first record would not fence the last writer who did.
func (w *write) retiresEpoch() bool {
	return w.plan.record.HasWriter() && (w.transactional || w.plan.record.Exhausted())
}

// retireEpoch raises the broker's epoch with a marker that aborts nothing.
func (m *Manager) retireEpoch(ctx context.Context, w *write) error {
	topic, err := m.cluster.Describe(ctx, w.Topic)
	if err != nil {
		return err
	}
	if int(w.Partition) >= len(topic.Leaders) || topic.Leaders[w.Partition] < 0 {
		return kerr.LeaderNotAvailable
	}
	marker := kmsg.NewWriteTxnMarkersRequestMarker()
	marker.ProducerID, marker.ProducerEpoch = w.plan.record.ProducerID, w.plan.record.Epoch+1
	marker.Topics = []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: w.Topic, Partitions: []int32{w.Partition}}}
	request := kmsg.NewPtrWriteTxnMarkersRequest()
	request.Markers = append(request.Markers, marker)
	response, err := request.RequestWith(ctx, m.cluster.Kafka().Broker(int(topic.Leaders[w.Partition])))
	if err != nil {
		return err
	}
	if len(response.Markers) == 0 || len(response.Markers[0].Topics) == 0 || len(response.Markers[0].Topics[0].Partitions) == 0 {
		return errors.New("the broker left the partition out of its reply")
	}
	if code := response.Markers[0].Topics[0].Partitions[0].ErrorCode; code != kerr.InvalidProducerEpoch.Code {
		return kerr.ErrorForCode(code)
	}
	return nil // it is higher already
}

func (m *Manager) newProducerID(ctx context.Context) (id *int64, err error) {
	err = kafka.WhileSettling(ctx, func() error {
		response, err := kmsg.NewPtrInitProducerIDRequest().RequestWith(ctx, m.cluster.Kafka())
		if err != nil {
			return err
		}
		id = &response.ProducerID
		return kerr.ErrorForCode(response.ErrorCode)
	})
	if err != nil {
		return nil, fmt.Errorf("InitProducerId: %w", err)
	}
	return id, nil
}

// inParallel calls do with each number below count, and returns one of the errors.
func inParallel(count int, do func(i int) error) error {
	var (
		workers sync.WaitGroup
		next    atomic.Int64
	)
	failures := make([]error, min(count, maxQuestions))
	for worker := range failures {
		workers.Go(func() {
			for i := int(next.Add(1)) - 1; i < count; i = int(next.Add(1)) - 1 {
				failures[worker] = cmp.Or(do(i), failures[worker])
			}
		})
	}
	workers.Wait()
	return cmp.Or(failures...)
}
