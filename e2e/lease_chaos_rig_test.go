//go:build kafka && long

package e2e

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"penstock/e2e/client"
	"penstock/e2e/harness"
	"penstock/e2e/internal/audit"
	"penstock/e2e/internal/chaos"
	"penstock/e2e/internal/kraft"
	"penstock/e2e/internal/ports"
)

// chaosCluster is three brokers of a test's own, which proxies reach through a relay.
type chaosCluster struct {
	*kraft.Cluster
	relay *chaos.Relay
}

const chaosProxies = 3

// listenerOf names the brokers' listener for one proxy. Each has its own, so that it can be cut off alone.
func listenerOf(proxy int) string { return fmt.Sprint("PROXY", proxy) }

func (c *chaosCluster) relayed(t *testing.T, broker string) string {
	addr, err := c.relay.Front(broker)
	harness.Must(t, err)
	return addr
}

func startChaosCluster(t *testing.T) *chaosCluster {
	c, listeners := &chaosCluster{relay: chaos.NewRelay(t.Context())}, map[string]string{}
	for proxy := range chaosProxies {
		listeners[listenerOf(proxy)] = "PLAINTEXT"
	}
	_, c.Cluster = suite.BeginAlone(t, kraft.Config{
		Controllers: []int32{1, 2, 3}, Listeners: listeners, Advertise: func(broker string) string { return c.relayed(t, broker) },
		Properties: map[string]string{"min.insync.replicas": "2", "broker.session.timeout.ms": "9000"},
	})
	return c
}

// chaosRig is a deployment whose proxies share one advertised address, as behind a load balancer.
type chaosRig struct {
	*harness.Scenario
	*chaosCluster
	t       *testing.T
	front   int
	proxies []*harness.Proxy
}

// In fence mode a producer whose lease has run out unnoticed may fairly take it again, so there it never runs out.
const chaosLeases = `
leases:
  - {topic: exclusive-$ID, mode: exclusive, grace: 1s, fencing: %[1]t}
  - {topic: fence-$ID, mode: fence, grace: 1h, fencing: %[1]t}
`

func (c *chaosCluster) deploy(t *testing.T, proxies int, fencing bool) *chaosRig {
	r := c.newRig(t)
	r.startProxies(proxies, fmt.Sprintf(chaosLeases, fencing)+"cluster: {heartbeat_timeout: 3s}")
	return r
}

func (c *chaosCluster) newRig(t *testing.T) *chaosRig {
	r := &chaosRig{Scenario: suite.On(t, strings.Join(c.Addrs(kraft.Plain), ",")), chaosCluster: c, t: t}
	r.front = r.Ports()
	return r
}

func (r *chaosRig) startProxies(count int, config string) {
	for proxy := range count {
		var brokers []string
		for _, broker := range r.Addrs(listenerOf(proxy)) {
			brokers = append(brokers, r.relayed(r.t, broker))
		}
		network := fmt.Sprintf("advertise: %s\nupstream: {brokers: [%s]}\n", ports.Addr(r.front), strings.Join(brokers, ", "))
		r.proxies = append(r.proxies, r.StartProxy(network+config))
	}
}

func (r *chaosRig) routeTo(proxy int) chaos.Route {
	return func(advertised string) string {
		// The bootstrap port lies where a broker -1 would.
		return r.proxies[proxy].BrokerAddr(int32(int(netip.MustParseAddrPort(advertised).Port()) - r.front - 1))
	}
}

// chaosPartition is one leased partition, and every producer that has competed for it.
type chaosPartition struct {
	mode, topic string
	partition   int32
	// claim, if set, is the claim topic through which the producers write.
	claim     string
	producers []*chaos.Producer
}

func (r *chaosRig) addPartitions(mode string, count int32) (partitions []*chaosPartition) {
	topic := r.Topic(mode, count)
	for partition := range count {
		partitions = append(partitions, &chaosPartition{mode: mode, topic: topic, partition: partition})
	}
	return partitions
}

func (r *chaosRig) compete(l *chaosPartition, kind chaos.Kind, proxy int) *chaos.Producer {
	p := chaos.Start(r.t.Context(), chaos.Config{
		Name: r.Name(fmt.Sprintf("%s%d.%d-%s", strings.TrimSuffix(l.topic, "-"+r.ID), l.partition, len(l.producers), kind)), Kind: kind,
		Bootstrap: ports.Addr(r.front), Route: r.routeTo(proxy), Topic: cmp.Or(l.claim, l.topic), Partition: l.partition,
	})
	l.producers = append(l.producers, p)
	return p
}

// await waits for each producer to meet a condition.
func (r *chaosRig) await(what string, met func(*chaos.Producer, chaos.Progress) bool, producers ...*chaos.Producer) {
	r.t.Helper()
	for _, p := range producers {
		r.Eventually(p.Name()+" "+what, func() error {
			if progress := p.Progress(); !met(p, progress) {
				return fmt.Errorf("it has %+v\n%s", progress, r.logsAbout(p.Name()))
			}
			return nil
		})
	}
}

// awaitWrites waits until each producer has two more records acknowledged, or has lost its lease if it may.
func (r *chaosRig) awaitWrites(mayLose bool, producers ...*chaos.Producer) {
	r.t.Helper()
	before := make(map[*chaos.Producer]int)
	for _, p := range producers {
		before[p] = p.Progress().Acknowledged
	}
	r.await("to write", func(p *chaos.Producer, now chaos.Progress) bool {
		return now.Acknowledged >= before[p]+2 || mayLose && now.Failed > 0
	}, producers...)
}

// stopLosers lets old holders try until they are told that they have lost, and then stops them.
func (r *chaosRig) stopLosers(producers ...*chaos.Producer) {
	r.t.Helper()
	for _, p := range producers {
		r.await("to be turned away", func(_ *chaos.Producer, now chaos.Progress) bool { return now.Stopped || now.Failed > 0 }, p)
		p.Stop()
	}
}

func (r *chaosRig) logsAbout(producer string) string {
	var lines strings.Builder
	for i, p := range r.proxies {
		for line := range strings.Lines(p.Logs()) {
			if strings.Contains(line, producer) {
				fmt.Fprintf(&lines, "proxy %d: %s", i, line)
			}
		}
	}
	return lines.String()
}

// chaosVerdict sums up the audits of several partitions.
type chaosVerdict struct {
	audit.Report
	stored, acknowledged, refused, unanswered int
}

// audit stops the producers, and reads the log back from the brokers.
func (r *chaosRig) audit(partitions []*chaosPartition) (v chaosVerdict) {
	histories := make(map[*chaosPartition][]audit.Producer)
	for _, l := range partitions {
		for _, p := range l.producers {
			histories[l] = append(histories[l], p.History())
		}
	}
	topics := make(map[string][]client.Record)
	for _, l := range partitions {
		if topics[l.topic] == nil {
			topics[l.topic] = r.ReadAll(l.topic, client.ReadUncommitted)
		}
		var log []audit.Entry
		for _, record := range topics[l.topic] {
			if record.Partition == l.partition {
				log = append(log, chaos.ParseEntry(record.Offset, record.Value))
			}
		}
		report := audit.Check(histories[l], log)
		v.Handovers, v.Violations, v.stored = v.Handovers+report.Handovers, append(v.Violations, report.Violations...), v.stored+len(log)
		for _, history := range histories[l] {
			v.count(history.Records)
		}
	}
	return v
}

func (v *chaosVerdict) count(fates []audit.Outcome) {
	for _, outcome := range fates {
		switch {
		case outcome.Acknowledged:
			v.acknowledged++
		case outcome.Attempts > outcome.Refusals:
			v.unanswered++
		case outcome.Attempts > 0:
			v.refused++
		}
	}
}

// expectSound reports each producer's first violation of each kind.
func (r *chaosRig) expectSound(v chaosVerdict) {
	r.t.Helper()
	reported := make(map[string]bool)
	for _, violation := range v.Violations {
		if key := violation.Producer + string(violation.Kind); !reported[key] {
			reported[key] = true
			r.t.Errorf("%v\n%s", violation, r.logsAbout(violation.Producer))
		}
	}
}
