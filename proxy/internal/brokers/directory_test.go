package brokers

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openDirectory(t *testing.T, seeds ...string) *Directory {
	d := NewDirectory(Config{Listen: "127.0.0.1:0", Seeds: seeds}, func(net.Listener, int32) {}, zap.NewNop())
	t.Cleanup(d.Close)
	must(t, d.Open())
	return d
}

func TestABrokerThatTheClusterHasDroppedIsTriedLastUntilItIsBack(t *testing.T) {
	d := openDirectory(t, "a:1", "b:1", "c:1")
	firsts := func() (addresses []string) {
		for range 3 {
			candidates := d.bootstrapAddresses()
			if len(candidates) != 3 {
				t.Errorf("the candidates are %q", candidates)
			}
			addresses = append(addresses, candidates[0])
		}
		return slices.Compact(slices.Sorted(slices.Values(addresses)))
	}
	all := map[int32]string{1: "a:1", 2: "b:1", 3: "c:1"}
	d.LearnAll(all)
	d.LearnAll(map[int32]string{1: "a:1", 3: "c:1"})
	if got := firsts(); !slices.Equal(got, []string{"a:1", "c:1"}) {
		t.Errorf("clients are sent to %q", got)
	}
	d.LearnAll(all)
	if got := firsts(); !slices.Equal(got, d.config.Seeds) {
		t.Errorf("after its return, clients are sent to %q", got)
	}
}

func TestASeedThatGivesDiscoveryNoAnswerIsTriedLastByClients(t *testing.T) {
	frozen := openDirectory(t, "a:1", "alias:1")
	frozen.noteUnresponsive("alias:1", true)
	frozen.noteUnresponsive("no-seed:1", true)
	for range 2 {
		if got := frozen.clientBootstrapAddresses(); !slices.Equal(got, frozen.config.Seeds) {
			t.Errorf("clients are sent to %q", got)
		}
	}
	frozen.noteUnresponsive("alias:1", false)
	if first, second := frozen.clientBootstrapAddresses()[0], frozen.clientBootstrapAddresses()[0]; first == second {
		t.Errorf("after its answer, every client is sent to %s", first)
	}
}

func TestEachBrokersAddressFollowsFromTheConfig(t *testing.T) {
	for _, c := range []struct {
		config Config
		node   int32
		want   string
	}{
		{Config{}, 0, "19093 as h:19093"},
		{Config{Advertise: "::1"}, 7, "19100 as ::1:19100"},
		{Config{Advertise: "lb:9092"}, 7, "19100 as lb:9100"},
		{Config{NodeIDBase: 100_000}, 100_001, "19094 as h:19094"},
		{Config{BrokerPorts: map[int32]int{2_000_000_000: 7000}}, 2_000_000_000, "7000 as h:7000"},
		{Config{}, 50_000, "does not fit; set node_id_base"},
		{Config{NodeIDBase: 10}, 9, "does not fit; set node_id_base"},
	} {
		c.config.Listen = "h:19092"
		n, err := c.config.naming()
		must(t, err)
		port, err := n.listenPort(c.node)
		host, public := n.advertised(c.node, port)
		if got := fmt.Sprintf("%d as %s:%d %v", port, host, public, err); !strings.Contains(got, c.want) {
			t.Errorf("node %d: got %s, want %s", c.node, got, c.want)
		}
	}
}

func TestOnlyABrokersOwnNameSelectsIt(t *testing.T) {
	d := &Directory{naming: naming{brokerHost: "b{id}.kafka.example.com"}}
	for name, want := range map[string]int32{
		"b12.kafka.example.com": 12, "B0.Kafka.Example.com": 0,
		"kafka.example.com": -1, "b.kafka.example.com": -1, "b-1.kafka.example.com": -1, "b4294967297.kafka.example.com": -1, "b1.kafka.example.com.other": -1, "": -1,
	} {
		if node, ok := d.NodeNamed(name); ok != (want >= 0) || ok && node != want {
			t.Errorf("%q: got %d, %v", name, node, ok)
		}
	}
}

func TestTheDirectoryFollowsBrokersThatMoveAndLeave(t *testing.T) {
	d := openDirectory(t)
	d.LearnAll(map[int32]string{1: "a:1", 2: "b:1"})
	departed := d.brokers[1]

	d.LearnAll(map[int32]string{2: "a:1"})
	if got := fmt.Sprint(d.Known()); got != "map[2:a:1]" || d.brokers[1] == nil {
		t.Errorf("after broker 2 took broker 1's address: %s", got)
	}
	departed.seen = departed.seen.Add(-brokerRetention - time.Second)
	d.LearnAll(map[int32]string{2: "a:1"})
	if departed.listener.Close() == nil || len(d.brokers) != 1 {
		t.Error("the port of a broker that is long gone is still open")
	}
}
