package client

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/kafka"
	"penstock/internal/wake"
)

const maxRetired = 2

// sender writes the requests of all queues through one client, which is made when it is first needed.
type sender struct {
	mu      sync.Mutex
	current *kgo.Client
	// retire closes current.
	retire wake.Signal
	// retired counts the clients that have yet to close.
	retired atomic.Int32
}

func (s *sender) client(cluster *kafka.Client) (*kgo.Client, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current != nil {
		return s.current, nil
	}
	client, err := cluster.NewLeanKafka(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.MaxBufferedBytes(16<<20))
	if err != nil {
		return nil, err
	}
	retire := wake.New()
	s.current, s.retire = client, retire
	cluster.Go(func(life context.Context) {
		defer client.Close()
		select {
		case <-retire:
			if s.retired.Add(1) <= maxRetired {
				wake.Pause(life, SendTimeout) // other queues' requests may be on their way
			}
			s.retired.Add(-1)
		case <-life.Done():
		}
	})
	return client, nil
}

// discard has the next request written under a new producer id. Purging the topic
// would restart the sequence under the old one, and the broker would acknowledge
// new requests as duplicates.
func (s *sender) discard(client *kgo.Client) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == client {
		s.current = nil
		s.retire.Send()
	}
}

// send returns once the record is acknowledged.
func (s *sender) send(ctx context.Context, cluster *kafka.Client, record *kgo.Record) error {
	client, err := s.client(cluster)
	if err != nil {
		return err
	}
	done := make(chan error, 1)
	client.Produce(ctx, record, func(_ *kgo.Record, err error) { done <- err })
	select {
	case err = <-done:
		if err != nil && ctx.Err() == nil {
			s.discard(client) // the log may have been made again
		}
		return err
	case <-ctx.Done(): // a record that may have reached a broker ignores its context
		return ctx.Err()
	}
}
