package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/wire/records"
)

// leaderCheck is how often a write that has no answer looks whether its leader has been replaced.
const leaderCheck = time.Second

// Producer writes plain idempotent batches under the id and epoch of a transactional
// id. A partition refuses an older epoch once it has seen a newer, so that fences an
// earlier owner at none of a transaction's cost. Goroutines may write at once, to
// different partitions. After any error it writes no more.
type Producer struct {
	client          *Client
	transactionalID string

	// renewing is held for reading by each Write.
	renewing sync.RWMutex
	id       int64
	epoch    int16
	// extraTime is added to TransactionTimeout.
	extraTime time.Duration

	mu     sync.Mutex
	topics map[string]*destination
	failed error
}

// destination is a topic that a Producer may write to.
type destination struct {
	Topic
	limit     int
	sequences []int32
	// ends has the offset after the last acknowledged record of each partition, or 0.
	ends []int64
}

// Open allows writes to a topic, in batches of up to limit bytes.
func (p *Producer) Open(topic Topic, limit int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.topics[topic.Name] = &destination{Topic: topic, limit: limit, sequences: make([]int32, len(topic.Leaders)), ends: make([]int64, len(topic.Leaders))}
}

// RaiseEnds moves each offset up to the end of what the producer has written to that partition of a topic.
func (p *Producer) RaiseEnds(topic string, offsets []int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for partition, end := range p.topics[topic].ends {
		offsets[partition] = max(offsets[partition], end)
	}
}

// Err is the error that has ended the producer. Without one, every write has been acknowledged.
func (p *Producer) Err() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.failed
}

func (p *Producer) fail(err error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.failed = cmp.Or(p.failed, err)
	return err
}

// partitionWrite is the records of one Write for one partition. The first count of them are in attempt.
type partitionWrite struct {
	to      *destination
	number  int32
	records []*kgo.Record
	count   int
	bytes   []byte
	attempt *batch
}

// Write returns once every record is acknowledged, and sets their offsets. It keeps
// each partition's order. A partition's records go in one batch, and so are written
// all or not at all, unless they are over the topic's limit.
func (p *Producer) Write(ctx context.Context, list []*kgo.Record) error {
	p.renewing.RLock()
	defer p.renewing.RUnlock()
	writes, err := p.divide(list)
	if err != nil {
		return err
	}
	// A partition has one batch out at a time. One that has forgotten the producer takes
	// any sequence, so a second batch could overtake a first that has to be retried.
	for tries := 0; len(writes) > 0; {
		p.client.writer.submit(p.nextBatches(writes, 0))
		var retryErr error
		left := writes[:0]
		for _, w := range writes {
			switch err := p.await(ctx, w); {
			case err == nil:
			case !isTransient(err) || ctx.Err() != nil || errors.Is(err, ErrReplaced):
				return p.fail(fmt.Errorf("write to topic %s: %w", w.to.Name, err))
			default:
				retryErr = fmt.Errorf("write to topic %s: %w", w.to.Name, err)
			}
			if len(w.records) > 0 {
				left = append(left, w)
			}
		}
		if writes = left; retryErr == nil {
			tries = 0
		} else if tries++; !Backoff().Wait(ctx, tries-1) {
			return p.fail(retryErr)
		} else if err := p.relocate(ctx, writes, tries); err != nil {
			return p.fail(err)
		}
	}
	return nil
}

func (p *Producer) divide(list []*kgo.Record) (writes []*partitionWrite, _ error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	byTopic := map[string][]*partitionWrite{}
	var name string
	var partitions []*partitionWrite
	for _, record := range list {
		if partitions == nil || record.Topic != name {
			if name = record.Topic; byTopic[name] == nil && p.topics[name] != nil {
				byTopic[name] = make([]*partitionWrite, len(p.topics[name].Leaders))
			}
			partitions = byTopic[name]
		}
		if record.Partition < 0 || int(record.Partition) >= len(partitions) {
			return nil, fmt.Errorf("partition %d of topic %s is not among the job's outputs", record.Partition, name)
		}
		w := partitions[record.Partition]
		if w == nil {
			w = &partitionWrite{to: p.topics[name], number: record.Partition}
			partitions[record.Partition], writes = w, append(writes, w)
		}
		w.records = append(w.records, record)
	}
	return writes, p.failed
}

// nextBatches gives each partition's next batch, or its last one again.
func (p *Producer) nextBatches(writes []*partitionWrite, attributes int16) []*batch {
	batches := make([]*batch, 0, len(writes))
	for _, w := range writes {
		p.mu.Lock()
		header := kmsg.RecordBatch{Attributes: attributes, ProducerID: p.id, ProducerEpoch: p.epoch, FirstSequence: w.to.sequences[w.number]}
		key, leader := partitionKey{topicKey{w.to.Name, w.to.ID}, w.number}, w.to.Leaders[w.number]
		p.mu.Unlock()
		if w.bytes == nil {
			w.bytes, w.count = records.Append(nil, header, w.records, w.to.limit)
		}
		if w.attempt = (&batch{partitionKey: key, leader: leader, bytes: w.bytes, done: make(chan struct{})}); leader < 0 {
			w.attempt.finish(-1, kerr.LeaderNotAvailable)
		} else {
			batches = append(batches, w.attempt)
		}
	}
	return batches
}

// await takes an acknowledged batch off its write. It gives up on a leader that has been replaced, as a frozen one is.
func (p *Producer) await(ctx context.Context, w *partitionWrite) error {
	for answered := isClosed(w.attempt.done); !answered; {
		select {
		case <-w.attempt.done:
			answered = true
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(leaderCheck):
			brief, cancel := context.WithTimeout(ctx, leaderCheck)
			now, err := p.client.Describe(brief, w.to.Name)
			if cancel(); err == nil && int(w.number) < len(now.Leaders) && now.Leaders[w.number] != w.attempt.leader {
				return kerr.NotLeaderForPartition
			}
		}
	}
	if w.attempt.err != nil {
		return w.attempt.err
	}
	for i, record := range w.records[:w.count] {
		record.Offset = w.attempt.offset + int64(i)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	w.to.sequences[w.number] = (w.to.sequences[w.number] + int32(w.count)) & math.MaxInt32
	w.to.ends[w.number] = w.attempt.offset + int64(w.count)
	w.records, w.bytes = w.records[w.count:], nil
	return nil
}

// relocate learns the leaders again. A topic that one broker calls missing may be new, so that counts only if it lasts.
func (p *Producer) relocate(ctx context.Context, writes []*partitionWrite, tries int) error {
	const triesForMissing = 10
	seen := map[*destination]bool{}
	for _, w := range writes {
		if seen[w.to] {
			continue
		}
		seen[w.to] = true
		brief, cancel := context.WithTimeout(ctx, leaderCheck)
		now, err := p.client.Describe(brief, w.to.Name)
		switch cancel(); {
		case errors.Is(err, kerr.UnknownTopicOrPartition) && tries >= triesForMissing:
			return err
		case err != nil:
		case now.ID != w.to.ID:
			return fmt.Errorf("write to topic %s: %w", now.Name, ErrReplaced)
		default:
			p.mu.Lock()
			w.to.Leaders = append(now.Leaders[:0:0], w.to.Leaders...)
			copy(w.to.Leaders, now.Leaders)
			p.mu.Unlock()
		}
	}
	return nil
}
