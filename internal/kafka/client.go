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
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"penstock/internal/setting"
	"penstock/internal/wake"
)

// Config says how to reach the cluster as the proxy itself.
type Config struct {
	Brokers []string
	// Name keeps apart deployments that share a Kafka cluster. It may be empty.
	Name string
	// Dial is plain TCP if nil.
	Dial Dialer
	// Options carry the proxy's identity.
	Options []kgo.Opt
	Logger  *zap.Logger
}

// CheckName reports a deployment name that cannot be part of a topic name.
func CheckName(field, name string) error {
	if !regexp.MustCompile(`^[A-Za-z0-9_-]{0,64}$`).MatchString(name) {
		return setting.Invalid(field, "%q cannot be part of a topic name; use at most 64 ASCII letters, digits, '_' and '-'", name)
	}
	return nil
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
	owned     ownedTopics
	preserved ownedTopics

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
	offsetBulks  sync.Map // offsetQuestion → *offsetBulk
	relearning   sync.Map // *kgo.Client → true
	watches      watches
	follower     follower
	writer       writer
	// direct carries the batches of transactions that no policy is to judge.
	direct  Link
	creator creator
}

// New checks the config and does no I/O.
func New(config Config) (*Client, error) {
	if err := CheckName("name", config.Name); err != nil {
		return nil, err
	}
	c := &Client{logger: config.Logger, prefix: "_penstock."}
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
		kgo.RetryBackoffFn(backoff),
	}, config.Options...)
	if err := c.connect(); err != nil {
		return nil, err
	}
	c.life, c.end = context.WithCancel(context.Background())
	c.descriptions.life, c.descriptions.ask = c.life, c.askMetadata
	c.settings.life, c.settings.ask = c.life, c.askConfigs
	c.creator.rounds.life, c.creator.rounds.ask = c.life, c.createAll
	c.watches.nudge, c.watches.all = wake.New(), map[*Watch]bool{}
	c.follower.client, c.follower.topics, c.follower.leaders = c, map[topicKey]*followedTopic{}, map[int32]*leader{}
	c.follower.budget.turn, c.follower.budget.freed = make(chan struct{}, 1), wake.New()
	c.writer = writer{client: c, links: []*kgo.Client{c.links[1], c.links[0]}, queues: map[int32]*sendQueue{}}
	c.direct.writer = writer{client: c, links: []*kgo.Client{c.reads}, queues: map[int32]*sendQueue{}}
	c.SetReadBudget(DefaultReadBudget)
	return c, nil
}

func (c *Client) connect() (err error) {
	// The first write after a quiet minute should not have to log in.
	keptIdle := kgo.ConnIdleTimeout(5 * time.Minute)
	var errs [4 + spareCoordinatorLinks]error
	c.kafka, errs[0] = c.NewKafka()
	c.reads, errs[1] = c.NewLeanKafka(explicitTransactions())
	c.links[0], errs[2] = c.NewLeanKafka(keptIdle)
	c.links[1], errs[3] = c.NewLeanKafka(keptIdle)
	c.coordinators.links[0] = c.reads
	for i := range spareCoordinatorLinks {
		c.coordinators.links[1+i], errs[4+i] = c.NewLeanKafka(explicitTransactions(), kgo.ConnIdleTimeout(spareIdleTime))
	}
	return cmp.Or(errs[:]...)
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

// Close ends all but the clients that NewKafka gave out.
func (c *Client) Close() {
	c.silences.stop()
	c.end()
	for _, client := range append(c.coordinators.links[:], c.kafka, c.links[0], c.links[1]) {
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

// Name gives the full name of one of this deployment's internal topics.
func (c *Client) Name(topic string) string { return c.prefix + topic }

// TransactionalID gives the id under which a job writes.
func (c *Client) TransactionalID(job string) string { return c.jobPrefix + job }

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

// Internal reports whether a topic has a name that Name could give.
func (c *Client) Internal(topic string) bool { return strings.HasPrefix(topic, c.prefix) }

// IsJobID reports whether TransactionalID could give that id.
func (c *Client) IsJobID(transactionalID string) bool {
	return strings.HasPrefix(transactionalID, c.jobPrefix)
}
