package job

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/kafka"
	"penstock/internal/testkit"
)

func openStore(t *testing.T, fake *kfake.Cluster) (store *progressStore, topic kafka.Topic, commitAndRead func(offset int64)) {
	ctx := testkit.Context(t)
	store = newProgressStore(testkit.NewNode(t, fake).Cluster)
	topic = testkit.Must(store.ensure(ctx))(t)
	return store, topic, func(offset int64) {
		t.Helper()
		produce(t, fake, ProgressRecord(topic, "copy", Progress{Sources: []Position{{Offsets: []int64{offset}}}}))
		if got, err := store.read(ctx, kafka.HighWatermark, "copy"); err != nil || got[0].Sources[0].Offsets[0] != offset {
			t.Fatalf("got %+v, %v, want offset %d", got, err, offset)
		}
	}
}

func produce(t *testing.T, fake *kfake.Cluster, record *kgo.Record) {
	t.Helper()
	producer := testkit.Client(t, fake.ListenAddrs(), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	if err := producer.ProduceSync(testkit.Context(t), record).FirstErr(); err != nil {
		t.Fatal(err)
	}
}

func TestProgressThatAMirrorCopiedFromAnotherClusterIsIgnored(t *testing.T) {
	fake := testkit.Kafka(t, kfake.NumBrokers(1))
	store, topic, commitAndRead := openStore(t, fake)
	commitAndRead(10)
	topic.ID[0]++
	produce(t, fake, ProgressRecord(topic, "copy", Progress{Sources: []Position{{Offsets: []int64{99}}}}))
	if got := testkit.Must(store.read(testkit.Context(t), kafka.HighWatermark, "copy"))(t); got[0].Sources[0].Offsets[0] != 10 {
		t.Errorf("got %+v", got)
	}
}

func TestANewOwnerDoesNotTakeItsProgressFromAFormerLeader(t *testing.T) {
	fake := testkit.Kafka(t, kfake.NumBrokers(2))
	store, _, commitAndRead := openStore(t, fake)
	commitAndRead(10)

	// The former leader has not heard of the change, and answers from what it has.
	partition := ProgressPartition("copy")
	former, id := fake.LeaderFor(store.name, partition), fake.TopicInfo(store.name).TopicID
	if err := fake.MoveTopicPartition(store.name, partition, 1-former); err != nil {
		t.Fatal(err)
	}
	fake.ControlKey(int16(kmsg.Fetch), func(request kmsg.Request) (kmsg.Response, error, bool) {
		fetch, _ := request.(*kmsg.FetchRequest)
		if fake.CurrentNode() != former || len(fetch.Topics) != 1 || fetch.Topics[0].TopicID != id {
			return nil, nil, false
		}
		p := kmsg.NewFetchResponseTopicPartition()
		p.Partition, p.HighWatermark, p.LastStableOffset = partition, 1, 1
		topic := kmsg.FetchResponseTopic{TopicID: id, Partitions: []kmsg.FetchResponseTopicPartition{p}}
		return &kmsg.FetchResponse{Version: fetch.Version, Topics: []kmsg.FetchResponseTopic{topic}}, nil, true
	})
	commitAndRead(20)
}

func TestProgressIsReadAgainFromALogThatHasLostItsTail(t *testing.T) {
	store := newProgressStore(testkit.NewNode(t, testkit.Kafka(t, kfake.NumBrokers(1))).Cluster)
	// The reader has seen a commit that the broker no longer has.
	store.topic = testkit.Must(store.ensure(testkit.Context(t)))(t)
	store.next[ProgressPartition("copy")], store.latest["copy"] = 7, encode(Progress{Format: progressFormat})
	testkit.Eventually(t, "the lost progress to go", func() bool {
		return testkit.Must(store.read(testkit.Context(t), kafka.HighWatermark, "copy"))(t)[0].Format == 0
	})
}
