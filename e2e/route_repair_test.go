package e2e

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/e2e/harness"
)

func deleteOnBroker(t *testing.T, s *harness.Scenario, topic string) {
	t.Helper()
	_, err := s.Admin.DeleteTopic(s.Context(), topic)
	harness.Must(t, err)
}

func TestARouteWritesDeletedProgressBackOrStopsUntilItMayRepeat(t *testing.T) {
	s := suite.Begin(t)
	source, out, jobs := s.Topic("in", 2), s.Topic("out", 1), "_penstock."+s.ID+".jobs"
	writer := newStreamWriter(t, s, source, "").write(0, "before the route")
	p := s.StartProxy(copyRoute)
	writer.write(0, "a")
	awaitHandled(s, p, 1, out)
	deleteOnBroker(t, s, jobs)
	p.AwaitLog("is written back")
	writer.write(1, "b")
	awaitHandled(s, p, 2, out)
	p.Stop()
	p.Start()
	writer.write(0, "c")
	awaitHandled(s, p, 3, out)
	expectCommitted(t, s, out, "a", "b", "c")

	p.Stop()
	deleteOnBroker(t, s, jobs)
	writer.write(0, "d")
	p.Start()
	awaitRoute(s, p, "the remedy", func(r routeStatus) bool { return strings.Contains(r.Error, "on_lost_progress: repeat") })
	expectCommitted(t, s, out, "a", "b", "c")
	again := s.Topic("again", 2)
	p.Configure(strings.NewReplacer("max_stream", "on_lost_progress: repeat, max_stream", "out-", "again-").Replace(copyRoute))
	if status := awaitHandled(s, p, 4, again); status.LastError == nil || !strings.Contains(status.LastError.Message, "sent again") {
		t.Errorf("the status is %+v", status)
	}
	if got := valuesByPartition(s, again); got != "map[0:[a c d] 1:[b]]" {
		t.Errorf("the route repeated %s", got)
	}
}

func TestARouteSkipsNothingAfterTheControlLogIsDeleted(t *testing.T) {
	s := suite.Begin(t)
	source, out, p := s.Topic("in", 1), s.Topic("out", 2), s.StartProxy(copyRoute)
	newStreamWriter(t, s, source, "").write(0, "a")
	awaitHandled(s, p, 1)
	p.Stop()
	deleteOnBroker(t, s, controlTopic(s))
	_, err := s.Admin.UpdatePartitions(s.Context(), 2, source)
	harness.Must(t, err)
	s.AwaitPartitions(source, 2)
	newStreamWriter(t, s, source, "").write(0, "b").write(1, "with no progress yet")
	p.Start()
	awaitHandled(s, p, 3, out)
	if got := valuesByPartition(s, out); got != "map[0:[a b] 1:[with no progress yet]]" {
		t.Errorf("the partitions have %s", got)
	}
}

func TestARouteIsNotTakenForANewOneAfterItsProgressAndTheControlLogAreDeleted(t *testing.T) {
	s := suite.Begin(t)
	source, out, p := s.Topic("in", 1), s.Topic("out", 1), s.StartProxy(copyRoute)
	writer := newStreamWriter(t, s, source, "").write(0, "a")
	awaitHandled(s, p, 1, out)
	s.Until("the route's own transactional id", func() bool {
		listed, err := s.Admin.ListTransactions(s.Context(), nil, nil)
		return err == nil && slices.ContainsFunc(listed.TransactionalIDs(), regexp.MustCompile(s.Name("route")+`:\w{8}$`).MatchString)
	})
	p.Stop()
	deleteOnBroker(t, s, controlTopic(s))
	deleteOnBroker(t, s, "_penstock."+s.ID+".jobs")
	writer.write(0, "while no proxy ran")
	p.Start()
	writer.write(0, "b")
	status := awaitRoute(s, p, "the route to stop or go on", func(r routeStatus) bool {
		return r.handled() > 0 || strings.Contains(r.Error, "on_lost_progress: repeat")
	})
	if expectCommitted(t, s, out, "a"); status.handled() > 0 {
		t.Fatalf("the route began afresh: %+v", status)
	}
	p.Configure(strings.Replace(copyRoute, "max_stream", "on_lost_progress: repeat, max_stream", 1))
	awaitHandled(s, p, 3, out)
	expectCommitted(t, s, out, "a", "a", "while no proxy ran", "b")
}

func TestARouteLeavesADeletedSourceForItsOwnerToMakeAgain(t *testing.T) {
	s := suite.Begin(t)
	source, out, p := s.Topic("in", 1), s.Topic("out", 1), s.StartProxy(copyRoute)
	newStreamWriter(t, s, source, "").write(0, "old")
	awaitHandled(s, p, 1)
	deleteOnBroker(t, s, source)
	waits := func(r routeStatus) bool { return strings.Contains(r.Error, "was deleted; create it again") }
	awaitRoute(s, p, "the route to wait", waits)
	p.Stop()
	p.Start()
	awaitRoute(s, p, "the route to wait after a restart", waits)
	s.Eventually("the source to be made again", func() error {
		_, err := s.Admin.CreateTopic(s.Context(), 3, -1, nil, source)
		if errors.Is(err, kerr.TopicAlreadyExists) {
			t.Fatal("the proxy made the source")
		}
		return err
	})
	s.AwaitPartitions(source, 3)
	newStreamWriter(t, s, source, "").write(2, "new")
	awaitHandled(s, p, 2, out)
	expectCommitted(t, s, out, "old", "new")
}
