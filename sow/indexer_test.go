package sow

import (
	"slices"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"penstock/internal/testkit"
	"penstock/sow/internal/define"
	"penstock/sow/internal/watch"
)

// followedWorld has a table of one partition, on one of two brokers.
func followedWorld(t *testing.T) *world {
	t.Helper()
	w := newWorld(t, 2)
	w.topic("prices", 1, "compact")
	w.write("prices", 0, "a=1")
	return w
}

func (w *world) moveLeader() {
	w.t.Helper()
	w.must(w.MoveTopicPartition("prices", 0, 1-w.LeaderFor("prices", 0)))
}

// answer takes the brokers' place for each request to which it gives a reply.
func (w *world) answer(key kmsg.Key, reply func(kmsg.Request) kmsg.Response) {
	w.ControlKey(key.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		w.KeepControl()
		response := reply(request)
		if response == nil {
			return nil, nil, false
		}
		response.SetVersion(request.GetVersion())
		return response, nil, true
	})
}

func (w *world) metadata() *kmsg.MetadataResponse {
	w.t.Helper()
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: new("prices")}}
	reply, err := request.RequestWith(testkit.Context(w.t), w.producer.Broker(0))
	w.must(err)
	return reply
}

func (w *world) describeAs(metadata *kmsg.MetadataResponse, when func() bool) {
	w.answer(kmsg.Metadata, func(request kmsg.Request) kmsg.Response {
		if topics := request.(*kmsg.MetadataRequest).Topics; len(topics) != 1 || topics[0].Topic == nil || *topics[0].Topic != "prices" || !when() {
			return nil
		}
		return new(*metadata)
	})
}

func (w *world) refuseFetches(cause *kerr.Error, when func(kmsg.FetchRequestTopicPartition) bool) {
	id := w.TopicInfo("prices").TopicID
	w.answer(kmsg.Fetch, func(request kmsg.Request) kmsg.Response {
		if topics := request.(*kmsg.FetchRequest).Topics; len(topics) != 1 || topics[0].TopicID != id || !when(topics[0].Partitions[0]) {
			return nil
		}
		p := kmsg.NewFetchResponseTopicPartition()
		p.ErrorCode = cause.Code
		return &kmsg.FetchResponse{Topics: []kmsg.FetchResponseTopic{{TopicID: id, Partitions: []kmsg.FetchResponseTopicPartition{p}}}}
	})
}

func (n *node) awaitLocalRows(table string, want ...string) {
	n.w.t.Helper()
	testkit.Eventually(n.w.t, "the index of "+table, func() bool { return slices.Equal(n.query(locally(table)), want) })
}

func TestAnIndexStaysWithItsLeaderWhenABrokerNamesAnEarlierOne(t *testing.T) {
	w := followedWorld(t)
	old := w.metadata()
	w.moveLeader()
	w.write("prices", 0, "a=2")
	n, now := w.proxy(define.Definition{Name: "prices"}), w.metadata().Topics[0].Partitions[0]
	watching := n.watch(of("prices"), watch.Options{})
	var described, strayed atomic.Int32
	w.refuseFetches(kerr.OffsetOutOfRange, func(p kmsg.FetchRequestTopicPartition) bool {
		if p.CurrentLeaderEpoch != now.LeaderEpoch {
			strayed.Add(1)
		}
		return w.CurrentNode() != now.Leader
	})
	w.describeAs(old, func() bool { return described.Add(1) <= 3 })
	testkit.Eventually(t, "the old metadata to be read", func() bool {
		n.reload(define.Definition{Name: "prices"}) // has the table look at its topic
		return described.Load() > 3
	})
	w.write("prices", 0, "a=3")
	watching.expect("a=2", "a=3")
	if strayed.Load() > 0 {
		t.Errorf("%d fetches lacked the leader's epoch", strayed.Load())
	}
}

func TestADeposedLeadersShortLogCostsATableNoIndex(t *testing.T) {
	w := followedWorld(t)
	watching, deposed := w.proxy(define.Definition{Name: "prices"}).watch(of("prices"), watch.Options{}), w.LeaderFor("prices", 0)
	var refused atomic.Int32
	w.refuseFetches(kerr.OffsetOutOfRange, func(kmsg.FetchRequestTopicPartition) bool { return w.CurrentNode() == deposed && refused.Add(1) > 0 })
	testkit.Eventually(t, "a refusal", func() bool { return refused.Load() > 0 })
	w.moveLeader()
	w.write("prices", 0, "a=2")
	watching.expect("a=1", "a=2")
}

func TestAnIndexIsLoadedAfreshWhenItsLeadersLogWasCut(t *testing.T) {
	for name, staysShort := range map[string]bool{"and stays short": true, "and has grown back": false} {
		t.Run(name, func(t *testing.T) {
			w := followedWorld(t)
			n := w.proxy(define.Definition{Name: "prices"})
			watching := n.watch(of("prices"), watch.Options{})
			var cut atomic.Bool
			cut.Store(true)
			w.answer(kmsg.ListOffsets, func(request kmsg.Request) kmsg.Response {
				if !staysShort || !cut.Load() || request.(*kmsg.ListOffsetsRequest).Topics[0].Topic != "prices" {
					return nil
				}
				return &kmsg.ListOffsetsResponse{Topics: []kmsg.ListOffsetsResponseTopic{{Topic: "prices", Partitions: make([]kmsg.ListOffsetsResponseTopicPartition, 1)}}}
			})
			w.refuseFetches(kerr.OffsetOutOfRange, func(kmsg.FetchRequestTopicPartition) bool { return cut.Swap(staysShort && cut.Load()) })
			var err error
			for err == nil {
				err = watching.Next(nil, watching.note)
			}
			expectError(t, err, "has lost records")
			testkit.Eventually(t, "the index to come back", func() bool {
				cut.Store(false)
				rows, _ := n.read(t.Context(), locally("prices"))
				return slices.Equal(rows, []string{"a=1"})
			})
		})
	}
}

func TestAnIndexGoesOnWhenLeaderEpochsBeginAgain(t *testing.T) {
	w := followedWorld(t)
	before := w.metadata()
	before.Topics[0].Partitions[0].LeaderEpoch = 50
	var restored atomic.Bool
	w.describeAs(before, func() bool { return !restored.Load() })
	w.refuseFetches(kerr.UnknownLeaderEpoch, func(p kmsg.FetchRequestTopicPartition) bool {
		restored.Store(true)
		return p.CurrentLeaderEpoch == 50
	})
	w.proxy(define.Definition{Name: "prices"}).awaitLocalRows("prices", "a=1")
}

func TestAnIndexFollowsANewLeaderWhileItsTopicsSettingsCannotBeRead(t *testing.T) {
	w := followedWorld(t)
	n := w.proxy(define.Definition{Name: "prices"})
	n.rows("prices")
	w.answer(kmsg.DescribeConfigs, func(kmsg.Request) kmsg.Response {
		return &kmsg.DescribeConfigsResponse{Resources: []kmsg.DescribeConfigsResponseResource{{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "prices", ErrorCode: kerr.UnknownServerError.Code,
		}}}
	})
	w.moveLeader()
	w.write("prices", 0, "a=2")
	n.awaitLocalRows("prices", "a=2")
}

func TestAReadyTableIsLoggedAsReadyAndItsReasonGoesWithTheFault(t *testing.T) {
	w := followedWorld(t)
	core, logs := observer.New(zap.WarnLevel)
	n := w.proxyWith(nodeOptions{logs: core}, define.Definition{Name: "prices"})
	n.rows("prices")
	// No round of catching up can succeed, so only the follower can tell that its fault is over.
	w.answer(kmsg.ListOffsets, func(request kmsg.Request) kmsg.Response {
		if request.(*kmsg.ListOffsetsRequest).Topics[0].Topic != "prices" {
			return nil
		}
		refusal := []kmsg.ListOffsetsResponseTopicPartition{{ErrorCode: kerr.UnknownServerError.Code}}
		return &kmsg.ListOffsetsResponse{Topics: []kmsg.ListOffsetsResponseTopic{{Topic: "prices", Partitions: refusal}}}
	})
	var mended atomic.Bool
	w.refuseFetches(kerr.KafkaStorageError, func(kmsg.FetchRequestTopicPartition) bool { return !mended.Load() })
	n.awaitState("ready", "KAFKA_STORAGE_ERROR")
	mended.Store(true)
	testkit.Eventually(t, "the reason to go", func() bool { return n.tables.List()[0].Reason == "" })
	if held := logs.FilterMessage("a table is held up").All(); len(held) != 1 || held[0].ContextMap()["state"] != "ready" {
		t.Errorf("the log has %v", held)
	}
}
