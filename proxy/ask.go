package proxy

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Replies are matched by order, so the proxy's requests can all share an id.
const ownCorrelationID = -1

const ownClientID = "penstock"

// ask is a request that the proxy makes on a client's upstream connection.
type ask struct {
	request  kmsg.Request
	clientID string
	done     func(kmsg.Response)
	renewal  bool // a step of the proxy's own SASL exchange
}

// Ask sends the proxy's own request, at the version set in it, on this client's
// upstream connection, so that the broker judges it by the client's rights. It
// goes before the request being decided. done runs on the loop, unless the
// connection ends first, and then the parked frames are offered again. A reply
// must not be parked for the answer, which comes behind it.
func (c *Conn) Ask(request kmsg.Request, done func(kmsg.Response)) {
	c.asks = append(c.asks, ask{request: request, clientID: ownClientID, done: done})
	c.sendAsks()
}

// Ask is Conn.Ask under this request's client id, so that the client's quotas apply.
func (r *Request) Ask(request kmsg.Request, done func(kmsg.Response)) {
	r.conn.asks = append(r.conn.asks, ask{request: request, clientID: string(r.clientID), done: done})
	r.conn.sendAsks()
}

// Drop ends a request that expects no reply, and that the handler has carried out itself.
func (r *Request) Drop() Verdict {
	if r.ExpectsReply() {
		panic("proxy: Drop would leave the client waiting for a reply")
	}
	return consumed
}

// Postpone parks the request, and has it offered again after a pause at the latest.
func (r *Request) Postpone(pause time.Duration) Verdict {
	c := r.conn
	time.AfterFunc(pause, func() { c.Resume(nil) })
	return Park
}

// sendAsks keeps out of the middle of a frame, and out of a SASL exchange, where
// the broker would take any other request as a failure.
func (c *Conn) sendAsks() {
	if c.requests.remaining > 0 && !c.requests.dropping || c.auth.underway {
		return
	}
	asks := c.asks
	c.asks = nil
	for _, a := range asks {
		inSession := c.login != nil && !a.renewal
		if inSession && c.login.holds() {
			c.asks = append(c.asks, a)
			continue
		}
		e := c.shared.exchanges.get()
		e.key, e.version, e.asker = kmsg.Key(a.request.Key()), a.request.GetVersion(), a.done
		e.correlationID, e.expectsReply = ownCorrelationID, true
		c.requests.out.Write(encodeRequest(a.request, a.clientID))
		c.awaiting.push(e)
		if inSession {
			c.login.sent(e)
		}
	}
}

func encodeRequest(request kmsg.Request, clientID string) []byte {
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID(clientID)).AppendRequest(nil, request, ownCorrelationID)
}
