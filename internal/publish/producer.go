package publish

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/proxy"
)

const (
	// attemptTimeout is a Produce request's own. A lease holds it for less.
	attemptTimeout = 4 * time.Second
	layoutLifetime = 5 * time.Second
	noProducerID   = -1
)

// producer is one token's idempotent producer for one topic.
type producer struct {
	lane
	turn chan struct{}

	// The Publisher's, under its lock.
	users     int
	idleSince time.Time
	hangUp    *time.Timer

	kafka     *kgo.Client // nil while disconnected
	sent      *sendLog
	isSource  func(topic string) bool
	id        int64
	epoch     int16
	sequences map[int32]int32 // the next of each partition
	layout    layout
}

// layout is where a topic's partitions were, when.
type layout struct {
	id      [16]byte
	leaders []int32
	at      time.Time
}

func newProducer(l lane) *producer {
	return &producer{lane: l, turn: make(chan struct{}, 1), id: noProducerID, sequences: map[int32]int32{}}
}

func (p *producer) connect(deps Deps, caller Caller) (err error) {
	if p.kafka != nil {
		return nil
	}
	p.sent, p.isSource = &sendLog{nodes: map[int32]bool{}}, deps.IsSource
	p.kafka, err = deps.Cluster.NewKafka(
		kgo.SeedBrokers(proxy.LocalBootstrap), kgo.ClientID("penstock-http"), kgo.WithHooks(p.sent), kgo.RequestRetries(1),
		kgo.Dialer(func(_ context.Context, _, address string) (net.Conn, error) { return deps.Dial(address, caller) }),
	)
	return err
}

// prepare gets a producer id and the topic's layout, unless it has them.
func (p *producer) prepare(ctx context.Context) error {
	if time.Since(p.layout.at) > layoutLifetime {
		if err := p.describe(ctx); err != nil {
			return err
		}
	}
	if p.id != noProducerID {
		return nil
	}
	reply, err := kmsg.NewPtrInitProducerIDRequest().RequestWith(ctx, p.kafka)
	if err == nil {
		err = kerr.ErrorForCode(reply.ErrorCode)
	}
	if err != nil {
		return fmt.Errorf("getting a producer id: %w", err)
	}
	p.id, p.epoch = reply.ProducerID, reply.ProducerEpoch
	return nil
}

// describe lets the brokers create a missing topic, if they do that for producers. A job's
// source is left alone: if it is missing, someone may be about to make it again.
func (p *producer) describe(ctx context.Context) error {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics, request.AllowAutoTopicCreation = []kmsg.MetadataRequestTopic{{Topic: &p.topic}}, p.isSource == nil || !p.isSource(p.topic)
	reply, err := request.RequestWith(ctx, p.kafka)
	if err != nil {
		return fmt.Errorf("no broker answers: %w", err)
	}
	if len(reply.Topics) != 1 {
		return errors.New("the broker did not describe the topic")
	}
	topic := reply.Topics[0]
	if err := kerr.ErrorForCode(topic.ErrorCode); err != nil {
		return err
	}
	leaders := make([]int32, len(topic.Partitions))
	for _, partition := range topic.Partitions {
		if partition.Partition < 0 || int(partition.Partition) >= len(leaders) {
			return fmt.Errorf("the broker lists partition %d of %d", partition.Partition, len(leaders))
		}
		leaders[partition.Partition] = partition.Leader
	}
	if len(leaders) == 0 {
		return kerr.LeaderNotAvailable
	}
	p.layout = layout{id: topic.TopicID, leaders: leaders, at: time.Now()}
	return nil
}

func (p *producer) doubtLayout() { p.layout.at = time.Time{} }

// renew starts the sequences afresh. It follows any failure, for the next batch
// would otherwise pass for a retry of the failed one. The new epoch also keeps a
// batch that is still on its way from landing after later ones.
func (p *producer) renew() {
	clear(p.sequences)
	if p.epoch++; p.epoch == math.MaxInt16 {
		p.id = noProducerID
	}
}

// produce sends batches to one broker. If there is no reply, maybeSent says
// whether the broker can have seen them.
func (p *producer) produce(ctx context.Context, leader int32, queues []*queue) (_ []reply, maybeSent bool, _ error) {
	topic := kmsg.ProduceRequestTopic{Topic: p.topic, TopicID: p.layout.id}
	for _, q := range queues {
		topic.Partitions = append(topic.Partitions, kmsg.ProduceRequestTopicPartition{Partition: q.partition, Records: q.batch})
	}
	request := &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: int32(attemptTimeout.Milliseconds()), Topics: []kmsg.ProduceRequestTopic{topic}}
	p.sent.take(leader)
	response, err := request.RequestWith(ctx, p.kafka.Broker(int(leader)))
	if err != nil {
		return nil, p.sent.take(leader) || ctx.Err() != nil, err
	}
	var replies []reply
	for _, t := range response.Topics {
		replies = append(replies, t.Partitions...)
	}
	return replies, true, nil
}

type reply = kmsg.ProduceResponseTopicPartition

// sendLog notes the brokers to which some of a Produce request has gone.
type sendLog struct {
	mu    sync.Mutex
	nodes map[int32]bool
}

func (l *sendLog) OnBrokerWrite(broker kgo.BrokerMetadata, key int16, written int, _, _ time.Duration, _ error) {
	if key == kmsg.Produce.Int16() && written > 0 {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.nodes[broker.NodeID] = true
	}
}

func (l *sendLog) take(node int32) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	defer delete(l.nodes, node)
	return l.nodes[node]
}
