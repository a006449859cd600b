package kafka_test

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/kafka"
	"penstock/internal/testkit"
)

func copySpec(name string) kafka.TopicSpec {
	spec := kafka.TopicSpec{Name: name, Partitions: 1, Require: map[string]string{"cleanup.policy": "compact"}, Prefer: kafka.CopySettings()}
	spec.Prefer["segment.bytes"] = "4194304"
	return spec
}

func TestANewTopicGetsAsMuchAsTheClusterAllows(t *testing.T) {
	const anyTime = "9223372036854775807"
	for name, c := range map[string]struct {
		policy testkit.TopicPolicy
		want   map[string]string
	}{
		"MSK Serverless": {testkit.MSKServerless, map[string]string{
			"cleanup.policy": "compact", "max.message.bytes": "8388608", "message.timestamp.type": "CreateTime",
			"message.timestamp.difference.max.ms": anyTime,
		}},
		"Confluent Cloud": {testkit.ConfluentCloud, map[string]string{
			"cleanup.policy": "compact", "max.message.bytes": "8388608", "message.timestamp.type": "CreateTime", "segment.bytes": "67108864",
			"message.timestamp.before.max.ms": anyTime, "message.timestamp.after.max.ms": anyTime, "min.insync.replicas": "2",
		}},
	} {
		fake := testkit.Kafka(t, kfake.NumBrokers(3))
		created := testkit.EnforceTopicPolicy(fake, c.policy)
		client, ctx := testkit.Connect(t, fake), testkit.Context(t)
		adjustments := testkit.Must(client.CheckTopic(ctx, copySpec("table")))(t)
		if all := strings.Join(adjustments, "\n"); created("table") != nil || !strings.Contains(all, "new topics get max.message.bytes=8388608") {
			t.Errorf("%s: the check created %v, and said %s", name, created("table"), all)
		}
		testkit.Must(testkit.Connect(t, fake).EnsureTopic(ctx, copySpec("table")))(t)
		if diff := cmp.Diff(c.want, created("table")); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestTopicsAreCreatedInBulkAndARefusalIsLearnedOnce(t *testing.T) {
	fake := testkit.Kafka(t, kfake.NumBrokers(3))
	var requests atomic.Int64
	created := testkit.EnforceTopicPolicy(fake, testkit.ConfluentCloud, func() { requests.Add(1) })
	client, ctx := testkit.Connect(t, fake), testkit.Context(t)
	const topics = 1000
	var callers sync.WaitGroup
	for i := range topics {
		callers.Go(func() {
			name := fmt.Sprint("table", i)
			if _, err := client.EnsureTopic(ctx, copySpec(name)); err != nil || created(name)["max.message.bytes"] != "8388608" {
				t.Errorf("%s has %v: %v", name, created(name), err)
			}
		})
	}
	callers.Wait()
	if n := requests.Load(); n > topics/2 {
		t.Errorf("%d topics took %d requests", topics, n)
	}
}

func TestOwnedTopicsOverridesPreferencesAndNeverGivesWay(t *testing.T) {
	fake := testkit.Kafka(t, kfake.NumBrokers(3))
	created := testkit.EnforceTopicPolicy(fake, testkit.ConfluentCloud)
	client, ctx := testkit.Connect(t, fake), testkit.Context(t)
	client.SetTopicDefaults(kafka.TopicDefaults{ReplicationFactor: 2, Configs: map[string]string{"max.message.bytes": "2000000", "retention.ms": "5"}})
	spec := copySpec("table")
	spec.Require["retention.ms"] = "-1"
	testkit.Must(client.EnsureTopic(ctx, spec))(t)
	replicas := testkit.Must(client.Admin().ListTopics(ctx, "table"))(t)["table"].Partitions.NumReplicas()
	if got := created("table"); replicas != 2 || got["max.message.bytes"] != "2000000" || got["retention.ms"] != "-1" || got["min.insync.replicas"] != "1" {
		t.Errorf("%d replicas, and %v", replicas, got)
	}
	for want, defaults := range map[string]kafka.TopicDefaults{
		"change owned_topics":                    {Configs: map[string]string{"max.message.bytes": "9000000"}},
		"waiting for brokers to hold 4 replicas": {ReplicationFactor: 4},
		"a write needs 4 of them":                {ReplicationFactor: 7},
	} {
		client.SetTopicDefaults(defaults)
		if _, err := client.EnsureTopic(ctx, copySpec("other")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

// A cluster with ZooKeeper refuses to place a replica on a broker that is down, as kfake does for one that it lacks.
func TestABrokerThatIsKnownOnlyAsAReplicaIsWaitedFor(t *testing.T) {
	fake := testkit.Kafka(t, kfake.NumBrokers(2))
	client, ctx := testkit.Connect(t, fake), testkit.Context(t)
	all := testkit.Must(kmsg.NewPtrMetadataRequest().RequestWith(ctx, client.Kafka()))(t)
	all.Topics = []kmsg.MetadataResponseTopic{{Topic: new("orders"), Partitions: []kmsg.MetadataResponseTopicPartition{{Replicas: []int32{0, 7}}}}}
	fake.ControlKey(kmsg.Metadata.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		fake.KeepControl()
		return all, nil, request.(*kmsg.MetadataRequest).Topics == nil
	})
	if _, err := client.EnsureTopic(ctx, copySpec("table")); err == nil || !strings.Contains(err.Error(), "waiting for brokers to hold 3 replicas") {
		t.Errorf("got %v", err)
	}
}

func TestTopicsThatAreUnderReplicatedByDesignAreFound(t *testing.T) {
	client, ctx := testkit.Connect(t, testkit.Kafka(t, kfake.NumBrokers(3))), testkit.Context(t)
	testkit.Must(client.EnsureTopic(ctx, copySpec("sound")))(t)
	testkit.Must(client.Admin().CreateTopic(ctx, 1, 2, map[string]*string{"min.insync.replicas": new("1")}, "few"))(t)
	testkit.Must(client.Admin().CreateTopic(ctx, 1, 3, map[string]*string{"min.insync.replicas": new("1")}, "lax"))(t)
	names := []string{"few", "lax", "missing", "sound"}
	want := []kafka.UnderReplicatedTopic{
		{Topic: "few", Replicas: 2, WantReplicas: 3, InSync: 1, WantInSync: 2}, {Topic: "lax", Replicas: 3, WantReplicas: 3, InSync: 1, WantInSync: 2},
	}
	if diff := cmp.Diff(want, testkit.Must(client.UnderReplicatedTopics(ctx, names))(t)); diff != "" {
		t.Error(diff)
	}
	client.SetTopicDefaults(kafka.TopicDefaults{ReplicationFactor: 2})
	if weak := testkit.Must(client.UnderReplicatedTopics(ctx, names))(t); weak != nil {
		t.Errorf("with two replicas asked for, got %v", weak)
	}
}

func TestMistakesInOwnedTopicsAreNamed(t *testing.T) {
	for want, defaults := range map[string]kafka.TopicDefaults{
		"replication_factor":      {ReplicationFactor: -1},
		"its own choice":          {Configs: map[string]string{"cleanup.policy": "delete"}},
		"number of bytes":         {Configs: map[string]string{"max.message.bytes": "8MiB"}},
		"no write could reach 3":  {ReplicationFactor: 2, Configs: map[string]string{"min.insync.replicas": "3"}},
		"unclean.leader.election": {Configs: map[string]string{"unclean.leader.election.enable": "true"}},
	} {
		if err := defaults.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
