//go:build kafka && long

package e2e

import (
	"net/http"
	"strings"
	"testing"
	"time"
)

func TestFaustCarriesOnAfterAPauseLongerThanItsPollInterval(t *testing.T) {
	g := newFaustGroup(t, "")
	g.put("a")
	worker := g.startFaust(g.one, "memory", `{"broker_max_poll_interval":90}`)
	worker.expect("a:1")
	g.awaitOffset(1)
	g.user(g.two).post("/pause", "")
	g.put("b")
	for range 2 {
		from := time.Now()
		g.Until("the pause to go on", func() bool { return time.Since(from) > 55*time.Second })
	}
	worker.expect("a:1")
	g.user(g.two).post("/resume", "")
	worker.expectAfter(len("a:1"), "b")
}

func TestFaustWorkersThatShareAGroupArePausedAndThenGivenFailover(t *testing.T) {
	g := newFaustGroup(t, "")
	user := g.user(g.one)
	workers := []application{g.startFaust(g.one, "memory", "{}"), g.startFaust(g.two, "memory", "{}"), g.startFaust(g.two, "memory", "{}")}
	g.awaitWaiting(3, 0)
	user.post("/pause", "")
	g.awaitWaiting(0, 3)
	workers[2].stop()
	user.post("/resume", "")
	g.awaitWaiting(2, 0)

	user.call(http.MethodPut, "", `{"type":"failover"}`, nil)
	g.awaitWaiting(1, 1)
	g.expectOneReader(workers[0], workers[1])
}

func TestKafkaStreamsWithTransactionsIsGivenFailoverAndPaused(t *testing.T) {
	g := newGovernedGroup(t, suite.Begin(t), "")
	user := g.user(g.one)
	a, b := g.startStreams(g.one, "processing.guarantee=exactly_once_v2"), g.startStreams(g.two, "processing.guarantee=exactly_once_v2")
	g.awaitMembers(2)
	user.call(http.MethodPut, "", `{"type":"failover"}`, nil)
	g.Until("one instance to have every task", func() bool {
		var account struct {
			Members []struct{ Assignment map[string][]int32 }
		}
		user.call(http.MethodGet, "", "", &account)
		return len(account.Members) == 2 && len(account.Members[0].Assignment[g.topic]) == 2 && len(account.Members[1].Assignment) == 0
	})
	user.post("/pause", "")
	user.post("/resume", "")
	g.expectOneReader(a, b)
}

// expectOneReader checks that one of two applications reads both partitions, and that both are running.
func (g *governedGroup) expectOneReader(a, b application) {
	g.t.Helper()
	g.put("x")
	put(g.t, g.Scenario, g.direct, g.topic, 1, "y")
	g.Until("both records", func() bool { return len(strings.Fields(a.Stdout.String()+b.Stdout.String())) >= 2 })
	if a.Stdout.String() != "" && b.Stdout.String() != "" || !a.Running() || !b.Running() {
		g.t.Errorf("they printed %q and %q; running: %v, %v", a.Stdout.String(), b.Stdout.String(), a.Running(), b.Running())
	}
}
