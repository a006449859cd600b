package fencing

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/kafka"
	"penstock/policy/lease/internal/leasing"
	"penstock/policy/lease/internal/sequence"
	"penstock/policy/lease/internal/stamp"
	"penstock/policy/lease/internal/stored"
	"penstock/wire/records"
)

// traceBytes is how much of a partition one step of a trace reads.
const traceBytes = 1 << 20

// history is what a partition's leader has of a batch's producer.
type history struct {
	asked bool
	// known means that no earlier batch can be jumped over: the broker checks the
	// sequences itself, or has the batch just before.
	known bool
	// traced means that the batch lies at offset, in a generation that is over. Of any
	// other batch that has landed the broker knows, and it cannot append that again.
	traced bool
	offset int64
	// skips means that the client's generation has not got as far as the batch.
	skips bool
}

// NeedsHistory reports whether what becomes of an idempotent write may depend on what
// the partition already holds.
func (q *Request) NeedsHistory(leased *leasing.Write) bool {
	switch w := q.byLease[leased]; {
	case w.Rule == nil || w.Transactional:
		return false
	case w.plan.action == useState:
		return w.plan.sequenceRejected || w.NeedsLease() && w.Sequence != w.plan.state.Base
	default:
		return w.plan.action == changeState || w.NeedsLease() && len(w.plan.state.Past(w.client(), w.Sequence)) > 0
	}
}

// StartsMidway reports whether an idempotent write begins a stream of sequences
// that the broker may have no means to check.
func (q *Request) StartsMidway(leased *leasing.Write) bool {
	w := q.byLease[leased]
	if w.plan.action == useState && w.plan.state.Idempotent() && w.Sequence == w.plan.state.Base {
		return false
	}
	return w.Idempotent() && w.Sequence != 0 && (w.NeedsLease() || w.plan.action == changeState && !w.Transactional)
}

// InOrder reports whether LookUp has shown that w jumps over no earlier batch.
func (q *Request) InOrder(w *leasing.Write) bool { return q.byLease[w].history.known }

// LookUp asks the brokers about those of the idempotent writes that it has not yet asked about.
func (q *Request) LookUp(leased []*leasing.Write) (wait bool) {
	var writes []*write
	request := kmsg.NewPtrDescribeProducersRequest()
	for _, each := range leased {
		w := q.byLease[each]
		if w.history.asked || !w.Idempotent() {
			continue
		}
		if last := len(request.Topics) - 1; last < 0 || request.Topics[last].Topic != w.Topic {
			request.Topics = append(request.Topics, kmsg.DescribeProducersRequestTopic{Topic: w.Topic})
		}
		topic := &request.Topics[len(request.Topics)-1]
		topic.Partitions, writes = append(topic.Partitions, w.Partition), append(writes, w)
	}
	m := q.manager
	return len(writes) > 0 && q.hold.Ask(func(ctx context.Context) error {
		producers, describeErr := m.describeProducers(ctx, request)
		traceErr := inParallel(writes, func(w *write) error { return m.findHistory(ctx, w, producers[w.Resource]) })
		return cmp.Or(m.leases.Retriable("DescribeProducers", describeErr), m.leases.Retriable("Fetch", traceErr))
	})
}

type activeProducer = kmsg.DescribeProducersResponseTopicPartitionActiveProducer

func (m *Manager) describeProducers(ctx context.Context, request *kmsg.DescribeProducersRequest) (map[stored.Resource][]activeProducer, error) {
	response, err := request.RequestWith(ctx, m.cluster.Kafka())
	if err != nil {
		return nil, err
	}
	producers := make(map[stored.Resource][]activeProducer)
	for _, topic := range response.Topics {
		for _, partition := range topic.Partitions {
			producers[stored.Resource{Topic: topic.Topic, Partition: partition.Partition}] = partition.ActiveProducers
			err = cmp.Or(err, kerr.ErrorForCode(partition.ErrorCode))
		}
	}
	return producers, err
}

// progress is where a stamp lies in what the broker has of its producer id.
type progress struct{ listed, landed, next bool }

func findProgress(s records.Stamp, producers []activeProducer) progress {
	for _, p := range producers {
		// A producer with no last sequence has only a transaction marker there.
		if p.ProducerID != s.ProducerID || p.LastSequence < 0 {
			continue
		}
		if p.ProducerEpoch != int32(s.ProducerEpoch) {
			return progress{listed: true, next: s.BaseSequence == 0}
		}
		reached := s.BaseSequence == p.LastSequence || sequence.Follows(p.LastSequence, s.BaseSequence)
		return progress{listed: true, landed: s.BaseSequence >= 0 && reached, next: s.BaseSequence == (p.LastSequence+1)&math.MaxInt32}
	}
	return progress{}
}

// findHistory sets w's history, and Landed.
func (m *Manager) findHistory(ctx context.Context, w *write, producers []activeProducer) error {
	h := &w.history
	h.asked = true
	if w.plan.action == useState && !w.Transactional {
		stamped := w.plan.state.Translate(w.Sequence)
		s := findProgress(stamped, producers)
		h.known, w.Landed = s.listed, s.landed
		if h.skips = (s.listed || w.plan.sequenceRejected) && !s.landed && !s.next && stamped.BaseSequence != 0; !h.skips {
			return nil
		}
	}
	own := findProgress(records.Stamp{ProducerID: w.ProducerID, ProducerEpoch: w.Epoch, BaseSequence: w.Sequence}, producers)
	w.Landed, h.known = own.landed, own.landed || own.next || own.listed && (w.Transactional || !w.Rule.Fences())
	for _, former := range w.plan.state.Past(w.client(), w.Sequence) {
		finding, err := m.trace(ctx, w, former)
		if err != nil {
			return err
		}
		if finding.Landed {
			w.Landed, *h = true, history{asked: true, known: true, traced: true, offset: finding.Offset}
			return nil
		}
		h.known = h.known || finding.Follows
	}
	return nil
}

func (m *Manager) trace(ctx context.Context, w *write, former stamp.Former) (stamp.Finding, error) {
	topic, err := m.cluster.Describe(ctx, w.Topic)
	if err != nil {
		return stamp.Finding{}, err
	}
	if former.End == stamp.Present {
		ends, err := m.highWatermarks(ctx, []stored.Resource{w.Resource})
		if err != nil {
			return stamp.Finding{}, err
		}
		former.End = ends[w.Resource]
	}
	return former.Trace(w.Sequence, w.contents, func(offset int64) ([]byte, error) {
		return m.readBatches(ctx, topic, w.Partition, offset)
	})
}

func (m *Manager) readBatches(ctx context.Context, topic kafka.Topic, partition int32, offset int64) ([]byte, error) {
	if int(partition) >= len(topic.Leaders) || topic.Leaders[partition] < 0 {
		return nil, kerr.LeaderNotAvailable
	}
	from := kmsg.NewFetchRequestTopicPartition()
	from.Partition, from.FetchOffset, from.PartitionMaxBytes = partition, offset, traceBytes
	request := kmsg.NewPtrFetchRequest()
	request.MaxBytes = traceBytes
	request.Topics = []kmsg.FetchRequestTopic{{Topic: topic.Name, TopicID: topic.ID, Partitions: []kmsg.FetchRequestTopicPartition{from}}}
	response, err := request.RequestWith(ctx, m.cluster.Kafka().Broker(int(topic.Leaders[partition])))
	if err != nil {
		return nil, err
	}
	if len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
		return nil, cmp.Or(kerr.ErrorForCode(response.ErrorCode), errors.New("the broker left the partition out of its reply"))
	}
	result := response.Topics[0].Partitions[0]
	if result.ErrorCode == kerr.OffsetOutOfRange.Code {
		return nil, nil
	}
	return result.RecordBatches, kerr.ErrorForCode(result.ErrorCode)
}

func (m *Manager) highWatermarks(ctx context.Context, partitions []stored.Resource) (map[stored.Resource]int64, error) {
	request := kmsg.NewPtrListOffsetsRequest()
	for _, r := range partitions {
		if last := len(request.Topics) - 1; last < 0 || request.Topics[last].Topic != r.Topic {
			request.Topics = append(request.Topics, kmsg.ListOffsetsRequestTopic{Topic: r.Topic})
		}
		latest, topic := kmsg.NewListOffsetsRequestTopicPartition(), &request.Topics[len(request.Topics)-1]
		latest.Partition, latest.Timestamp = r.Partition, -1
		topic.Partitions = append(topic.Partitions, latest)
	}
	response, err := request.RequestWith(ctx, m.cluster.Kafka())
	if err != nil {
		return nil, fmt.Errorf("list offsets: %w", err)
	}
	ends := make(map[stored.Resource]int64, len(partitions))
	for _, topic := range response.Topics {
		for _, partition := range topic.Partitions {
			ends[stored.Resource{Topic: topic.Topic, Partition: partition.Partition}] = partition.Offset
			err = cmp.Or(err, kerr.ErrorForCode(partition.ErrorCode))
		}
	}
	return ends, err
}
