package proxy

import (
	"net"
	"slices"
	"strconv"
	"testing"

	"go.uber.org/zap"
)

func TestThePortOfABrokerThatIsDownRefusesConnectionsAndThenOpensAgain(t *testing.T) {
	up := startPuppet(t, nil)
	// A socket that is connected, and so holds its port, but does not listen.
	holder, err := new(net.Dialer).DialContext(t.Context(), "tcp", up.address)
	must(t, err)
	defer holder.Close()
	down := holder.LocalAddr().String()
	server := startServer(t, Config{Upstream: []string{up.address}, Nodes: map[int32]string{1: down}})
	port, err := server.brokers.learn(1, down)
	must(t, err)
	refused := func() bool { return portRefuses(t, net.JoinHostPort("127.0.0.1", strconv.Itoa(port))) }
	eventually(t, "the port to refuse", refused)
	eventually(t, "the port to open", func() bool { return !refused() })
}

func TestABrokerThatTheClusterHasDroppedIsTriedLastUntilItIsBack(t *testing.T) {
	d := &directory{
		naming: naming{brokerHost: "b{id}"}, seeds: []string{"a:1", "b:1", "c:1"}, log: zap.NewNop(), brokers: map[int32]*broker{},
	}
	firsts := func() (addresses []string) {
		for range 3 {
			entrances := d.entrances()
			if len(entrances) != 3 {
				t.Errorf("the entrances are %q", entrances)
			}
			addresses = append(addresses, entrances[0])
		}
		return slices.Compact(slices.Sorted(slices.Values(addresses)))
	}
	all := map[int32]string{1: "a:1", 2: "b:1", 3: "c:1"}
	d.learnAll(all)
	d.learnAll(map[int32]string{1: "a:1", 3: "c:1"})
	if got := firsts(); !slices.Equal(got, []string{"a:1", "c:1"}) {
		t.Errorf("clients are sent to %q", got)
	}
	d.learnAll(all)
	if got := firsts(); !slices.Equal(got, d.seeds) {
		t.Errorf("after its return, clients are sent to %q", got)
	}
}

func TestASeedThatGivesDiscoveryNoAnswerIsTriedLastByClients(t *testing.T) {
	frozen := &directory{seeds: []string{"a:1", "alias:1"}, log: zap.NewNop(), brokers: map[int32]*broker{}}
	frozen.noteStuck("alias:1", true)
	frozen.noteStuck("no-seed:1", true)
	for range 2 {
		if got := frozen.clientEntrances(); !slices.Equal(got, frozen.seeds) {
			t.Errorf("clients are sent to %q", got)
		}
	}
	frozen.noteStuck("alias:1", false)
	if first, second := frozen.clientEntrances()[0], frozen.clientEntrances()[0]; first == second {
		t.Errorf("after its answer, every client is sent to %s", first)
	}
}
