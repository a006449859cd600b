package client

import (
	"context"
	"strings"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/sasl"
)

func openSarama(h *host) (library, error) {
	cfg := sarama.NewConfig()
	cfg.Net.Proxy.Enable, cfg.Net.Proxy.Dialer = true, h
	if h.ClientID != "" {
		cfg.ClientID = h.ClientID
	}
	if s := h.SASL; s != nil {
		cfg.Net.SASL.Enable, cfg.Net.SASL.Mechanism = true, sarama.SASLMechanism(s.Mechanism)
		cfg.Net.SASL.User, cfg.Net.SASL.Password = s.Username, s.Password
		cfg.Net.SASL.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &scramExchange{mechanism: s.mechanism()} }
		cfg.Net.SASL.TokenProvider = saramaTokens{s}
		if s.HandshakeV0 {
			cfg.Net.SASL.Version, cfg.ApiVersionsRequest = sarama.SASLHandshakeV0, false
		}
	}
	addrs := strings.Split(h.Bootstrap, ",")
	if h.producer != nil {
		return openSaramaProducer(h.producer, addrs, cfg)
	}
	return openSaramaConsumer(h, addrs, cfg)
}

type saramaTokens struct{ login *SASL }

func (t saramaTokens) Token() (*sarama.AccessToken, error) {
	token, err := t.login.Token(context.Background())
	return &sarama.AccessToken{Token: token}, err
}

// scramExchange lends franz-go's SCRAM to sarama, which has none of its own.
type scramExchange struct {
	mechanism sasl.Mechanism
	session   sasl.Session
	done      bool
}

func (*scramExchange) Begin(_, _, _ string) error { return nil }

func (s *scramExchange) Step(challenge string) (string, error) {
	var reply []byte
	var err error
	if s.session == nil {
		s.session, reply, err = s.mechanism.Authenticate(context.Background(), "")
	} else {
		s.done, reply, err = s.session.Challenge([]byte(challenge))
	}
	return string(reply), err
}

func (s *scramExchange) Done() bool { return s.done }

type saramaProducer struct {
	producer sarama.AsyncProducer
	drained  chan struct{}
}

func openSaramaProducer(p *ProducerConfig, addrs []string, cfg *sarama.Config) (library, error) {
	cfg.Producer.Return.Successes = true
	cfg.Producer.Partitioner = sarama.NewManualPartitioner
	cfg.Producer.Transaction.ID = p.TransactionalID
	cfg.Producer.Flush.Frequency = p.Linger
	if p.Delivery != DefaultDelivery {
		cfg.Producer.RequiredAcks = sarama.RequiredAcks(p.Delivery.acks())
	}
	if p.Delivery == Idempotent {
		cfg.Producer.Idempotent, cfg.Net.MaxOpenRequests = true, 1
	}
	if p.Codec != "" {
		if err := cfg.Producer.Compression.UnmarshalText([]byte(p.Codec)); err != nil {
			return nil, err
		}
	}
	producer, err := sarama.NewAsyncProducer(addrs, cfg)
	if err != nil {
		return nil, err
	}
	s := &saramaProducer{producer, make(chan struct{})}
	go func() {
		for m := range producer.Successes() {
			m.Metadata.(func(int64, error))(m.Offset, nil)
		}
		close(s.drained)
	}()
	go func() {
		for e := range producer.Errors() {
			e.Msg.Metadata.(func(int64, error))(0, e.Err)
		}
	}()
	return s, nil
}

func (s *saramaProducer) send(r Record, done func(int64, error)) {
	m := &sarama.ProducerMessage{Topic: r.Topic, Partition: r.Partition, Metadata: done}
	if r.Key != "" {
		m.Key = sarama.StringEncoder(r.Key)
	}
	if !r.Tombstone {
		m.Value = sarama.StringEncoder(r.Value)
	}
	for _, h := range r.Headers {
		m.Headers = append(m.Headers, sarama.RecordHeader{Key: []byte(h.Key), Value: []byte(h.Value)})
	}
	s.producer.Input() <- m
}

func (s *saramaProducer) call(op string) error {
	switch op {
	case "begin":
		return s.producer.BeginTxn()
	case "commit":
		return s.producer.CommitTxn()
	default:
		return s.producer.AbortTxn()
	}
}

func (s *saramaProducer) close() error {
	s.producer.AsyncClose()
	<-s.drained
	return nil
}
