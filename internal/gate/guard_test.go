package gate_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"penstock/internal/gate"
	"penstock/internal/kafka"
	"penstock/internal/testkit"
	"penstock/proxy"
)

func guarded(t *testing.T) (*testkit.Node, []string) {
	n := testkit.NewNode(t, testkit.Kafka(t, kfake.NumBrokers(1), kfake.SeedTopics(1, "owned", "free")))
	n.Cluster.Own("test", "owned")
	return n, []string{n.Serve()}
}

func expect(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestTheGuardWantsNothingWhileNothingIsOwned(t *testing.T) {
	c := testkit.Connect(t, testkit.Kafka(t))
	guard := gate.Guard(c)
	c.Own("test", "owned")
	if guard.Wants(kmsg.Produce) != proxy.Early || guard.Wants(kmsg.Fetch) != proxy.Ignore {
		t.Error("the guard should want Produce early, and Fetch never")
	}
	c.Own("test")
	for key := range kmsg.Key(kmsg.MaxKey + 1) {
		if guard.Wants(key) != proxy.Ignore {
			t.Errorf("the guard wants %s", key.Name())
		}
	}
}

func TestOwnedTopicsCannotBeChangedAndOthersInTheSameRequestCan(t *testing.T) {
	for name, versions := range map[string]*kversion.Versions{"by name": kversion.V2_7_0(), "by id": kversion.Stable()} {
		t.Run(name, func(t *testing.T) {
			n, address := guarded(t)
			ctx, client := testkit.Context(t), testkit.Client(t, address, kgo.MaxVersions(versions), kgo.ProducerBatchCompression(kgo.NoCompression()))
			admin := kadm.NewClient(client)
			both := func(what string, owned, free error) {
				t.Helper()
				expect(t, what+" of the owned topic", owned, kerr.PolicyViolation)
				expect(t, what+" of the free topic", free, nil)
			}
			large := []byte(strings.Repeat("x", 600<<10))
			owned, free := &kgo.Record{Topic: "owned", Value: large}, &kgo.Record{Topic: "free", Value: large}
			for _, result := range client.ProduceSync(ctx, owned, free) {
				expect(t, "a write to "+result.Record.Topic, result.Err, map[string]error{"owned": kerr.PolicyViolation}[result.Record.Topic])
			}

			var offsets kadm.Offsets
			offsets.AddOffset("owned", 0, -1, -1)
			offsets.AddOffset("free", 0, -1, -1)
			trimmed := testkit.Must(admin.DeleteRecords(ctx, offsets))(t)
			both("truncation", trimmed["owned"][0].Err, trimmed["free"][0].Err)

			grown := testkit.Must(admin.UpdatePartitions(ctx, 2, "owned", "free"))(t)
			both("growth", grown["owned"].Err, grown["free"].Err)

			change := []kadm.AlterConfig{{Name: "retention.ms", Value: new("1000000")}}
			for _, altered := range []kadm.AlterConfigsResponses{
				testkit.Must(admin.AlterTopicConfigs(ctx, change, "owned", "free"))(t), testkit.Must(admin.AlterTopicConfigsState(ctx, change, "owned", "free"))(t),
			} {
				both("a config change", testkit.Must(altered.On("owned", nil))(t).Err, testkit.Must(altered.On("free", nil))(t).Err)
			}

			deleted := testkit.Must(admin.DeleteTopics(ctx, "owned", "free"))(t)
			both("deletion", deleted["owned"].Err, deleted["free"].Err)

			topic := testkit.Must(n.Cluster.Describe(ctx, "owned"))(t)
			if ends := testkit.Must(n.Cluster.Offsets(ctx, topic, kafka.HighWatermark))(t); len(ends) != 1 || ends[0] != 0 {
				t.Errorf("the owned topic ends at %v", ends)
			}
		})
	}
}

func TestTopicIdsAreResolvedOrRefused(t *testing.T) {
	_, address := guarded(t)
	ctx, client := testkit.Context(t), testkit.Client(t, address)
	owned, unknown := [16]byte(testkit.Must(kadm.NewClient(client).ListTopics(ctx))(t)["owned"].ID), [16]byte{1}
	want := map[[16]byte]error{owned: kerr.PolicyViolation, unknown: kerr.UnknownTopicID}

	request := kmsg.NewPtrDeleteTopicsRequest()
	request.Topics = []kmsg.DeleteTopicsRequestTopic{{TopicID: owned}, {TopicID: unknown}}
	deleted := testkit.Must(request.RequestWith(ctx, client))(t).Topics
	if len(deleted) != 2 {
		t.Fatalf("got %+v", deleted)
	}
	for _, topic := range deleted {
		expect(t, "deletion by id", kerr.ErrorForCode(topic.ErrorCode), want[topic.TopicID])
	}
	for _, id := range [][16]byte{unknown, {}} {
		produce := kmsg.NewPtrProduceRequest()
		produce.Topics = []kmsg.ProduceRequestTopic{{TopicID: id, Partitions: make([]kmsg.ProduceRequestTopicPartition, 1)}}
		code := testkit.Must(produce.RequestWith(ctx, client.Broker(0)))(t).Topics[0].Partitions[0].ErrorCode
		expect(t, "a write to an unknown id", kerr.ErrorForCode(code), kerr.UnknownTopicID)
	}
}

func TestAJobsTransactionalIdIsReserved(t *testing.T) {
	n, address := guarded(t)
	ctx, id := testkit.Context(t), n.Cluster.TransactionalID("orders")
	_, _, err := testkit.Client(t, address, kgo.TransactionalID(id)).ProducerID(ctx)
	expect(t, "InitProducerId", err, kerr.TransactionalIDAuthorizationFailed)
	_, _, err = testkit.Client(t, address, kgo.TransactionalID("orders")).ProducerID(ctx)
	expect(t, "InitProducerId with another id", err, nil)

	broker := testkit.Client(t, address, kgo.MaxVersions(kversion.V2_7_0())).Broker(0)
	add := func(id, topic string) int16 {
		request := kmsg.AddPartitionsToTxnRequest{TransactionalID: id, Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: topic, Partitions: []int32{0}}}}
		return testkit.Must(request.RequestWith(ctx, broker))(t).Topics[0].Partitions[0].ErrorCode
	}
	commit := kmsg.TxnOffsetCommitRequest{TransactionalID: id, Topics: []kmsg.TxnOffsetCommitRequestTopic{
		{Topic: "free", Partitions: make([]kmsg.TxnOffsetCommitRequestTopicPartition, 1)},
	}}
	produce := kmsg.ProduceRequest{TransactionID: &id, Topics: []kmsg.ProduceRequestTopic{
		{Topic: "free", Partitions: make([]kmsg.ProduceRequestTopicPartition, 1)},
	}}
	for what, code := range map[string]int16{
		"AddPartitionsToTxn": add(id, "free"),
		"AddOffsetsToTxn":    testkit.Must((&kmsg.AddOffsetsToTxnRequest{TransactionalID: id}).RequestWith(ctx, broker))(t).ErrorCode,
		"EndTxn":             testkit.Must((&kmsg.EndTxnRequest{TransactionalID: id}).RequestWith(ctx, broker))(t).ErrorCode,
		"TxnOffsetCommit":    testkit.Must(commit.RequestWith(ctx, broker))(t).Topics[0].Partitions[0].ErrorCode,
		"Produce":            testkit.Must(produce.RequestWith(ctx, broker))(t).Topics[0].Partitions[0].ErrorCode,
	} {
		expect(t, what, kerr.ErrorForCode(code), kerr.TransactionalIDAuthorizationFailed)
	}
	expect(t, "adding an owned topic", kerr.ErrorForCode(add("orders", "owned")), kerr.TopicAuthorizationFailed)
	markers := kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{
		{Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: "owned", Partitions: []int32{0}}}},
	}}
	code := testkit.Must(markers.RequestWith(ctx, broker))(t).Markers[0].Topics[0].Partitions[0].ErrorCode
	expect(t, "WriteTxnMarkers", kerr.ErrorForCode(code), kerr.PolicyViolation)
}

func TestARefusalTellsInnocentPartitionsToRetry(t *testing.T) {
	request := &kmsg.ProduceRequest{Topics: []kmsg.ProduceRequestTopic{
		{Topic: "t", Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: 0}, {Partition: 1}}},
	}}
	got := gate.ProduceRefusal(request, func(_ string, _ [16]byte, partition int32) gate.Refusal {
		return map[int32]gate.Refusal{1: {Code: 44, Message: "held"}}[partition]
	}).Topics[0].Partitions
	if got[0].ErrorCode != 19 || got[1].ErrorCode != 44 || *got[1].ErrorMessage != "held" || got[1].BaseOffset != -1 {
		t.Errorf("got %+v", got)
	}
}
