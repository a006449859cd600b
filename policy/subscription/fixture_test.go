package subscription

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"penstock/feature"
	"penstock/internal/groups"
	"penstock/internal/groups/registry"
	"penstock/internal/groups/subscriptions"
	"penstock/internal/kafka"
	"penstock/internal/testkit"
	"penstock/policy/subscription/internal/membership"
)

const (
	group = "billing"
	topic = "invoices"
)

// site is one proxy.
type site struct {
	*manager
	node *testkit.Node
	addr string
	logs *observer.ObservedLogs
}

func exclusive() subscriptions.Config {
	return subscriptions.Config{{Group: "bill*", Type: subscriptions.Exclusive}}
}

func newKafka(t *testing.T, options ...kfake.Opt) *kfake.Cluster {
	t.Helper()
	return testkit.Kafka(t, append(options, kfake.SeedTopics(2, topic))...)
}

func newSite(t *testing.T, fake *kfake.Cluster, config subscriptions.Config, tune ...func(*timing)) *site {
	t.Helper()
	node := testkit.NewNode(t, fake)
	return startSite(node, node.Cluster, config, tune...)
}

func startSite(node *testkit.Node, own *kafka.Client, config subscriptions.Config, tune ...func(*timing)) *site {
	core, logs := observer.New(zap.InfoLevel)
	s := &site{node: node, logs: logs}
	timing := timing{reservationLife: time.Minute, recent: time.Minute, poll: 20 * time.Millisecond, sweep: time.Hour}
	for _, change := range tune {
		change(&timing)
	}
	host := &feature.Host{Cluster: own, Control: node.Control, Logger: zap.New(core), Metrics: node.Metrics}
	s.manager = newManager(host, registry.New(own, node.Control, zap.NewNop(), nil), timing)
	s.catalog.Configure(config)
	s.node.Join()
	s.node.Go(s.run)
	s.addr = s.node.Serve(joinInterceptor{s.manager})
	return s
}

func twoSites(t *testing.T, config subscriptions.Config, tune ...func(*timing)) (fake *kfake.Cluster, one, two *site) {
	t.Helper()
	fake = newKafka(t)
	return fake, newSite(t, fake, config, tune...), newSite(t, fake, config, tune...)
}

func (s *site) joinsCounted(outcome string) float64 {
	return testutil.ToFloat64(s.metrics.joins.WithLabelValues("bill*", outcome))
}

func (s *site) awaitRecord(t *testing.T, what string, holds func(membership.Group) bool) {
	t.Helper()
	testkit.Eventually(t, what, func() bool {
		known, _, err := s.members.Read(group)
		return err == nil && holds(known)
	})
}

func (s *site) awaitRecorded(t *testing.T, members ...*consumer) {
	t.Helper()
	s.awaitRecord(t, "the members are recorded in order", func(g membership.Group) bool {
		return slices.EqualFunc(g, members, func(m membership.Member, c *consumer) bool { return m.ID == c.id && m.Reservation == "" })
	})
}

func (s *site) awaitProbe(t *testing.T) {
	t.Helper()
	s.awaitRecord(t, "a newcomer asks about the member", func(g membership.Group) bool { return len(g) == 1 && g[0].Probed() })
}

// expectMembers checks the broker's own list.
func (s *site) expectMembers(t *testing.T, want ...*consumer) {
	t.Helper()
	found, err := groups.DescribeConsumers(testkit.Context(t), s.cluster.Kafka(), group)
	if err != nil || len(found.Members) != len(want) || slices.ContainsFunc(want, func(c *consumer) bool { _, listed := found.Find(c.id); return !listed }) {
		t.Fatalf("the broker lists %v (%v), want %d members", found.Members, err, len(want))
	}
}

// dialect is one way of joining a group.
type dialect struct {
	name    string
	key     kmsg.Key
	version int16
	static  bool
}

func classic() dialect { return dialect{"classic", kmsg.JoinGroup, 9, false} }
func kip848() dialect  { return dialect{"KIP-848 v1", kmsg.ConsumerGroupHeartbeat, 1, false} }

func dialects() []dialect {
	return []dialect{
		classic(), {"classic v2", kmsg.JoinGroup, 2, false}, {"classic static", kmsg.JoinGroup, 9, true},
		kip848(), {"KIP-848 v0", kmsg.ConsumerGroupHeartbeat, 0, false}, {"KIP-848 static", kmsg.ConsumerGroupHeartbeat, 1, true},
	}
}

func inEach(t *testing.T, dialects []dialect, test func(*testing.T, dialect)) {
	t.Helper()
	for _, d := range dialects {
		t.Run(d.name, func(t *testing.T) {
			t.Parallel()
			test(t, d)
		})
	}
}

// consumer speaks the group protocol by hand, and sends nothing unless told to.
type consumer struct {
	dialect
	t                           *testing.T
	ctx                         context.Context
	client                      *kgo.Client
	clientID, group, protocolID string
	instance                    *string
	id                          string
	epoch                       int32
	rebalanceMillis             int32
}

func (d dialect) consumer(t *testing.T, addr, clientID string, options ...kgo.Opt) *consumer {
	t.Helper()
	c := &consumer{dialect: d, t: t, ctx: testkit.Context(t), clientID: clientID, group: group, protocolID: "consumer", rebalanceMillis: 60_000}
	if d.static {
		c.instance = &clientID
	}
	if d.key == kmsg.ConsumerGroupHeartbeat && d.version >= 1 {
		c.id = rand.Text()
	}
	c.connect(addr, options...)
	return c
}

func (c *consumer) connect(addr string, options ...kgo.Opt) {
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(c.key.Int16(), c.version)
	options = append(options, kgo.ClientID(c.clientID), kgo.MaxVersions(versions), kgo.RequestRetries(0))
	c.client = testkit.Client(c.t, []string{addr}, options...)
}

func (c *consumer) send(request kmsg.Request) (kmsg.Response, error) {
	response, err := c.client.Request(c.ctx, request)
	if err != nil {
		return nil, err
	}
	id, err := resultOf(response)
	c.id = cmp.Or(id, c.id)
	return response, err
}

// round sends one request to join.
func (c *consumer) round() error {
	if c.key == kmsg.ConsumerGroupHeartbeat {
		return c.consumerHeartbeat(joinEpoch)
	}
	response, err := c.send(&kmsg.JoinGroupRequest{
		Group: c.group, MemberID: c.id, InstanceID: c.instance, ProtocolType: c.protocolID,
		SessionTimeoutMillis: 120_000, RebalanceTimeoutMillis: c.rebalanceMillis,
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range"}},
	})
	if err != nil {
		return err
	}
	c.epoch = response.(*kmsg.JoinGroupResponse).Generation
	_, err = c.client.Request(c.ctx, &kmsg.SyncGroupRequest{Group: c.group, MemberID: c.id, InstanceID: c.instance, Generation: c.epoch})
	return err
}

// join goes on through the errors that a client keeps from its application.
func (c *consumer) join() error {
	for {
		if err := c.round(); !errors.Is(err, kerr.MemberIDRequired) && !errors.Is(err, kerr.CoordinatorLoadInProgress) {
			return err
		}
	}
}

func (c *consumer) joinAside() <-chan error {
	done := make(chan error, 1)
	go func() { done <- c.join() }()
	return done
}

func (c *consumer) mustJoin() *consumer {
	c.t.Helper()
	expect(c.t, c.clientID+" joins", c.join(), nil)
	return c
}

func (c *consumer) consumerHeartbeat(epoch int32) error {
	request := kmsg.NewPtrConsumerGroupHeartbeatRequest()
	request.Group, request.MemberID, request.InstanceID, request.MemberEpoch = c.group, c.id, c.instance, epoch
	if epoch == joinEpoch {
		request.RebalanceTimeoutMillis, request.SubscribedTopicNames = c.rebalanceMillis, []string{topic}
		request.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{}
	}
	response, err := c.send(request)
	if err == nil {
		c.epoch = response.(*kmsg.ConsumerGroupHeartbeatResponse).MemberEpoch
	}
	return err
}

func (c *consumer) heartbeat() error {
	if c.key == kmsg.ConsumerGroupHeartbeat {
		return c.consumerHeartbeat(c.epoch)
	}
	_, err := c.send(&kmsg.HeartbeatRequest{Group: c.group, MemberID: c.id, InstanceID: c.instance, Generation: c.epoch})
	return err
}

func (c *consumer) expectUndisturbed() {
	c.t.Helper()
	before := c.epoch
	if err := c.heartbeat(); err != nil || c.epoch != before {
		c.t.Fatalf("%s was disturbed: %v, epoch %d after %d", c.clientID, err, c.epoch, before)
	}
}

func (c *consumer) leave() {
	c.t.Helper()
	if c.key == kmsg.ConsumerGroupHeartbeat {
		expect(c.t, "leave", c.consumerHeartbeat(leaveEpoch), nil)
		return
	}
	_, err := c.send(&kmsg.LeaveGroupRequest{Group: c.group, Members: []kmsg.LeaveGroupRequestMember{{MemberID: c.id, InstanceID: c.instance}}})
	expect(c.t, "leave", err, nil)
}

// crash closes the consumer's connections, and waits until its proxy knows.
func (c *consumer) crash(at *site) {
	c.t.Helper()
	at.awaitRecorded(c.t, c)
	c.client.Close()
	testkit.Eventually(c.t, "the proxy sees the connection end", func() bool { return at.presence.Count() == 0 })
}

// expire makes the broker drop the member with no proxy's knowledge, as a
// session timeout does.
func (c *consumer) expire(fake *kfake.Cluster) {
	c.t.Helper()
	direct := *c
	direct.connect(fake.ListenAddrs()[0])
	direct.leave()
}

func expect(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// stallNext keeps the next request of an API from the broker, until proceed is
// closed or the test ends. The result is closed when that request has come.
func stallNext(t *testing.T, fake *kfake.Cluster, key kmsg.Key, proceed <-chan struct{}) <-chan struct{} {
	arrived := make(chan struct{})
	var caught atomic.Bool
	fake.ControlKey(key.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		if !caught.Swap(true) {
			close(arrived)
			fake.SleepControl(func() {
				select {
				case <-proceed:
				case <-t.Context().Done():
				}
			})
		}
		return nil, nil, false
	})
	return arrived
}
