package lease

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/kafka"
	"penstock/internal/krecord"
	"penstock/policy/lease/internal/ledger"
	"penstock/policy/lease/internal/sequence"
	"penstock/policy/lease/internal/stamp"
)

// traceBytes is how much of a partition one step of a trace reads.
const traceBytes = 1 << 20

// history is what a partition's leader has of a batch's producer.
type history struct {
	asked bool
	// known means that no earlier batch can be jumped over: the broker checks the
	// sequences itself, or has the batch just before.
	known bool
	// landed means that the batch's first sequence is already in the log. Unless
	// it is traced, the broker knows that too, and cannot append it again.
	landed bool
	// traced means that the batch lies at offset, in a generation that is over.
	traced bool
	offset int64
	// astray means that the client's generation has not got as far as the batch.
	astray bool
}

// needsHistory reports whether an idempotent write's course may depend on what
// the partition already holds.
func (a *admission) needsHistory(w *write) bool {
	switch {
	case w.rule == nil || w.transactional:
		return false
	case w.plan.course == penned:
		return w.plan.doubted || w.needsSeat() && w.Sequence != w.plan.record.Base
	}
	return w.plan.course == opening || w.needsSeat() && len(w.plan.record.Past(a.client(w), w.Sequence)) > 0
}

// startsMidway reports whether an idempotent write begins a stream of sequences
// that the broker may have no means to check.
func (w *write) startsMidway() bool {
	if w.plan.course == penned && w.plan.record.Idempotent() && w.Sequence == w.plan.record.Base {
		return false
	}
	return w.idempotent() && w.Sequence != 0 && (w.needsSeat() || w.plan.course == opening && !w.transactional)
}

// askHistory asks about the idempotent writes that it has not yet asked about.
// It returns false if there are none.
func (a *admission) askHistory(writes []*write) bool {
	writes = slices.DeleteFunc(slices.Clone(writes), func(w *write) bool { return w.history.asked || !w.idempotent() })
	if len(writes) == 0 {
		return false
	}
	request := kmsg.NewPtrDescribeProducersRequest()
	asked, pasts := make([]write, len(writes)), make([][]stamp.Former, len(writes))
	for i, w := range writes {
		if last := len(request.Topics) - 1; last < 0 || request.Topics[last].Topic != w.Topic {
			request.Topics = append(request.Topics, kmsg.DescribeProducersRequestTopic{Topic: w.Topic})
		}
		topic := &request.Topics[len(request.Topics)-1]
		topic.Partitions = append(topic.Partitions, w.Partition)
		asked[i], pasts[i] = *w, w.plan.record.Past(a.client(w), w.Sequence)
	}
	return a.background(questionTimeout, func(ctx context.Context) func() {
		producers, describeErr := a.describeProducers(ctx, request)
		traceErr := inParallel(len(asked), func(i int) (err error) {
			w := &asked[i]
			w.history, err = a.findHistory(ctx, w, producers[w.Resource], pasts[i])
			return err
		})
		return func() {
			a.failure = cmp.Or(a.passingFailure("DescribeProducers", describeErr), a.passingFailure("Fetch", traceErr))
			for i, w := range writes {
				w.history = asked[i].history
			}
		}
	})
}

type activeProducer = kmsg.DescribeProducersResponseTopicPartitionActiveProducer

func (m *Manager) describeProducers(ctx context.Context, request *kmsg.DescribeProducersRequest) (map[ledger.Resource][]activeProducer, error) {
	response, err := request.RequestWith(ctx, m.cluster.Kafka())
	if err != nil {
		return nil, err
	}
	producers := make(map[ledger.Resource][]activeProducer)
	for _, topic := range response.Topics {
		for _, partition := range topic.Partitions {
			producers[ledger.Resource{Topic: topic.Topic, Partition: partition.Partition}] = partition.ActiveProducers
			err = cmp.Or(err, kerr.ErrorForCode(partition.ErrorCode))
		}
	}
	return producers, err
}

// standing is where a stamp lies in what the broker has of its producer id.
type standing struct{ listed, landed, next bool }

func findStanding(s krecord.Stamp, producers []activeProducer) standing {
	for _, p := range producers {
		// A producer with no last sequence has only a transaction marker there.
		if p.ProducerID != s.ProducerID || p.LastSequence < 0 {
			continue
		}
		if p.ProducerEpoch != int32(s.ProducerEpoch) {
			return standing{listed: true, next: s.BaseSequence == 0}
		}
		reached := s.BaseSequence == p.LastSequence || sequence.Follows(p.LastSequence, s.BaseSequence)
		return standing{listed: true, landed: s.BaseSequence >= 0 && reached, next: s.BaseSequence == (p.LastSequence+1)&math.MaxInt32}
	}
	return standing{}
}

func (m *Manager) findHistory(ctx context.Context, w *write, producers []activeProducer, past []stamp.Former) (history, error) {
	h := history{asked: true}
	if w.plan.course == penned && !w.transactional {
		stamped := w.plan.record.Translate(w.Sequence)
		s := findStanding(stamped, producers)
		h.known, h.landed = s.listed, s.landed
		if h.astray = (s.listed || w.plan.doubted) && !s.landed && !s.next && stamped.BaseSequence != 0; !h.astray {
			return h, nil
		}
	}
	own := findStanding(krecord.Stamp{ProducerID: w.ProducerID, ProducerEpoch: w.Epoch, BaseSequence: w.Sequence}, producers)
	h.landed, h.known = own.landed, own.landed || own.next || own.listed && (w.transactional || !w.rule.fences())
	for _, former := range past {
		finding, err := m.trace(ctx, w, former)
		if err != nil {
			return h, err
		}
		if finding.Landed {
			return history{asked: true, known: true, landed: true, traced: true, offset: finding.Offset}, nil
		}
		h.known = h.known || finding.Follows
	}
	return h, nil
}

func (m *Manager) trace(ctx context.Context, w *write, former stamp.Former) (stamp.Finding, error) {
	topic, err := m.cluster.Describe(ctx, w.Topic)
	if err != nil {
		return stamp.Finding{}, err
	}
	if former.End == stamp.Present {
		ends, err := m.highWatermarks(ctx, []ledger.Resource{w.Resource})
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

func (m *Manager) highWatermarks(ctx context.Context, partitions []ledger.Resource) (map[ledger.Resource]int64, error) {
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
	ends := make(map[ledger.Resource]int64, len(partitions))
	for _, topic := range response.Topics {
		for _, partition := range topic.Partitions {
			ends[ledger.Resource{Topic: topic.Topic, Partition: partition.Partition}] = partition.Offset
			err = cmp.Or(err, kerr.ErrorForCode(partition.ErrorCode))
		}
	}
	return ends, err
}
