//go:build kafka

package e2e

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

func TestResetsAgreeWithKafkasOwnTool(t *testing.T) {
	g := newHourlyGroup(t)
	g.name = g.Name("tooled")
	g.user(g.one).post("/reset", fmt.Sprintf(`{"topic":%q,"strategy":"to-offset","value":3}`, g.topic))
	// Each prints rows in which the partition follows the topic, and the new offset comes last.
	rows := func(output string) (found []string) {
		for _, row := range regexp.MustCompile(`(?m)`+g.topic+` +(\d+) +(?:\d+ +)?(\d+) *$`).FindAllStringSubmatch(output, -1) {
			found = append(found, row[1]+":"+row[2])
		}
		slices.Sort(found)
		return found
	}
	for _, flags := range []string{
		"--to-earliest", "--to-latest", "--to-offset 2", "--shift-by -2", "--shift-by 3", "--by-duration P2DT3H4M", "--by-duration P9000D",
		"--to-datetime 2020-09-02T02:32:31.298", "--to-datetime 2020-09-02T04:00:00.000+02:00", "--to-datetime 2999-01-01T00:00:00.000",
	} {
		args := append(strings.Fields(flags), "--topic", g.topic, "--dry-run")
		theirs := kafkaTool(t, g.Scenario, g.Direct, "consumer.group.ConsumerGroupCommand", append([]string{"--reset-offsets", "--group", g.name}, args...)...)
		ours := g.one.Penstock(append([]string{"groups", "reset", g.name}, args...)...)
		if want := rows(theirs); len(want) != 2 || !slices.Equal(rows(ours.Stdout), want) {
			t.Errorf("%s: Kafka's tool printed\n%s\nand penstock %+v", flags, theirs, ours)
		}
	}
}

func TestGroupsAndQueuesGiveNothingToThoseWithoutRights(t *testing.T) {
	s := suite.BeginSecured(t)
	source, own := s.Topic("jobs", 1), s.User("penstock", scram)
	p := s.NewProxy()
	p.Configure(securedSetup{listener: harness.LoginListener, upstream: identityOf(own), rest: `
subscriptions:
  - {group: billing-$ID, type: failover}
  - {group: mailers-$ID, type: key_shared, source: jobs-$ID, lanes: 1, max_retries: 0}`}.yaml(s))
	lacking, unsure := checkRights(t, s, p)
	s.Grant(own.Username, slices.Concat(lacking, unsure)...)
	p.Start()
	onlooker := s.User("onlooker", scram)
	s.Grant(onlooker.Username,
		harness.Right{Operation: kmsg.ACLOperationDescribe, Resource: kmsg.ACLResourceTypeTopic, Name: "*"},
		harness.Right{Operation: kmsg.ACLOperationDescribe, Resource: kmsg.ACLResourceTypeGroup, Name: "*"})
	barred, app := loginAt(s, p.Addr, onlooker), loginAt(s, p.Addr, trustedUser(s, "app", scram))

	franz := suite.Client(t, client.FranzGo)
	for _, protocol := range []client.Protocol{client.DefaultProtocol, client.KIP848Protocol} {
		if protocol != client.KIP848Protocol || franz.Has(client.KIP848) {
			intruder := franz.Consumer(t, client.ConsumerConfig{Conn: barred, Group: s.Name("billing"), Topics: []string{source}, Protocol: protocol})
			_ = intruder.AwaitError(kerr.GroupAuthorizationFailed.Code)
		}
	}
	franz.Consumer(t, client.ConsumerConfig{Conn: app, Group: s.Name("billing"), Topics: []string{source}}).AwaitAssignment(1)
	if members := (groupUser{t, p, s.Name("billing")}).describe().Members; len(members) != 1 {
		t.Errorf("the failover group has %+v", members)
	}

	q := &queueFixture{Scenario: s.Scenario, t: t, group: s.Name("mailers"), source: source, direct: s.Franz(s.Direct)}
	q.topic, q.one = source+"."+q.group, groupUser{t, p, q.group}
	q.one.awaitDispatcher(s.Scenario)
	q.put("k=a", "k=b")
	w, err := newWorker(app, q.group, q.topic, briefSession)
	harness.Must(t, err)
	t.Cleanup(w.crash)
	held := q.expect(w, "a#1")
	reply, err := (&kmsg.OffsetCommitRequest{Group: q.group, Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{{
		Topic: q.topic, TopicID: s.TopicID(q.topic), Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: held.Offset + 1, Metadata: new("reject")}},
	}}}).RequestWith(s.Context(), s.Franz(barred))
	if err != nil || reply.Topics[0].Partitions[0].ErrorCode != kerr.GroupAuthorizationFailed.Code {
		t.Fatalf("an onlooker's reject got %+v, %v", reply, err)
	}
	q.one.expectFigures(queueFigures{Backlog: 1, InFlight: 1})
	harness.Must(t, w.answer(s.Context(), held, "nack"))
	q.answer(w, "b#1", "")
	q.one.call(http.MethodDelete, "/dead-letters", "", nil)
	s.Until("the topics to be trimmed", func() bool { return len(s.ReadAll(q.topic+".dlq", client.ReadCommitted)) == 0 })
	if denied := regexp.MustCompile(`.*AUTHORIZATION_FAILED.*`).FindString(p.Logs()); denied != "" {
		t.Errorf("the rights that check lists were not enough: %s", denied)
	}
}

func TestAQueueHidesWhatAKilledDispatcherAndTheSourceAborted(t *testing.T) {
	q := newQueue(t, suite.Begin(t), "type: shared, lanes: 1")
	for _, topic := range []string{q.source, q.topic} {
		writer := q.Franz(q.Direct, kgo.TransactionalID(q.Name("aborter")))
		harness.Must(t, writer.BeginTransaction())
		put(t, q.Scenario, writer, topic, 0, "aborted")
		harness.Must(t, writer.EndTransaction(q.Context(), kgo.TryAbort))
	}
	q.put("real")
	q.answer(q.worker(q.two, kgo.FetchIsolationLevel(kgo.ReadUncommitted())), "real#1", "")
	q.one.expectFigures(queueFigures{})
}
