//go:build kafka && long

package e2e

import (
	"os/exec"
	"strings"
	"testing"
	"time"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

func TestConsumersThatCloseInMidStreamOverAndOverMissNothing(t *testing.T) { closeInMidStream(t, 12) }

func TestKcatEndsWhereALogEndsInMarkers(t *testing.T) {
	s := suite.Begin(t)
	s.Topic("in", 1)
	prices, out, empty := s.Topic("prices", 1, "cleanup.policy=compact"), s.Topic("out", 1), s.Topic("out-empty", 1)
	p := s.StartProxy(markersConfig)
	writer := tableWriter(t, s.Direct, s.Name("writer"))
	transact(t, writer, client.Record{Topic: empty, Value: "aborted"})
	for _, value := range []string{"a", "aborted", "b", "aborted"} {
		transact(t, writer, client.Record{Topic: prices, Key: value, Value: value}, client.Record{Topic: out, Value: value})
	}
	awaitHandled(s, p, 0, prices, out, empty)
	for _, c := range []struct{ topic, offset, want string }{
		{prices, "beginning", "a b"}, {prices, "5", ""}, {out, "beginning", "a b"}, {out, "5", ""}, {empty, "beginning", ""},
	} {
		for _, level := range []client.Isolation{client.ReadCommitted, client.ReadUncommitted} {
			printed, err := exec.CommandContext(s.Context(), "kcat", "-Cqe", "-b", p.Addr, "-t", c.topic, "-o", c.offset, "-X", "isolation.level="+string(level)).CombinedOutput()
			if got := strings.Join(strings.Fields(string(printed)), " "); got != c.want || err != nil {
				t.Errorf("%+v, %s: got %q, %v", c, level, got, err)
			}
		}
	}
}

func TestNoClientSpinsAtAClosingMarker(t *testing.T) {
	suite.EachClient(t, client.Any, func(t *testing.T, s *harness.Scenario, c client.Client) {
		out := s.Topic("out", 1)
		s.Topic("in", 1)
		governing, p := s.StartProxy(markersConfig), s.StartProxy("")
		p.AwaitLog("another proxy has policies")
		writer := tableWriter(t, s.Direct, s.Name("writer"))
		transact(t, writer, client.Record{Topic: out, Value: "a"})
		consumer := c.Consumer(t, client.ConsumerConfig{Conn: p.Conn(), Group: s.Name("readers"), Topics: []string{out}, ManualCommit: true})
		consumer.AwaitRecords(1)
		transact(t, writer, client.Record{Topic: out, Value: "aborted"})
		awaitHandled(s, governing, 0, out)

		// No client waits less than a quarter of a second at the broker, and a slow machine only lowers the count.
		fetches := func() float64 { return p.Metric("penstock_requests_total", `api="Fetch"`) }
		began, before := time.Now(), fetches()
		s.Until("more fetches", func() bool { return fetches() > before+1 && time.Since(began) > 2*time.Second })
		if count, most := fetches()-before, 10+8*time.Since(began).Seconds(); count > most {
			t.Errorf("%v fetches, and at most %.0f were expected", count, most)
		}
		harness.Must(t, consumer.Commit())
		awaitLagOfZero(s, s.Admin, s.Name("readers"), out)
	})
}
