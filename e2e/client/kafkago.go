package client

import (
	"context"
	"errors"
	"net"
	"strings"

	kafkago "github.com/segmentio/kafka-go"
	gosasl "github.com/segmentio/kafka-go/sasl"
	"github.com/twmb/franz-go/pkg/sasl"
)

func openKafkaGo(h *host) (library, error) {
	dialer := *kafkago.DefaultDialer
	dialer.ClientID = h.ClientID
	dialer.DialFunc = func(_ context.Context, network, addr string) (net.Conn, error) { return h.Dial(network, addr) }
	if h.SASL != nil {
		dialer.SASLMechanism = kafkaGoMechanism{h.SASL.mechanism()}
	}
	addrs := strings.Split(h.Bootstrap, ",")
	if h.producer != nil {
		return openKafkaGoProducer(h, addrs, &dialer)
	}
	return openKafkaGoConsumer(h, addrs, &dialer), nil
}

// kafkaGoMechanism lends franz-go's mechanisms to kafka-go, which lacks OAUTHBEARER.
type kafkaGoMechanism struct{ sasl.Mechanism }

func (m kafkaGoMechanism) Start(ctx context.Context) (gosasl.StateMachine, []byte, error) {
	session, first, err := m.Authenticate(ctx, "")
	return kafkaGoExchange{session}, first, err
}

type kafkaGoExchange struct{ sasl.Session }

func (e kafkaGoExchange) Next(_ context.Context, challenge []byte) (bool, []byte, error) {
	return e.Challenge(challenge)
}

type kafkaGoProducer struct {
	*host
	writer *kafkago.Writer
}

// kafkaGoSend travels with a message.
type kafkaGoSend struct {
	partition int
	done      func(int64, error)
}

func openKafkaGoProducer(h *host, addrs []string, dialer *kafkago.Dialer) (library, error) {
	p := h.producer
	if p.Delivery == Idempotent {
		return nil, errors.New("kafka-go has neither idempotence nor transactions")
	}
	writer := &kafkago.Writer{
		Addr: kafkago.TCP(addrs...), Async: true, BatchTimeout: p.Linger,
		Transport: &kafkago.Transport{Dial: dialer.DialFunc, SASL: dialer.SASLMechanism, ClientID: h.ClientID, Context: h.alive},
		Balancer:  kafkago.BalancerFunc(func(m kafkago.Message, _ ...int) int { return m.WriterData.(kafkaGoSend).partition }),
		Completion: func(messages []kafkago.Message, err error) {
			for _, m := range messages {
				m.WriterData.(kafkaGoSend).done(m.Offset, err)
			}
		},
	}
	if p.Delivery != DefaultDelivery {
		writer.RequiredAcks = kafkago.RequiredAcks(p.Delivery.acks())
	}
	if p.Codec != "" {
		if err := writer.Compression.UnmarshalText([]byte(p.Codec)); err != nil {
			return nil, err
		}
	}
	return &kafkaGoProducer{h, writer}, nil
}

func (k *kafkaGoProducer) send(r Record, done func(int64, error)) {
	m := kafkago.Message{Topic: r.Topic, WriterData: kafkaGoSend{int(r.Partition), done}}
	m.Key, m.Value = r.keyAndValue()
	for _, h := range r.Headers {
		m.Headers = append(m.Headers, kafkago.Header{Key: h.Key, Value: []byte(h.Value)})
	}
	if err := k.writer.WriteMessages(k.alive, m); err != nil {
		done(0, err)
	}
}

func (*kafkaGoProducer) call(op string) error { return errors.New("kafka-go cannot " + op) }

func (k *kafkaGoProducer) close() error { return k.writer.Close() }
