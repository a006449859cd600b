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

	"penstock/internal/kafka"
	"penstock/internal/leased"
	"penstock/proxy"
)

const (
	// attemptTimeout is a Produce request's own. An interceptor parks it for less.
	attemptTimeout   = 4 * time.Second
	metadataLifetime = 5 * time.Second
	noProducerID     = -1
)

// producer is one token's idempotent producer for one topic.
type producer struct {
	producerKey
	// busy is held by the one call that uses the producer.
	busy chan struct{}

	// The Publisher's, under its lock.
	users     int
	idleSince time.Time
	idleTimer *time.Timer

	client *kgo.Client // nil while disconnected
	// loginID is that of the Kafka credentials that client has, if it has a caller's.
	loginID   string
	sent      *sentBrokers
	isSource  func(topic string) bool
	id        int64
	epoch     int16
	sequences map[int32]int32 // the next of each partition
	// metadata is the topic as it was at described.
	metadata  kafka.Topic
	described time.Time
}

func newProducer(key producerKey) *producer {
	return &producer{producerKey: key, busy: make(chan struct{}, 1), id: noProducerID, sequences: map[int32]int32{}}
}

func (p *producer) connect(deps Deps, caller Caller) (err error) {
	// One name may stand for other credentials, such as a renewed token, and a broker must judge those.
	if p.client != nil && caller.Kafka != nil && caller.Kafka.ID() != p.loginID {
		p.client.Close()
		p.client = nil
	}
	if p.client != nil {
		return nil
	}
	p.sent, p.isSource = &sentBrokers{nodes: map[int32]bool{}}, deps.IsSource
	options := []kgo.Opt{kgo.WithHooks(p.sent), kgo.RequestRetries(1)}
	if caller.Kafka != nil {
		p.loginID = caller.Kafka.ID()
		p.client, err = caller.Kafka.Connect(options...)
		return err
	}
	p.client, err = deps.Cluster.NewKafka(append(options,
		kgo.SeedBrokers(proxy.LocalBootstrap), kgo.ClientID(leased.HTTPClientID),
		kgo.Dialer(func(_ context.Context, _, address string) (net.Conn, error) { return deps.Dial(address, caller) }),
	)...)
	return err
}

// prepare gets a producer id and the topic's metadata, unless it has them.
func (p *producer) prepare(ctx context.Context) error {
	if time.Since(p.described) > metadataLifetime {
		if err := p.describe(ctx); err != nil {
			return err
		}
	}
	if p.id != noProducerID {
		return nil
	}
	reply, err := kmsg.NewPtrInitProducerIDRequest().RequestWith(ctx, p.client)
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
	reply, err := request.RequestWith(ctx, p.client)
	if err != nil {
		return fmt.Errorf("no broker answers: %w", err)
	}
	if len(reply.Topics) != 1 {
		return errors.New("the broker did not describe the topic")
	}
	topic, err := kafka.ParseTopic(reply.Topics[0])
	if err != nil {
		return err
	} else if len(topic.Leaders) == 0 {
		return kerr.LeaderNotAvailable
	}
	p.metadata, p.described = topic, time.Now()
	return nil
}

func (p *producer) expireMetadata() { p.described = time.Time{} }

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
func (p *producer) produce(ctx context.Context, leader int32, queues []*partitionQueue) (_ []reply, maybeSent bool, _ error) {
	topic := kmsg.ProduceRequestTopic{Topic: p.topic, TopicID: p.metadata.ID}
	for _, q := range queues {
		topic.Partitions = append(topic.Partitions, kmsg.ProduceRequestTopicPartition{Partition: q.partition, Records: q.batch})
	}
	request := &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: int32(attemptTimeout.Milliseconds()), Topics: []kmsg.ProduceRequestTopic{topic}}
	p.sent.take(leader)
	response, err := request.RequestWith(ctx, p.client.Broker(int(leader)))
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

// sentBrokers notes the brokers to which some of a Produce request has gone.
type sentBrokers struct {
	mu    sync.Mutex
	nodes map[int32]bool
}

func (l *sentBrokers) OnBrokerWrite(broker kgo.BrokerMetadata, key int16, written int, _, _ time.Duration, _ error) {
	if key == kmsg.Produce.Int16() && written > 0 {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.nodes[broker.NodeID] = true
	}
}

func (l *sentBrokers) take(node int32) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	defer delete(l.nodes, node)
	return l.nodes[node]
}
