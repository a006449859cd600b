package e2e

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

func TestDrainHandsOverLeasesAndJobsAndLosesNothing(t *testing.T) {
	s := suite.Begin(t)
	topic := s.Topic("ledger", 1)
	// No wait in this test is as long as the heartbeat timeout, so only a handover can pass it.
	const config = `
cluster: {heartbeat_timeout: 5m}
leases: [{topic: ledger-$ID, grace: 5m}]
sow: [{name: table-$ID, source: ledger-$ID, key: [/id]}]`
	proxies := []*harness.Proxy{s.StartProxy(config), s.StartProxy(config)}
	writer := startSteadyWriter(t, s, client.Conn{Bootstrap: proxies[0].Addr + "," + proxies[1].Addr}, topic)

	for i, leaving := range proxies {
		staying := proxies[1-i]
		leaving.Stop()
		awaitProxyStatus(s, staying, "the other proxy to be alone, with the job", func(now proxyStatus) bool {
			return len(now.Control.Proxies) == 1 && now.Jobs[0].Local
		})
		writer.awaitProgress()
		if code := writeAsCompetitor(t, staying, topic); code != kerr.PolicyViolation.Code {
			t.Errorf("after the holder moved, a second producer got error code %d", code)
		}
		if strings.Contains(leaving.Logs(), "drain.timeout ran short") {
			t.Error("the drain did not finish by itself")
		}
		leaving.Start()
	}
	writer.expectEachOnce()
	for _, p := range proxies {
		if rows := strings.Count(p.AwaitStatus("/v1/sow/"+s.Name("table"), http.StatusOK), `"key"`); int64(rows) != writer.acked.Load() {
			t.Errorf("the table has %d rows after %d writes", rows, writer.acked.Load())
		}
	}
}

// startLongPoll sends one Fetch that the broker holds until a record arrives, and
// returns once the proxy has forwarded it.
func startLongPoll(t *testing.T, s *harness.Scenario, p *harness.Proxy, topic string) <-chan error {
	described, err := s.Admin.ListTopics(s.Context(), topic)
	harness.Must(t, err)
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.PartitionMaxBytes = 1 << 20
	request := kmsg.NewPtrFetchRequest()
	request.MinBytes, request.MaxWaitMillis = 1, int32((2 * client.Patience).Milliseconds())
	request.Topics = []kmsg.FetchRequestTopic{{Topic: topic, TopicID: described[topic].ID, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	leader := s.Franz(p.Conn(), kgo.RequestRetries(0)).Broker(int(described[topic].Partitions[0].Leader))
	outcome := make(chan error, 1)
	go func() {
		reply, err := request.RequestWith(t.Context(), leader)
		if err == nil && len(reply.Topics[0].Partitions[0].RecordBatches) == 0 {
			err = fmt.Errorf("the reply is empty: %w", cmp.Or(kerr.ErrorForCode(reply.Topics[0].Partitions[0].ErrorCode), error(kerr.RequestTimedOut)))
		}
		outcome <- err
	}()
	s.Until("the fetch to pass the proxy", func() bool { return p.Metric("penstock_requests_total", `api="Fetch"`) > 0 })
	return outcome
}

func TestDrainLetsAReplyInFlightFinish(t *testing.T) {
	s := suite.Begin(t)
	topic := s.Topic("quiet", 1)
	p := s.StartProxy("drain: {timeout: 5m}")
	fetched := startLongPoll(t, s, p, topic)
	p.Signal(syscall.SIGTERM)
	s.Until("the proxy to stop listening", func() bool {
		probe := s.Franz(p.Conn())
		defer probe.Close()
		return probe.Ping(s.Context()) != nil
	})
	harness.Must(t, s.Franz(s.Direct).ProduceSync(s.Context(), &kgo.Record{Topic: topic, Value: []byte("late")}).FirstErr())
	if code, err := p.Wait(), <-fetched; code != 0 || err != nil {
		t.Errorf("the proxy exited with %d, and the fetch ended with %v", code, err)
	}
}

func TestDrainEndsAtItsTimeout(t *testing.T) {
	s := suite.Begin(t)
	p := s.StartProxy("drain: {timeout: 1s}")
	fetched := startLongPoll(t, s, p, s.Topic("quiet", 1))
	p.Stop()
	p.AwaitLog("some connections still awaited replies")
	if <-fetched == nil {
		t.Error("a fetch that was cut looked whole")
	}
}

func TestDrainServesThroughItsDelayUntilASecondSignal(t *testing.T) {
	s := suite.Begin(t)
	p := s.StartProxy("drain: {delay: 1h}")
	p.Signal(syscall.SIGTERM)
	if body := p.AwaitStatus("/readyz", http.StatusServiceUnavailable); !strings.Contains(body, "draining") {
		t.Errorf("/readyz says %s", body)
	}
	p.AwaitStatus("/healthz", http.StatusOK)
	startSteadyWriter(t, s, p.Conn(), s.Topic("records", 1)).expectUndisturbed()
	p.Signal(syscall.SIGINT)
	if code := p.Wait(); code != 1 {
		t.Errorf("a second signal gave status %d, want 1", code)
	}
}
