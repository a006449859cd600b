package lease

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"penstock/feature"
	"penstock/internal/control"
	"penstock/internal/kafka"
	"penstock/internal/testkit"
	"penstock/policy/lease/internal/admission"
	"penstock/policy/lease/internal/leasing"
	"penstock/policy/lease/internal/stored"
	"penstock/proxy"
	"penstock/wire"
)

const (
	ledger = "ledger" // leased, with three partitions
	open   = "open"   // not leased

	// A grace that no test outlasts, and one that every test does.
	long, short = time.Hour, 200 * time.Millisecond

	accepted, retry, refused = 0, 19, 44
)

// rig is a two-broker cluster whose first broker leads both topics.
type rig struct {
	*testing.T
	kafka *kfake.Cluster
	grace time.Duration
	// describeError is the code with which DescribeProducers fails.
	describeError atomic.Int32
}

func newRig(t *testing.T, grace time.Duration) *rig {
	t.Helper()
	t.Parallel()
	r := &rig{T: t, grace: grace, kafka: testkit.Kafka(t, kfake.NumBrokers(2), kfake.SeedTopics(3, ledger, open))}
	for partition := range int32(3) {
		r.move(ledger, partition, 0)
		r.move(open, partition, 0)
	}
	r.describeProducers()
	return r
}

// describeProducers lists idempotent producers as Kafka does. The embedded
// cluster lists only those with an open transaction.
func (r *rig) describeProducers() {
	type producers map[int64]kmsg.DescribeProducersResponseTopicPartitionActiveProducer
	seen := make(map[string]producers) // the cluster runs one hook at a time
	r.kafka.ControlKey(int16(kmsg.Produce), func(request kmsg.Request) (kmsg.Response, error, bool) {
		r.kafka.KeepControl()
		for _, topic := range request.(*kmsg.ProduceRequest).Topics {
			for _, partition := range topic.Partitions {
				if b, err := wire.ParseBatchHeader(partition.Records); err == nil && topic.Topic != "" {
					key := fmt.Sprint(topic.Topic, partition.Partition)
					if seen[key] == nil {
						seen[key] = producers{}
					}
					p := seen[key][b.ProducerID]
					p.ProducerID, p.ProducerEpoch, p.LastSequence = b.ProducerID, int32(b.ProducerEpoch), max(p.LastSequence, b.BaseSequence)
					seen[key][b.ProducerID] = p
				}
			}
		}
		return nil, nil, false
	})
	r.kafka.ControlKey(int16(kmsg.DescribeProducers), func(request kmsg.Request) (kmsg.Response, error, bool) {
		r.kafka.KeepControl()
		response := kmsg.NewPtrDescribeProducersResponse()
		for _, topic := range request.(*kmsg.DescribeProducersRequest).Topics {
			answer := kmsg.DescribeProducersResponseTopic{Topic: topic.Topic}
			for _, partition := range topic.Partitions {
				p := kmsg.DescribeProducersResponseTopicPartition{Partition: partition, ErrorCode: int16(r.describeError.Load())}
				if p.ErrorCode == 0 {
					p.ActiveProducers = slices.Collect(maps.Values(seen[fmt.Sprint(topic.Topic, partition)]))
				}
				answer.Partitions = append(answer.Partitions, p)
			}
			response.Topics = append(response.Topics, answer)
		}
		return response, nil, true
	})
}

func (r *rig) move(topic string, partition, broker int32) {
	r.Helper()
	if err := r.kafka.MoveTopicPartition(topic, partition, broker); err != nil {
		r.Fatal(err)
	}
}

// node is one in-process proxy.
type node struct {
	*testkit.Node
	*leasing.Manager
	instance feature.Instance
	t        testing.TB
	address  string
	identity *kafka.Client
	endRun   func()
	logs     *observer.ObservedLogs
}

func (r *rig) node(adjust ...func(*control.Config)) *node {
	r.Helper()
	n := startNode(r.T, r.kafka, ruleList{{Topic: "led*", Grace: &r.grace}}, adjust...)
	n.address = n.Serve(n.instance.Interceptors...)
	return n
}

// mortal gives a node a heartbeat timeout that a test can wait out. Other nodes
// have one that a loaded machine cannot miss.
func mortal(config *control.Config) { config.HeartbeatTimeout = testkit.HeartbeatTimeout }

func startNode(t testing.TB, fake *kfake.Cluster, config ruleList, adjust ...func(*control.Config)) *node {
	t.Helper()
	sturdy := func(config *control.Config) { config.HeartbeatTimeout = 15 * time.Second }
	core, logs := observer.New(zap.InfoLevel)
	var identity *kafka.Client
	note := func(config *control.Config) { identity = config.Cluster }
	n := &node{Node: testkit.NewNode(t, fake, append(append([]func(*control.Config){sturdy}, adjust...), note)...), t: t, logs: logs}
	n.identity = identity
	n.instance = newInstance(&feature.Host{Cluster: identity, Control: n.Control, Logger: zap.New(core), Metrics: n.Metrics})
	n.Manager = feature.Find[*leasing.Manager](n.instance.Shared)
	n.reload(config)
	ended, endRun := context.WithCancel(context.Background())
	n.endRun = endRun
	n.Go(func(ctx context.Context) error {
		defer context.AfterFunc(ctx, endRun)()
		return n.instance.Run(ended)
	})
	return n
}

// admission picks the admission's interceptor out of the chain.
func (n *node) admission() proxy.Interceptor {
	return feature.Find[*admission.Interceptor](n.instance.Interceptors)
}

func (n *node) reload(config ruleList) {
	n.t.Helper()
	s := &settings{Rules: config}
	if err := s.Validate(nil); err != nil {
		n.t.Fatal(err)
	}
	n.instance.Configure(&feature.Config{Settings: []feature.Settings{s}})
	n.Join(s.governs()...)
}

// awaitLeases waits for exactly these leases, each as "client id:state".
func (n *node) awaitLeases(want ...string) []leasing.Status {
	n.t.Helper()
	var leases []leasing.Status
	testkit.Eventually(n.t, "the leases to be "+strings.Join(want, " "), func() bool {
		var err error
		leases, err = n.List()
		return err == nil && slices.EqualFunc(leases, want, func(l leasing.Status, w string) bool { return l.ClientID+":"+l.State == w })
	})
	return leases
}

func (n *node) awaitEmptyState() {
	n.t.Helper()
	testkit.Eventually(n.t, "the state to hold no lease", func() bool {
		for _, entry := range n.Control.State().Range("lease/") {
			if lease, err := stored.Decode(entry.Value, entry.Generation); err != nil || !lease.Dormant() {
				return false
			}
		}
		return true
	})
}

// metric returns the sum of a counter's or gauge's series.
func (n *node) metric(name string) (sum float64) {
	n.t.Helper()
	families, err := n.Metrics.Gather()
	if err != nil {
		n.t.Fatal(err)
	}
	for _, family := range families {
		if family.GetName() == "penstock_lease_"+name {
			for _, series := range family.GetMetric() {
				sum += series.GetCounter().GetValue() + series.GetGauge().GetValue()
			}
			return sum
		}
	}
	n.t.Fatalf("there is no metric %s", name)
	return 0
}

func (n *node) awaitMetric(name string, want float64) {
	n.t.Helper()
	testkit.Eventually(n.t, fmt.Sprint(name, " to be ", want), func() bool { return n.metric(name) == want })
}

// expectLog checks all that a partition holds, straight from the broker.
func (r *rig) expectLog(topic string, partition int32, want ...string) {
	r.Helper()
	client := testkit.Client(r, r.kafka.ListenAddrs(), kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: {partition: kgo.NewOffset().AtStart()}}))
	var got []string
	for ctx, end := testkit.Context(r), r.kafka.PartitionInfo(topic, partition).HighWatermark; int64(len(got)) < end && ctx.Err() == nil; {
		client.PollFetches(ctx).EachRecord(func(record *kgo.Record) { got = append(got, string(record.Value)) })
	}
	if !slices.Equal(got, want) {
		r.Errorf("%s/%d holds %q, want %q", topic, partition, got, want)
	}
}

// awaitNoHolder waits until every lease is in its grace or gone.
func (n *node) awaitNoHolder() {
	n.t.Helper()
	testkit.Eventually(n.t, "the holder to be seen to leave", func() bool {
		leases, err := n.List()
		return err == nil && !slices.ContainsFunc(leases, func(l leasing.Status) bool { return l.State == "held" })
	})
}

// rewrite replaces text in a stored lease.
func (n *node) rewrite(key, from, to string) {
	n.t.Helper()
	entry, _ := n.Control.State().Get(key)
	put := control.Put{Key: key, Value: strings.Replace(entry.Value, from, to, 1)}
	if _, err := n.Control.Apply(testkit.Context(n.t), control.Command{Put: []control.Put{put}}); err != nil || put.Value == entry.Value {
		n.t.Fatalf("rewrite %s: %v", entry.Value, err)
	}
}
