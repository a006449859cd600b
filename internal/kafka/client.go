// Package kafka is the proxy's own client: what it knows of topics, the one
// follower that reads them, the fenced writer, and the topics that it owns.
//
// A Client is safe for any goroutine, but its methods that take a context wait
// for the network and must stay off the event loops.
package kafka

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"penstock/internal/wake"
)

// Config says how to reach the cluster as the proxy itself.
type Config struct {
	Brokers []string
	// Name keeps apart deployments that share a Kafka cluster. It may be empty.
	Name string
	// Dial opens a connection to a broker, with TLS if it needs that. It is plain TCP if nil.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// Options carry the proxy's identity.
	Options []kgo.Opt
	Logger  *zap.Logger
}

// Client is the proxy's own way into the cluster. It opens no connection until
// one is needed.
type Client struct {
	options  []kgo.Opt
	silences *silences
	kafka    *kgo.Client
	logger   *zap.Logger
	prefix   string
	// jobPrefix opens the transactional id of every job.
	jobPrefix string
	names     topicNames
	owned     topicRegistry
	preserved topicRegistry

	// links carry the follower's fetches and the writer's batches. reads is for single
	// fetches and for coordinators. A quota that throttles them leaves kafka alone.
	links [2]*kgo.Client
	reads *kgo.Client

	coordinators coordinators

	// life ends at Close, and running has the goroutines that end with it.
	life    context.Context
	end     context.CancelFunc
	running sync.WaitGroup

	descriptions bulk[string, result[Topic]]
	settings     bulk[string, result[map[string]string]]
	offsetBulks  sync.Map // offsetQuery → *offsetBulk
	relearning   sync.Map // *kgo.Client → true
	watches      watches
	follower     follower
	writer       *writer
	// direct carries the batches of transactions that no policy is to judge.
	direct  *Link
	creator creator
}

// New checks the config and does no I/O.
func New(config Config) (*Client, error) {
	if err := CheckName(config.Name); err != nil {
		return nil, err
	}
	c := &Client{logger: config.Logger, prefix: InternalPrefix}
	if c.logger == nil {
		c.logger = zap.NewNop()
	}
	if config.Name != "" {
		c.prefix += config.Name + "."
	}
	c.jobPrefix = c.prefix + "job:"
	if config.Dial == nil {
		config.Dial = (&net.Dialer{Timeout: probeTimeout}).DialContext
	}
	c.silences = newSilences(config.Dial)
	c.options = append([]kgo.Opt{
		kgo.Dialer(c.silences.dial), kgo.WithHooks(c.silences),
		kgo.SeedBrokers(config.Brokers...),
		kgo.ClientID("penstock"),
		kgo.DisableClientMetrics(),
		kgo.ProducerLinger(0),
		// The defaults would leave a moved leader unfound for much of a
		// heartbeat timeout.
		kgo.MetadataMinAge(100 * time.Millisecond),
		kgo.RetryBackoffFn(Backoff().Delay),
	}, config.Options...)
	if err := c.connect(); err != nil {
		return nil, err
	}
	c.life, c.end = context.WithCancel(context.Background())
	c.descriptions.life, c.descriptions.ask = c.life, c.askMetadata
	c.settings.life, c.settings.ask = c.life, c.askConfigs
	c.creator.rounds.life, c.creator.rounds.ask = c.life, c.createAll
	c.watches.refresh, c.watches.all = wake.New(), map[*Watch]bool{}
	c.follower.client, c.follower.topics, c.follower.leaders = c, map[topicKey]*followedTopic{}, map[int32]*leader{}
	c.follower.budget.head, c.follower.budget.freed = make(chan struct{}, 1), wake.New()
	c.writer, c.direct = newWriter(c, c.links[1], c.links[0]), &Link{newWriter(c, c.reads)}
	c.coordinators.client, c.coordinators.links[0] = c, c.reads
	c.SetReadBudget(DefaultReadBudget)
	return c, nil
}

func (c *Client) connect() error {
	// The first write after a quiet minute should not have to log in.
	keptIdle := kgo.ConnIdleTimeout(5 * time.Minute)
	var errs [4]error
	c.kafka, errs[0] = c.NewKafka()
	c.reads, errs[1] = c.NewLeanKafka(explicitTransactions())
	c.links[0], errs[2] = c.NewLeanKafka(keptIdle)
	c.links[1], errs[3] = c.NewLeanKafka(keptIdle)
	return cmp.Or(errs[:]...)
}

// Close ends all but the clients that NewKafka gave out.
func (c *Client) Close() {
	c.silences.stop()
	c.end()
	c.coordinators.close()
	for _, client := range []*kgo.Client{c.kafka, c.links[0], c.links[1]} {
		client.Close()
	}
	c.running.Wait()
}

// Go runs work until the client closes.
func (c *Client) Go(work func(context.Context)) { c.running.Go(func() { work(c.life) }) }

// Kafka is the shared client. A fetch that waits would hold up its other users.
func (c *Client) Kafka() *kgo.Client { return c.kafka }

// Admin wraps the shared client.
func (c *Client) Admin() *kadm.Client { return kadm.NewClient(c.kafka) }

// Discover lists the live brokers' addresses by node id.
func (c *Client) Discover(ctx context.Context) (map[int32]string, error) {
	return listBrokers(ctx, c.kafka)
}

func listBrokers(ctx context.Context, client *kgo.Client) (map[int32]string, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{} // nil would ask for every topic
	reply, err := request.RequestWith(ctx, client)
	if err != nil {
		return nil, fmt.Errorf("list the brokers: %w", err)
	}
	nodes := make(map[int32]string, len(reply.Brokers))
	for _, broker := range reply.Brokers {
		nodes[broker.NodeID] = net.JoinHostPort(broker.Host, strconv.Itoa(int(broker.Port)))
	}
	return nodes, nil
}

// BrokerConfig gives one of a broker's settings. It is empty if the broker does not say.
func (c *Client) BrokerConfig(ctx context.Context, broker int32, name string) string {
	described, _ := c.Admin().DescribeBrokerConfigs(ctx, broker) // it takes a right that the proxy need not have
	for _, resource := range described {
		for _, config := range resource.Configs {
			if config.Key == name {
				return config.MaybeValue()
			}
		}
	}
	return ""
}
