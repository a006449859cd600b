//go:build kafka

package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

// beginShareGroup returns a share group that starts at the beginning of a topic of 30 records.
func beginShareGroup(t *testing.T, s *harness.Scenario) (group string, sent []client.Record) {
	group, sent = s.Name("workers"), numberedRecords(s.Topic("jobs", 3), 3, 0, 10)
	s.ConfigureGroup(group, "share.auto.offset.reset", "earliest")
	suite.Client(t, client.FranzGo).Producer(t, client.ProducerConfig{Conn: s.Direct}).MustSend(sent...)
	return group, sent
}

func TestShareGroupsRedeliverWhatIsReleased(t *testing.T) {
	bothRoutes(t, func(t *testing.T, s *harness.Scenario, conn client.Conn) {
		group, sent := beginShareGroup(t, s)
		worker := s.Franz(conn, kgo.ShareGroup(group), kgo.ConsumeTopics(sent[0].Topic))
		ctx := s.Context()
		var accepted []client.Record
		for len(accepted) < len(sent) {
			fetches := worker.PollFetches(ctx)
			harness.Must(t, fetches.Err())
			for r := range fetches.RecordsAll() {
				if r.DeliveryCount() == 1 {
					r.Ack(kgo.AckRelease)
				} else {
					r.Ack(kgo.AckAccept)
					accepted = append(accepted, client.FromFranz(r))
				}
			}
			harness.Must(t, worker.FlushAcks(ctx))
		}
		expectSameRecords(t, sent, accepted)
	})
}

func TestShareGroupsServeJava(t *testing.T) {
	bothRoutes(t, func(t *testing.T, s *harness.Scenario, conn client.Conn) {
		group, sent := beginShareGroup(t, s)
		read := strings.Fields(kafkaTool(t, s, conn, "consumer.ConsoleShareConsumer",
			"--group", group, "--topic", sent[0].Topic, "--max-messages", "30"))
		if diff := cmp.Diff(client.Values(sent), slices.Sorted(slices.Values(read))); diff != "" {
			t.Errorf("values differ (-sent +read):\n%s", diff)
		}
	})
}

func TestShareFetchRepliesAfterALeaderMoveNameOnlyTheProxy(t *testing.T) {
	beginMovedLeader(t).shareFetch(t)
}

func (m *movedLeader) shareFetch(t *testing.T) {
	t.Helper()
	for _, version := range m.versionsFrom(t, kmsg.ShareFetch, 1) {
		request := kmsg.NewPtrShareFetchRequest()
		request.Version, request.MaxRecords, request.BatchSize = version, 1, 1
		request.GroupID, request.MemberID = new(m.Name("workers")), new("bWVtYmVyLW9mLWEtdGVzdA")
		request.Topics = []kmsg.ShareFetchRequestTopic{{
			TopicID: m.topicID, Partitions: []kmsg.ShareFetchRequestTopicPartition{{Partition: 1}},
		}}
		m.ask(t, request)
	}
}
