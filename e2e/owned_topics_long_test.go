//go:build kafka && long

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/e2e/client"
	"penstock/e2e/harness"
	"penstock/e2e/internal/kraft"
)

func TestTopicsGetTheFullClustersReplicasWhileBrokersAreDown(t *testing.T) {
	s, cluster := suite.BeginAlone(t, kraft.Config{Controllers: []int32{1}, Brokers: []int32{2, 3}})
	for _, node := range cluster.Nodes()[1:] {
		harness.Must(t, node.Stop())
	}
	s.Until("the brokers to be gone", func() bool {
		brokers, err := s.Admin.ListBrokers(s.Context())
		return err == nil && len(brokers) == 1
	})
	p := s.NewProxy()
	p.Configure("leases: [{topic: ledger-$ID}]")
	p.Launch()
	s.Until("the proxy to say why it waits", func() bool {
		return strings.Contains(p.AwaitStatus("/readyz", http.StatusServiceUnavailable), "waiting for brokers: it gets 3 replicas")
	})
	harness.Must(t, cluster.Nodes()[1].Start())
	p.AwaitStatus("/readyz", http.StatusOK)
	topics, err := s.Admin.ListTopics(s.Context(), controlTopic(s))
	harness.Must(t, err)
	if replicas, inSync := topics[controlTopic(s)].Partitions.NumReplicas(), topicSetting(s, controlTopic(s), "min.insync.replicas"); replicas != 3 || inSync != "2" {
		t.Errorf("%d replicas, and a minimum ISR of %s", replicas, inSync)
	}

	_, err = s.Admin.AlterTopicConfigs(s.Context(), []kadm.AlterConfig{{Name: "min.insync.replicas", Value: new("1")}}, controlTopic(s))
	harness.Must(t, err)
	p.Stop()
	p.Start()
	controlAwaitMetric(s, p, "penstock_under_replicated_topics", 1)
	p.AwaitLog("raise its min.insync.replicas from 1 to 2")
	if status := p.AwaitStatus("/v1/status", http.StatusOK); !strings.Contains(status, "want_min_insync_replicas") {
		t.Errorf("the status is %s", status)
	}
}

func TestATableRunsOnKafka35(t *testing.T) {
	t.Setenv("KAFKA_VERSION", "3.5.2")
	s, _ := suite.BeginAlone(t, kraft.Config{})
	source, p := s.Topic("orders", 1), s.NewProxy()
	p.Configure("sow: [{name: table-$ID, source: orders-$ID}]")
	if checked := s.Penstock("check", "--connect", "--config", p.ConfigFile); checked.Code != 0 || !strings.Contains(checked.Stdout, "get message.timestamp.difference.max.ms") {
		t.Errorf("the check gave %+v", checked)
	}
	p.Start()
	expectRowArrives(t, s, p, source, s.Name("table"), "first-key")
}

func TestAQuotaOnBulkWorkDoesNotReachTheControlLog(t *testing.T) {
	s, _ := suite.BeginAlone(t, kraft.Config{})
	source, direct := s.Topic("orders", 1), s.Franz(s.Direct, kgo.ProducerBatchCompression(kgo.NoCompression()))
	backlog := make([]*kgo.Record, 2000)
	for i := range backlog {
		backlog[i] = &kgo.Record{Topic: source, Key: fmt.Append(nil, i%10), Value: fmt.Appendf(nil, `{"pad":"%050000d"}`, i)}
	}
	harness.Must(t, direct.ProduceSync(s.Context(), backlog...).FirstErr())
	_, err := s.Admin.AlterClientQuotas(s.Context(), []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "client-id", Name: new("penstock")}},
		Ops:    []kadm.AlterClientQuotaOp{{Key: "consumer_byte_rate", Value: 1e6}, {Key: "producer_byte_rate", Value: 1e6}},
	}})
	harness.Must(t, err)
	const writes = 20
	ledger := s.Topic("ledger", writes)
	p := s.StartProxy("leases: [{topic: ledger-$ID}]\nsow: [{name: table-$ID, source: orders-$ID}]")
	// A quota is a count of bytes for an id, so any client with that id sees whether it bites.
	witness := s.Franz(s.Direct, kgo.ClientID("penstock"))
	described, err := s.Admin.ListTopics(s.Context(), source)
	harness.Must(t, err)
	s.Until("the quota to bite", func() bool {
		fetch := kmsg.NewPtrFetchRequest()
		fetch.Topics = []kmsg.FetchRequestTopic{{Topic: source, TopicID: described[source].ID, Partitions: []kmsg.FetchRequestTopicPartition{kmsg.NewFetchRequestTopicPartition()}}}
		reply, err := fetch.RequestWith(s.Context(), witness.Broker(1))
		return err == nil && reply.ThrottleMillis > 0
	})
	producer := s.Franz(p.Conn())
	for partition := range int32(writes) {
		harness.Must(t, producer.ProduceSync(s.Context(), &kgo.Record{Topic: ledger, Partition: partition}).FirstErr())
		// Each round lasts until the next heartbeat has been read back.
		read := p.Metric("penstock_control_offset")
		s.Until("a heartbeat", func() bool {
			if status, body := p.HTTP(http.MethodGet, "/readyz", ""); status != http.StatusOK {
				t.Fatalf("/readyz gave %d: %s", status, body)
			}
			return p.Metric("penstock_control_offset") > read
		})
	}
	if refused := p.Metric("penstock_lease_refusals_total"); refused > 0 {
		t.Errorf("%v leased writes were refused", refused)
	}
}

func TestMirrorMakerCopiesUsersTopicsAndNoLease(t *testing.T) {
	const config = "leases: [{topic: ledger-$ID}]"
	source, _ := suite.BeginAlone(t, kraft.Config{})
	target, _ := suite.BeginAlone(t, kraft.Config{})
	target.ID = source.ID // so that both sides have the same names
	ledger := source.Topic("ledger", 1)
	target.Topic("ledger", 1)
	near, far := source.StartProxy(config), target.StartProxy(config)
	franz := suite.Client(t, client.FranzGo)
	franz.Producer(t, client.ProducerConfig{Conn: near.Conn(), Delivery: client.Idempotent}).MustSend(client.Record{Topic: ledger, Value: "held"})
	const identity = "replication.policy.class=org.apache.kafka.connect.mirror.IdentityReplicationPolicy"
	// The ledger is left out, since MirrorMaker would take its lease. All else is the default filter.
	for i, c := range []struct {
		from, to, policy string
		met              func() bool
	}{
		{near.Addr, far.Addr, identity, func() bool { return strings.Contains(far.Logs(), "leaving out MirrorMaker's copies") }},
		{source.Direct.Bootstrap, target.Direct.Bootstrap, identity, func() bool { return far.Metric("penstock_control_foreign_records_total") > 2 }},
		{near.Addr, far.Addr, "", func() bool { return true }},
	} {
		users, alias := source.Topic(fmt.Sprint("users", i), 1), fmt.Sprint("a", i)
		copied := users
		if c.policy == "" {
			copied = alias + "." + users
		}
		mirror := source.Spawn(source.MirrorMakerCommand(strings.NewReplacer("FROM", alias, "TO", fmt.Sprint("b", i)).Replace(`
clusters=FROM,TO
FROM->TO.enabled=true
FROM->TO.topics=(?!ledger).*
emit.heartbeats.enabled=false
emit.checkpoints.enabled=false
replication.factor=1
offset-syncs.topic.replication.factor=1
offset.storage.replication.factor=1
offset.storage.partitions=1
status.storage.replication.factor=1
status.storage.partitions=1
config.storage.replication.factor=1
`) + fmt.Sprintf("%s.bootstrap.servers=%s\nb%d.bootstrap.servers=%s\n%s\n", alias, c.from, i, c.to, c.policy)))
		for sent := 1; sent <= 2; sent++ { // the second shows that the task has outlived the control records
			harness.Must(t, source.Franz(source.Direct).ProduceSync(source.Context(), &kgo.Record{Topic: users}).FirstErr())
			target.Until(fmt.Sprint("copy ", sent, " of ", users), func() bool {
				ends, _ := target.Admin.ListEndOffsets(target.Context(), copied)
				return ends[copied][0].Offset >= int64(sent) && c.met()
			})
		}
		mirror.Kill()
	}
	if proxies := far.Metric("penstock_control_proxies"); proxies != 1 {
		t.Errorf("the target has %v proxies", proxies)
	}
	franz.Producer(t, client.ProducerConfig{Conn: far.Conn(), Delivery: client.Idempotent}).MustSend(client.Record{Topic: ledger, Value: "free"})
}
