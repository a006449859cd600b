package proxy

import (
	"net"
	"strconv"
	"testing"
)

func TestThePortOfABrokerThatIsDownRefusesConnectionsAndThenOpensAgain(t *testing.T) {
	up := startPuppet(t, nil)
	// A socket that is connected, and so holds its port, but does not listen.
	holder, err := new(net.Dialer).DialContext(t.Context(), "tcp", up.address)
	must(t, err)
	defer holder.Close()
	down := holder.LocalAddr().String()
	server := startServer(t, Config{Upstream: []string{up.address}, Nodes: map[int32]string{1: down}})
	port, err := server.brokers.Learn(1, down)
	must(t, err)
	refused := func() bool { return portRefuses(t, net.JoinHostPort("127.0.0.1", strconv.Itoa(port))) }
	eventually(t, "the port to refuse", refused)
	eventually(t, "the port to open", func() bool { return !refused() })
}

func TestAPortNeverLeadsToTheBrokerThatTookOverItsAddress(t *testing.T) {
	broker := startPuppet(t, nil)
	server := startServer(t, Config{Upstream: []string{broker.address}, Nodes: map[int32]string{1: broker.address}, Loops: 1})
	port, err := server.brokers.Learn(1, broker.address)
	must(t, err)
	client := connect(t, (&net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port}).String())
	eventually(t, "the client is on its loop", func() bool {
		links := make(chan int)
		server.loops[0].post(func() { links <- len(server.loops[0].links) })
		return <-links == 1
	})
	_, err = server.brokers.Learn(2, broker.address)
	must(t, err)
	client.send(heartbeat(1, "g"))
	server.expectClose(t, reasonWrongBroker, "broker 1")
}
