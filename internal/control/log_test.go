package control_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"penstock/internal/control"
	"penstock/internal/testkit"
)

const topic = "_penstock.control"

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// patient keeps a loaded machine from expiring a node whose death is not the subject.
func patient(config *control.Config) { config.HeartbeatTimeout = 15 * time.Second }

func put(key, value string) control.Command {
	return control.Command{Put: []control.Put{{Key: key, Value: value}}}
}

func mustWin(t *testing.T, n *testkit.Node, command control.Command) control.Result {
	t.Helper()
	result, err := n.Control.Apply(testkit.Context(t), command)
	if err != nil || !result.Won {
		t.Fatalf("got %+v, %v; want a win", result, err)
	}
	return result
}

func synced(t *testing.T, n *testkit.Node) *control.State {
	t.Helper()
	state, err := n.Control.Sync(testkit.Context(t))
	if err != nil {
		t.Fatal(err)
	}
	return state
}

func awaitUnready(t *testing.T, n *testkit.Node, reason string) {
	t.Helper()
	testkit.Eventually(t, "the node to be unready with "+reason, func() bool {
		return strings.Contains(n.Control.Status().Reason, reason)
	})
	if _, err := n.Control.Apply(testkit.Context(t), put("k", "v")); !errors.Is(err, control.ErrUnavailable) {
		t.Errorf("an unready node answered a command with %v", err)
	}
}

func TestWithNoPolicyNothingIsCreatedUntilAReloadBringsOne(t *testing.T) {
	t.Parallel()
	kafka := testkit.Kafka(t)
	var looks, others atomic.Int32
	kafka.Control(func(request kmsg.Request) (kmsg.Response, error, bool) {
		if key := kmsg.Key(request.Key()); key == kmsg.Metadata {
			looks.Add(1)
		} else if key != kmsg.ApiVersions {
			others.Add(1)
		}
		return nil, nil, false
	})
	n := testkit.NewNode(t, kafka).Start()
	testkit.Eventually(t, "several looks for the topic", func() bool { return looks.Load() > 3 })
	if others.Load() != 0 || n.Control.Ready() != nil || n.Cluster.Owns(topic) {
		t.Fatalf("%d other requests, ready: %v, guarded: %v", others.Load(), n.Control.Ready(), n.Cluster.Owns(topic))
	}

	watcher := testkit.NewNode(t, kafka).Start()
	id := n.Join()
	testkit.Eventually(t, "a proxy with no policy to see the member", func() bool { return watcher.Control.Status().PoliciesDiffer })
	if live := watcher.Control.Status().Proxies; len(live) != 1 || live[0].ID != id || !watcher.Cluster.Owns(topic) {
		t.Errorf("live proxies: %+v, guarded: %v", live, watcher.Cluster.Owns(topic))
	}
	n.Control.Configure(control.Policy{})
	testkit.Eventually(t, "the member to leave with its last policy", func() bool { return !watcher.Control.State().Alive(id) })
}

func TestRacingProxiesLoseNoUpdate(t *testing.T) {
	t.Parallel()
	kafka := testkit.Kafka(t)
	var nodes []*testkit.Node
	for range 3 {
		n := testkit.NewNode(t, kafka, patient).Start()
		n.Control.Configure(control.Policy{Fingerprint: "[]"}) // all race to create the topic
		nodes = append(nodes, n)
	}
	var racers sync.WaitGroup
	for _, n := range nodes {
		n.Join()
		racers.Go(func() {
			for wins := 0; wins < 30; {
				entry, _ := n.Control.State().Get("counter")
				count, _ := strconv.Atoi(entry.Value)
				command := put("counter", strconv.Itoa(count+1))
				command.If = []control.Condition{{Key: "counter", Generation: entry.Generation}}
				result, err := n.Control.Apply(t.Context(), command)
				if err != nil {
					t.Error(err)
					return
				}
				if result.Won {
					wins++
				}
			}
		})
	}
	racers.Wait()
	for _, n := range nodes {
		if entry, _ := synced(t, n).Get("counter"); entry.Value != "90" {
			t.Errorf("the counter is %s after 90 wins", entry.Value)
		}
		if status := n.Control.Status(); len(status.Proxies) != 3 || status.PoliciesDiffer || !status.Ready {
			t.Errorf("status: %+v", status)
		}
	}
}

func TestPipelinedCommandsKeepTheirOrderAndAreAnnouncedFirst(t *testing.T) {
	t.Parallel()
	n := testkit.NewNode(t, testkit.Kafka(t), patient)
	n.Join()
	var mu sync.Mutex
	announced := map[string]bool{}
	var generations []int64
	defer n.Control.OnChange(func(change control.Change) {
		mu.Lock()
		defer mu.Unlock()
		for _, key := range change.Keys {
			announced[key] = true
		}
	})()
	changed := n.Control.Changed()
	var all sync.WaitGroup
	for i := range 2000 {
		key := fmt.Sprint("key/\xff", i)
		all.Add(1)
		n.Control.Submit(put(key, "v"), func(result control.Result, err error) {
			defer all.Done()
			mu.Lock()
			defer mu.Unlock()
			if err != nil || !announced[key] {
				t.Errorf("%q: %v, announced: %v", key, err, announced[key])
			} else if entry, _ := result.State.Get(key); entry.Generation != result.Generation {
				t.Errorf("%q has generation %d, and its result %d", key, entry.Generation, result.Generation)
			}
			generations = append(generations, result.Generation)
		})
	}
	all.Wait()
	<-changed
	if !slices.IsSorted(generations) || len(maps.Collect(n.Control.State().Range("key/"))) != 2000 {
		t.Error("commands were reordered or lost")
	}
	if _, err := n.Control.Apply(t.Context(), put("k", strings.Repeat("x", 300<<10))); !errors.Is(err, control.ErrUnavailable) {
		t.Errorf("an oversized command gave %v", err)
	}
}

func TestALostWriteIsReportedAsNotApplied(t *testing.T) {
	t.Parallel()
	kafka := testkit.Kafka(t)
	n := testkit.NewNode(t, kafka, patient)
	n.Join()
	for { // again if it was a heartbeat that got swallowed
		kafka.ControlKey(kmsg.Produce.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
			asked := request.(*kmsg.ProduceRequest).Topics[0]
			reply := request.ResponseKind().(*kmsg.ProduceResponse)
			reply.Topics = []kmsg.ProduceResponseTopic{{Topic: asked.Topic, TopicID: asked.TopicID,
				Partitions: []kmsg.ProduceResponseTopicPartition{{ErrorCode: kerr.UnknownServerError.Code}}}}
			return reply, nil, true
		})
		key := fmt.Sprint("k", n.Control.State().Next())
		_, err := n.Control.Apply(testkit.Context(t), put(key, "v"))
		if err == nil {
			continue
		}
		if _, found := synced(t, n).Get(key); found || !errors.Is(err, control.ErrUnavailable) {
			t.Errorf("got %v, and the key is there: %v", err, found)
		}
		return
	}
}

func TestACutOffProxyStopsBeforeItIsExpiredAndComesBackAsAnother(t *testing.T) {
	t.Parallel()
	kafka := testkit.Kafka(t)
	victim, peer := testkit.NewNode(t, kafka), testkit.NewNode(t, kafka, patient)
	id := victim.Join()
	peer.Join()
	var overlap atomic.Bool
	defer peer.Control.OnChange(func(change control.Change) {
		if self, acting := victim.Control.Self(); acting && self == id && !change.State.Alive(id) {
			overlap.Store(true)
		}
	})()
	victim.Cut()
	if _, err := victim.Control.Apply(testkit.Context(t), put("k", "v")); err == nil {
		t.Error("a command went through with no connection")
	}
	testkit.Eventually(t, "the expiry", func() bool { return !synced(t, peer).Alive(id) })
	if overlap.Load() || victim.Control.Ready() == nil {
		t.Error("the proxy was still acting when it was expired")
	}
	victim.Mend()
	again := victim.Join()
	state := synced(t, peer)
	if _, applied := state.Get("k"); again == id || !state.Alive(again) || applied {
		t.Errorf("it was %s and is %s; its old command was applied: %v", id, again, applied)
	}
}

func TestAnOutageOfTheClusterCostsNobodyWhatItHolds(t *testing.T) {
	t.Parallel()
	kafka := testkit.Kafka(t)
	n := testkit.NewNode(t, kafka).Start()
	n.Cut()
	n.Control.Configure(control.Policy{Fingerprint: "[]"})
	awaitUnready(t, n, "cut this node off")
	n.Mend()
	id := n.Join()
	n.Cut()
	awaitUnready(t, n, "unavailable")
	n.Mend()
	if again := n.Join(); again != id {
		t.Errorf("it was %s and is %s, though nobody expired it", id, again)
	}
}

func TestCommandsSurviveLeaderMoves(t *testing.T) {
	t.Parallel()
	kafka := testkit.Kafka(t)
	n := testkit.NewNode(t, kafka, patient)
	id := n.Join()
	for move := range int32(6) {
		if err := kafka.MoveTopicPartition(topic, 0, move%3); err != nil {
			t.Fatal(err)
		}
		mustWin(t, n, put(fmt.Sprint(move), "v"))
	}
	if state := synced(t, n); state.Len() != 6 || !state.Alive(id) {
		t.Errorf("%d entries; still a member: %v", state.Len(), state.Alive(id))
	}
}

func TestACleanStopIsSeenAtOnce(t *testing.T) {
	t.Parallel()
	kafka := testkit.Kafka(t)
	leaver, peer := testkit.NewNode(t, kafka, patient), testkit.NewNode(t, kafka, patient)
	id := leaver.Join()
	peer.Join()
	leaver.Stop()
	if _, acting := leaver.Control.Self(); acting || synced(t, peer).Alive(id) {
		t.Error("the proxy is still a member after it stopped")
	}
}
