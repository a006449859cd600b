//go:build kafka

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/e2e/harness"
)

// expectPrinted runs a groups command, and looks for words in its output however they are spaced.
func (g *governedGroup) expectPrinted(want string, args ...string) {
	g.t.Helper()
	g.Eventually(fmt.Sprintf("groups %v to print %q", args, want), func() error {
		out := g.two.Penstock(append([]string{"groups"}, args...)...)
		if !strings.Contains(strings.Join(strings.Fields(out.Stdout), " "), want) {
			return fmt.Errorf("%+v", out)
		}
		return nil
	})
}

// expectNoSteering tries all that needs the members to be consumers.
func (g *governedGroup) expectNoSteering(saying string) {
	g.t.Helper()
	user, topic := g.user(g.one), fmt.Sprintf("%q", g.topic)
	user.refused(http.MethodPost, "/pause", "", http.StatusConflict, saying)
	user.refused(http.MethodPost, "/reset", `{"strategy":"to-earliest","topic":`+topic+`}`, http.StatusConflict, saying)
	user.refused(http.MethodPost, "/skip", `{"offset":0,"partition":0,"topic":`+topic+`}`, http.StatusConflict, saying)
	user.refused(http.MethodPost, "/consume", "", http.StatusConflict, saying)
	for _, rule := range []string{`{"type":"exclusive"}`, `{"type":"failover"}`, `{"type":"shared","source":` + topic + `}`} {
		user.refused(http.MethodPut, "", rule, http.StatusConflict, saying)
	}
	user.refused(http.MethodDelete, "", "", http.StatusConflict, "has members")
	if account := user.describe(); account.Paused || account.Type != "" {
		g.t.Errorf("the refusals left the group as %+v", account)
	}
}

func TestStreamsProtocolGroupsAreShownTrulyAndComeToNoHarm(t *testing.T) {
	g := newGovernedGroup(t, suite.Begin(t), failoverGroups)
	user := g.user(g.two)
	g.put("a")
	app := g.startStreams(g.one, "group.protocol=streams")
	app.expect("a")
	g.expectNoSteering("Streams group protocol")
	g.expectPrinted(g.name+" streams Stable 1 ", "list")
	g.expectPrinted(", 2 of "+g.topic, "describe", g.name)
	if problem := user.describe().Problem; !strings.Contains(problem, "does not apply") {
		t.Errorf("of the rule that matches the group, the description says %q", problem)
	}
	g.put("b")
	app.expect("a b")

	g.awaitOffset(2)
	app.stop()
	g.expectPrinted(g.name+" streams Empty 0 ", "list")
	user.post("/reset", g.inFirstPartition(`"strategy":"shift-by","value":-1`))
	g.awaitOffset(1)
	user.call(http.MethodDelete, "", "", nil)
	user.refused(http.MethodGet, "", "", http.StatusNotFound, "there is no group")
}

func (g *governedGroup) joinShareGroup() *kgo.Client {
	g.ConfigureGroup(g.name, "share.auto.offset.reset", "earliest")
	return g.Franz(g.one.Conn(), kgo.ShareGroup(g.name), kgo.ConsumeTopics(g.topic))
}

func (g *governedGroup) accept(worker *kgo.Client, want string) {
	g.t.Helper()
	fetches := worker.PollFetches(g.Context())
	if records := fetches.Records(); len(records) != 1 || string(records[0].Value) != want {
		g.t.Fatalf("the worker got %v and %v, want %q", records, fetches.Err(), want)
	}
	fetches.Records()[0].Ack(kgo.AckAccept)
	harness.Must(g.t, worker.FlushAcks(g.Context()))
}

func TestShareGroupsAreShownTrulyAndComeToNoHarm(t *testing.T) {
	g := newGovernedGroup(t, suite.Begin(t), "")
	user, worker := g.user(g.two), g.joinShareGroup()
	g.put("a")
	g.accept(worker, "a")
	g.expectNoSteering("share group")
	user.refused(http.MethodPut, "/bindings/"+g.topic, "", http.StatusConflict, "share group")
	user.refused(http.MethodDelete, "/bindings/"+g.topic, "", http.StatusConflict, "share group")
	g.expectPrinted(g.name+" share Stable 1 "+g.topic, "list")
	g.expectPrinted(", 2 of "+g.topic, "describe", g.name)
	g.put("b")
	g.accept(worker, "b")

	worker.Close()
	g.put("c")
	// The broker moves the start offset in its own time, and counts the lag exactly.
	g.Until("a lag of one record", func() bool { return strings.Contains(user.describe().offsets(), "/3+1 ") })
	user.refused(http.MethodPost, "/reset", `{"strategy":"to-earliest"}`, http.StatusConflict, "share group")
	user.call(http.MethodDelete, "", "", nil)
	user.refused(http.MethodGet, "", "", http.StatusNotFound, "there is no group")
}

func TestShareGroupsCannotBeginUnderATypeOrAPause(t *testing.T) {
	g := newGovernedGroup(t, suite.Begin(t), "")
	user := g.user(g.one)
	user.call(http.MethodPut, "", `{"type":"exclusive"}`, nil)
	refused := g.joinShareGroup()
	if err := refused.PollFetches(g.Context()).Err(); err == nil || !strings.Contains(err.Error(), kerr.InvalidRequest.Message) || !strings.Contains(err.Error(), "exclusive") {
		t.Errorf("a share consumer of an exclusive group got %v", err)
	}
	refused.Close()
	user.call(http.MethodDelete, "", "", nil)

	user.call(http.MethodPut, "", "", nil)
	user.post("/pause", "")
	g.put("a")
	worker := g.joinShareGroup()
	g.one.AwaitLog("waits for its group to be resumed")
	if members := user.describe().Members; len(members) > 0 {
		t.Errorf("the paused group has %+v", members)
	}
	user.post("/resume", "")
	g.accept(worker, "a")
}

func TestStreamsProtocolGroupsCannotBeginUnderAType(t *testing.T) {
	g := newGovernedGroup(t, suite.Begin(t), "subscriptions: [{group: billing-$ID, type: failover}]")
	g.put("a")
	if out := g.startStreams(g.one, "group.protocol=streams").Wait(); out.Stdout != "" || !strings.Contains(out.Stderr, "has the type failover") {
		t.Errorf("the application ended with %+v", out)
	}
}

func TestAGroupOfAnotherProtocolTypeIsDescribedAndComesToNoHarm(t *testing.T) {
	g := newGovernedGroup(t, suite.Begin(t), "")
	member := g.Franz(g.one.Conn(), kgo.ConsumerGroup(g.name), kgo.ConsumeTopics(g.topic), kgo.GroupProtocol("connect"), kgo.DisableAutoCommit())
	g.awaitMembers(1)
	g.expectNoSteering("are not consumers")
	g.put("a")
	harness.Must(t, member.PollFetches(g.Context()).Err())
}
