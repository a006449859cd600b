package api

import (
	"encoding/json"
	"net/http"
	"net/netip"
	"time"

	"go.uber.org/zap"

	"penstock/internal/setting"
)

// A Call is one request, from a caller whose token and role, or Kafka credentials, have been accepted.
// It is also the ResponseWriter: each write gets its own deadline, so an answer
// may go on for as long as the caller keeps reading it.
type Call struct {
	http.ResponseWriter
	// Request may be replaced by the handler.
	Request *http.Request
	// Caller is nil on a route that is open to Anyone.
	Caller *Caller
	// ACL is the route's.
	ACL Operation
	// Timeout is admin.timeout.
	Timeout time.Duration
	// Limit names what ends the request's context, if that is not admin.timeout.
	Limit string
	// Renew is set by the server if the caller bore a ticket. See AppendEventID.
	Renew func() string

	status int
	notes  []zap.Field
	grants grants
}

// Address is where the call comes from.
func (c *Call) Address() netip.AddrPort {
	from, _ := netip.ParseAddrPort(c.Request.RemoteAddr) // the listener is TCP
	return netip.AddrPortFrom(from.Addr().Unmap().WithZone(""), from.Port())
}

// Status is zero until the answer begins.
func (c *Call) Status() int { return c.status }

// Note adds fields to the call's line in the audit log, whatever its status.
func (c *Call) Note(fields ...zap.Field) { c.notes = append(c.notes, fields...) }

// Notes gives the server what Note has added.
func (c *Call) Notes() []zap.Field { return c.notes }

// WriteHeader begins the answer.
func (c *Call) WriteHeader(status int) {
	c.status = status
	c.ExtendDeadline()
	c.ResponseWriter.WriteHeader(status)
}

func (c *Call) Write(data []byte) (int, error) {
	if c.status == 0 {
		c.WriteHeader(http.StatusOK)
	}
	c.ExtendDeadline()
	return c.ResponseWriter.Write(data)
}

// Unwrap lets http.ResponseController reach the connection.
func (c *Call) Unwrap() http.ResponseWriter { return c.ResponseWriter }

// ExtendDeadline gives the next write a whole Timeout.
func (c *Call) ExtendDeadline() {
	// This fails only on a closed connection, as the write then will.
	_ = http.NewResponseController(c.ResponseWriter).SetWriteDeadline(time.Now().Add(c.Timeout))
}

// Sees reports whether the caller's token covers a topic, or the broker allows it the
// route's ACL there. Lists leave out the others.
func (c *Call) Sees(topic string) bool { return c.Allow(topic) == nil }

// Allow refuses the call unless the caller Sees every one of the topics. Ask
// before looking them up, so that the answer does not tell which exist.
func (c *Call) Allow(topics ...string) error {
	if c.Caller.Kafka != nil {
		return c.Require(c.ACL, topics...)
	}
	for _, topic := range topics {
		if !c.Caller.Covers(topic) {
			return Refuse(http.StatusForbidden, "the token %q has no rights on the topic %q", c.Caller.Name, topic)
		}
	}
	return nil
}

// AllowTopic is Allow for one name that the caller has given.
func (c *Call) AllowTopic(topic string) error {
	if err := c.Allow(topic); err != nil {
		return err
	}
	if err := setting.CheckTopic("topic", topic); err != nil {
		return Refuse(http.StatusBadRequest, "%v", err)
	}
	return nil
}

// AllowPatterns is Allow for names that may be globs.
func (c *Call) AllowPatterns(names ...string) error { return c.AllowTo(c.ACL, names...) }

// AllowWhole is AllowPatterns for all the topics that one thing of some kind reads and writes. They are
// nil if it does not exist, which a token that is held to some topics is not told.
func (c *Call) AllowWhole(kind, name string, topics []string) error {
	if c.Caller.CoversAll() || topics != nil && c.AllowPatterns(topics...) == nil {
		return nil
	}
	if c.Caller.Kafka != nil {
		return Refuse(http.StatusForbidden, "there is no %s %.100q on all of whose topics %s has the rights", kind, name, c.Caller)
	}
	return Refuse(http.StatusForbidden, "the token %q is held to some topics, and no %s %.100q reads and writes only those", c.Caller.Name, kind, name)
}

// Answer sends a whole JSON document with status 200. A handler that streams
// sets Content-Type and writes to the call itself.
func (c *Call) Answer(document any) error { return c.AnswerWith(http.StatusOK, document) }

// AnswerWith is Answer with another status.
func (c *Call) AnswerWith(status int, document any) error {
	if err := c.Undecided(); err != nil && c.Request.Method == http.MethodGet {
		return err // a list may lack what the caller has a right to
	}
	c.Header().Set("Content-Type", "application/json")
	c.WriteHeader(status)
	encoder := json.NewEncoder(c)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(document)
}
