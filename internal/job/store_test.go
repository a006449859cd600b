package job

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/testkit"
)

func TestANewOwnerDoesNotTakeItsProgressFromAFormerLeader(t *testing.T) {
	kafka, ctx := testkit.Kafka(t, kfake.NumBrokers(2)), testkit.Context(t)
	store := newProgressStore(testkit.NewNode(t, kafka).Cluster)
	if err := store.ensure(ctx); err != nil {
		t.Fatal(err)
	}
	commitAndRead := func(offset int64) {
		t.Helper()
		producer := testkit.Client(t, kafka.ListenAddrs(), kgo.RecordPartitioner(kgo.ManualPartitioner()))
		if err := producer.ProduceSync(ctx, store.record("copy", Progress{Format: format, Sources: []Position{{Offsets: []int64{offset}}}})).FirstErr(); err != nil {
			t.Fatal(err)
		}
		if got, err := store.read(ctx, "copy", true); err != nil || got.Sources[0].Offsets[0] != offset {
			t.Fatalf("got %+v, %v, want offset %d", got, err, offset)
		}
	}
	commitAndRead(10)

	// The former leader has not heard of the change, and answers from what it has.
	partition := partitionOf("copy")
	former, id := kafka.LeaderFor(store.topic, partition), kafka.TopicInfo(store.topic).TopicID
	if err := kafka.MoveTopicPartition(store.topic, partition, 1-former); err != nil {
		t.Fatal(err)
	}
	kafka.ControlKey(int16(kmsg.Fetch), func(request kmsg.Request) (kmsg.Response, error, bool) {
		fetch, _ := request.(*kmsg.FetchRequest)
		if kafka.CurrentNode() != former || len(fetch.Topics) != 1 || fetch.Topics[0].TopicID != id {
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
	kafka, ctx := testkit.Kafka(t, kfake.NumBrokers(1)), testkit.Context(t)
	store := newProgressStore(testkit.NewNode(t, kafka).Cluster)
	if err := store.ensure(ctx); err != nil {
		t.Fatal(err)
	}
	if _, err := store.read(ctx, "copy", true); err != nil {
		t.Fatal(err)
	}
	// The reader has seen a commit that the broker no longer has.
	lock := store.partitions[partitionOf("copy")]
	p := <-lock
	p.next, p.latest["copy"] = 7, encode(Progress{Format: format})
	lock <- p
	if _, err := store.read(ctx, "copy", true); !errors.Is(err, kerr.OffsetOutOfRange) {
		t.Fatalf("the first read got %v", err)
	}
	if got, err := store.read(ctx, "copy", true); err != nil || got.Format != 0 {
		t.Errorf("the second read got %+v, %v, want no progress", got, err)
	}
}
