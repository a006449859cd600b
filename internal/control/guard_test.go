package control_test

import (
	"hash/crc32"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/control"
	"penstock/internal/testkit"
	"penstock/proxy"
)

// rollout is a proxy with policies beside one that has none, with a client on the latter.
type rollout struct {
	t              *testing.T
	ahead, behind  *testkit.Node
	client         *kgo.Client
	producer       int64
	aheadsPolicies []control.Scope
}

func newRollout(t *testing.T, adjust ...func(*control.Config)) *rollout {
	kafka := testkit.Kafka(t, kfake.NumBrokers(1), kfake.SeedTopics(1, "ledger", "plain", "table"))
	r := &rollout{t: t, ahead: testkit.NewNode(t, kafka, adjust...), behind: testkit.NewNode(t, kafka).Start()}
	r.aheadsPolicies = []control.Scope{
		{Kind: control.RestrictedTopic, Pattern: "led*"}, {Kind: control.Group, Pattern: "billing"}, {Kind: control.OwnedTopic, Pattern: "table"},
	}
	r.ahead.Join(r.aheadsPolicies...)
	testkit.Eventually(t, "the policies to be seen", func() bool { return len(r.behind.Control.Status().Lacking) == 3 })
	r.client = testkit.Client(t, []string{r.behind.Serve()}, kgo.RequestRetries(0))
	var err error
	if r.producer, _, err = r.client.ProducerID(testkit.Context(t)); err != nil {
		t.Fatal(err)
	}
	return r
}

// expectWrite sends one idempotent batch.
func (r *rollout) expectWrite(name string, sequence int32, want error) {
	r.t.Helper()
	described, err := r.behind.Cluster.Describe(testkit.Context(r.t), name)
	if err != nil {
		r.t.Fatal(err)
	}
	record := kmsg.Record{Length: 6}
	batch := kmsg.RecordBatch{
		PartitionLeaderEpoch: -1, Magic: 2, ProducerID: r.producer, FirstSequence: sequence, NumRecords: 1, Records: record.AppendTo(nil),
	}
	batch.Length = int32(len(batch.AppendTo(nil)) - 12)
	batch.CRC = int32(crc32.Checksum(batch.AppendTo(nil)[21:], crc32.MakeTable(crc32.Castagnoli)))
	request := kmsg.NewPtrProduceRequest()
	request.Topics = []kmsg.ProduceRequestTopic{{
		Topic: name, TopicID: described.ID, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch.AppendTo(nil)}},
	}}
	reply, err := request.RequestWith(testkit.Context(r.t), r.client.Broker(0))
	if err != nil {
		r.t.Fatal(err)
	}
	r.expect("a write to "+name, reply.Topics[0].Partitions[0].ErrorCode, want)
}

func (r *rollout) expect(what string, code int16, want error) {
	r.t.Helper()
	if got := kerr.ErrorForCode(code); got != want { //nolint:errorlint // Neither is wrapped, and either may be nil.
		r.t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func (r *rollout) expectJoin(group string, want error) {
	r.t.Helper()
	request := kmsg.NewPtrJoinGroupRequest()
	request.Group, request.ProtocolType, request.SessionTimeoutMillis = group, "consumer", 10_000
	request.Protocols = []kmsg.JoinGroupRequestProtocol{{Name: "range"}}
	reply, err := request.RequestWith(testkit.Context(r.t), r.client.Broker(0))
	if err != nil {
		r.t.Fatal(err)
	}
	r.expect("a join of "+group, reply.ErrorCode, want)
}

func TestAProxyThatLacksAPolicyFailsClosedUntilItHasIt(t *testing.T) {
	t.Parallel()
	r := newRollout(t, patient)
	r.expectWrite("ledger", 0, kerr.NotEnoughReplicas)
	r.expectWrite("table", 0, kerr.PolicyViolation)
	r.expectWrite("plain", 0, nil)
	r.expectJoin("billing", kerr.CoordinatorLoadInProgress)
	r.expectJoin("other", kerr.MemberIDRequired)
	heartbeat := kmsg.NewPtrConsumerGroupHeartbeatRequest()
	heartbeat.Group, heartbeat.MemberID = "billing", "m"
	reply, err := heartbeat.RequestWith(testkit.Context(t), r.client.Broker(0))
	if err != nil {
		t.Fatal(err)
	}
	r.expect("a KIP-848 join", reply.ErrorCode, kerr.CoordinatorLoadInProgress)

	// The same topic under another spelling is as good.
	r.behind.Join(control.Scope{Kind: control.RestrictedTopic, Pattern: "ledger"})
	r.expectWrite("ledger", 0, nil)
	r.expectJoin("billing", kerr.CoordinatorLoadInProgress)

	r.behind.Join(r.aheadsPolicies...)
	r.expectJoin("billing", kerr.MemberIDRequired)
	testkit.Eventually(t, "both to agree", func() bool {
		return !r.ahead.Control.Status().PoliciesDiffer && !r.behind.Control.Status().PoliciesDiffer
	})
	if got := r.behind.Control.Guard().Wants(kmsg.Produce); got != proxy.Ignore {
		t.Errorf("the guard still wants Produce: %v", got)
	}
}

func TestABatchCannotOvertakeARefusedOne(t *testing.T) {
	t.Parallel()
	r := newRollout(t, patient)
	r.expectWrite("ledger", 0, kerr.NotEnoughReplicas)
	r.behind.Control.Configure(control.Policy{Fingerprint: "f", Governs: r.aheadsPolicies})
	r.expectWrite("ledger", 1, kerr.NotEnoughReplicas)
	r.expectWrite("ledger", 0, nil)
	r.expectWrite("ledger", 1, nil)
}

func TestAPeersNewPolicyBindsAConnectionThatHasWrittenTheTopic(t *testing.T) {
	t.Parallel()
	r := newRollout(t, patient)
	r.expectWrite("plain", 0, nil)
	r.expectWrite("plain", 1, nil)
	r.ahead.Join(append(r.aheadsPolicies, control.Scope{Kind: control.CheckedTopic, Pattern: "plain"})...)
	testkit.Eventually(t, "the new policy to be seen", func() bool { return r.behind.Control.Lacks(control.CheckedTopic, "plain") })
	r.expectWrite("plain", 2, kerr.NotEnoughReplicas)
}

func TestAProxyWithNoPolicyGetsOverADeadPeer(t *testing.T) {
	t.Parallel()
	r := newRollout(t, func(c *control.Config) { c.HeartbeatTimeout = 2 * time.Second })
	r.ahead.Cut()
	testkit.Eventually(t, "the dead peer to be disregarded", func() bool { return len(r.behind.Control.Status().Proxies) == 0 })
	r.expectWrite("ledger", 0, nil)
	r.expectWrite("table", 0, nil)
}
