package queue

import (
	"cmp"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/feature"
	"penstock/internal/gate/copies"
	"penstock/internal/gate/fetches"
	"penstock/internal/gate/filters"
	"penstock/internal/groups"
	"penstock/internal/groups/registry"
	"penstock/internal/groups/subscriptions"
	"penstock/internal/job"
	"penstock/internal/testkit"
)

const (
	group  = "mailers"
	source = "jobs"
)

// site is one proxy with one queue. Nothing watches the queue, so all requests
// about it are the dispatcher's or the test's.
type site struct {
	*queue
	m     *manager
	t     *testing.T
	kafka *kfake.Cluster
	node  *testkit.Node
}

func newKafka(t *testing.T) *kfake.Cluster {
	t.Parallel()
	return testkit.Kafka(t, kfake.SeedTopics(1, source))
}

// newSite sets the queue up, and runs no dispatcher.
func newSite(t *testing.T, kafka *kfake.Cluster) *site {
	n := testkit.NewNode(t, kafka)
	shared := registry.New(n.Cluster, n.Control, n.Logger, nil)
	book := filters.New(nil, n.Logger, nil)
	m := newManager(&feature.Host{
		Filters: book,
		Cluster: n.Cluster, Control: n.Control, Fetches: fetches.New(n.Cluster, book), Copies: copies.New(n.Cluster, n.Control, book, n.Logger), Logger: n.Logger,
		Jobs: job.New(job.Config{Cluster: n.Cluster, Control: n.Control, Logger: n.Logger}),
	}, shared)
	rules := subscriptions.Config{{Group: group, Type: subscriptions.Shared, Queue: subscriptions.Queue{Source: source}}}
	s := &site{m: m, t: t, kafka: kafka, node: n}
	s.must(cmp.Or(rules.Validate(), validateQueues(rules)))
	shared.Catalog.Configure(rules)
	n.Join()
	s.queue = m.find(group)
	t.Cleanup(s.client.Batches.Close)
	s.must(m.lifecycle.Create(testkit.Context(t), s.rule))
	return s
}

func (s *site) dispatching() *site {
	s.node.Go(s.m.host.Jobs.Run)
	return s
}

func (s *site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *site) produce(value string) {
	s.t.Helper()
	client := testkit.Client(s.t, s.kafka.ListenAddrs())
	s.must(client.ProduceSync(testkit.Context(s.t), &kgo.Record{Topic: source, Value: []byte(value)}).FirstErr())
}

func (s *site) pull(count int) ([]groups.Message, error) {
	return s.client.Pull(testkit.Context(s.t), groups.Pull{Count: count, Timeout: 20 * time.Second})
}

// expect takes the next record over HTTP, which must be a first attempt.
func (s *site) expect(value string) groups.Message {
	s.t.Helper()
	messages, err := s.pull(1)
	if s.must(err); len(messages) != 1 {
		s.t.Fatalf("got %d records, want %q", len(messages), value)
	}
	if got := messages[0]; string(got.Value) != value || got.Attempt != 1 {
		s.t.Fatalf("got attempt %d of %q, want the first of %q", got.Attempt, got.Value, value)
	}
	return messages[0]
}
