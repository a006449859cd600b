package fetches

import (
	"maps"
	"math/rand/v2"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"penstock/internal/gate/filters"
	"penstock/internal/kafka"
	"penstock/internal/testkit"
	"penstock/proxy"
	"penstock/wire"
)

// learned gives a client that knows the topics' ids, and has no goroutine left
// that could allocate.
func learned(t *testing.T, names ...string) (*kafka.Client, map[string][16]byte) {
	fake := kfake.MustCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, names...))
	defer fake.Close()
	client, err := kafka.New(kafka.Config{Brokers: fake.ListenAddrs()})
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	ids := map[string][16]byte{}
	for _, name := range names {
		topic, err := client.Describe(testkit.Context(t), name)
		if err != nil {
			t.Fatal(err)
		}
		ids[name] = topic.ID
	}
	return client, ids
}

func TestAFetchThatNamesNoRegisteredTopicIsPassedOnWithoutAllocating(t *testing.T) {
	const plain = "a-topic-whose-name-is-too-long-for-a-buffer-on-the-stack"
	client, ids := learned(t, plain, "table")
	editor := New(client, filters.New(nil, zap.NewNop(), nil))
	for _, key := range []kmsg.Key{kmsg.Fetch, kmsg.ShareFetch, kmsg.OffsetCommit, kmsg.OffsetFetch, kmsg.Heartbeat} {
		if editor.Wants(key) == proxy.Whole {
			t.Errorf("%s is held whole while there is no table", key.Name())
		}
	}
	editor.Register("test", "table", "routed-*")
	for _, version := range []int16{4, 12, 17} {
		h := editor.Open(new(proxy.Conn)).(*handler)
		classify := func(topic string, session, epoch int32) (way handling, allocations float64) {
			request := kmsg.NewPtrFetchRequest()
			request.Version, request.SessionID, request.SessionEpoch = version, session, epoch
			request.Topics = []kmsg.FetchRequestTopic{{Topic: topic, TopicID: ids[topic], Partitions: make([]kmsg.FetchRequestTopicPartition, 3)}}
			body := request.AppendTo(nil)
			allocations = testing.AllocsPerRun(100, func() {
				scan := wire.ScanFetch(body, version)
				way = h.classify(&scan, version)
			})
			return way, allocations
		}
		for epoch := int32(-1); epoch < 3; epoch++ {
			if way, allocations := classify(plain, min(max(epoch, 0), 1)*77, epoch); way != passOn || allocations != 0 {
				t.Errorf("v%d at epoch %d: handling %d with %v allocations", version, epoch, way, allocations)
			}
			if epoch == OpeningEpoch && version > 4 {
				if way, _ := classify(plain, 77, 1); way != lostSession {
					t.Errorf("v%d: a session that no broker has named got handling %d", version, way)
				}
				h.session.state, h.session.id = brokerSession, 77
			}
		}
		if way, _ := classify("table", 77, 3); way != needsEdit {
			t.Errorf("v%d: a table got handling %d", version, way)
		}
	}
}

func TestTheProxysSessionHoldsWhatABrokersWould(t *testing.T) {
	random := rand.New(rand.NewPCG(9, 10))
	pick := func() partitionRef {
		return partitionRef{topicRef{name: string(rune('a' + random.IntN(4)))}, random.Int32N(4)}
	}
	var s session
	model := map[partitionRef]int64{}
	for step := range int64(2000) {
		var request kmsg.FetchRequest
		for range random.IntN(4) {
			ref := pick()
			model[ref] = step
			request.Topics = append(request.Topics, kmsg.FetchRequestTopic{
				Topic: ref.name, Partitions: []kmsg.FetchRequestTopicPartition{{Partition: ref.number, FetchOffset: step}},
			})
		}
		gone := pick()
		delete(model, gone)
		request.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: gone.name, Partitions: []int32{gone.number}}}
		size := s.merge(&request)
		served := pick()
		s.rotate(map[partitionRef]bool{served: true})

		held, last, listed := map[partitionRef]int64{}, served, 0
		for _, topic := range s.whole() {
			for i, p := range topic.Partitions {
				last = partitionRef{topicRef{name: topic.Topic}, p.Partition}
				held[last] = p.FetchOffset
				topic.Partitions[i].FetchOffset = -1 // an edit must not reach the session
				listed++
			}
		}
		_, rotated := model[served]
		if !maps.Equal(held, model) || size != len(model) || listed != size || rotated && last != served {
			t.Fatalf("step %d: got %v ending in %v, want %v ending in %v", step, held, last, model, served)
		}
	}
}
