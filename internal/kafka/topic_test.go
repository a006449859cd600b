package kafka_test

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate"
	"penstock/internal/kafka"
	"penstock/internal/testkit"
	"penstock/proxy"
)

func TestADeploymentsNameIsInItsTopicsAndIds(t *testing.T) {
	c := testkit.Must(kafka.New(kafka.Config{Brokers: []string{"127.0.0.1:1"}, Name: "blue"}))(t)
	defer c.Close()
	if got := c.Name("control") + " " + c.TransactionalID("orders"); got != "_penstock.blue.control _penstock.blue.job:orders" {
		t.Errorf("got %s", got)
	}
	if _, err := kafka.New(kafka.Config{Name: "a.b"}); err == nil {
		t.Error("a name with a dot was accepted")
	}
}

func TestRacingProxiesMakeOneDurableTopic(t *testing.T) {
	for brokers, isr := range map[int]string{1: "1", 2: "1", 4: "2"} {
		fake := testkit.Kafka(t, kfake.NumBrokers(brokers))
		c, ctx := testkit.Connect(t, fake), testkit.Context(t)
		spec := kafka.TopicSpec{Name: "owned", Partitions: 2, Require: map[string]string{"cleanup.policy": "compact"}}
		ids := make([][16]byte, 4)
		var racers sync.WaitGroup
		for i := range ids {
			racers.Go(func() {
				topic, err := c.EnsureTopic(ctx, spec)
				if ids[i] = topic.ID; err != nil {
					t.Error(err)
				}
			})
		}
		racers.Wait()
		if name, _ := c.TopicName(ids[0]); len(slices.Compact(ids)) != 1 || name != "owned" {
			t.Errorf("ids %v, name %q", ids, name)
		}
		configs := testkit.Must(c.Configs(ctx, "owned"))(t)
		replicas := testkit.Must(c.Admin().ListTopics(ctx, "owned"))(t)["owned"].Partitions.NumReplicas()
		if configs["min.insync.replicas"] != isr || replicas != min(brokers, 3) || len(testkit.Must(c.Discover(ctx))(t)) != brokers {
			t.Errorf("%d brokers: %d replicas, minimum ISR %s", brokers, replicas, configs["min.insync.replicas"])
		}
	}
}

func TestATopicThatDoesNotFitIsLeftAlone(t *testing.T) {
	c, ctx := testkit.Connect(t, testkit.Kafka(t, kfake.SeedTopics(3, "theirs"))), testkit.Context(t)
	_, err := c.EnsureTopic(ctx, kafka.TopicSpec{Name: "theirs", Partitions: 1, Require: map[string]string{"cleanup.policy": "compact"}})
	misfit, ok := errors.AsType[*kafka.SpecMismatchError](err)
	if want := "it has 3 partitions and needs 1|cleanup.policy is delete and must be compact"; !ok || strings.Join(misfit.Reasons, "|") != want {
		t.Errorf("got %v, want %s", err, want)
	}
	if got := testkit.Must(c.Configs(ctx, "theirs"))(t)["cleanup.policy"]; got != "delete" {
		t.Errorf("the policy became %s", got)
	}
	if _, err := c.Describe(ctx, "source"); !errors.Is(err, kerr.UnknownTopicOrPartition) {
		t.Errorf("a missing topic gave %v", err)
	}
	if topic := testkit.Must(c.EnsureSource(ctx, "source"))(t); len(topic.Leaders) == 0 {
		t.Error("the source has no partitions")
	}
}

func TestLookingUpATopicDoesNotAllocate(t *testing.T) {
	fake := testkit.Kafka(t, kfake.SeedTopics(1, "t"))
	c := testkit.Connect(t, fake)
	id := testkit.Must(c.Describe(testkit.Context(t), "t"))(t).ID
	c.Own("test", "t")
	access := gate.AccessOf(c, new(proxy.Conn))
	if n := testing.AllocsPerRun(1000, func() {
		if name, _ := access.TopicName(id); !c.Owns(name) {
			t.Fatalf("got %q", name)
		}
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestLacksNamesTheMissingRights(t *testing.T) {
	fake, limited := testkit.SecuredKafka(t)
	onCluster := kafka.ACLs(kmsg.ACLResourceTypeCluster, "kafka-cluster", kmsg.ACLOperationAlter)
	needs := slices.Concat(
		kafka.TopicACLs("mine", kmsg.ACLOperationWrite, kmsg.ACLOperationRead, kmsg.ACLOperationRead),
		kafka.TopicACLs("future", kmsg.ACLOperationCreate, kmsg.ACLOperationWrite, kmsg.ACLOperationDelete),
		onCluster,
		kafka.TopicACLs("led*", kmsg.ACLOperationDescribe),
		kafka.GroupACLs("*", kmsg.ACLOperationDescribe),
		[]kafka.ACL{{Resource: kmsg.ACLResourceTypeTransactionalId, Name: "job:", Prefixed: true, Operation: kmsg.ACLOperationWrite}},
	)
	lacking, unverified, err := testkit.Connect(t, fake, limited).Lacks(testkit.Context(t), needs)
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, acl := range lacking {
		got = append(got, acl.String())
	}
	want := []string{
		`READ on TOPIC "mine"`, `CREATE on TOPIC "future"`, `DELETE on TOPIC "future"`, `DESCRIBE on TOPIC prefix "led"`,
		`DESCRIBE on GROUP "*"`, `WRITE on TRANSACTIONAL_ID prefix "job:"`,
	}
	if diff := cmp.Diff(want, got) + cmp.Diff(onCluster, unverified); diff != "" {
		t.Error(diff)
	}
}

func TestAFetchIsRefusedByAFormerLeaderThatStillFollows(t *testing.T) {
	fake, ctx := testkit.Kafka(t, kfake.NumBrokers(2), kfake.SeedTopics(1, "moved")), testkit.Context(t)
	c := testkit.NewNode(t, fake).Cluster
	topic, err := c.Describe(ctx, "moved")
	if err == nil {
		err = fake.MoveTopicPartition("moved", 0, 1-topic.Leaders[0])
	}
	if err != nil {
		t.Fatal(err)
	}
	fake.SetFollowers("moved", 0, topic.Leaders)
	if _, _, err := (kafka.Fetch{Topic: topic}).Do(ctx, c.Kafka()); !errors.Is(err, kerr.FencedLeaderEpoch) {
		t.Errorf("got %v, want the fetch to be fenced", err)
	}
}

func TestOnlyANewerLeaderOverrulesAnEndBeforeAReadersPlace(t *testing.T) {
	type answer = kmsg.ListOffsetsResponseTopicPartition
	for name, c := range map[string]struct {
		answers []answer // the last one repeats
		want    int64
	}{
		"a deposed leader":          {[]answer{{Offset: 3}, {Offset: 3}, {Offset: 9, LeaderEpoch: 1}}, 9},
		"a cut log that grows back": {[]answer{{Offset: 3}, {Offset: 4}, {Offset: 9}}, 3},
	} {
		fake, ctx := testkit.Kafka(t, kfake.NumBrokers(1), kfake.SeedTopics(1, "read")), testkit.Context(t)
		fake.ControlKey(kmsg.ListOffsets.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
			fake.KeepControl()
			reply := &kmsg.ListOffsetsResponse{Version: request.GetVersion(), Topics: []kmsg.ListOffsetsResponseTopic{{Topic: "read", Partitions: c.answers[:1]}}}
			c.answers = c.answers[min(1, len(c.answers)-1):]
			return reply, nil, true
		})
		client := testkit.Connect(t, fake)
		if ends := testkit.Must(client.Ends(ctx, testkit.Must(client.Describe(ctx, "read"))(t), []int64{7}))(t); ends[0] != c.want {
			t.Errorf("with %s the end is %d, want %d", name, ends[0], c.want)
		}
	}
}
