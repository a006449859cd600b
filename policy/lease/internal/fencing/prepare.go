package fencing

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"penstock/internal/kafka"
	"penstock/policy/lease/internal/leasing"
	"penstock/policy/lease/internal/stored"
)

// maxQuestions is how many questions one request has the proxy ask at a time.
const maxQuestions = 16

// Prepare does what has to precede a change to a partition's state.
// Whatever harms the last writer waits until the lease has been won.
func (q *Request) Prepare() (wait bool) {
	if wait, passed := q.checkTransactionalID(); !passed {
		return wait
	}
	writes := leasing.Select(q.writes, func(w *write) bool {
		return w.plan.action == changeState && !w.plan.prepared && (w.Admitted || !w.retiresEpoch() && !q.endsTransaction(w))
	})
	return len(writes) > 0 && q.hold.Ask(func(ctx context.Context) error {
		err := q.prepare(ctx, writes)
		for _, w := range writes {
			w.plan.prepared = err == nil
		}
		return err
	})
}

func (q *Request) prepare(ctx context.Context, writes []*write) error {
	m := q.manager
	var replaced []stored.Resource
	transactions := make(map[string][]*write)
	for _, w := range writes {
		if w.plan.state.Idempotent() {
			replaced = append(replaced, w.Resource)
		}
		if q.endsTransaction(w) {
			id := w.plan.state.Transaction.ID
			transactions[id] = append(transactions[id], w)
		}
	}
	var ends map[stored.Resource]int64
	if len(replaced) > 0 {
		var err error
		if ends, err = m.highWatermarks(ctx, replaced); m.leases.Retriable("ListOffsets", err) != nil {
			return err
		}
	}
	for id, successors := range transactions {
		if err := m.report.unlessDenied("a transactional producer", id, m.fenceTransaction(ctx, id, successors)); err != nil {
			return err
		}
	}
	return inParallel(writes, func(w *write) (err error) {
		w.plan.end = ends[w.Resource]
		if w.retiresEpoch() {
			err = m.report.unlessDenied("the last stamped writer", w.String(), m.retireEpoch(ctx, w))
		}
		if err == nil && w.needsProducerID() && w.freshID == nil {
			w.freshID, err = m.newProducerID(ctx)
		}
		return err
	})
}

// needsProducerID is also true when the broker has an epoch that the state does
// not know of, since there is no telling how far ahead it is.
func (w *write) needsProducerID() bool {
	return !w.Transactional && (w.plan.state.Exhausted() || w.plan.epochRejected)
}

// retiresEpoch reports that w will not carry the partition's producer id, so that
// its first record would not fence the last writer who did.
func (w *write) retiresEpoch() bool {
	return w.plan.state.HasWriter() && (w.Transactional || w.plan.state.Exhausted())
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
	marker.ProducerID, marker.ProducerEpoch = w.plan.state.ProducerID, w.plan.state.Epoch+1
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

// inParallel calls do with every write, even after an error, and returns the first error.
func inParallel(writes []*write, do func(*write) error) error {
	var group errgroup.Group
	group.SetLimit(maxQuestions)
	for _, w := range writes {
		group.Go(func() error { return do(w) })
	}
	return group.Wait()
}
