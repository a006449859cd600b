package control_test

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/control"
	"penstock/internal/kafka"
	"penstock/internal/testkit"
)

func offset(t *testing.T, n *testkit.Node, at kafka.Position) int64 {
	t.Helper()
	offsets, err := n.Cluster.Offsets(testkit.Context(t), kafka.Topic{Name: topic, Leaders: make([]int32, 1)}, at)
	if err != nil {
		t.Fatal(err)
	}
	return offsets[0]
}

func trimAll(t *testing.T, fake *kfake.Cluster) {
	t.Helper()
	var all kadm.Offsets
	all.AddOffset(topic, 0, -1, -1)
	trimmed, err := kadm.NewClient(testkit.Client(t, fake.ListenAddrs())).DeleteRecords(testkit.Context(t), all)
	if err != nil || trimmed.Error() != nil {
		t.Fatal(err, trimmed.Error())
	}
}

func TestLateAndLaggingProxiesLoadATrimmedLog(t *testing.T) {
	t.Parallel()
	fake := testkit.Kafka(t)
	writer := testkit.NewNode(t, fake, func(c *control.Config) { c.HeartbeatTimeout = 2 * testkit.HeartbeatTimeout })
	writer.Control.SnapshotEvery(20)
	writer.Join()
	laggard := testkit.NewNode(t, fake)
	laggard.Join()
	laggard.Cut()
	for i := range 3 { // more than one chunk
		mustWin(t, writer, put(fmt.Sprint("large/", i), strings.Repeat("x", 100<<10)))
	}
	testkit.Eventually(t, "the log to be trimmed past the laggard", func() bool {
		mustWin(t, writer, put("small", "v"))
		return offset(t, writer, kafka.LogStart) > laggard.Control.State().Next()+10
	})
	laggard.Mend()
	want := maps.Collect(synced(t, writer).Range(""))
	for _, n := range []*testkit.Node{laggard, testkit.NewNode(t, fake)} {
		testkit.Eventually(t, "the log to load", func() bool { return n.Control.State().Len() == len(want) })
		n.Join()
		if !cmp.Equal(want, maps.Collect(synced(t, n).Range(""))) {
			t.Error("the loaded state differs")
		}
	}
}

func TestAGapIsNeverSkipped(t *testing.T) {
	t.Parallel()
	fake := testkit.Kafka(t)
	first := testkit.NewNode(t, fake)
	first.Join()
	first.Stop()
	trimAll(t, fake)
	late := testkit.NewNode(t, fake)
	late.Control.Configure(control.Policy{Fingerprint: "f"})
	awaitUnready(t, late, "no snapshot covers what came before")
}

func TestARunningProxyMendsALogThatWasTrimmedByHand(t *testing.T) {
	t.Parallel()
	fake := testkit.Kafka(t)
	first := testkit.NewNode(t, fake, patient)
	first.Join()
	want := mustWin(t, first, put("k", "v")).Generation
	var read kadm.Offsets
	read.AddOffset(topic, 0, want, -1)
	if _, err := first.Cluster.Admin().DeleteRecords(testkit.Context(t), read); err != nil {
		t.Fatal(err)
	}
	late := testkit.NewNode(t, fake)
	late.Join()
	if entry, _ := late.Control.State().Get("k"); entry.Generation != want {
		t.Errorf("got %+v, want generation %d", entry, want)
	}
}

func TestANewerRecordStopsEveryProxyUntilTheTopicIsMadeAgain(t *testing.T) {
	t.Parallel()
	fake := testkit.Kafka(t)
	running := testkit.NewNode(t, fake)
	running.Join()
	mustWin(t, running, put("k", "v"))
	client := testkit.Client(t, fake.ListenAddrs())
	if err := client.ProduceSync(testkit.Context(t), &kgo.Record{Topic: topic, Value: []byte(`{"format":2}`)}).FirstErr(); err != nil {
		t.Fatal(err)
	}
	late := testkit.NewNode(t, fake)
	late.Control.Configure(control.Policy{Fingerprint: "[]"})
	awaitUnready(t, running, "format 2")
	awaitUnready(t, late, "upgrade this proxy")

	if _, err := kadm.NewClient(client).DeleteTopic(testkit.Context(t), topic); err != nil {
		t.Fatal(err)
	}
	late.Join()
	running.Join()
	if state := synced(t, running); state.Len() != 0 {
		t.Errorf("%d entries outlived their topic", state.Len())
	}
}

func TestADeletedTopicIsNoticed(t *testing.T) {
	t.Parallel()
	fake := testkit.Kafka(t)
	n := testkit.NewNode(t, fake)
	id := n.Join()
	mustWin(t, n, put("k", "v"))
	if _, err := n.Cluster.Admin().DeleteTopic(testkit.Context(t), topic); err != nil {
		t.Fatal(err)
	}
	testkit.Eventually(t, "a new incarnation", func() bool {
		self, acting := n.Control.Self()
		return acting && self != id
	})
	if state := n.Control.State(); state.Len() != 0 || state.Alive(id) {
		t.Error("the old history is still in force")
	}
	mustWin(t, n, put("k", "again"))
}

func TestATopicThatWouldExpireIsNotTakenOver(t *testing.T) {
	t.Parallel()
	n := testkit.NewNode(t, testkit.Kafka(t, kfake.SeedTopics(1, topic)))
	n.Control.Configure(control.Policy{Fingerprint: "f"})
	awaitUnready(t, n, "retention.ms is 604800000 and must be -1")
	if end := offset(t, n, kafka.HighWatermark); end != 0 {
		t.Errorf("%d records were written to it", end)
	}
}
