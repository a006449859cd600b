package e2e

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

func TestARunningGroupIsResetPausedSkippedAndResumed(t *testing.T) {
	eachGroupProtocol(t, "", resubscribable(suite.Sample(t, client.Any)...), func(t *testing.T, g *governedGroup, c groupClient) {
		one, two := g.user(g.one), g.user(g.two)
		g.put("a", "b", "c")
		consumer := g.start(c, g.one)
		g.awaitValues(consumer, "a", "b", "c")
		g.commit(consumer, 3)

		two.post("/reset", `{"strategy":"shift-by","value":"-2","partitions":[0]}`)
		g.awaitValues(consumer, "a", "b", "c", "b", "c")
		g.commit(consumer, 3)

		one.post("/pause", "")
		consumer.AwaitAssignment(0)
		g.put("poison", "d")
		if account := two.describe(); !account.Paused || len(account.Members) != 1 {
			t.Fatalf("the paused group is %+v", account)
		}
		two.refused(http.MethodPost, "/skip", `{"offset":4}`, http.StatusConflict, "at offset 3, not at 4")
		two.post("/skip", `{"offset":3}`)
		if account := one.describe(); !account.Paused || !strings.HasPrefix(account.offsets(), "4/5+1") {
			t.Fatalf("after the skip the group is %+v at %s", account, account.offsets())
		}
		two.post("/resume", "")
		g.awaitValues(consumer, "a", "b", "c", "b", "c", "d")
		consumer.AwaitAssignment(2)
	})
}

func TestAResetNamesTheMemberThatDoesNotComeThroughAProxy(t *testing.T) {
	eachGroupProtocol(t, "", []client.Client{suite.Client(t, client.FranzGo)}, func(t *testing.T, g *governedGroup, c groupClient) {
		proxied, around := g.start(c, g.one), g.Direct
		around.ClientID = "goes-around"
		direct := c.Consumer(t, client.ConsumerConfig{Conn: around, Group: g.name, Topics: []string{g.topic}, Protocol: c.protocol})
		g.Until("each to have a partition", func() bool { return len(proxied.Assignment()) == 1 && len(direct.Assignment()) == 1 })
		g.awaitMembers(2)
		g.put("a")
		status, text := g.two.HTTP(http.MethodPost, g.user(g.two).path("/reset"), `{"strategy":"to-offset","value":0}`)
		if status != http.StatusConflict || !strings.Contains(text, "goes-around") || strings.Count(text, "client id") != 1 {
			t.Errorf("got %d %s", status, text)
		}
		if len(proxied.Assignment()) != 1 || len(direct.Assignment()) != 1 || g.user(g.one).describe().Paused {
			t.Errorf("the refused reset disturbed the group: %v, %v", proxied.Rebalances(), direct.Rebalances())
		}
	})
}

func TestASkipIsCalledOffWhenTheGroupGetsPastTheRecordByItself(t *testing.T) {
	g := newGovernedGroup(t, suite.Begin(t), "")
	g.user(g.one).call(http.MethodPut, "/bindings/"+g.topic, "", nil)
	g.put("slow", "sound")
	// It commits the first record as it lets go.
	member := g.Franz(g.one.Conn(), kgo.ConsumerGroup(g.name), kgo.ConsumeTopics(g.topic), kgo.HeartbeatInterval(200*time.Millisecond), kgo.DisableAutoCommit(),
		kgo.OnPartitionsRevoked(func(ctx context.Context, member *kgo.Client, lost map[string][]int32) {
			if len(lost) > 0 {
				_ = member.CommitUncommittedOffsets(ctx)
			}
		}))
	harness.Must(t, member.PollRecords(g.Context(), 1).Err())
	g.user(g.two).refused(http.MethodPost, "/skip", "", http.StatusConflict, "has meanwhile committed past offset 0")
	g.user(g.two).expectOffsets("1/2+1 0/0+0")
}

func TestAGroupRunsAgainWhenTheProxyThatWasResettingItDies(t *testing.T) {
	g := newGovernedGroup(t, suite.Begin(t), "cluster: {heartbeat_timeout: 5s}")
	g.put("a")
	// It never lets go of its partitions until told to, so the reset has to wait.
	revoking, release := make(chan struct{}, 1), make(chan struct{})
	stubborn := g.Franz(g.one.Conn(), kgo.ConsumerGroup(g.name), kgo.ConsumeTopics(g.topic), kgo.HeartbeatInterval(200*time.Millisecond), kgo.DisableAutoCommit(),
		kgo.OnPartitionsRevoked(func(ctx context.Context, _ *kgo.Client, lost map[string][]int32) {
			if len(lost) > 0 {
				select {
				case revoking <- struct{}{}:
				default:
				}
				select {
				case <-release:
				case <-ctx.Done():
				case <-t.Context().Done():
				}
			}
		}))
	harness.Must(t, stubborn.PollFetches(g.Context()).Err())
	go func() { _, _, _ = g.two.Try(http.MethodPost, g.user(g.two).path("/reset"), `{"strategy":"to-latest"}`) }()
	g.Until("the revocation", func() bool { return len(revoking) > 0 })
	g.user(g.one).refused(http.MethodPost, "/resume", "", http.StatusConflict, "is under way")
	g.two.Kill()
	close(release)
	if fetches := stubborn.PollFetches(g.Context()); fetches.NumRecords() != 1 {
		t.Fatalf("the consumer got %d records and %v, want its one record again", fetches.NumRecords(), fetches.Err())
	}
}

// hourly writes five records to each partition, an hour apart from 2020-09-02T00:00:00Z, and one more of the present.
func (g *governedGroup) hourly() {
	g.t.Helper()
	for partition := range int32(2) {
		for hour := range 6 {
			record := &kgo.Record{Topic: g.topic, Partition: partition, Value: []byte("x")}
			if hour < 5 {
				record.Timestamp = time.Date(2020, 9, 2, hour, 0, 0, 0, time.UTC)
			}
			harness.Must(g.t, g.direct.ProduceSync(g.Context(), record).FirstErr())
		}
	}
}

func newHourlyGroup(t *testing.T) *governedGroup {
	s := suite.Begin(t)
	p := s.StartProxy("")
	g := &governedGroup{Scenario: s, t: t, name: s.Name("a b/c"), topic: s.Topic("invoices", 2, "retention.ms=-1"), direct: s.Franz(s.Direct), one: p, two: p}
	g.hourly()
	return g
}

func TestGroupsAreManagedFromTheCommandLine(t *testing.T) {
	g := newHourlyGroup(t)
	run := func(code int, prints string, args ...string) {
		t.Helper()
		out := g.one.Penstock(append([]string{"groups"}, args...)...)
		if out.Code != code || !strings.Contains(strings.Join(strings.Fields(out.Stdout+out.Stderr), " "), prints) {
			t.Fatalf("groups %v: got %+v, want status %d and %q", args, out, code, prints)
		}
	}
	run(1, "there is no group", "describe", g.name)
	run(0, "state Empty", "create", g.name)
	run(0, g.name+" - Empty 0 -", "list")
	run(1, "there is no topic", "bind", g.name, "absent")
	run(0, g.topic+" 1 0 6 6", "bind", g.name, g.topic)
	run(0, g.topic+" 1 0 6 6", "bind", g.name, g.topic, "--to-latest")

	user := g.user(g.one)
	for _, step := range []struct{ flags, want string }{
		{"--to-latest", "6/6+0 6/6+0"},
		{"--to-earliest --dry-run", "6/6+0 6/6+0"},
		{"--shift-by -2 --partitions 1", "6/6+0 4/6+2"},
		{"--to-offset 1 --topic " + g.topic, "1/6+5 1/6+5"},
		{"--to-datetime 2020-09-02T02:32:31.298", "3/6+3 3/6+3"},
		{"--to-datetime 2020-09-02T04:00:00+02:00", "2/6+4 2/6+4"},
		{"--to-datetime 2999-01-01T00:00:00Z", "6/6+0 6/6+0"},
		{"--by-duration P2DT3H4M", "5/6+1 5/6+1"},
		{"--to-earliest", "0/6+6 0/6+6"},
		{"--by-duration 90m", "5/6+1 5/6+1"},
	} {
		run(0, "NEW-OFFSET", append([]string{"reset", g.name}, strings.Fields(step.flags)...)...)
		user.expectOffsets(step.want)
	}
	run(2, "the valid range is 0 to 6", "reset", g.name, "--to-offset", "7")
	run(2, "offset -1 is outside", "reset", g.name, "--shift-by", "-6")
	run(2, "has no partition 2", "reset", g.name, "--to-earliest", "--partitions", "0,2")
	run(2, "takes a time such as", "reset", g.name, "--to-datetime", "yesterday")
	run(2, "at least one of the flags", "reset", g.name)
	run(2, "topic is empty", "reset", g.name, "--to-earliest", "--topic", "")
	run(2, "topic is empty", "skip", g.name, "--topic", "", "--partition", "1")
	run(1, "unread records in 2 partitions", "skip", g.name)
	run(0, g.topic+" 1 5 6", "skip", g.name, "--partition", "1")
	user.expectOffsets("5/6+1 6/6+0")

	run(0, "state Paused", "pause", g.name)
	run(0, "state Empty", "resume", g.name)
	run(0, "state Empty", "unbind", g.name, g.topic)
	user.expectOffsets("")
	run(0, "DELETED "+g.name, "delete", g.name)
	run(1, "there is no group", "delete", g.name)
}

func TestAResetSaysWhenItCreatesTheGroup(t *testing.T) {
	g := newHourlyGroup(t)
	for _, step := range []struct{ flag, remark string }{
		{"--dry-run", "so this would create it"}, {"--dry-run=false", "so this created it"}, {"--dry-run=false", ""},
	} {
		out := g.one.Penstock("groups", "reset", g.name, "--topic", g.topic, "--to-latest", step.flag)
		if out.Code != 0 || !strings.Contains(out.Stderr, step.remark) || (out.Stderr == "") != (step.remark == "") {
			t.Fatalf("%s: got %+v, want the remark %q", step.flag, out, step.remark)
		}
	}
	g.user(g.one).expectOffsets("6/6+0 6/6+0")
}

func TestABindingHoldsItsPlaceWhenKafkaDropsTheOffsets(t *testing.T) {
	g := newGovernedGroup(t, suite.Begin(t), "")
	user := g.user(g.one)
	g.put("a", "b", "c")
	user.call(http.MethodPut, "/bindings/"+g.topic, "", nil)
	user.post("/reset", `{"strategy":"to-offset","value":1,"partitions":[0]}`)
	drop := func() {
		// This leaves what the expiry of an idle group leaves: nothing.
		deleted, err := g.Admin.DeleteGroup(g.Context(), g.name)
		harness.Must(t, cmp.Or(err, deleted.Err))
	}
	drop()
	g.Until("Kafka to have the offsets again", func() bool {
		offsets, _ := g.Admin.FetchOffsets(g.Context(), g.name)
		restored, _ := offsets.Lookup(g.topic, 0)
		return restored.At == 1
	})
	g.user(g.two).expectOffsets("1/3+2 0/0+0")
	drop()
	consumer := suite.Client(t, client.FranzGo).Consumer(t, client.ConsumerConfig{Conn: g.two.Conn(), Group: g.name, Topics: []string{g.topic}, FromLatest: true})
	g.awaitValues(consumer, "b", "c")
	consumer.Close()

	g.remake("x", "y", "z", "w")
	g.awaitValues(suite.Client(t, client.FranzGo).Consumer(t, client.ConsumerConfig{Conn: g.two.Conn(), Group: g.name, Topics: []string{g.topic}, FromLatest: true}), "x", "y", "z", "w")
	user.refused(http.MethodDelete, "/bindings/absent", "", http.StatusNotFound, "has no place in")
}

// remake deletes the topic, and makes another of its name.
func (g *governedGroup) remake(values ...string) {
	g.t.Helper()
	_, err := g.Admin.DeleteTopic(g.Context(), g.topic)
	harness.Must(g.t, err)
	g.Until("the topic and its offsets to go", func() bool {
		topics, err := g.Admin.ListTopics(g.Context())
		if !suite.Real {
			_, _ = g.Admin.DeleteGroup(g.Context(), g.name) // the embedded broker keeps a deleted topic's offsets
		}
		offsets, _ := g.Admin.FetchOffsets(g.Context(), g.name)
		return err == nil && !topics.Has(g.topic) && len(offsets) == 0
	})
	g.Topic("invoices", 2)
	g.direct = g.Franz(g.Direct)
	g.put(values...)
}

func TestRetentionIsWarnedOfAndReportedForBindingsAndQueues(t *testing.T) {
	s := suite.Begin(t)
	topic, writer := s.Topic("jobs", 1, "retention.ms=3600000"), s.Franz(s.Direct)
	p := s.StartProxy(`subscriptions: [{group: queue-$ID, type: shared, source: jobs-$ID, lanes: 1}]`)
	users := []groupUser{{t, p, s.Name("bound")}, {t, p, s.Name("queue")}}
	users[0].call(http.MethodPut, "/bindings/"+topic, "", nil)
	expect := func(risk, saying string) {
		t.Helper()
		for _, user := range users {
			s.Until(risk+" for "+user.group, func() bool {
				return slices.ContainsFunc(user.describe().Warnings, func(w struct{ Risk, Message string }) bool {
					return w.Risk == risk && strings.Contains(w.Message, saying)
				}) &&
					p.Metric("penstock_group_retention_warnings", `group="`+user.group+`"`, `risk="`+risk+`"`) > 0
			})
		}
	}
	users[1].awaitDispatcher(s)
	harness.Must(t, writer.ProduceSync(s.Context(), &kgo.Record{Topic: topic, Timestamp: time.Now().Add(-50 * time.Minute)}, &kgo.Record{Topic: topic}).FirstErr())
	expect("at_risk", "retention.ms is 1h0m0s")
	p.AwaitLog("retention is about to take records")
	if age := users[1].describe().OldestAge; age < 3000 || age > 3600 {
		t.Errorf("the oldest record is %v s old, want about 3000", age)
	}

	p.Stop()
	var below kadm.Offsets
	below.AddOffset(topic, 0, 1, -1)
	_, err := s.Admin.DeleteRecords(s.Context(), below)
	harness.Must(t, err)
	p.Start()
	expect("overtaken", "Kafka deleted")
	p.AwaitLog("retention took records")
	users[1].awaitFigures(s, queueFigures{Backlog: 1})
}

func TestATokenThatIsHeldToTopicsSeesOnlyTheirGroups(t *testing.T) {
	s := suite.Begin(t)
	p := s.NewProxy()
	const root, held, reader = "root-0123456789abcdef", "held-0123456789abcdef", "read-0123456789abcdef"
	p.Configure(failoverGroups + fmt.Sprintf(`
admin: {tokens: [{name: root, token: %s, role: admin}, {name: held, token: %s, role: admin, topics: ["mine-*"]}, {name: reader, token: %s}]}`, root, held, reader))
	p.Token = root
	p.Start()
	mine, theirs := groupUser{t, p, s.Name("mine")}, groupUser{t, p, s.Name("theirs")}
	theirs.call(http.MethodPut, "/bindings/"+s.Topic("secret", 1), "", nil)

	p.Token = held
	mine.call(http.MethodPut, "/bindings/"+s.Topic("mine", 1), "", nil)
	mine.refused(http.MethodPut, "/bindings/"+s.Name("secret"), "", http.StatusForbidden, "no rights")
	mine.refused(http.MethodPut, "", fmt.Sprintf(`{"type":"shared","source":%q}`, s.Name("secret")), http.StatusForbidden, "no rights")
	mine.refused(http.MethodPut, "", fmt.Sprintf(`{"type":"shared","source":%q,"queue_topic":"elsewhere"}`, s.Name("mine")), http.StatusForbidden, "held to some topics")
	for _, call := range []string{"GET ", "DELETE ", "PUT ", "POST /pause", "POST /consume", "POST /skip", "GET /dead-letters", "PUT /bindings/" + s.Name("mine")} {
		method, route, _ := strings.Cut(call, " ")
		theirs.refused(method, route, "", http.StatusForbidden, "held to some topics")
	}
	groupUser{t, p, s.Name("billing")}.refused(http.MethodPost, "/consume", fmt.Sprintf(`{"topics":[%q]}`, s.Name("mine")), http.StatusForbidden, "held to some topics")
	if _, list := p.HTTP(http.MethodGet, "/v1/groups", ""); !strings.Contains(list, mine.group) || strings.Contains(list, theirs.group) {
		t.Errorf("the token sees %s", list)
	}
	p.Token = reader
	theirs.expectOffsets("0/0+0")
	theirs.refused(http.MethodPost, "/consume", "", http.StatusForbidden, "may only read")
}
