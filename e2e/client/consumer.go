package client

import (
	"cmp"
	"fmt"
	"slices"
	"testing"
	"time"
)

// Protocol selects how a group member rebalances.
type Protocol int

// The protocols. The first three are all the classic group protocol.
const (
	// DefaultProtocol is cooperative in franz-go, and eager in the other clients.
	DefaultProtocol Protocol = iota
	// EagerProtocol uses the round-robin assignor, which every client has.
	EagerProtocol
	// CooperativeProtocol needs the feature Cooperative.
	CooperativeProtocol
	// KIP848Protocol needs the feature KIP848.
	KIP848Protocol
)

// Isolation selects whether records of open and aborted transactions are read.
type Isolation string

// The levels. By default librdkafka and KafkaJS read committed records only, and the others read all.
const (
	ReadUncommitted Isolation = "read_uncommitted"
	ReadCommitted   Isolation = "read_committed"
)

// ConsumerConfig describes a consumer, which starts from the earliest offset unless its group has committed one.
type ConsumerConfig struct {
	Conn
	// Group and Topics make a group member.
	Group  string
	Topics []string
	// Assign makes a consumer that is in no group. It needs the feature ManualAssignment.
	Assign []Partition

	Protocol Protocol
	// InstanceID needs the feature StaticMembership.
	InstanceID string
	// SessionTimeout also sets the heartbeat interval, to at most a second. With KIP-848 both are the broker's.
	SessionTimeout time.Duration
	Isolation      Isolation
	// FromLatest starts at the end where nothing is committed, as most clients do by default.
	FromLatest bool
	// ManualCommit turns automatic commits off.
	ManualCommit bool
	// Limit has the application ask for no more once it has so many records of one partition.
	Limit int
}

func (c *ConsumerConfig) heartbeat() time.Duration { return min(c.SessionTimeout/4, time.Second) }

// Rebalance is one call of the client's rebalance listener. Clients differ in whether they report empty ones.
type Rebalance struct {
	Revoked    bool
	Partitions []Partition
}

// history is all that a consumer has reported. Its slices only grow, so a copy may be read without the lock.
type history struct {
	records    []Record
	rebalances []Rebalance
	errors     []*Error
}

func (h *history) add(e event) {
	switch e.Type {
	case "record":
		if len(e.Record.Headers) == 0 {
			e.Record.Headers = nil
		}
		h.records = append(h.records, e.Record)
	case "assigned", "revoked":
		h.rebalances = append(h.rebalances, Rebalance{Revoked: e.Type == "revoked", Partitions: e.Partitions})
	default:
		h.errors = append(h.errors, e.Error)
	}
}

func (h history) assignment() []Partition {
	var held []Partition
	for _, r := range h.rebalances {
		held = slices.DeleteFunc(held, func(p Partition) bool { return slices.Contains(r.Partitions, p) })
		if !r.Revoked {
			held = append(held, r.Partitions...)
		}
	}
	slices.SortFunc(held, func(a, b Partition) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return held
}

func (h history) String() string {
	return fmt.Sprintf("%d records, the assignment %v and %d errors, ending with %v",
		len(h.records), h.assignment(), len(h.errors), h.errors[max(0, len(h.errors)-3):])
}

// Consumer polls in the background and keeps what it sees. After an error it polls on, if the client lets it.
type Consumer struct{ *session }

// Consumer starts a consumer. If the client refuses to open, that is the consumer's first error.
func (c Client) Consumer(t testing.TB, cfg ConsumerConfig) *Consumer {
	t.Helper()
	if cfg.Protocol == KIP848Protocol {
		cfg.SessionTimeout = 0
	}
	return &Consumer{c.open(t, config{Conn: cfg.Conn, consumer: &cfg})}
}

func (c *Consumer) history() history {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.seen
}

// Records returns every record read so far.
func (c *Consumer) Records() []Record { return slices.Clone(c.history().records) }

// Rebalances returns every assignment and revocation so far.
func (c *Consumer) Rebalances() []Rebalance { return slices.Clone(c.history().rebalances) }

// Errors returns every error so far.
func (c *Consumer) Errors() []*Error { return slices.Clone(c.history().errors) }

// Assignment returns the partitions that a group member holds now, sorted.
func (c *Consumer) Assignment() []Partition { return c.history().assignment() }

// AwaitRecords waits until at least n records have been read in all, and returns all of them.
func (c *Consumer) AwaitRecords(n int) []Record {
	c.t.Helper()
	c.await(fmt.Sprint(n, " records"), func() bool { return len(c.seen.records) >= n })
	return c.Records()
}

// AwaitAssignment waits until the member holds exactly n partitions, and returns them.
func (c *Consumer) AwaitAssignment(n int) (held []Partition) {
	c.t.Helper()
	c.await(fmt.Sprint(n, " partitions"), func() bool { held = c.seen.assignment(); return len(held) == n })
	return held
}

// AwaitError waits for the first error with the given code, or for the first of any kind if code is 0.
func (c *Consumer) AwaitError(code int16) (found *Error) {
	c.t.Helper()
	c.await(fmt.Sprint("an error with code ", code), func() bool {
		i := slices.IndexFunc(c.seen.errors, func(e *Error) bool { return code == 0 || e.Code == code })
		if i >= 0 {
			found = c.seen.errors[i]
		}
		return i >= 0
	})
	return found
}

// Commit commits every record read so far. sarama reports a failed commit among Errors instead.
func (c *Consumer) Commit() error { c.t.Helper(); return c.call("commit") }

// Seek moves the consumer within a partition that it holds. Records that were on their way may still follow, so let it catch
// up first. kafka-go can seek only outside a group, and sarama only in one, which it joins again.
func (c *Consumer) Seek(p Partition, offset int64) {
	c.t.Helper()
	if err := c.call("seek", Record{Topic: p.Topic, Partition: p.Partition, Offset: offset}); err != nil {
		c.t.Fatalf("%s: seek: %v", c.name, err)
	}
}

// Position returns the offset at which Java's consumer will go on. The other drivers lack it.
func (c *Consumer) Position(p Partition) int64 {
	c.t.Helper()
	e := c.outcome(c.issue("position", []Record{{Topic: p.Topic, Partition: p.Partition}}), "position")
	if e.Error != nil {
		c.t.Fatalf("%s: position: %v", c.name, e.Error)
	}
	return e.Offset
}
