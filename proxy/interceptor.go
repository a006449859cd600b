package proxy

import "github.com/twmb/franz-go/pkg/kmsg"

// An Interceptor takes part in the requests of some APIs. Every loop calls it,
// so it must be safe for concurrent use.
type Interceptor interface {
	// Wants is asked about every request, so it must be cheap. Its answer may change while the server
	// runs. Until Open, one answer serves for Produce requests that arrived together.
	Wants(key kmsg.Key) Interest
	// Open is called once for a connection, at the first request that is wanted.
	Open(c *Conn) Handler
}

// Interest says how much of a request an interceptor needs.
type Interest uint8

const (
	// Ignore lets the request stream past unseen.
	Ignore Interest = iota
	// Whole has the request buffered until it is complete.
	Whole
	// Early accepts a request whose body has only begun, so that a large one can
	// be judged by its first bytes and then streamed.
	Early
)

// A Handler is an interceptor's part in one connection. It is called only on
// that connection's loop, and must never block. A panic ends the connection.
type Handler interface {
	// Request decides one request. r is valid only during the call.
	Request(r *Request) Verdict
	// Close is called once, after the connection has ended and all that was
	// forwarded has been answered or lost.
	Close()
}

// A Verdict says what becomes of a request or a reply. Request.Answer and the
// Close methods make the others.
type Verdict uint8

const (
	// Forward passes the frame on, to the next interceptor or to its destination.
	Forward Verdict = iota
	// Park holds the frame and all behind it. The same handler is offered it
	// again after every Conn.Resume and every answer to Conn.Ask, whatever they
	// were for and whatever Wants then says. The handler must see to it that one comes.
	Park
	// NeedWhole asks for an incomplete request again once it is complete.
	NeedWhole
	// Bypass passes a request to the broker, unseen by the later interceptors.
	// Given to a reply, it closes the connection.
	Bypass

	needMore // of the header
	consumed // the frame goes no further
)
