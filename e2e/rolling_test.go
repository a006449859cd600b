//go:build kafka && long

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"penstock/e2e/client"
	"penstock/e2e/harness"
	"penstock/e2e/internal/kraft"
	"penstock/e2e/internal/ports"
)

// The topic is leased and the group exclusive, so the lease and the active member change proxies too.
func TestARollingRestartLosesAndRepeatsNothing(t *testing.T) {
	brokers := []int32{1, 2, 3}
	s, cluster := suite.BeginAlone(t, kraft.Config{Controllers: brokers})
	topic := s.Topic("ledger", 3, "min.insync.replicas=2")
	front := s.Ports()
	config := fmt.Sprintf(`
advertise: %s
leases: [{topic: ledger-$ID}]
subscriptions: [{group: audit-$ID, type: exclusive}]`, ports.Addr(front))
	proxies := []*harness.Proxy{s.StartProxy(config), s.StartProxy(config)}
	balance(t, front, brokers, proxies...)

	// The tool turns retries off. These are the producer's own defaults.
	settings := filepath.Join(t.TempDir(), "producer.properties")
	harness.Must(t, os.WriteFile(settings, []byte("retries=2147483647\nenable.idempotence=true\n"), 0o600))
	producer := s.Spawn(s.JavaCommand("org.apache.kafka.tools.VerifiableProducer",
		"--bootstrap-server", ports.Addr(front), "--topic", topic, "--command-config", settings,
		"--throughput", "100", "--max-messages", "60000", "--repeating-keys", "30"))
	consumer := s.Spawn(s.JavaCommand("org.apache.kafka.tools.VerifiableConsumer",
		"--bootstrap-server", ports.Addr(front), "--topic", topic, "--group-id", s.Name("audit"), "--verbose"))
	awaitProgress := func() {
		read := func() int { return strings.Count(consumer.Stdout.String(), "record_data") }
		before := read()
		s.Until("records to flow", func() bool { return read() > before+200 })
	}

	awaitProgress()
	for _, p := range proxies {
		p.Stop()
		awaitProgress()
		p.Start()
	}
	for _, node := range cluster.Nodes() {
		harness.Must(t, node.Stop())
		awaitProgress()
		harness.Must(t, node.Start())
		s.Eventually("every replica to catch up", func() error { return allInSync(s) })
	}
	awaitProgress()
	producer.Signal(syscall.SIGTERM)
	report := producer.Wait().Stdout

	acknowledged := verifiedValues(t, report, "producer_send_success")
	if failed := verifiedValues(t, report, "producer_send_error"); len(failed) > 0 {
		t.Errorf("%d writes failed", len(failed))
	}
	stored := slices.Sorted(slices.Values(client.Values(s.ReadAll(topic, client.ReadUncommitted))))
	if diff := cmp.Diff(acknowledged, stored); diff != "" {
		t.Errorf("the log differs from what was acknowledged (-acknowledged +stored):\n%.2000s", diff)
	}
	// A consumer may read a record again after a rebalance.
	s.Until("the consumer to read every record", func() bool {
		return slices.Equal(stored, slices.Compact(verifiedValues(t, consumer.Stdout.String(), "record_data")))
	})
	t.Logf("%d records were acknowledged, stored once and read", len(stored))
}

// verifiedValues returns, sorted, the values in one kind of event from Kafka's verifiable clients.
func verifiedValues(t *testing.T, output, kind string) []string {
	var values []string
	for line := range strings.Lines(output[:strings.LastIndexByte(output, '\n')+1]) {
		var event struct{ Name, Value string }
		harness.Must(t, json.Unmarshal([]byte(line), &event))
		if event.Name == kind {
			values = append(values, event.Value)
		}
	}
	slices.Sort(values)
	return values
}

func allInSync(s *harness.Scenario) error {
	topics, err := s.Admin.ListTopicsWithInternal(s.Context())
	for _, topic := range topics {
		for _, p := range topic.Partitions {
			if len(p.ISR) < len(p.Replicas) {
				return fmt.Errorf("%s/%d has %v in sync", p.Topic, p.Partition, p.ISR)
			}
		}
	}
	return err
}

// balance puts the ports of proxies behind one run of ports, and has the proxies take turns.
func balance(t *testing.T, port int, brokers []int32, proxies ...*harness.Proxy) {
	// The bootstrap port lies where a broker -1 would.
	for _, id := range append([]int32{-1}, brokers...) {
		var turn atomic.Int32
		harness.Relay(t, ports.Addr(port+1+int(id)), func(byte) []string {
			var addrs []string
			for _, p := range proxies {
				addrs = append(addrs, p.BrokerAddr(id))
			}
			first := int(turn.Add(1)) % len(addrs)
			return slices.Concat(addrs[first:], addrs[:first])
		})
	}
}
