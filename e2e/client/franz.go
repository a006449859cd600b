package client

import (
	"context"
	"net"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// FranzOptions returns the options with which franz-go connects as c says.
func (c Conn) FranzOptions() []kgo.Opt {
	opts := []kgo.Opt{kgo.SeedBrokers(strings.Split(c.Bootstrap, ",")...), kgo.Dialer(c.Dial)}
	if c.ClientID != "" {
		opts = append(opts, kgo.ClientID(c.ClientID))
	}
	if c.SASL != nil {
		opts = append(opts, kgo.SASL(c.SASL.mechanism()))
	}
	return opts
}

func (s *SASL) mechanism() sasl.Mechanism {
	auth := scram.Auth{User: s.Username, Pass: s.Password}
	switch s.Mechanism {
	case "SCRAM-SHA-256":
		return auth.AsSha256Mechanism()
	case "SCRAM-SHA-512":
		return auth.AsSha512Mechanism()
	case oauthBearer:
		return oauth.Oauth(func(ctx context.Context) (oauth.Auth, error) {
			token, err := s.Token(ctx)
			return oauth.Auth{Token: token}, err
		})
	default:
		return plain.Auth{User: s.Username, Pass: s.Password}.AsMechanism()
	}
}

// FromFranz converts a record that franz-go has read.
func FromFranz(r *kgo.Record) Record {
	record := Record{
		Topic: r.Topic, Partition: r.Partition, Offset: r.Offset,
		Key: string(r.Key), Value: string(r.Value), Tombstone: r.Value == nil,
	}
	for _, h := range r.Headers {
		record.Headers = append(record.Headers, Header{h.Key, string(h.Value)})
	}
	return record
}

type franz struct {
	*host
	client *kgo.Client
}

func openFranz(h *host) (library, error) {
	opts := append(h.FranzOptions(), kgo.Dialer(func(_ context.Context, network, addr string) (net.Conn, error) {
		return h.Dial(network, addr)
	}), kgo.WithContext(h.alive))
	f := &franz{host: h}
	if h.producer != nil {
		opts = append(opts, f.producerOptions()...)
	} else {
		opts = append(opts, f.consumerOptions()...)
	}
	var err error
	if f.client, err = kgo.NewClient(opts...); err != nil {
		return nil, err
	}
	if h.consumer != nil {
		go f.poll()
	}
	return f, nil
}

func (f *franz) producerOptions() []kgo.Opt {
	p := f.producer
	opts := []kgo.Opt{kgo.RecordPartitioner(kgo.ManualPartitioner())}
	if p.Delivery > Idempotent {
		acks := map[Delivery]kgo.Acks{AcksAll: kgo.AllISRAcks(), AcksLeader: kgo.LeaderAck(), AcksNone: kgo.NoAck()}
		opts = append(opts, kgo.DisableIdempotentWrite(), kgo.RequiredAcks(acks[p.Delivery]))
	}
	if p.TransactionalID != "" {
		opts = append(opts, kgo.TransactionalID(p.TransactionalID))
	}
	if p.Codec != "" {
		opts = append(opts, kgo.ProducerBatchCompression(map[string]kgo.CompressionCodec{
			"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
			"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
		}[p.Codec]))
	}
	if p.Linger > 0 {
		opts = append(opts, kgo.ProducerLinger(p.Linger))
	}
	return opts
}

func (f *franz) consumerOptions() []kgo.Opt {
	c := f.consumer
	var opts []kgo.Opt
	if c.Isolation == ReadCommitted {
		opts = append(opts, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	}
	if c.Group != "" {
		return append(opts, f.groupOptions()...)
	}
	offsets := map[string]map[int32]kgo.Offset{}
	for _, p := range c.Assign {
		if offsets[p.Topic] == nil {
			offsets[p.Topic] = map[int32]kgo.Offset{}
		}
		offsets[p.Topic][p.Partition] = kgo.NewOffset().AtStart()
	}
	return append(opts, kgo.ConsumePartitions(offsets))
}

func (f *franz) groupOptions() []kgo.Opt {
	c := f.consumer
	report := func(kind string) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, topics map[string][]int32) { f.rebalance(kind, topics) }
	}
	opts := []kgo.Opt{
		kgo.ConsumerGroup(c.Group), kgo.ConsumeTopics(c.Topics...),
		kgo.OnPartitionsAssigned(report("assigned")), kgo.OnPartitionsLost(report("revoked")),
		kgo.OnPartitionsRevoked(func(ctx context.Context, client *kgo.Client, topics map[string][]int32) {
			// Setting this hook replaces franz-go's own commit on revocation.
			if !c.ManualCommit {
				_ = client.CommitUncommittedOffsets(ctx)
			}
			f.rebalance("revoked", topics)
		}),
	}
	switch c.Protocol {
	case EagerProtocol:
		opts = append(opts, kgo.Balancers(kgo.RoundRobinBalancer()))
	case KIP848Protocol:
		opts = append(opts, kgo.ServerSideBalancer())
	default:
	}
	if c.InstanceID != "" {
		opts = append(opts, kgo.InstanceID(c.InstanceID))
	}
	if c.SessionTimeout > 0 {
		opts = append(opts, kgo.SessionTimeout(c.SessionTimeout), kgo.HeartbeatInterval(c.heartbeat()))
	}
	if c.FromLatest {
		opts = append(opts, kgo.ConsumeStartOffset(kgo.NewOffset().AtEnd()), kgo.ConsumeResetOffset(kgo.NewOffset().AtEnd()))
	}
	if c.ManualCommit {
		opts = append(opts, kgo.DisableAutoCommit())
	}
	return opts
}

func (f *franz) poll() {
	for f.room() > 0 {
		fetches := f.client.PollRecords(f.alive, f.room())
		if fetches.IsClientClosed() || f.alive.Err() != nil {
			return
		}
		fetches.EachError(func(_ string, _ int32, err error) { f.fail(err) })
		fetches.EachRecord(func(r *kgo.Record) { f.deliver(FromFranz(r)) })
	}
}

func (f *franz) send(r Record, done func(int64, error)) {
	record := &kgo.Record{Topic: r.Topic, Partition: r.Partition}
	record.Key, record.Value = r.keyAndValue()
	for _, h := range r.Headers {
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: h.Key, Value: []byte(h.Value)})
	}
	f.client.Produce(f.alive, record, func(r *kgo.Record, err error) { done(r.Offset, err) })
}

func (f *franz) call(op string) error {
	switch {
	case f.consumer != nil:
		return f.client.CommitUncommittedOffsets(f.alive)
	case op == "begin":
		return f.client.BeginTransaction()
	default:
		return f.client.EndTransaction(f.alive, op == "commit")
	}
}

func (f *franz) seek(to Record) error {
	f.client.SetOffsets(map[string]map[int32]kgo.EpochOffset{to.Topic: {to.Partition: {Epoch: -1, Offset: to.Offset}}})
	return nil
}

func (f *franz) close() error {
	defer f.client.Close()
	return f.client.Flush(f.alive)
}
