package filters

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"go.uber.org/zap"

	"penstock/proxy"
)

const (
	// maxDecisions bounds what one connection can make the proxy remember.
	maxDecisions = 1 << 14
	// A client asks again several times a second, and one line in logInterval tells of that.
	logInterval = 10 * time.Second
)

// Decision is what Book.For has said.
type Decision struct {
	Filter *Filter
	Err    error
}

// Plain reports that the reader has the topic whole.
func (d Decision) Plain() bool { return d.Filter == nil && d.Err == nil }

// Delayed reports that the reader is to wait, with no error.
func (d Decision) Delayed() bool { return errors.Is(d.Err, ErrRollout) }

// Connection remembers the decisions for one Kafka client.
type Connection struct {
	book      *Book
	conn      *proxy.Conn
	revision  *revision
	reader    Reader
	bound     bool
	decisions map[string]Decision
	logged    time.Time
}

// Open begins to decide for a connection.
func (b *Book) Open(conn *proxy.Conn) *Connection { return &Connection{book: b, conn: conn} }

// Begin comes first for each request, since any may have another client id. It reports whether
// a decision may have changed. It runs for every fetch, so as a rule it does not allocate.
func (c *Connection) Begin(clientID []byte) (changed bool) {
	if principal := c.conn.Principal(); string(clientID) != c.reader.ClientID || principal != c.reader.Principal {
		c.reader, c.revision = Reader{principal, string(clientID)}, nil
	}
	return c.Refresh()
}

// Refresh is Begin for the same reader as before.
func (c *Connection) Refresh() (changed bool) {
	current, wasBound := c.book.current.Load(), c.bound
	if current == c.revision {
		return false
	}
	c.revision, c.decisions, c.bound = current, nil, current.binds(c.reader.ClientID)
	return wasBound || c.bound
}

// Reader is who sent the last request.
func (c *Connection) Reader() Reader { return c.reader }

// Bound is false if every decision is Plain.
func (c *Connection) Bound() bool { return c.bound }

// Decide does not keep topic.
func (c *Connection) Decide(topic string) Decision {
	d, known := c.decisions[topic]
	if known || !c.bound {
		return d
	}
	if c.decisions == nil || len(c.decisions) >= maxDecisions {
		c.decisions = map[string]Decision{}
	}
	topic = strings.Clone(topic)
	d.Filter, d.Err = c.revision.filterFor(c.reader, topic)
	c.decisions[topic] = d
	return d
}

// LogRefusal says why, since a fetch's reply has no room for it.
func (c *Connection) LogRefusal(topic string, why error) {
	c.book.metrics.refusals.Inc()
	c.log("refused a topic to a consumer, because of a filter", topic, why)
}

// LogDelay says why a reply is empty.
func (c *Connection) LogDelay(topic string, why error) {
	c.book.metrics.delays.Inc()
	c.log("a consumer waits, since its topic cannot be filtered just now", topic, why)
}

// LogSkip says that a reader has passed records that were deleted before its filter saw them.
func (c *Connection) LogSkip(topic string, partition int32, from, to int64) {
	c.log("a filtered consumer goes on from the log start", topic, fmt.Errorf("offsets %d to %d of partition %d have been deleted", from, to-1, partition))
}

func (c *Connection) log(message, topic string, why error) {
	if now := time.Now(); now.Sub(c.logged) > logInterval {
		c.logged = now
		c.conn.Logger().Warn(message, zap.String("topic", topic), zap.String("principal", c.reader.Principal),
			zap.String("client_id", c.reader.ClientID), zap.String("reason", why.Error()))
	}
}
