package proxy

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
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
	if b.ask(r.conn); !b.learned {
		return Park
	}
	if address, _ := b.directory.Address(r.conn.node); address != r.conn.upstream {
		return turnAway(r.conn)
	}
	r.conn.check = nil
	return Forward
}

// judgeVersions withholds a broker's answer that it is not the one that the client
// named (KIP-1242), since the guess was the proxy's. The client would drop all its
// connections, and Java's consumer throws if another has a reply waiting. If it is
// the client that is wrong, its next attempt is told so.
func (b *brokerCheck) judgeVersions(r *Reply) Verdict {
	if versionsErrorCode(r) != kerr.RebootstrapRequired.Code {
		return Forward
	}
	b.ask(r.conn)
	r.conn.replies.out.Abandon() // a later reply would be out of turn
	return turnAway(r.conn)
}

func (b *brokerCheck) ask(c *Conn) {
	if b.asked {
		return
	}
	b.asked = true
	c.Ask(brokers.ListRequest(), func(reply kmsg.Response) {
		b.directory.LearnAll(brokers.Listed(reply))
		b.learned = true
	})
}

// turnAway ends the connection once the list of brokers has come.
func turnAway(c *Conn) Verdict {
	return c.requests.stream.fail(reasonWrongBroker, fmt.Errorf("the address of broker %d was not known when the client connected", c.node))
}
