package kafka

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// maxRequestBytes may be passed by a request's first batch.
	maxRequestBytes = 4 << 20
	// produceTimeoutMillis is how long a slow replica may hold up a shared connection.
	produceTimeoutMillis = 5000
)

// writer sends the batches of every Producer. For each broker it has one request
// in flight on each link, and what arrives meanwhile shares the next.
type writer struct {
	client *Client
	// links has the one that is preferred last.
	links []*kgo.Client

	mu     sync.Mutex
	queues map[int32]*sendQueue
}

func newWriter(c *Client, links ...*kgo.Client) *writer {
	return &writer{client: c, links: links, queues: map[int32]*sendQueue{}}
}

// sendQueue is bounded by the Producers, each of which has one batch out for a partition.
type sendQueue struct {
	waiting []*batch
	// idle has the links with no request in flight to this broker.
	idle []*kgo.Client
}

// batch is one attempt to write. The writer sets offset and err, and then closes done.
type batch struct {
	partitionKey
	leader int32
	bytes  []byte
	// transactionalID is empty for a plain batch. One of a transaction is not sent once abandoned is closed.
	transactionalID string
	abandoned       <-chan struct{}
	done            chan struct{}
	offset          int64
	err             error
}

func (w *writer) submit(batches []*batch) {
	w.mu.Lock()
	defer w.mu.Unlock()
	touched := map[int32]*sendQueue{}
	for _, b := range batches {
		if w.queues[b.leader] == nil {
			w.queues[b.leader] = &sendQueue{idle: slices.Clone(w.links)}
		}
		q := w.queues[b.leader]
		q.waiting, touched[b.leader] = append(q.waiting, b), q
	}
	for leader, q := range touched {
		if last := len(q.idle) - 1; last >= 0 {
			link := q.idle[last]
			q.idle = q.idle[:last]
			go w.drain(leader, q, link)
		}
	}
}

func (w *writer) drain(leader int32, q *sendQueue, link *kgo.Client) {
	for {
		w.mu.Lock()
		batches := q.take()
		if len(batches) == 0 {
			q.idle = append(q.idle, link)
			w.mu.Unlock()
			return
		}
		w.mu.Unlock()
		if err := w.send(link.Broker(int(leader)), batches); err != nil {
			// Those that wait would only find the same broker unreachable, one request after another.
			w.mu.Lock()
			waiting := q.waiting
			q.waiting = nil
			w.mu.Unlock()
			for _, b := range slices.AppendSeq(waiting, maps.Values(batches)) {
				b.finish(-1, err)
			}
			w.client.relearnBrokers(link)
		}
	}
}

// take gives the batches of one request, which has room for one to each partition, and for one transactional id.
func (q *sendQueue) take() map[partitionKey]*batch {
	taken, size, left := map[partitionKey]*batch{}, 0, q.waiting[:0]
	var id string
	for _, b := range q.waiting {
		switch {
		case isClosed(b.abandoned):
			b.finish(-1, context.Canceled)
		case taken[b.partitionKey] == nil && (size == 0 || size+len(b.bytes) <= maxRequestBytes && b.transactionalID == id):
			taken[b.partitionKey], size, id = b, size+len(b.bytes), b.transactionalID
		default:
			left = append(left, b)
		}
	}
	clear(q.waiting[len(left):])
	q.waiting = left
	return taken
}

// send finishes every batch, unless it fails.
func (w *writer) send(broker *kgo.Broker, batches map[partitionKey]*batch) error {
	request := kmsg.NewPtrProduceRequest()
	request.Acks, request.TimeoutMillis = -1, produceTimeoutMillis
	indexes, topics := map[topicKey]int{}, askedTopics{}
	for key, b := range batches {
		if b.transactionalID != "" {
			request.TransactionID = &b.transactionalID
		}
		if _, listed := indexes[key.topicKey]; !listed {
			indexes[key.topicKey], request.Topics = len(request.Topics), append(request.Topics, kmsg.ProduceRequestTopic{Topic: key.name, TopicID: key.id})
		}
		topic := &request.Topics[indexes[key.topicKey]]
		topic.Partitions = append(topic.Partitions, kmsg.ProduceRequestTopicPartition{Partition: key.number, Records: b.bytes})
	}
	reply, err := request.RequestWith(w.client.life, broker)
	if err != nil {
		return err
	}
	topics.learn(indexes)
	for _, t := range reply.Topics {
		for _, p := range t.Partitions {
			if key := (partitionKey{topics.find(t.Topic, t.TopicID), p.Partition}); batches[key] != nil {
				batches[key].finish(p.BaseOffset, brokerError(p.ErrorCode, p.ErrorMessage))
				delete(batches, key)
			}
		}
	}
	for _, b := range batches {
		b.finish(-1, errNoResult)
	}
	return nil
}

func (b *batch) finish(offset int64, err error) {
	b.offset, b.err = offset, err
	close(b.done)
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}
