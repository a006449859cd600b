package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

const (
	// TransactionTimeout ends the transaction, or the fence, of an owner that dies in the middle of it.
	TransactionTimeout = 30 * time.Second
	// lateEpoch leaves room before 32,767, where the coordinator gives out another producer id.
	lateEpoch = 32_000
)

// NewProducer takes the next epoch of a transactional id, which aborts any transaction that is open under it.
func (c *Client) NewProducer(ctx context.Context, transactionalID string) (*Producer, error) {
	p := &Producer{client: c, transactionalID: transactionalID, id: -1, epoch: -1, topics: map[string]*destination{}}
	if err := p.nextEpoch(ctx); err != nil {
		return nil, fmt.Errorf("take over the transactional id: %w", err)
	}
	return p, nil
}

// Renew takes the next epoch, and fails if another producer has taken one. Call it
// at least daily, once earlier owners are fenced: Kafka forgets an unused transactional
// id after a week, and a successor with another producer id would fence nobody. For the
// same reason it runs through the last epochs, so that the id changes while nothing is in flight.
func (p *Producer) Renew(ctx context.Context) error {
	p.renewing.Lock()
	defer p.renewing.Unlock()
	for err := p.Err(); ; {
		if err == nil {
			err = p.nextEpoch(ctx)
		}
		if err != nil {
			return p.fail(fmt.Errorf("renew the transactional id: %w", err))
		} else if p.epoch < lateEpoch {
			return nil
		}
	}
}

// NeedsRenewal reports whether the epoch is near its limit, so that Renew is due although the producer is new.
func (p *Producer) NeedsRenewal() bool { return p.epoch >= lateEpoch }

// nextEpoch also waits for the markers of the last transaction to be written (KIP-360).
func (p *Producer) nextEpoch(ctx context.Context) error {
	return whileCoordinatorIsBusy(ctx, func() error {
		request := kmsg.NewPtrInitProducerIDRequest()
		request.TransactionalID, request.TransactionTimeoutMillis = &p.transactionalID, int32((TransactionTimeout + p.extraTime).Milliseconds())
		request.ProducerID, request.ProducerEpoch = p.id, p.epoch
		reply, err := request.RequestWith(ctx, &p.client.coordinators)
		switch {
		case err != nil:
			return err
		case reply.ErrorCode == kerr.InvalidTransactionTimeout.Code && p.extraTime > 0:
			p.extraTime = (p.extraTime / 2).Truncate(time.Second)
			return p.nextEpoch(ctx)
		case reply.ErrorCode != 0:
			return kerr.ErrorForCode(reply.ErrorCode)
		}
		p.id, p.epoch = reply.ProducerID, reply.ProducerEpoch
		p.mu.Lock()
		defer p.mu.Unlock()
		for _, to := range p.topics {
			clear(to.sequences)
		}
		return nil
	})
}

// Fence shows the epoch to every partition of some open topics, so that no write of an
// earlier owner lands after it returns. Kafka takes no empty batch, so it ends an empty
// transaction, which leaves a marker in each.
func (p *Producer) Fence(ctx context.Context, topics ...Topic) error {
	partitions := map[string][]int32{}
	for _, topic := range topics {
		for partition := range int32(len(topic.Leaders)) {
			partitions[topic.Name] = append(partitions[topic.Name], partition)
		}
	}
	_, err := p.addPartitions(ctx, partitions)
	if err == nil {
		err = p.endTransaction(ctx, true)
	}
	if err != nil {
		return p.fail(fmt.Errorf("fence the last owner: %w", err))
	}
	return p.Renew(ctx)
}

// explicitTransactions keeps a client to the versions before KIP-890, whose transactions keep their epoch.
func explicitTransactions() kgo.Opt {
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.AddPartitionsToTxn.Int16(), 3)
	versions.SetMaxKeyVersion(kmsg.EndTxn.Int16(), 3)
	versions.SetMaxKeyVersion(kmsg.Produce.Int16(), 11)
	return kgo.MaxVersions(versions)
}

// addPartitions also gives the last reply, if there was one.
func (p *Producer) addPartitions(ctx context.Context, partitions map[string][]int32) (last *kmsg.AddPartitionsToTxnResponse, err error) {
	add := kmsg.NewPtrAddPartitionsToTxnRequest()
	add.TransactionalID, add.ProducerID, add.ProducerEpoch = p.transactionalID, p.id, p.epoch
	for topic, numbers := range partitions {
		add.Topics = append(add.Topics, kmsg.AddPartitionsToTxnRequestTopic{Topic: topic, Partitions: numbers})
	}
	err = whileCoordinatorIsBusy(ctx, func() error {
		reply, err := new(*add).RequestWith(ctx, &p.client.coordinators)
		if err != nil {
			return err
		}
		last = reply
		return kerr.ErrorForCode(firstRefusal(reply))
	})
	return last, err
}

func (p *Producer) endTransaction(ctx context.Context, commit bool) error {
	end := kmsg.NewPtrEndTxnRequest()
	end.TransactionalID, end.ProducerID, end.ProducerEpoch, end.Commit = p.transactionalID, p.id, p.epoch, commit
	return whileCoordinatorIsBusy(ctx, func() error {
		reply, err := end.RequestWith(ctx, &p.client.coordinators)
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(reply.ErrorCode)
	})
}

func firstRefusal(reply *kmsg.AddPartitionsToTxnResponse) int16 {
	for _, t := range reply.Topics {
		for _, p := range t.Partitions {
			if p.ErrorCode != 0 && p.ErrorCode != kerr.OperationNotAttempted.Code {
				return p.ErrorCode
			}
		}
	}
	return reply.ErrorCode
}

func whileCoordinatorIsBusy(ctx context.Context, try func() error) error {
	return Backoff().Retry(ctx, func(err error) bool { return isTransient(err) || errors.Is(err, kerr.ConcurrentTransactions) }, try)
}
