package queue

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/groups"
	"penstock/internal/testkit"
	"penstock/policy/queue/internal/dispatcher"
	"penstock/policy/queue/internal/stored"
)

// depose moves a topic's only partition, and has its old leader give an end of 0 twice more.
func (s *site) depose(topic string) {
	s.must(s.kafka.MoveTopicPartition(topic, 0, (s.kafka.LeaderFor(topic, 0)+1)%3))
	answers := 0
	s.kafka.ControlKey(kmsg.ListOffsets.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		s.kafka.KeepControl()
		list := request.(*kmsg.ListOffsetsRequest)
		if asked := list.Topics[0]; answers == 2 || asked.Topic != topic || asked.Partitions[0].Timestamp != -1 || list.IsolationLevel != 0 {
			return nil, nil, false
		}
		answers++
		reply := list.ResponseKind().(*kmsg.ListOffsetsResponse)
		reply.Topics = []kmsg.ListOffsetsResponseTopic{{Topic: topic, Partitions: []kmsg.ListOffsetsResponseTopicPartition{{}}}}
		return reply, nil, true
	})
}

// finish passes an ack on a new record, and waits until it has been applied.
func (s *site) finish(value string, ack groups.AckType) {
	s.t.Helper()
	s.produce(value)
	_, err := s.client.Acknowledge(testkit.Context(s.t), ack, []string{s.expect(value).ID}, "")
	s.must(err)
	testkit.Eventually(s.t, "the ack is applied", func() bool {
		state, err := s.client.Sync(testkit.Context(s.t), nil)
		return err == nil && state.InFlight == 0
	})
}

func TestADeposedLeaderOfTheSourceDoesNotRewindAQueue(t *testing.T) {
	first := newSite(t, newKafka(t)).dispatching()
	first.finish("old", groups.Ack)
	first.node.Stop()
	first.produce("new")
	next := newSite(t, first.kafka)
	next.depose(source)
	next.dispatching().expect("new")
}

func TestADeposedLeaderHidesNoDeadLetters(t *testing.T) {
	s := newSite(t, newKafka(t)).dispatching()
	s.finish("bad", groups.Reject)
	s.depose(s.Dead)
	if count, err := s.client.RemoveDeadLetters(testkit.Context(t), false, nil); err != nil || count != 1 {
		t.Fatalf("%d letters were purged (%v), want 1", count, err)
	}
}

func TestABacklogThatNobodyTakesGivesBackTheReadBudget(t *testing.T) {
	const count, size = 100, 20 << 10
	s := newSite(t, newKafka(t))
	records := make([]*kgo.Record, count)
	for i := range records {
		records[i] = &kgo.Record{Topic: source, Value: make([]byte, size)}
	}
	client := testkit.Client(t, s.kafka.ListenAddrs(), kgo.ProducerBatchCompression(kgo.ZstdCompression()))
	s.must(client.ProduceSync(testkit.Context(t), records...).FirstErr())
	s.dispatching()
	testkit.Eventually(t, "only a few records are in memory", func() bool {
		state, _ := s.client.State(testkit.Context(t))
		used, _ := s.node.Cluster.ReadBudget()
		return state.Oldest > 0 && used < 2*dispatcher.KeptBytes
	})
	for next := int64(0); next < count; {
		messages, err := s.pull(10)
		s.must(err)
		for _, message := range messages {
			if message.Offset != next {
				t.Fatalf("got offset %d, want %d", message.Offset, next)
			}
			next++
		}
	}
}

func TestAStateThatAMirrorCopiedIsIgnored(t *testing.T) {
	first := newSite(t, newKafka(t)).dispatching()
	first.finish("old", groups.Ack)
	first.node.Stop()
	first.produce("new")
	foreign := stored.State{Format: stored.StateFormat, Serial: 1 << 40, Read: []int64{0}, Topics: map[string]string{first.Keys: "0102"}}
	copied := &kgo.Record{Topic: first.Keys, Key: []byte(stored.StateKey), Value: stored.Encode(foreign)}
	first.must(testkit.Client(t, first.kafka.ListenAddrs()).ProduceSync(testkit.Context(t), copied).FirstErr())
	newSite(t, first.kafka).dispatching().expect("new")
}
