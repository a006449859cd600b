package chaos

import (
	"context"
	"net"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"
)

const recordsPerTransaction = 3

func (p *Producer) runFranz() {
	opts := []kgo.Opt{
		kgo.SeedBrokers(p.config.Bootstrap), kgo.ClientID(p.config.Name), kgo.WithContext(p.ctx),
		kgo.Dialer(func(_ context.Context, network, addr string) (net.Conn, error) { return p.Dial(network, addr) }),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.ProducerLinger(0), kgo.MaxBufferedRecords(window), kgo.DisableClientMetrics(),
		kgo.MetadataMinAge(2 * pace), kgo.RetryBackoffFn(func(int) time.Duration { return pace }),
	}
	switch p.config.Kind {
	case Plain:
		opts = append(opts, kgo.DisableIdempotentWrite(), kgo.MaxProduceRequestsInflightPerBroker(3))
	case Transactional:
		opts = append(opts, kgo.TransactionalID(p.config.Name))
	default:
	}
	client, err := kgo.NewClient(opts...)
	if err != nil {
		p.fail(err)
		return
	}
	defer client.Close()
	send := func() {
		serial, value := p.nextRecord()
		record := &kgo.Record{Topic: p.config.Topic, Partition: p.config.Partition, Value: value}
		client.Produce(p.ctx, record, func(_ *kgo.Record, err error) { p.settle(serial, err) })
	}
	for p.wait() {
		if p.config.Kind != Transactional {
			send()
		} else if err := p.transact(client, send); err != nil {
			p.fail(err)
		}
	}
}

func (p *Producer) transact(client *kgo.Client, send func()) error {
	if err := client.BeginTransaction(); err != nil {
		return err
	}
	before := p.Progress().Acknowledged
	for i := 0; i < recordsPerTransaction && (i == 0 || p.wait()); i++ {
		send()
	}
	if err := client.Flush(p.ctx); err != nil {
		return err
	}
	whole := p.Progress().Acknowledged == before+recordsPerTransaction
	if whole && client.EndTransaction(p.ctx, kgo.TryCommit) == nil {
		return nil
	}
	return client.EndTransaction(p.ctx, kgo.TryAbort)
}

func (p *Producer) runSarama() {
	config := sarama.NewConfig()
	config.ClientID = p.config.Name
	config.Net.Proxy.Enable, config.Net.Proxy.Dialer = true, p
	config.Metadata.Full, config.Metadata.Retry.Max = false, 0
	config.Producer.Return.Successes, config.Producer.RequiredAcks = true, sarama.WaitForAll
	config.Producer.Partitioner = sarama.NewManualPartitioner
	if p.config.Kind == SaramaIdempotent {
		config.Producer.Idempotent, config.Net.MaxOpenRequests = true, 1
	}
	for p.wait() {
		producer, err := sarama.NewSyncProducer([]string{p.config.Bootstrap}, config)
		if err != nil {
			p.fail(err)
			continue
		}
		for p.wait() {
			serial, value := p.nextRecord()
			_, _, err := producer.SendMessage(&sarama.ProducerMessage{
				Topic: p.config.Topic, Partition: p.config.Partition, Value: sarama.ByteEncoder(value),
			})
			p.settle(serial, err)
		}
		_ = producer.Close() // Its connections are broken already.
	}
}
