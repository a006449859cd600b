package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/wire/records"
)

const (
	// maxTransactionTopics bounds the topics whose sequences an epoch keeps.
	maxTransactionTopics = 4096
	maxExtraTime         = 24 * time.Hour
)

// Link is a way to the brokers, with one connection to each, that any number of Transactions may share.
type Link struct{ writer *writer }

// NewLink does no I/O. The options say how it connects. The caller closes it.
func (c *Client) NewLink(options ...kgo.Opt) (*Link, error) {
	client, err := c.NewLeanKafka(append(slices.Clip(options), explicitTransactions())...)
	if err != nil {
		return nil, err
	}
	return &Link{newWriter(c, client)}, nil
}

// DirectLink leads straight to the brokers. It is the Client's to close.
func (c *Client) DirectLink() *Link { return c.direct }

// Close ends the link's connections.
func (l *Link) Close() { l.writer.links[0].Close() }

// OutputPartition names a partition that a transaction writes to.
type OutputPartition struct {
	Topic     string
	Partition int32
}

// Refusals says why each of some partitions did not take its records.
type Refusals map[OutputPartition]error

// Transactions writes one transaction after another under a transactional id. Each is
// an Add, any number of Writes, and then Commit, or Abort if anything failed. It has no
// connection of its own. Goroutines may Write at once, to different topics.
type Transactions struct {
	producer *Producer
	// added is true once the coordinator may have opened a transaction.
	added bool
}

// NewTransactions takes the next epoch of a transactional id, which aborts any transaction that is open under it.
func (c *Client) NewTransactions(ctx context.Context, transactionalID string) (*Transactions, error) {
	producer, err := c.NewProducer(ctx, transactionalID)
	if err != nil {
		return nil, err
	}
	return &Transactions{producer: producer}, nil
}

// Transactions takes the next epoch, whose transactions may last longer by extraTime, as far as the
// brokers allow. The producer must make no plain Write after that.
func (p *Producer) Transactions(ctx context.Context, extraTime time.Duration) (*Transactions, error) {
	p.extraTime = min(extraTime, maxExtraTime)
	return &Transactions{producer: p}, p.Renew(ctx)
}

// Add begins a transaction on some partitions. It waits for each to have a leader,
// since a transaction cannot end until all its partitions have taken a marker.
func (t *Transactions) Add(ctx context.Context, partitions []OutputPartition) (Refusals, error) {
	if len(t.producer.topics) > maxTransactionTopics {
		if err := t.renew(ctx); err != nil {
			return nil, err
		}
	}
	byTopic := map[string][]int32{}
	for _, p := range partitions {
		byTopic[p.Topic] = append(byTopic[p.Topic], p.Partition)
	}
	for topic, numbers := range byTopic {
		slices.Sort(numbers)
		byTopic[topic] = slices.Compact(numbers)
	}
	if refused, err := t.awaitLeaders(ctx, byTopic); err != nil || len(refused) > 0 {
		return refused, err
	}
	t.added = true
	reply, err := t.producer.addPartitions(ctx, byTopic)
	if err == nil {
		return nil, nil
	}
	refused := Refusals{}
	for i := 0; reply != nil && i < len(reply.Topics); i++ {
		for _, p := range reply.Topics[i].Partitions {
			if p.ErrorCode == kerr.TopicAuthorizationFailed.Code || p.ErrorCode == kerr.UnknownTopicOrPartition.Code {
				refused[OutputPartition{reply.Topics[i].Topic, p.Partition}] = kerr.ErrorForCode(p.ErrorCode)
			}
		}
	}
	if len(refused) > 0 {
		return refused, nil
	}
	return nil, fmt.Errorf("begin a transaction: %w", err)
}

func (t *Transactions) awaitLeaders(ctx context.Context, byTopic map[string][]int32) (refused Refusals, _ error) {
	var found map[string]result[Topic]
	for tries := 0; ; tries++ {
		var unknown []string
		lacking := Refusals{}
		for name, numbers := range byTopic {
			to, before := t.producer.topics[name], len(lacking)
			for _, number := range numbers {
				switch at := (OutputPartition{name, number}); {
				case found[name].err != nil:
					lacking[at] = found[name].err
				case to == nil || int(number) >= len(to.Leaders):
					lacking[at] = kerr.UnknownTopicOrPartition
				case to.Leaders[number] < 0:
					lacking[at] = kerr.LeaderNotAvailable
				}
			}
			if len(lacking) > before {
				unknown = append(unknown, name)
			}
		}
		if unknown == nil {
			return nil, nil
		} else if tries > 0 && !Backoff().Wait(ctx, tries) {
			return lacking, nil
		}
		var err error
		if found, err = t.producer.client.descriptions.get(ctx, unknown...); err != nil && tries > 0 {
			return lacking, nil //nolint:nilerr // the last answer stands
		} else if err != nil {
			return nil, fmt.Errorf("describe a transaction's topics: %w", err)
		}
		for _, name := range unknown {
			if now, answered := found[name]; answered && now.err == nil {
				t.learn(now.value)
			}
		}
	}
}

// learn keeps the sequences of a topic that is still the same.
func (t *Transactions) learn(topic Topic) {
	old := t.producer.topics[topic.Name]
	if old != nil && old.ID == topic.ID && len(topic.Leaders) < len(old.Leaders) {
		return // that broker lags
	}
	if t.producer.Open(topic, 0); old != nil && old.ID == topic.ID {
		copy(t.producer.topics[topic.Name].sequences, old.sequences)
	}
}

// Write sends records to partitions that were added, in batches of up to a topic's limit. It gives
// up at the first refusal, or when some partition has taken no batch for as long as timeout.
func (t *Transactions) Write(ctx context.Context, link *Link, list []*kgo.Record, limit func(topic string) int, timeout time.Duration) (Refusals, error) {
	writes, err := t.producer.divide(list)
	if err != nil {
		return nil, err
	}
	for _, w := range writes {
		w.to.limit = limit(w.to.Name)
	}
	for len(writes) > 0 {
		round, cancel := context.WithTimeout(ctx, timeout)
		refused, err := t.writeRound(round, link, writes)
		if cancel(); err != nil || len(refused) > 0 {
			return refused, err
		}
		writes = slices.DeleteFunc(writes, func(w *partitionWrite) bool { return len(w.records) == 0 })
	}
	return nil, nil
}

// writeRound writes one batch to each partition. One that is late is refused with ctx's error.
func (t *Transactions) writeRound(ctx context.Context, link *Link, writes []*partitionWrite) (Refusals, error) {
	p := t.producer
	for tries := 0; ; tries++ {
		batches := p.nextBatches(writes, records.TransactionalBit)
		for _, b := range batches {
			b.transactionalID, b.abandoned = p.transactionalID, ctx.Done()
		}
		link.writer.submit(batches)
		var left []*partitionWrite
		refused := Refusals{}
		for _, w := range writes {
			// Kafka calls a corrupt batch retriable, and says the same of a record with no key in a compacted topic.
			if err := p.await(ctx, w); err != nil && (!isTransient(err) || errors.Is(err, kerr.CorruptMessage)) {
				refused[OutputPartition{w.to.Name, w.number}] = err
			} else if err != nil {
				left = append(left, w)
			}
		}
		if writes = left; len(refused) > 0 || len(writes) == 0 {
			return refused, nil
		}
		if !Backoff().Wait(ctx, tries) {
			for _, w := range writes {
				refused[OutputPartition{w.to.Name, w.number}] = ctx.Err()
			}
			return refused, nil
		}
		// A missing topic is left to run out of time, so that it is known whose write it held up.
		if err := p.relocate(ctx, writes, 0); err != nil {
			return nil, err
		}
	}
}

// Commit ends the transaction. If it fails, the outcome is unknown.
func (t *Transactions) Commit(ctx context.Context) error {
	if err := t.producer.endTransaction(ctx, true); err != nil {
		return fmt.Errorf("commit a transaction: %w", err)
	}
	t.added = false
	return nil
}

// Abort takes the next epoch too, so that a batch which is still on its way cannot join a later
// transaction. It fails if another producer has taken the id. After that, nothing more may be written.
func (t *Transactions) Abort(ctx context.Context) error {
	if !t.added {
		return nil
	}
	// The state is invalid if the coordinator had not opened the transaction.
	if err := t.producer.endTransaction(ctx, false); err != nil && !errors.Is(err, kerr.InvalidTxnState) {
		return fmt.Errorf("abort a transaction: %w", err)
	}
	t.added = false
	return t.renew(ctx)
}

func (t *Transactions) renew(ctx context.Context) error {
	clear(t.producer.topics)
	return t.producer.Renew(ctx)
}

// IsFenced reports whether an error means that a producer's epoch is no longer its transactional id's.
func IsFenced(err error) bool {
	return errors.Is(err, kerr.ProducerFenced) || errors.Is(err, kerr.InvalidProducerEpoch) || errors.Is(err, kerr.InvalidProducerIDMapping)
}
