package client

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
)

// rejoinPause stands for the pause that an application makes before it joins again after an error.
const rejoinPause = 500 * time.Millisecond

type saramaConsumer struct {
	*host
	stop    func() error
	session atomic.Pointer[sarama.ConsumerGroupSession]
	// A seek ends the session with rejoin, and the next one begins at sought.
	rejoin  atomic.Pointer[context.CancelFunc]
	sought  atomic.Pointer[Record]
	arrived chan struct{}
}

func openSaramaConsumer(h *host, addrs []string, cfg *sarama.Config) (library, error) {
	c := h.consumer
	cfg.Consumer.Return.Errors = true
	if !c.FromLatest {
		cfg.Consumer.Offsets.Initial = sarama.OffsetOldest
	}
	cfg.Consumer.Offsets.AutoCommit.Enable = !c.ManualCommit
	cfg.Consumer.Group.InstanceId = c.InstanceID
	if c.Isolation == ReadCommitted {
		cfg.Consumer.IsolationLevel = sarama.ReadCommitted
	}
	if c.SessionTimeout > 0 {
		cfg.Consumer.Group.Session.Timeout, cfg.Consumer.Group.Heartbeat.Interval = c.SessionTimeout, c.heartbeat()
	}
	switch c.Protocol {
	case EagerProtocol:
		cfg.Consumer.Group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{sarama.NewBalanceStrategyRoundRobin()}
	case CooperativeProtocol:
		cfg.Consumer.Group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{sarama.NewBalanceStrategyCooperativeSticky()}
	default:
	}
	s := &saramaConsumer{host: h, arrived: make(chan struct{}, 1)}
	if c.Group == "" {
		return s, s.assign(addrs, cfg)
	}
	return s, s.join(addrs, cfg)
}

func (s *saramaConsumer) assign(addrs []string, cfg *sarama.Config) error {
	consumer, err := sarama.NewConsumer(addrs, cfg)
	if err != nil {
		return err
	}
	var readers []sarama.PartitionConsumer
	s.stop = func() error {
		for _, reader := range readers {
			reader.AsyncClose()
		}
		return consumer.Close()
	}
	for _, p := range s.consumer.Assign {
		reader, err := consumer.ConsumePartition(p.Topic, p.Partition, sarama.OffsetOldest)
		if err != nil {
			return errors.Join(err, s.stop())
		}
		readers = append(readers, reader)
		go func() {
			for m := range reader.Messages() {
				s.report(m)
			}
		}()
		go func() {
			for err := range reader.Errors() {
				s.fail(err)
			}
		}()
	}
	return nil
}

func (s *saramaConsumer) join(addrs []string, cfg *sarama.Config) error {
	group, err := sarama.NewConsumerGroup(addrs, s.consumer.Group, cfg)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(s.alive)
	s.stop = func() error { cancel(); return group.Close() }
	go func() {
		for err := range group.Errors() {
			s.fail(err)
		}
	}()
	go func() {
		for ctx.Err() == nil {
			session, rejoin := context.WithCancel(ctx)
			s.rejoin.Store(&rejoin)
			if err := group.Consume(session, s.consumer.Topics, s); err != nil && session.Err() == nil {
				s.fail(err)
				time.Sleep(rejoinPause)
			}
			rejoin()
		}
	}()
	return nil
}

func (s *saramaConsumer) Setup(session sarama.ConsumerGroupSession) error {
	s.session.Store(&session)
	if to := s.sought.Swap(nil); to != nil {
		// The first only moves back, and the second only forward.
		session.ResetOffset(to.Topic, to.Partition, to.Offset, "")
		session.MarkOffset(to.Topic, to.Partition, to.Offset, "")
		s.arrived <- struct{}{}
	}
	return nil
}

func (s *saramaConsumer) Cleanup(sarama.ConsumerGroupSession) error {
	s.session.Store(nil)
	return nil
}

// ConsumeClaim reports rebalances one partition at a time, because a cooperative session outlives its claims.
func (s *saramaConsumer) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	held := map[string][]int32{claim.Topic(): {claim.Partition()}}
	s.rebalance("assigned", held)
	defer s.rebalance("revoked", held)
	for m := range claim.Messages() {
		if s.room() > 0 {
			session.MarkMessage(m, "")
			s.report(m)
		}
	}
	return nil
}

func (s *saramaConsumer) report(m *sarama.ConsumerMessage) {
	record := Record{
		Topic: m.Topic, Partition: m.Partition, Offset: m.Offset,
		Key: string(m.Key), Value: string(m.Value), Tombstone: m.Value == nil,
	}
	for _, h := range m.Headers {
		record.Headers = append(record.Headers, Header{string(h.Key), string(h.Value)})
	}
	s.deliver(record)
}

func (*saramaConsumer) send(_ Record, done func(int64, error)) {
	done(0, errors.New("a consumer cannot send"))
}

func (s *saramaConsumer) call(string) error {
	session := s.session.Load()
	if session == nil {
		return errors.New("commit outside a group session")
	}
	(*session).Commit()
	return nil
}

func (s *saramaConsumer) seek(to Record) error {
	if s.session.Load() == nil {
		return errors.New("seek outside a group session")
	}
	s.sought.Store(&to)
	(*s.rejoin.Load())()
	select {
	case <-s.arrived:
	case <-s.alive.Done():
	}
	return s.alive.Err()
}

func (s *saramaConsumer) close() error { return s.stop() }
