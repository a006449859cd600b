package client

import (
	"context"
	"errors"
	"io"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	kafkago "github.com/segmentio/kafka-go"
)

type kafkaGoConsumer struct {
	*host
	readers []*kafkago.Reader // one for a group, and otherwise one for each partition

	mu          sync.Mutex
	held        map[string][]int32
	uncommitted []kafkago.Message

	// A seek comes between two reads. One that was waiting would still take a message from before it.
	seeking   sync.RWMutex
	reading   context.Context
	interrupt context.CancelFunc
}

func openKafkaGoConsumer(h *host, addrs []string, dialer *kafkago.Dialer) library {
	c, k := h.consumer, &kafkaGoConsumer{host: h}
	k.reading, k.interrupt = context.WithCancel(h.alive)
	cfg := kafkago.ReaderConfig{Brokers: addrs, Dialer: dialer}
	if c.Isolation == ReadCommitted {
		cfg.IsolationLevel = kafkago.ReadCommitted
	}
	for _, p := range c.Assign {
		cfg.Topic, cfg.Partition = p.Topic, int(p.Partition)
		k.readers = append(k.readers, kafkago.NewReader(cfg))
	}
	if c.Group != "" {
		cfg.GroupID, cfg.GroupTopics, cfg.Logger = c.Group, c.Topics, kafkago.LoggerFunc(k.noteRebalance)
		// A reader finishes its fetch before it joins again.
		cfg.SessionTimeout, cfg.HeartbeatInterval, cfg.MaxWait = c.SessionTimeout, c.heartbeat(), 2*c.heartbeat()
		if c.Protocol == EagerProtocol {
			cfg.GroupBalancers = []kafkago.GroupBalancer{kafkago.RoundRobinGroupBalancer{}}
		}
		if c.FromLatest {
			cfg.StartOffset = kafkago.LastOffset
		}
		k.readers = append(k.readers, kafkago.NewReader(cfg))
	}
	for _, reader := range k.readers {
		go k.poll(reader)
	}
	return k
}

// noteRebalance reads the log, since a Reader has no listener.
func (k *kafkaGoConsumer) noteRebalance(format string, args ...any) {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case strings.HasPrefix(format, "subscribed to topics and partitions"):
		k.held = map[string][]int32{}
		for _, key := range reflect.ValueOf(args[0]).MapKeys() {
			topic := key.FieldByName("topic").String()
			k.held[topic] = append(k.held[topic], int32(key.FieldByName("partition").Int()))
		}
		k.rebalance("assigned", k.held)
	case strings.HasPrefix(format, "stopped commit for group"):
		k.rebalance("revoked", k.held)
	}
}

func (k *kafkaGoConsumer) poll(reader *kafkago.Reader) {
	read := reader.ReadMessage
	if k.consumer.ManualCommit {
		read = func(ctx context.Context) (kafkago.Message, error) {
			m, err := reader.FetchMessage(ctx)
			if err == nil {
				k.mu.Lock()
				defer k.mu.Unlock()
				k.uncommitted = append(k.uncommitted, m)
			}
			return m, err
		}
	}
	for k.room() > 0 {
		k.seeking.RLock()
		ctx := k.reading
		m, err := read(ctx)
		k.seeking.RUnlock()
		switch {
		case errors.Is(err, io.EOF) || k.alive.Err() != nil:
			return
		case err != nil && ctx.Err() != nil:
			continue
		case err != nil:
			k.fail(err)
			time.Sleep(rejoinPause)
			continue
		}
		record := Record{
			Topic: m.Topic, Partition: int32(m.Partition), Offset: m.Offset,
			Key: string(m.Key), Value: string(m.Value), Tombstone: m.Value == nil,
		}
		for _, h := range m.Headers {
			record.Headers = append(record.Headers, Header{h.Key, string(h.Value)})
		}
		k.deliver(record)
	}
}

func (*kafkaGoConsumer) send(_ Record, done func(int64, error)) {
	done(0, errors.New("a consumer cannot send"))
}

func (k *kafkaGoConsumer) call(string) error {
	k.mu.Lock()
	messages := k.uncommitted
	k.uncommitted = nil
	k.mu.Unlock()
	return k.readers[0].CommitMessages(k.alive, messages...)
}

func (k *kafkaGoConsumer) seek(to Record) error {
	i := slices.Index(k.consumer.Assign, Partition{to.Topic, to.Partition})
	if i < 0 {
		return errors.New("kafka-go can seek only in a partition that was assigned by hand")
	}
	k.interrupt()
	k.seeking.Lock()
	defer k.seeking.Unlock()
	k.reading, k.interrupt = context.WithCancel(k.alive)
	return k.readers[i].SetOffset(to.Offset)
}

func (k *kafkaGoConsumer) close() (err error) {
	for _, reader := range k.readers {
		err = errors.Join(err, reader.Close())
	}
	return err
}
