package kafka

import (
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/wake"
)

// NewDedicated makes a client with the same identity, but with connections and a client id of its own, so
// that neither c's load nor a quota on its id delays it. It owns no topic. The caller closes it.
func (c *Client) NewDedicated(clientID string, options ...kgo.Opt) (*Client, error) {
	return New(Config{Logger: c.logger, Options: slices.Concat(c.options, []kgo.Opt{kgo.ClientID(clientID)}, options)})
}

// NewKafka makes a further client with the proxy's identity. The caller closes it.
func (c *Client) NewKafka(options ...kgo.Opt) (*kgo.Client, error) {
	// gzip is the one codec that every client reads as installed. The option
	// cannot be shared, because franz-go writes to its list.
	codec := []kgo.Opt{kgo.ProducerBatchCompression(kgo.GzipCompression())}
	client, err := kgo.NewClient(slices.Concat(codec, c.options, options)...)
	if err != nil {
		return nil, fmt.Errorf("set up the proxy's own Kafka client: %w", err)
	}
	return client, nil
}

// NewLeanKafka is NewKafka for a client that seldom needs metadata. It needs a seed to learn the brokers'
// addresses, and would keep that connection beside its others, so it is closed once one of those is open.
func (c *Client) NewLeanKafka(options ...kgo.Opt) (*kgo.Client, error) {
	closer := new(seedCloser)
	client, err := c.NewKafka(append([]kgo.Opt{kgo.WithHooks(closer), kgo.MetadataMaxAge(time.Hour)}, options...)...)
	closer.client.Store(client)
	return client, err
}

type seedCloser struct {
	client atomic.Pointer[kgo.Client]
	open   atomic.Bool
}

// OnBrokerConnect is franz-go's hook. A seed has a negative id.
func (s *seedCloser) OnBrokerConnect(broker kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	if broker.NodeID < 0 {
		s.open.Store(true)
	} else if client := s.client.Load(); err == nil && s.open.Swap(false) {
		seeds, _ := client.OptValue(kgo.SeedBrokers).([]string)
		_ = client.UpdateSeedBrokers(seeds...) // they were parsed before
	}
}

// relearnBrokers has a client that is only given node ids ask for their addresses again, as one may have moved.
func (c *Client) relearnBrokers(client *kgo.Client) {
	if _, busy := c.relearning.Swap(client, true); !busy {
		go func() {
			defer c.relearning.Delete(client)
			_, _ = listBrokers(c.life, client) // the next failure asks again
			wake.Pause(c.life, time.Second)
		}()
	}
}
