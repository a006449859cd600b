package e2e

import (
	"net/http"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/e2e/harness"
)

// checkingAssignor repeats each assignment in its own data, and fails the test if the two differ.
type checkingAssignor struct {
	kgo.GroupBalancer
	t *testing.T
}

func (checkingAssignor) ProtocolName() string { return "checking" }

func (a checkingAssignor) MemberBalancer(members []kmsg.JoinGroupResponseMember) (kgo.GroupMemberBalancer, map[string]struct{}, error) {
	balancer, topics, err := a.GroupBalancer.MemberBalancer(members)
	return repeatingBalancer{balancer}, topics, err
}

func (a checkingAssignor) ParseSyncAssignment(encoded []byte) (map[string][]int32, error) {
	var assignment, repeated kmsg.ConsumerMemberAssignment
	if assignment.ReadFrom(encoded) != nil || repeated.ReadFrom(assignment.UserData) != nil || !reflect.DeepEqual(assignment.Topics, repeated.Topics) {
		a.t.Errorf("a member was given %v, and its assignor's data says %v", assignment.Topics, repeated.Topics)
	}
	return a.GroupBalancer.ParseSyncAssignment(encoded)
}

type repeatingBalancer struct{ kgo.GroupMemberBalancer }

func (b repeatingBalancer) BalanceOrError(topics map[string]int32) (kgo.IntoSyncAssignment, error) {
	plan, err := b.GroupMemberBalancer.(kgo.GroupMemberBalancerOrError).BalanceOrError(topics)
	return repeatingPlan{plan}, err
}

type repeatingPlan struct{ base kgo.IntoSyncAssignment }

func (p repeatingPlan) IntoSyncAssignment() []kmsg.SyncGroupRequestGroupAssignment {
	plan := p.base.IntoSyncAssignment()
	for i := range plan {
		var assignment kmsg.ConsumerMemberAssignment
		_ = assignment.ReadFrom(plan[i].MemberAssignment) // the members check it
		assignment.UserData = plan[i].MemberAssignment
		plan[i].MemberAssignment = assignment.AppendTo(nil)
	}
	return plan
}

// checkingMember polls until it is closed.
type checkingMember struct {
	*kgo.Client
	mu   sync.Mutex
	seen []string // values, and errors
}

func (g *governedGroup) startChecking(through *harness.Proxy, base kgo.GroupBalancer) *checkingMember {
	m := &checkingMember{Client: g.Franz(through.Conn(), kgo.ConsumerGroup(g.name), kgo.ConsumeTopics(g.topic),
		kgo.HeartbeatInterval(200*time.Millisecond), kgo.FetchMaxWait(200*time.Millisecond), kgo.Balancers(checkingAssignor{base, g.t}))}
	go func() {
		for fetches := m.PollFetches(g.t.Context()); !fetches.IsClientClosed() && g.t.Context().Err() == nil; fetches = m.PollFetches(g.t.Context()) {
			m.mu.Lock()
			fetches.EachRecord(func(r *kgo.Record) { m.seen = append(m.seen, string(r.Value)) })
			fetches.EachError(func(_ string, _ int32, err error) { m.seen = append(m.seen, err.Error()) })
			m.mu.Unlock()
		}
	}()
	return m
}

func (m *checkingMember) read() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return strings.Join(m.seen, " ")
}

func (g *governedGroup) expectRead(m *checkingMember, want string) {
	g.t.Helper()
	g.Until("the member to read "+want, func() bool { return len(m.read()) >= len(want) })
	if got := m.read(); got != want {
		g.t.Fatalf("the member read %q, want %q", got, want)
	}
}

// awaitWaiting waits until so many members are in the group, and so many outside it.
func (g *governedGroup) awaitWaiting(inside, outside int) {
	g.t.Helper()
	g.Until("the members to be in their places", func() bool {
		var account groupAccount
		err, waiting := g.two.GetJSON(g.user(g.two).path(""), &account), 0
		for _, member := range account.Members {
			waiting += strings.Count(member.ID, "waiting:")
		}
		return err == nil && len(account.Members) == inside+outside && waiting == outside && account.State == "Stable"
	})
}

func TestAnAssignorThatChecksItsDataFailsOverInOrderThroughAPause(t *testing.T) {
	g := newGovernedGroup(t, suite.Begin(t), "")
	user, start := g.user(g.one), func(p *harness.Proxy) *checkingMember { return g.startChecking(p, kgo.RangeBalancer()) }
	first, second := start(g.one), start(g.two)
	g.awaitMembers(2)
	user.call(http.MethodPut, "", `{"type":"failover"}`, nil)
	g.awaitWaiting(1, 1)
	third := start(g.one)
	g.awaitWaiting(1, 2)
	g.put("a")
	g.Until("one to be active", func() bool { return first.read()+second.read() != "" })
	if first.read() == "" {
		first, second = second, first
	}
	put(t, g.Scenario, g.direct, g.topic, 1, "b")
	g.expectRead(first, "a b")

	user.post("/pause", "")
	g.awaitWaiting(0, 3)
	g.put("c")
	user.post("/resume", "")
	g.expectRead(first, "a b c")
	g.awaitWaiting(1, 2)

	first.Close()
	g.put("d")
	g.expectRead(second, "d")
	second.Close()
	g.put("e")
	g.expectRead(third, "e")
}

func TestACooperativeAssignorThatChecksItsDataIsNotPausedAndComesToNoHarm(t *testing.T) {
	g := newGovernedGroup(t, suite.Begin(t), "")
	member := g.startChecking(g.one, kgo.CooperativeStickyBalancer())
	g.put("a")
	g.expectRead(member, "a")
	g.user(g.two).refused(http.MethodPost, "/pause", "", http.StatusConflict, "keeps its partitions through a rebalance")
	g.user(g.two).refused(http.MethodPost, "/reset", `{"strategy":"to-earliest"}`, http.StatusConflict, "keeps its partitions through a rebalance")
	if g.user(g.two).describe().Paused {
		t.Error("the refused pause is in force")
	}
	g.put("b")
	g.expectRead(member, "a b")
}
