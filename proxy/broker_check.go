package proxy

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/proxy/internal/brokers"
)

// brokerCheck serves a client that asks for a broker whose address the proxy has yet
// to learn. That happens after a restart or behind a load balancer, when the
// cluster needs SASL and the proxy has no credentials. The connection goes to
// any broker; once the client has authenticated, the proxy asks there where the
// brokers are. Unless the guess was right it then closes, and the client's next
// attempt finds its broker.
type brokerCheck struct {
	directory *brokers.Directory
	asked     bool
	learned   bool
}

// judge runs before the interceptors, until it has once returned Forward.
func (b *brokerCheck) judge(r *Request) Verdict {
	if !b.asked {
		b.asked = true
		r.conn.Ask(brokers.ListRequest(), func(reply kmsg.Response) {
			b.directory.LearnAll(brokers.Listed(reply))
			b.learned = true
		})
	}
	if !b.learned {
		return Park
	}
	if address, _ := b.directory.Address(r.conn.node); address != r.conn.upstream {
		return r.stream.fail(reasonWrongBroker, fmt.Errorf("the address of broker %d was not known when the client connected", r.conn.node))
	}
	r.conn.check = nil
	return Forward
}
