package control_test

import (
	"fmt"
	"maps"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/control"
	"penstock/internal/kafka"
	"penstock/internal/testkit"
)

func offset(t *testing.T, n *testkit.Node, at kafka.OffsetSpec) int64 {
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
	for _, n := range []*testkit.Node{laggard, testkit.NewNode(t, fake).Start()} {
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
	late := testkit.NewNode(t, fake).Start()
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
	late := testkit.NewNode(t, fake).Start()
	late.Control.Configure(control.Policy{Fingerprint: "[]"})
	awaitUnready(t, running, "format 2")
	awaitUnready(t, late, "upgrade this proxy")

	if _, err := kadm.NewClient(client).DeleteTopic(testkit.Context(t), topic); err != nil {
		t.Fatal(err)
	}
	late.Join()
	running.Join()
	if entry, _ := synced(t, late).Get("k"); entry.Value != "v" {
		t.Errorf("what was read before the record came back as %+v", entry)
	}
}

func TestADeletedTopicIsWrittenBackWithoutItsTransientKeys(t *testing.T) {
	t.Parallel()
	fake := testkit.Kafka(t)
	transientPrefixes := func(c *control.Config) { c.TransientPrefixes = []string{"held/"} }
	n, stale := testkit.NewNode(t, fake, transientPrefixes), testkit.NewNode(t, fake, transientPrefixes)
	id := n.Join()
	stale.Join()
	want := map[string]string{"k/changed": "new"}
	for i := range 4 { // more than one command
		key := fmt.Sprint("k/large", i)
		want[key] = strings.Repeat("x", 100<<10)
		mustWin(t, n, put(key, want[key]))
	}
	mustWin(t, n, put("held/lease", "v").And(put("k/changed", "old")).And(put("k/dropped", "v")).And(put("k/dropped later", "v")))
	synced(t, stale)
	stale.Cut()
	mustWin(t, n, put("k/changed", "new").And(control.Command{Delete: []string{"k/dropped"}}))
	n.Cut()
	if _, err := kadm.NewClient(testkit.Client(t, fake.ListenAddrs())).DeleteTopic(testkit.Context(t), topic); err != nil {
		t.Fatal(err)
	}
	// The one that knows less comes back first, and the other corrects it.
	for _, node := range []*testkit.Node{stale, n} {
		node.Mend()
		testkit.Eventually(t, "a member of the new log", func() bool {
			_, acting := node.Control.Self()
			return acting && node.Control.State().HasPrefix("control/restored/")
		})
		if node == stale {
			mustWin(t, stale, control.Command{Delete: []string{"k/dropped later"}})
		}
	}
	state, got := synced(t, stale), map[string]string{}
	for key, entry := range state.Range("k/") {
		got[key] = entry.Value
	}
	if !maps.Equal(got, want) || state.HasPrefix("held/") || state.Alive(id) {
		t.Errorf("got %.20q; the holding is kept: %v", got, state.HasPrefix("held/"))
	}
}

func TestAProxyWithOnlyRunTimePoliciesWritesThemBack(t *testing.T) {
	t.Parallel()
	n := testkit.NewNode(t, testkit.Kafka(t))
	n.Control.OnChange(func(change control.Change) { n.Control.SetRuntimePolicies("test", change.State.HasPrefix("rule")) })
	n.Start()
	if err := n.Control.Edit(testkit.Context(t), func(control.ProxyID, *control.State) (control.Command, error) { return put("rule", "v"), nil }); err != nil {
		t.Fatal(err)
	}
	if _, err := n.Cluster.Admin().DeleteTopic(testkit.Context(t), topic); err != nil {
		t.Fatal(err)
	}
	testkit.Eventually(t, "the rule to be back", func() bool {
		state := n.Control.State()
		return state.HasPrefix("control/restored/") && state.HasPrefix("rule")
	})
}

func TestRecordsOfAnotherLogHaveNoEffect(t *testing.T) {
	t.Parallel()
	fake := testkit.Kafka(t)
	n, client := testkit.NewNode(t, fake, patient), testkit.Client(t, fake.ListenAddrs())
	id := n.Join()
	for _, value := range []string{
		`{"format":1,"type":"join","proxy":"far","log":"0a","sequence":1,"read":99,"profile":{"timeout_ms":99000}}`,
		`{"format":1,"type":"command","proxy":"far","log":"0a","sequence":2,"command":{"put":[{"key":"lease","value":"v"}]}}`,
		`{"format":2,"log":"0a"}`, `a stray write`,
	} {
		if err := client.ProduceSync(testkit.Context(t), &kgo.Record{Topic: topic, Value: []byte(value)}).FirstErr(); err != nil {
			t.Fatal(err)
		}
	}
	if state := synced(t, n); state.Len() != 0 || len(state.Proxies()) != 1 || !state.Alive(id) {
		t.Errorf("%d entries, and the proxies %v", state.Len(), state.Proxies())
	}
}

func TestAChangedRetentionThatCannotBeSetBackIsReported(t *testing.T) {
	t.Parallel()
	fake := testkit.Kafka(t)
	n := testkit.NewNode(t, fake)
	n.Join()
	var allowed atomic.Bool
	fake.ControlKey(kmsg.IncrementalAlterConfigs.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		fake.KeepControl()
		refusal := kmsg.IncrementalAlterConfigsResponseResource{ResourceName: topic, ErrorCode: kerr.TopicAuthorizationFailed.Code}
		return &kmsg.IncrementalAlterConfigsResponse{Version: request.GetVersion(), Resources: []kmsg.IncrementalAlterConfigsResponseResource{refusal}}, nil, !allowed.Load()
	})
	testkit.Must(n.Cluster.Admin().AlterTopicConfigsState(testkit.Context(t), []kadm.AlterConfig{{Name: "retention.ms", Value: new("86400000")}}, topic))(t)
	testkit.Eventually(t, "the remedy", func() bool { return strings.Contains(n.Control.Status().Problem, "retention.ms=-1") })
	allowed.Store(true)
	testkit.Eventually(t, "the repair", func() bool { return n.Control.Status().Problem == "" })
	if got := testkit.Must(n.Cluster.Configs(testkit.Context(t), topic))(t)["retention.ms"]; got != "-1" {
		t.Errorf("retention.ms is %s", got)
	}
}

func TestATopicThatWouldExpireIsNotTakenOver(t *testing.T) {
	t.Parallel()
	n := testkit.NewNode(t, testkit.Kafka(t, kfake.SeedTopics(1, topic))).Start()
	n.Control.Configure(control.Policy{Fingerprint: "f"})
	awaitUnready(t, n, "retention.ms is 604800000 and must be -1")
	if end := offset(t, n, kafka.HighWatermark); end != 0 {
		t.Errorf("%d records were written to it", end)
	}
}

func TestAStoredRestorationIsReadWhole(t *testing.T) {
	samples := testkit.ReadSamples(t, "format1.txt")
	testkit.ExpectStored(samples, samples.State(), control.Restorations(), "0a0b")
}
