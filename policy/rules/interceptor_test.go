package rules

import (
	"errors"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"

	"penstock/feature"
	"penstock/internal/testkit"
	"penstock/proxy"
)

// countingInterceptor counts the connections on which the rules are offered a request.
type countingInterceptor struct {
	*interceptor
	opened atomic.Int32
}

func (c *countingInterceptor) Open(conn *proxy.Conn) proxy.Handler {
	c.opened.Add(1)
	return c.interceptor.Open(conn)
}

func TestAProduceReachesTheRulesOnlyOnceItsTopicIsInspected(t *testing.T) {
	node := testkit.NewNode(t, testkit.Kafka(t, kfake.SeedTopics(1, "plain")))
	in := &countingInterceptor{interceptor: newInterceptor(&feature.Host{Cluster: node.Cluster, Logger: node.Logger})}
	inspectOnly := func(topic string) {
		s := mustCompile(t, "rulesets: [{name: r, match: /id > 0}]\ninspect: [{topic: "+topic+", ruleset: r}]")
		in.current.Store(&snapshot{settings: s, counters: in.metrics.countersOf(s.inspections)})
	}
	inspectOnly("other")
	client := testkit.Client(t, []string{node.Serve(in)}, kgo.MaxVersions(kversion.V3_8_0())) // which names its topics
	produce := func() error {
		return client.ProduceSync(testkit.Context(t), &kgo.Record{Topic: "plain", Value: []byte(`{"id":0}`)}).FirstErr()
	}
	if err := errors.Join(produce(), produce()); err != nil || in.opened.Load() > 0 {
		t.Errorf("with no inspection, got %v and %d handlers", err, in.opened.Load())
	}
	inspectOnly("plain")
	if err := produce(); !errors.Is(err, kerr.InvalidRecord) {
		t.Errorf("after a reload, got %v", err)
	}
}
