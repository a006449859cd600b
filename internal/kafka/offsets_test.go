package kafka_test

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/kafka"
	"penstock/internal/testkit"
)

// answerOffsets has the broker give its own answer for each partition that it is asked about.
func answerOffsets(fake *kfake.Cluster, answer func(*kmsg.ListOffsetsResponseTopicPartition)) {
	fake.ControlKey(kmsg.ListOffsets.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		fake.KeepControl()
		asked := request.(*kmsg.ListOffsetsRequest).Topics[0]
		topic := kmsg.ListOffsetsResponseTopic{Topic: asked.Topic}
		for _, p := range asked.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.ListOffsetsResponseTopicPartition{Partition: p.Partition})
			answer(&topic.Partitions[len(topic.Partitions)-1])
		}
		return &kmsg.ListOffsetsResponse{Version: request.GetVersion(), Topics: []kmsg.ListOffsetsResponseTopic{topic}}, nil, true
	})
}

func TestAPartitionThatIsLeftOutCannotFailAQuestionAboutOffsets(t *testing.T) {
	fake, ctx := testkit.Kafka(t, kfake.NumBrokers(1), kfake.SeedTopics(3, "read")), testkit.Context(t)
	answerOffsets(fake, func(p *kmsg.ListOffsetsResponseTopicPartition) {
		if p.Offset = 7; p.Partition == 0 {
			p.ErrorCode = kerr.UnknownServerError.Code
		}
	})
	client := testkit.Connect(t, fake)
	topic := testkit.Must(client.Describe(ctx, "read"))(t)
	if _, err := client.Offsets(ctx, topic, kafka.HighWatermark); err == nil {
		t.Error("the whole topic's offsets were given")
	}
	if got := testkit.Must(client.Offsets(ctx, topic.Only(2), kafka.HighWatermark))(t); !slices.Equal(got, []int64{0, 0, 7}) {
		t.Errorf("one partition has %v", got)
	}
	topic.Leaders[0] = -1
	if got := testkit.Must(client.Offsets(ctx, topic.Led(), kafka.HighWatermark))(t); !slices.Equal(got, []int64{0, 7, 7}) {
		t.Errorf("those with leaders have %v", got)
	}
}

func TestAnEndFromBeforeTheKnownLeaderIsNotTaken(t *testing.T) {
	fake, ctx := testkit.Kafka(t, kfake.NumBrokers(2), kfake.SeedTopics(1, "read")), testkit.Context(t)
	if err := fake.MoveTopicPartition("read", 0, 1-fake.LeaderFor("read", 0)); err != nil {
		t.Fatal(err)
	}
	answers := 0
	answerOffsets(fake, func(p *kmsg.ListOffsetsResponseTopicPartition) {
		if answers++; answers > 2 {
			p.Offset, p.LeaderEpoch = 9, 1
		}
	})
	client := testkit.Connect(t, fake)
	if got := testkit.Must(client.Offsets(ctx, testkit.Must(client.Describe(ctx, "read"))(t), kafka.LastStable))(t); got[0] != 9 {
		t.Errorf("the end is %d, want 9", got[0])
	}
}
