//go:build kafka

package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

const (
	payTable    = "sow: [{name: table-$ID, source: pay-$ID, key: [/id]}]"
	payPolicies = `
sow:
  - {name: table-$ID, source: pay-$ID, key: [/id]}
  - {name: view-$ID, source: table-$ID, filter: /id > 0}
  - {name: news-table-$ID, source: news-$ID, key: [/id]}
  - {name: joined-$ID, source: news-table-$ID, join: {table: table-$ID, key: [/id], as: pay}}
  - {name: merged-$ID, source: "pay*-$ID", key: [/id]}
subscriptions: [{group: workers-$ID, type: shared, source: pay-$ID, queue_topic: queue-$ID, start: earliest}]
routes:
  - name: route-$ID
    source: pay-$ID
    start: earliest
    default: rollback
    rules: [{all: [/id = 1], to: {kafka: {topic: routed-$ID}}}]`
	cardRecord = `{"id":1,"card":"4111"}`
)

// payFixture has the topic pay, which the teller may read and the stranger may not, and the open topic news.
type payFixture struct {
	*harness.Secured
	t                     *testing.T
	own, teller, stranger *client.SASL
	p                     *harness.Proxy
}

func newPayFixture(t *testing.T, s *harness.Secured, policies string) *payFixture {
	x := &payFixture{Secured: s, t: t, own: s.User("penstock", "PLAIN"), teller: s.User("teller", "PLAIN"), stranger: s.User("stranger", "PLAIN")}
	pay, news := s.Topic("pay", 1), s.Topic("news", 1)
	s.Grant(x.own.Username, onTopic(kmsg.ACLOperationAll, pay))
	s.Grant(x.teller.Username, onTopic(kmsg.ACLOperationRead, pay))
	x.write(pay, cardRecord, "broken 4111")
	x.write(news, `{"id":1}`)
	x.p = s.StartProxy(x.config(policies))
	return x
}

func (x *payFixture) config(policies string) string {
	return securedSetup{listener: harness.LoginListener, upstream: identityOf(x.own), rest: policies}.yaml(x.Secured)
}

func (x *payFixture) write(topic string, values ...string) {
	for _, value := range values {
		harness.Must(x.t, x.Franz(x.Direct).ProduceSync(x.Context(), &kgo.Record{Topic: topic, Value: []byte(value)}).FirstErr())
	}
}

// filled waits until a copy has a record, and returns its name.
func (x *payFixture) filled(name string) string {
	topic := strings.ReplaceAll(name, "$ID", x.ID)
	x.AwaitTopic(topic)
	x.Until(topic+" to have a record", func() bool { return len(x.ReadAll(topic, client.ReadCommitted)) > 0 })
	return topic
}

func (x *payFixture) as(user *client.SASL, options ...kgo.Opt) *kgo.Client {
	return x.Franz(loginAt(x.Secured, x.p.Addr, user), options...)
}

// fetch gives the error of one Fetch, by the topic's id or, in a version that has none, by its name.
func (x *payFixture) fetch(user *client.SASL, topic string, version int16) error {
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.Fetch.Int16(), version)
	franz := x.as(user, kgo.MaxVersions(versions))
	defer franz.Close()
	reply, err := fetchFrom(topic, x.TopicID(topic), 0, 0, 1<<20).RequestWith(x.Context(), franz.Broker(1))
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(reply.Topics[0].Partitions[0].ErrorCode)
}

func (x *payFixture) expectClosed(user *client.SASL, topics ...string) {
	x.t.Helper()
	for _, topic := range topics {
		for _, version := range []int16{12, 13} {
			if err := x.fetch(user, topic, version); !errors.Is(err, kerr.TopicAuthorizationFailed) {
				x.t.Errorf("%s fetched %s with v%d: %v", user.Username, topic, version, err)
			}
		}
	}
}

func (x *payFixture) expectOpen(user *client.SASL, topics ...string) {
	x.t.Helper()
	for _, topic := range topics {
		if err := x.fetch(user, topic, 13); err != nil {
			x.t.Errorf("%s could not fetch %s: %v", user.Username, topic, err)
		}
	}
}

// poll reads until it has met what is wanted: a value, or with none a refusal. It returns all the values.
func (x *payFixture) poll(reader *kgo.Client, value string) (values []string) {
	x.t.Helper()
	for ctx := x.Context(); ; {
		fetches := reader.PollFetches(ctx)
		harness.Must(x.t, context.Cause(ctx))
		for record := range fetches.RecordsAll() {
			values = append(values, string(record.Value))
		}
		if value == "" && errors.Is(fetches.Err(), kerr.TopicAuthorizationFailed) || value != "" && slices.Contains(values, value) {
			return values
		}
	}
}

func TestWhereTopicsWithNoACLAreOpen(t *testing.T) {
	begin := suite.StartOpenCluster(t)
	scenarios := map[string]func(*testing.T, *harness.Secured){
		"every copy is as closed as its source":      everyCopyIsAsClosedAsItsSource,
		"over HTTP too":                              overHTTPACopyIsAsClosedAsItsSource,
		"an ACL of its own opens a copy":             anACLOfItsOwnOpensACopy,
		"an ACL that covers the source too does not": aSharedACLDoesNotOpenACopy,
		"sessions follow a change of rights":         sessionsFollowAChangeOfRights,
		"a session serves only its own connection":   aSessionServesOnlyItsOwnConnection,
		"a copy outlasts its definition":             aCopyOutlastsItsDefinition,
		"a copy keeps the sources that it once had":  aCopyKeepsItsEarlierSources,
	}
	for name, scenario := range scenarios {
		t.Run(name, func(t *testing.T) { scenario(t, begin(t)) })
	}
	for _, c := range suite.Sample(t, client.Any) {
		t.Run(c.Name+" reads a table only if it may read the source", func(t *testing.T) {
			x := newPayFixture(t, begin(t), payTable)
			member := func(user *client.SASL) *client.Consumer {
				return c.Consumer(t, client.ConsumerConfig{Conn: loginAt(x.Secured, x.p.Addr, user), Group: x.Name(user.Username), Topics: []string{x.filled("table-$ID")}})
			}
			stranger, teller := member(x.stranger), member(x.teller)
			x.Until("a refusal", func() bool { return len(stranger.Errors())+len(stranger.Records()) > 0 })
			if got := teller.AwaitRecords(1); got[0].Value != cardRecord || len(stranger.Records()) > 0 {
				t.Errorf("the teller read %v, and the stranger %v", got, stranger.Records())
			}
			x.p.AwaitLog("give the copy an ACL of its own")
		})
	}
}

func everyCopyIsAsClosedAsItsSource(t *testing.T, s *harness.Secured) {
	x := newPayFixture(t, s, payPolicies)
	var copies []string
	for _, name := range []string{"table-$ID", "table-$ID.errors", "view-$ID", "joined-$ID", "merged-$ID", "merged-$ID.errors", "routed-$ID", "route-$ID.errors"} {
		copies = append(copies, x.filled(name))
	}
	for _, name := range []string{"queue-$ID", "queue-$ID.dlq", "_penstock.$ID.queue-log.queue-$ID", "_penstock.$ID.queue-keys.queue-$ID", "view-$ID.errors", "joined-$ID.errors"} {
		copies = append(copies, strings.ReplaceAll(name, "$ID", s.ID))
		s.AwaitTopic(copies[len(copies)-1])
	}
	x.expectClosed(x.stranger, copies...)
	x.expectOpen(x.teller, copies...)
	x.expectOpen(x.stranger, s.Name("news"), x.filled("news-table-$ID"))

	var offsets kadm.Offsets
	offsets.AddOffset(s.Name("queue"), 0, 0, -1)
	harness.Must(t, s.Admin.CommitAllOffsets(s.Context(), s.Name("idle"), offsets))

	// Each request gets the reply that the broker gives for the source.
	stranger := x.as(x.stranger)
	for api, request := range map[string]func(topic string) kmsg.Request{
		"Fetch": func(topic string) kmsg.Request { return fetchFrom(topic, s.TopicID(topic), 0, 0, 1<<20) },
		"ListOffsets": func(topic string) kmsg.Request {
			return &kmsg.ListOffsetsRequest{ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{{Topic: topic, Partitions: make([]kmsg.ListOffsetsRequestTopicPartition, 1)}}}
		},
		"OffsetCommit": func(topic string) kmsg.Request {
			return &kmsg.OffsetCommitRequest{Group: s.Name("workers"), Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{
				{Topic: topic, TopicID: s.TopicID(topic), Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: 1}}},
			}}
		},
		"TxnOffsetCommit": func(topic string) kmsg.Request {
			return &kmsg.TxnOffsetCommitRequest{TransactionalID: s.ID, Group: s.Name("other"), Generation: -1, Topics: []kmsg.TxnOffsetCommitRequestTopic{
				{Topic: topic, TopicID: s.TopicID(topic), Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: 1}}},
			}}
		},
		"OffsetDelete": func(topic string) kmsg.Request {
			return &kmsg.OffsetDeleteRequest{Group: s.Name("idle"), Topics: []kmsg.OffsetDeleteRequestTopic{
				{Topic: topic, Partitions: make([]kmsg.OffsetDeleteRequestTopicPartition, 1)},
			}}
		},
	} {
		want, directErr := s.Franz(loginAt(s, s.Brokers(harness.LoginListener), x.stranger)).Broker(1).Request(s.Context(), request(s.Name("pay")))
		got, proxiedErr := stranger.Broker(1).Request(s.Context(), request(s.Name("queue")))
		harness.Must(t, errors.Join(directErr, proxiedErr))
		topic := cmp.FilterPath(func(p cmp.Path) bool { return p.Last().String() == ".Topic" || p.Last().String() == ".TopicID" }, cmp.Ignore())
		if diff := cmp.Diff(want, got, topic, ignoreTags(), cmpopts.EquateEmpty()); diff != "" {
			t.Errorf("%s (-source +copy):\n%s", api, diff)
		}
	}
	x.poll(x.as(x.stranger, kgo.ConsumerGroup(s.Name("workers")), kgo.ConsumeTopics(s.Name("queue")), kgo.DisableAutoCommit()), "")

	if named := x.checkedCopies("warning"); !slices.Equal(named, slices.Sorted(slices.Values(copies))) {
		t.Errorf("check names %v, want %v", named, copies)
	}
	if topics, err := s.Admin.ListTopics(s.Context()); err != nil || strings.Contains(fmt.Sprint(topics.Names()), "probe") {
		t.Errorf("asking for rights made topics: %v (%v)", topics.Names(), err)
	}

	// A glob's sources are the topics that it matches now.
	later := s.Name("pay-later")
	s.Grant(x.own.Username, onTopic(kmsg.ACLOperationAll, later))
	s.Topic("pay-later", 1)
	s.Until("a new source to close the table", func() bool { return errors.Is(x.fetch(x.teller, s.Name("merged"), 13), kerr.TopicAuthorizationFailed) })
}

func (x *payFixture) checkedCopies(verdict string) (named []string) {
	outcome := x.Penstock("check", "--config", x.p.ConfigFile, "--connect")
	expectOutcome(x.t, outcome, 0, "", "")
	for _, line := range regexp.MustCompile(verdict+` +(\S+) .*no ACL of its own, and holds records of .*`+x.Name("pay")).FindAllStringSubmatch(outcome.Stdout, -1) {
		named = append(named, line[1])
	}
	return named
}

func anACLOfItsOwnOpensACopy(t *testing.T, s *harness.Secured) {
	x := newPayFixture(t, s, strings.TrimSuffix(payTable, "]")+", {name: view-$ID, source: table-$ID, filter: /id > 0}]")
	table, view, owner := x.filled("table-$ID"), x.filled("view-$ID"), s.User("owner", "PLAIN")
	s.Grant(x.own.Username, onTopic(kmsg.ACLOperationAll, table))
	s.Grant(x.stranger.Username, onTopic(kmsg.ACLOperationRead, table))
	s.Grant(owner.Username, onTopic(kmsg.ACLOperationAll, table)) // the same rights as with no ACL
	x.expectOpen(x.stranger, table, view)
	x.expectOpen(owner, table, view)
	x.expectClosed(x.stranger, table+".errors")
	x.expectClosed(x.teller, table, view)
	if named := x.checkedCopies("warning"); !slices.Equal(named, []string{table + ".errors"}) {
		t.Errorf("check names %v", named)
	}

	// A proxy that may not list ACLs still tells the two apart.
	cluster := harness.Right{Operation: kmsg.ACLOperationAll, Resource: kmsg.ACLResourceTypeCluster, Name: "kafka-cluster"}
	s.Grant("*", cluster) // or the next ACL would close it to the other scenarios too
	cluster.Operation = kmsg.ACLOperationDescribe
	s.Deny(x.own.Username, cluster)
	x.p.Stop()
	x.p.Start()
	x.expectOpen(x.stranger, table, view)
	x.expectClosed(x.stranger, table+".errors")
	if named := x.checkedCopies("unsure"); !slices.Contains(named, table+".errors") {
		t.Errorf("check names %v", named)
	}
}

func aSharedACLDoesNotOpenACopy(t *testing.T, s *harness.Secured) {
	x := newPayFixture(t, s, "sow: [{name: pay-$ID.sow, source: pay-$ID, key: [/id]}]")
	table, family := x.filled("pay-$ID.sow"), harness.Right{Operation: kmsg.ACLOperationAll, Resource: kmsg.ACLResourceTypeTopic, Name: s.Name("pay"), Prefixed: true}
	s.Grant("*", family)
	s.Deny(x.stranger.Username, onTopic(kmsg.ACLOperationRead, s.Name("pay")))
	x.expectClosed(x.stranger, table)
	x.expectOpen(x.teller, table)
	ends, err := kadm.NewClient(x.as(x.stranger)).ListEndOffsets(s.Context(), table)
	if err = errors.Join(err, ends.Error()); err != nil {
		t.Errorf("a principal that may describe the source could not list the copy's offsets: %v", err)
	}
}

// Each reader has an open topic too, which must flow throughout.
func sessionsFollowAChangeOfRights(t *testing.T, s *harness.Secured) {
	x := newPayFixture(t, s, payTable)
	table, news := x.filled("table-$ID"), s.Name("news")
	options := []kgo.Opt{kgo.ConsumeTopics(table, news), kgo.FetchMaxWait(200 * time.Millisecond)}
	readers := []*kgo.Client{x.as(x.stranger, options...)}
	if suite.Client(t, client.FranzGo).Has(client.KIP848) { // share groups came with the same release
		s.ConfigureGroup(s.Name("sharers"), "share.auto.offset.reset", "earliest")
		readers = append(readers, x.as(x.stranger, append(options, kgo.ShareGroup(s.Name("sharers")))...))
	}
	expectOnlyNews := func(headline string) {
		t.Helper()
		for _, reader := range readers {
			x.poll(reader, "")
		}
		secret := fmt.Sprintf(`{"id":%q}`, headline)
		x.write(s.Name("pay"), secret)
		s.Until("the table to have the secret", func() bool { return slices.Contains(client.Values(s.ReadAll(table, client.ReadCommitted)), secret) })
		x.write(news, headline)
		for i, reader := range readers {
			if read := slices.Concat(x.poll(reader, headline), x.poll(reader, "")); slices.Contains(read, secret) {
				t.Errorf("reader %d got %v", i, read)
			}
		}
	}
	expectOnlyNews("before")
	s.Grant(x.stranger.Username, onTopic(kmsg.ACLOperationRead, s.Name("pay")))
	for _, reader := range readers {
		x.poll(reader, cardRecord)
	}
	x.write(s.Name("pay"), `{"id":9}`)
	for _, reader := range readers {
		x.poll(reader, `{"id":9}`)
	}
	s.Deny(x.stranger.Username, onTopic(kmsg.ACLOperationRead, s.Name("pay")))
	expectOnlyNews("after")
}

// A later request of a session need not name its topics.
func aSessionServesOnlyItsOwnConnection(t *testing.T, s *harness.Secured) {
	x := newPayFixture(t, s, payTable)
	open := func(franz *kgo.Client, topic string) int32 {
		request := fetchFrom(topic, s.TopicID(topic), 0, 0, 1<<20)
		request.SessionEpoch = 0
		reply, err := request.RequestWith(s.Context(), franz.Broker(1))
		harness.Must(t, err)
		if reply.SessionID == 0 {
			t.Fatalf("no session was opened on %s", topic)
		}
		return reply.SessionID
	}
	table, stranger := x.filled("table-$ID"), x.as(x.stranger)
	next := kmsg.NewPtrFetchRequest()
	next.SessionID, next.SessionEpoch = open(s.Franz(s.Direct), table), 1
	open(stranger, s.Name("news"))
	if reply, err := next.RequestWith(s.Context(), stranger.Broker(1)); err != nil || reply.ErrorCode != kerr.FetchSessionIDNotFound.Code {
		t.Errorf("another connection's session gave %+v (%v)", reply, err)
	}
	next.SessionID = open(stranger, s.Name("news"))
	if reply, err := next.RequestWith(s.Context(), stranger.Broker(1)); err != nil || reply.ErrorCode != 0 {
		t.Errorf("the connection's own session gave %+v (%v)", reply, err)
	}
}

func aCopyOutlastsItsDefinition(t *testing.T, s *harness.Secured) {
	const otherPolicy = "leases: [{topic: ledger-$ID}]"
	x := newPayFixture(t, s, otherPolicy)
	u := tableUser{s.Scenario, t, x.p}
	u.call(http.StatusCreated, "", "PUT /v1/sow/table-$ID/definition", `{"source":"pay-$ID","key":["/id"]}`)
	u.run(0, "", "", "groups", "create", "workers-$ID", "--type", "shared", "--source", "pay-$ID")
	table, queue := x.filled("table-$ID"), s.Name("pay")+"."+s.Name("workers")
	s.AwaitTopic(queue)
	x.expectClosed(x.stranger, table, queue)

	x.awaitRemembered(table, queue)
	if named := x.checkedCopies("warning"); !slices.Contains(named, table) || !slices.Contains(named, queue) {
		t.Errorf("check names %v", named)
	}
	u.call(http.StatusOK, "", "DELETE /v1/sow/table-$ID/definition", "")
	x.p.Stop()
	x.p.Start()
	x.expectClosed(x.stranger, table)
	x.expectOpen(x.teller, table)

	deleted, err := s.Admin.DeleteTopics(s.Context(), table)
	harness.Must(t, errors.Join(err, deleted.Error()))
	s.Topic("table", 1)
	s.Eventually("a new topic of that name to be no copy", func() error { return x.fetch(x.stranger, table, 13) })
}

func (x *payFixture) awaitRemembered(copies ...string) {
	x.Until("the control log to have the copies", func() bool {
		log := fmt.Sprint(client.Values(x.ReadAll("_penstock."+x.ID+".control", client.ReadUncommitted)))
		return !slices.ContainsFunc(copies, func(topic string) bool { return !strings.Contains(log, `"copy/`+topic+`"`) })
	})
}

func aCopyKeepsItsEarlierSources(t *testing.T, s *harness.Secured) {
	const routes = "routes: [{name: route-$ID, source: %s-$ID, start: earliest, default: rollback, rules: [{all: [/id = 1], to: {kafka: %s}}]}]\n"
	calculated, bystander := s.Topic("out-1", 1), s.Topic("out-2", 1)
	x := newPayFixture(t, s, fmt.Sprintf(routes, "pay", `{topic: {expr: "CONCAT('out-', /id, '-$ID')"}, allow: ["out-*-$ID"]}`)+
		strings.TrimSuffix(payTable, "]")+", {name: view-$ID, source: table-$ID, filter: /id > 0}]")
	x.filled(calculated)
	failed, table, view := x.filled("route-$ID.errors"), x.filled("table-$ID"), x.filled("view-$ID")
	x.awaitRemembered(failed, table, view)

	x.p.Stop()
	deleted, err := s.Admin.DeleteTopics(s.Context(), table)
	harness.Must(t, errors.Join(err, deleted.Error()))
	s.Topic("table", 1)
	x.p.Configure(x.config(fmt.Sprintf(routes, "news", "{topic: digest-$ID}")))
	x.p.Start()
	x.awaitRemembered(x.filled("digest-$ID"))
	x.expectClosed(x.stranger, calculated, failed, view)
	x.expectOpen(x.teller, calculated, failed, view)
	x.expectOpen(x.stranger, bystander, table, s.Name("digest"))
}

func TestAReaderOfOnlyATableNeedsNoRightToItsSource(t *testing.T) {
	s := suite.BeginSecured(t)
	x := &payFixture{Secured: s, t: t, own: trustedUser(s, "penstock", scram), stranger: s.User("stranger", scram)}
	x.write(s.Topic("pay", 1), cardRecord)
	x.p = s.StartProxy(x.config(payTable))
	table := x.filled("table-$ID")
	s.Grant(x.stranger.Username, onTopic(kmsg.ACLOperationAll, table))
	x.poll(x.as(x.stranger, kgo.ConsumeTopics(table)), cardRecord)
}
