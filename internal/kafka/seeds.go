package kafka

import (
	"net"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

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
