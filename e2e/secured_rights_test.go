//go:build kafka

package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

const allPolicies = `
leases: [{topic: ledger-$ID}]
subscriptions: [{group: billing-$ID, type: exclusive}]
sow:
  - {name: prices-$ID}
  - {name: latest-$ID, source: orders-$ID, key: [/id]}
routes: [{name: route-$ID, source: orders-$ID, start: earliest, default: rollback, rules: [{all: [/v = 2], to: {kafka: {topic: second-$ID}}}]}]`

// createPolicyTopics makes the topics that allPolicies expects, and gives each table two versions of one key.
func createPolicyTopics(t *testing.T, s *harness.Secured) {
	s.Topic("ledger", 1)
	writer := suite.Client(t, client.FranzGo).Producer(t, client.ProducerConfig{Conn: s.Direct})
	for _, topic := range []string{s.Topic("prices", 1, "cleanup.policy=compact"), s.Topic("orders", 1)} {
		writer.MustSend(client.Record{Topic: topic, Key: "7", Value: `{"id":7,"v":1}`}, client.Record{Topic: topic, Key: "7", Value: `{"id":7,"v":2}`})
	}
}

// expectPoliciesToWork leaves a producer that holds the lease, and a consumer that holds the group.
func expectPoliciesToWork(t *testing.T, s *harness.Secured, p *harness.Proxy, c client.Client, conn client.Conn) {
	t.Helper()
	for _, table := range []string{s.Name("prices"), s.Name("latest")} {
		p.AwaitStatus("/v1/sow/"+table, http.StatusOK)
	}
	if status := awaitHandled(s.Scenario, p, 2); status.Rules[0].Routed != 1 || status.RolledBack != 1 {
		t.Errorf("the route is at %+v", status)
	}
	entry := client.Record{Topic: s.Name("ledger"), Value: "entry"}
	c.Producer(t, client.ProducerConfig{Conn: conn}).MustSend(entry)
	member := client.ConsumerConfig{Conn: conn, Group: s.Name("billing"), Topics: []string{s.Name("prices"), s.Name("latest")}}
	holder := c.Consumer(t, member)
	if got := client.Values(holder.AwaitRecords(2)); !slices.Equal(got, []string{`{"id":7,"v":2}`, `{"id":7,"v":2}`}) {
		t.Errorf("the tables read %v", got)
	}

	competitor := suite.Client(t, client.FranzGo)
	if err := competitor.Producer(t, client.ProducerConfig{Conn: conn}).Send(entry).Err; err == nil || err.Code != kerr.PolicyViolation.Code {
		t.Errorf("a second producer got %v", err)
	}
	second := competitor.Consumer(t, member)
	_ = second.AwaitError(kerr.GroupMaxSizeReached.Code)
	second.Kill()
}

func TestPoliciesWorkForEveryClientOnASecuredCluster(t *testing.T) {
	eachSecuredClient(t, suite.Sample(t, client.Transactions), func(t *testing.T, s *harness.Secured, c client.Client) {
		createPolicyTopics(t, s)
		own, user := trustedUser(s, "penstock", scram), trustedUser(s, "app", scram)
		p := s.StartProxy(securedSetup{listener: harness.LoginListener, upstream: identityOf(own), rest: allPolicies}.yaml(s))
		expectPoliciesToWork(t, s, p, c, loginAt(s, p.Addr, user))
		expectNoSecrets(t, p, own, user)
	})
}

func TestTheProxyHasAnIdentityOfEachKind(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"PLAIN", "SCRAM-SHA-256", "OAUTHBEARER", "certificate"} {
		t.Run(kind, func(t *testing.T) {
			s := suite.BeginSecured(t)
			createPolicyTopics(t, s)
			franz := suite.Client(t, client.FranzGo)
			if kind == "certificate" {
				p := s.StartProxy(mutualSetup(t, s, allPolicies).yaml(s))
				expectPoliciesToWork(t, s, p, franz, client.Conn{Bootstrap: p.Addr, TLS: &client.TLS{CA: s.CA, Identity: s.Issue(t, s.Name("app"))}})
				return
			}
			own := trustedUser(s, "penstock", kind)
			p := s.StartProxy(securedSetup{listener: harness.LoginListener, upstream: identityOf(own), rest: allPolicies}.yaml(s))
			expectPoliciesToWork(t, s, p, franz, loginAt(s, p.Addr, trustedUser(s, "app", scram)))
			expectNoSecrets(t, p, own)
			if s.Franz(loginAt(s, p.Addr, nil)).Ping(s.Context()) == nil {
				t.Error("a client that did not log in was served")
			}
		})
	}
}

func TestCheckListsTheMissingACLsAndTheyAreEnough(t *testing.T) {
	s := suite.BeginSecured(t)
	createPolicyTopics(t, s)
	setupFor := func(user *client.SASL) *harness.Proxy {
		p := s.NewProxy()
		p.Configure(securedSetup{listener: harness.LoginListener, upstream: identityOf(user), rest: allPolicies}.yaml(s))
		return p
	}
	own := s.User("penstock", scram)
	p := setupFor(own)
	lacking, unsure := checkRights(t, s, p)
	needed := slices.Concat(lacking, unsure)
	if len(lacking) == 0 {
		t.Fatal("a user with no rights is said to lack none")
	}
	s.Grant(own.Username, needed...)
	if lacking, _ := checkRights(t, s, p); len(lacking) > 0 {
		t.Errorf("still said to lack %v", lacking)
	}
	p.Start()
	expectPoliciesToWork(t, s, p, suite.Client(t, client.FranzGo), loginAt(s, p.Addr, trustedUser(s, "app", scram)))
	p.Stop()
	if denied := regexp.MustCompile(`.*AUTHORIZATION_FAILED.*`).FindString(p.Logs()); denied != "" {
		t.Errorf("the proxy was denied something: %s", denied)
	}

	// Now that every topic exists, single rights can be told apart.
	withheld := []harness.Right{
		{Operation: kmsg.ACLOperationRead, Resource: kmsg.ACLResourceTypeTopic, Name: s.Name("orders")},
		{Operation: kmsg.ACLOperationWrite, Resource: kmsg.ACLResourceTypeTopic, Name: s.Name("latest")},
		{Operation: kmsg.ACLOperationDescribe, Resource: kmsg.ACLResourceTypeGroup, Name: s.Name("billing")},
	}
	short := s.User("short", scram)
	s.Grant(short.Username, slices.DeleteFunc(needed, func(r harness.Right) bool { return slices.Contains(withheld, r) })...)
	lacking, _ = checkRights(t, s, setupFor(short))
	if len(lacking) != len(withheld) || slices.ContainsFunc(withheld, func(r harness.Right) bool { return !slices.Contains(lacking, r) }) {
		t.Errorf("said to lack %v, want %v", lacking, withheld)
	}
}

// checkRights runs check --connect, and returns the ACLs that it calls missing and those that it could not try.
func checkRights(t *testing.T, s *harness.Secured, p *harness.Proxy) (lacking, unsure []harness.Right) {
	t.Helper()
	outcome := s.Penstock("check", "--config", p.ConfigFile, "--connect")
	for _, line := range regexp.MustCompile(`(lacks|needs) the ACL (\w+) on (\w+) (prefix )?"([^"]+)"`).FindAllStringSubmatch(outcome.Stdout, -1) {
		operation, operationErr := kmsg.ParseACLOperation(line[2])
		resource, resourceErr := kmsg.ParseACLResourceType(line[3])
		harness.Must(t, errors.Join(operationErr, resourceErr))
		right := harness.Right{Operation: operation, Resource: resource, Prefixed: line[4] != "", Name: line[5]}
		if line[1] == "lacks" {
			lacking = append(lacking, right)
		} else {
			unsure = append(unsure, right)
		}
	}
	if want := min(len(lacking), 1); outcome.Code != want {
		t.Errorf("check exited with %d, want %d:\n%s%s", outcome.Code, want, outcome.Stdout, outcome.Stderr)
	}
	return lacking, unsure
}

// An onlooker may describe everything, and so can find every leader and coordinator. A stranger may do nothing.
// Each stays connected while those with rights come, and then asks again.
func TestThoseWithoutRightsGetOnlyWhatTheBrokerGivesThem(t *testing.T) {
	s := suite.BeginSecured(t)
	createPolicyTopics(t, s)
	p := s.StartProxy(securedSetup{listener: harness.LoginListener, upstream: identityOf(trustedUser(s, "penstock", scram)), rest: allPolicies}.yaml(s))
	for _, table := range []string{s.Name("prices"), s.Name("latest")} {
		p.AwaitStatus("/v1/sow/"+table, http.StatusOK)
	}
	onlooker, stranger := s.User("onlooker", scram), s.User("stranger", scram)
	s.Grant(onlooker.Username,
		harness.Right{Operation: kmsg.ACLOperationDescribe, Resource: kmsg.ACLResourceTypeTopic, Name: "*"},
		harness.Right{Operation: kmsg.ACLOperationDescribe, Resource: kmsg.ACLResourceTypeGroup, Name: "*"})

	var coordinator int
	s.Eventually("the group's coordinator", func() error {
		found := s.Admin.FindGroupCoordinators(s.Context(), s.Name("billing"))
		coordinator = int(found[s.Name("billing")].NodeID)
		return found.Error()
	})
	requests := unauthorizedRequests(t, s)
	compare := func(when string) {
		for _, user := range []*client.SASL{onlooker, stranger} {
			direct, proxied := s.Franz(loginAt(s, s.Brokers(harness.LoginListener), user)), s.Franz(loginAt(s, p.Addr, user))
			for name, request := range requests {
				for _, broker := range []int{1, 2} {
					// Elsewhere the proxy sends an onlooker to the coordinator, which it may look up anyway.
					if user == onlooker && strings.HasPrefix(name, "join") && broker != coordinator {
						continue
					}
					want, directErr := direct.Broker(broker).Request(s.Context(), request)
					got, proxiedErr := proxied.Broker(broker).Request(s.Context(), request)
					harness.Must(t, errors.Join(directErr, proxiedErr))
					if !regexp.MustCompile(`ErrorCode:(29|30) `).MatchString(fmt.Sprintf("%+v", want)) {
						t.Errorf("%s, %s: the broker did not deny the %s: %+v", when, user.Username, name, want)
					}
					if diff := cmp.Diff(want, got, ignoreTags(), cmpopts.EquateEmpty()); diff != "" {
						t.Errorf("%s, %s, %s at broker %d (-direct +proxied):\n%s", when, user.Username, name, broker, diff)
					}
				}
			}
		}
	}
	compare("while nothing is held")
	if leases := p.AwaitStatus("/v1/leases", http.StatusOK); strings.Contains(leases, s.ID) {
		t.Errorf("a write that was denied took a lease: %s", leases)
	}
	user := trustedUser(s, "app", scram)
	expectPoliciesToWork(t, s, p, suite.Client(t, client.FranzGo), loginAt(s, p.Addr, user))
	compare("while all is held")
	deletion := &kmsg.DeleteTopicsRequest{Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: s.TopicID(s.Name("latest"))}}}
	deleted, err := deletion.RequestWith(s.Context(), s.Franz(loginAt(s, p.Addr, stranger)))
	harness.Must(t, err)
	if got := deleted.Topics[0]; got.ErrorCode != kerr.TopicAuthorizationFailed.Code || got.Topic != nil || got.ErrorMessage != nil {
		t.Errorf("a stranger who deletes a table by its id is told %+v", got)
	}
	expectLeaseHolder(s, p, s.Name("ledger"), "User:"+user.Username)
}

func unauthorizedRequests(t *testing.T, s *harness.Secured) map[string]kmsg.Request {
	requests := map[string]kmsg.Request{}
	for _, base := range []string{"ledger", "latest"} {
		topic := s.Name(base)
		requests["write to "+base] = &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: 10_000, Topics: []kmsg.ProduceRequestTopic{{
			Topic: topic, TopicID: s.TopicID(topic), Partitions: []kmsg.ProduceRequestTopicPartition{{Records: harness.Batch([]byte("x"))}},
		}}}
	}
	for _, base := range []string{"prices", "latest"} {
		requests["read of "+base] = fetchFrom(s.Name(base), s.TopicID(s.Name(base)), 0, 0, 1<<20)
	}
	subscription := kmsg.ConsumerMemberMetadata{Topics: []string{s.Name("prices")}}
	for _, member := range []string{"", "made-up"} {
		requests["join as member "+member] = &kmsg.JoinGroupRequest{
			Group: s.Name("billing"), MemberID: member, SessionTimeoutMillis: 60_000, RebalanceTimeoutMillis: 60_000, ProtocolType: "consumer",
			Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: subscription.AppendTo(nil)}},
		}
	}
	if suite.Client(t, client.FranzGo).Has(client.KIP848) {
		heartbeat := kmsg.NewPtrConsumerGroupHeartbeatRequest()
		heartbeat.Group, heartbeat.MemberID, heartbeat.RebalanceTimeoutMillis = s.Name("billing"), "bWVtYmVyLW9mLWEtdGVzdA", 60_000
		heartbeat.SubscribedTopicNames, heartbeat.Topics = subscription.Topics, []kmsg.ConsumerGroupHeartbeatRequestTopic{}
		requests["join by heartbeat"] = heartbeat
	}
	return requests
}

func TestHTTPCallersWriteAndDefineTablesWithTheProxysOwnIdentity(t *testing.T) {
	s := suite.BeginSecured(t)
	s.Topic("orders", 1)
	start := func(own *client.SASL) tableUser {
		return tableUser{s.Scenario, t, s.StartProxy(securedSetup{listener: harness.LoginListener, upstream: identityOf(own)}.yaml(s))}
	}
	const post, body = "POST /v1/topics/orders-$ID/records", `{"records":[{"value":{"id":1}}]}`
	start(s.User("powerless", scram)).call(403, "the proxy's own identity", post, body)

	u := start(trustedUser(s, "penstock", scram))
	u.call(200, "written", post, body)
	u.call(201, "latest-$ID", "PUT /v1/sow/latest-$ID/definition", `{"source":"orders-$ID","key":["/id"]}`)
	u.expectRows("latest-$ID", `{"id":1}`)
}
