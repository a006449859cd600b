package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

const controlPolicy = `
cluster: {heartbeat_timeout: 5s}
leases: [{topic: ledger-$ID}]
subscriptions: [{group: billing-$ID, type: exclusive}]
`

func controlTopic(s *harness.Scenario) string { return "_penstock." + s.ID + ".control" }

func controlAwaitMetric(s *harness.Scenario, p *harness.Proxy, name string, want float64) {
	s.Until(fmt.Sprint(name, " to be ", want), func() bool { return p.Metric(name) == want })
}

func TestTheControlTopicComesWithTheFirstPolicy(t *testing.T) {
	s := suite.Begin(t)
	p := s.StartProxy("cluster: {heartbeat_timeout: 5s}")
	ledger := s.Topic("ledger", 1)
	suite.Client(t, client.FranzGo).Producer(t, client.ProducerConfig{Conn: p.Conn()}).MustSend(numberedRecords(ledger, 1, 0, 1)...)
	topics, err := kadm.NewClient(s.Franz(s.Direct)).ListTopics(s.Context())
	harness.Must(t, err)
	for name := range topics {
		if strings.Contains(name, s.ID) && name != ledger {
			t.Errorf("a proxy with no policy made topic %s", name)
		}
	}

	p.Configure(controlPolicy)
	p.Signal(syscall.SIGHUP)
	controlAwaitMetric(s, p, "penstock_control_proxies", 1)
	s.AwaitTopic(controlTopic(s))
	topics, err = kadm.NewClient(s.Franz(s.Direct)).ListTopics(s.Context(), controlTopic(s))
	harness.Must(t, err)
	if partitions := topics[controlTopic(s)].Partitions; len(partitions) != 1 || partitions.NumReplicas() != 3 {
		t.Errorf("the control topic has %d partitions of %d replicas", len(partitions), partitions.NumReplicas())
	}
	configs, err := s.Admin.DescribeTopicConfigs(s.Context(), controlTopic(s))
	harness.Must(t, err)
	for key, want := range map[string]string{
		"min.insync.replicas": "2", "unclean.leader.election.enable": "false", "cleanup.policy": "delete", "retention.ms": "-1",
	} {
		if !slices.ContainsFunc(configs[0].Configs, func(c kadm.Config) bool { return c.Key == key && c.MaybeValue() == want }) {
			t.Errorf("%s is not %s", key, want)
		}
	}
}

func TestNoClientCanWriteToTheControlTopic(t *testing.T) {
	suite.SomeClients(t, client.Transactions, func(t *testing.T, s *harness.Scenario, c client.Client) {
		p := s.StartProxy(controlPolicy)
		s.AwaitTopic(controlTopic(s))
		free := numberedRecords(s.Topic("free", 1), 1, 0, 3)
		producer := c.Producer(t, client.ProducerConfig{Conn: p.Conn()})
		if result := producer.Send(client.Record{Topic: controlTopic(s), Value: "not a command"}); result.Err == nil ||
			result.Err.Code != kerr.PolicyViolation.Code {
			t.Errorf("the write gave %+v", result)
		}
		// An idempotent kafka-python producer gives up for good after any refusal.
		c.Producer(t, client.ProducerConfig{Conn: p.Conn()}).MustSend(free...)
		expectSameRecords(t, free, s.ReadAll(free[0].Topic, client.ReadUncommitted))
		if slices.Contains(client.Values(s.ReadAll(controlTopic(s), client.ReadUncommitted)), "not a command") {
			t.Error("the record reached the control topic")
		}
	})
}

func TestNoClientCanAlterTheControlTopicOrPoseAsAJob(t *testing.T) {
	s := suite.Begin(t)
	p := s.StartProxy(controlPolicy)
	owned, free := controlTopic(s), s.Topic("free", 1)
	s.AwaitTopic(owned)
	admin := kadm.NewClient(s.Franz(p.Conn()))
	expect := func(what string, ownedErr, freeErr error) {
		t.Helper()
		if !errors.Is(ownedErr, kerr.PolicyViolation) || freeErr != nil {
			t.Errorf("%s: the control topic gave %v and another topic %v", what, ownedErr, freeErr)
		}
	}

	var ends kadm.Offsets
	ends.AddOffset(owned, 0, -1, -1)
	ends.AddOffset(free, 0, -1, -1)
	trimmed, err := admin.DeleteRecords(s.Context(), ends)
	harness.Must(t, err)
	expect("truncating", trimmed[owned][0].Err, trimmed[free][0].Err)

	grown, err := admin.UpdatePartitions(s.Context(), 2, owned, free)
	harness.Must(t, err)
	expect("growing", grown[owned].Err, grown[free].Err)

	altered, err := admin.AlterTopicConfigs(s.Context(), []kadm.AlterConfig{{Name: "retention.ms", Value: new("60000")}}, owned, free)
	harness.Must(t, err)
	ownedResult, _ := altered.On(owned, nil)
	freeResult, err := altered.On(free, nil)
	expect("reconfiguring", ownedResult.Err, errors.Join(err, freeResult.Err))

	deleted, err := admin.DeleteTopics(s.Context(), owned, free)
	harness.Must(t, err)
	expect("deleting", deleted[owned].Err, deleted[free].Err)

	_, _, err = s.Franz(p.Conn(), kgo.TransactionalID("_penstock."+s.ID+".job:orders")).ProducerID(s.Context())
	if !errors.Is(err, kerr.TransactionalIDAuthorizationFailed) {
		t.Errorf("a job's transactional id gave %v", err)
	}
	p.AwaitStatus("/readyz", 200)
}

func TestProxiesSeeEachOtherLeaveFreezeAndDie(t *testing.T) {
	s := suite.Begin(t)
	watcher, other := s.StartProxy(controlPolicy), s.StartProxy(controlPolicy)
	expectMembers := func(members, expiries float64) {
		t.Helper()
		controlAwaitMetric(s, watcher, "penstock_control_proxies", members)
		controlAwaitMetric(s, watcher, "penstock_control_expiries_total", expiries)
	}
	expectMembers(2, 0)
	other.Stop()
	expectMembers(1, 0)

	other.Start()
	expectMembers(2, 0)
	other.Signal(syscall.SIGSTOP)
	expectMembers(1, 1)
	other.Signal(syscall.SIGCONT)
	other.AwaitLog("expired by a peer")
	expectMembers(2, 1)

	other.Kill()
	expectMembers(1, 2)
}

func TestProxiesRecoverFromTheLossOfTheControlTopic(t *testing.T) {
	s := suite.Begin(t)
	proxies := []*harness.Proxy{s.StartProxy(controlPolicy), s.StartProxy(controlPolicy)}
	_, err := s.Admin.DeleteTopic(s.Context(), controlTopic(s))
	harness.Must(t, err)
	for _, p := range proxies {
		p.AwaitLog("the control topic was deleted")
	}
	for _, p := range proxies {
		p.AwaitStatus("/readyz", 200)
		controlAwaitMetric(s, p, "penstock_control_proxies", 2)
	}
}

func TestARestartedProxyLoadsASnapshotOfATrimmedLog(t *testing.T) {
	s := suite.Begin(t)
	first := s.StartProxy(controlPolicy)
	topic := controlTopic(s)
	s.AwaitTopic(topic)
	// Heartbeats of a proxy that has gone change nothing, and stand in for age.
	direct := s.Franz(s.Direct)
	for snapshots := range 2 {
		records := make([]*kgo.Record, 5000)
		for i := range records {
			records[i] = &kgo.Record{Topic: topic, Value: []byte(`{"format":1,"type":"heartbeat","proxy":"gone","sequence":2}`)}
		}
		harness.Must(t, direct.ProduceSync(s.Context(), records...).FirstErr())
		controlAwaitMetric(s, first, "penstock_control_snapshots_total", float64(snapshots+1))
	}
	s.Until("the log to be trimmed", func() bool {
		starts, err := s.Admin.ListStartOffsets(s.Context(), topic)
		return err == nil && starts[topic][0].Offset >= 4096
	})
	// The first proxy's join is now in the snapshots alone.
	controlAwaitMetric(s, s.StartProxy(controlPolicy), "penstock_control_proxies", 2)
}

func TestClientsWaitOutARolloutAndLoseNothing(t *testing.T) {
	suite.SomeClients(t, client.Transactions, func(t *testing.T, s *harness.Scenario, c client.Client) {
		ledger := s.Topic("ledger", 1)
		ahead, behind := s.StartProxy(controlPolicy), s.StartProxy("cluster: {heartbeat_timeout: 5s}")
		for _, p := range []*harness.Proxy{ahead, behind} {
			controlAwaitMetric(s, p, "penstock_control_proxies", 1)
		}
		sent := numberedRecords(ledger, 1, 0, 20)
		producer := c.Producer(t, client.ProducerConfig{Conn: behind.Conn(), Delivery: client.Idempotent})
		pending := producer.SendAsync(sent...)
		s.Until("a refusal", func() bool { return behind.Metric("penstock_control_rollout_refusals_total") > 0 })
		if early := s.ReadAll(ledger, client.ReadUncommitted); len(early) > 0 {
			t.Fatalf("%d records got around the lease", len(early))
		}
		behind.Configure(controlPolicy)
		behind.Signal(syscall.SIGHUP)

		// A client with few retries may give up, but must not claim a write that it did not make.
		var acknowledged []string
		for i, result := range pending.Wait() {
			if result.Err == nil {
				acknowledged = append(acknowledged, sent[i].Value)
			} else if c.Name != client.Sarama && c.Name != client.KafkaJS {
				t.Errorf("record %d failed: %v", i, result.Err)
			}
		}
		if stored := client.Values(s.ReadAll(ledger, client.ReadUncommitted)); !slices.Equal(stored, acknowledged) {
			t.Errorf("acknowledged %v, stored %v", acknowledged, stored)
		}
		controlAwaitMetric(s, behind, "penstock_control_proxies", 2)
		controlAwaitMetric(s, behind, "penstock_control_policies_differ", 0)
	})
}

func TestAJobWritesEachRecordOnceThroughAKillAndAShutdown(t *testing.T) {
	s := suite.Begin(t)
	source := s.Topic("orders", 3)
	const config = "cluster: {heartbeat_timeout: 5s}\nsow: [{name: table-$ID, source: orders-$ID}]"
	proxies := []*harness.Proxy{s.StartProxy(config), s.StartProxy(config), s.StartProxy(config)}
	direct := s.Franz(s.Direct)
	var want []string
	write := func() {
		records := make([]*kgo.Record, 50)
		for i := range records {
			value := fmt.Sprintf(`{"n":%d}`, len(want))
			want = append(want, value)
			records[i] = &kgo.Record{Topic: source, Key: []byte(value), Value: []byte(value)}
		}
		harness.Must(t, direct.ProduceSync(s.Context(), records...).FirstErr())
	}
	for _, end := range []func(*harness.Proxy){(*harness.Proxy).Kill, (*harness.Proxy).Stop} {
		owner := -1
		s.Until("a proxy to work on the job", func() bool {
			write()
			owner = slices.IndexFunc(proxies, func(p *harness.Proxy) bool { return p.Metric("penstock_job_records_total") > 0 })
			return owner >= 0
		})
		write() // so that the owner ends in the middle of its work
		end(proxies[owner])
		proxies = slices.Delete(proxies, owner, owner+1)
	}
	write()
	proxies[0].AwaitStatus("/v1/sow/"+s.Name("table"), 200)
	slices.Sort(want)
	s.Eventually("the table to hold each record once", func() error {
		got := client.Values(s.ReadAll(s.Name("table"), client.ReadCommitted))
		if slices.Sort(got); !slices.Equal(got, want) {
			return fmt.Errorf("it has %d records for %d written", len(got), len(want))
		}
		return nil
	})
}
