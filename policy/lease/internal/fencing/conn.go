package fencing

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/policy/lease/internal/stored"
	"penstock/proxy"
	"penstock/wire"
	"penstock/wire/records"
)

// Conn is one connection's side of fencing.
type Conn struct {
	manager *Manager
	conn    *proxy.Conn
	// id names this connection in transactional producers' states.
	id      uint64
	writers map[stored.Resource]*PartitionWriter
	pending []pendingStamp
	// last is the writer of lastPartition, which spares most writes a lookup.
	last          *PartitionWriter
	lastPartition stored.Resource

	// unanswered counts the requests that went through a writer. awaited says
	// that a parked request waits for their replies.
	unanswered int
	awaited    bool
	onReply    func(*proxy.Reply) proxy.Verdict

	// examined has the position of each state that was looked at for a stream to resume.
	examined map[stored.Resource]int64
	scratch  []byte
}

// pendingStamp is a batch that is to be stamped once its whole request has passed.
type pendingStamp struct {
	writer *PartitionWriter
	batch  []byte
	header wire.BatchHeader
}

// Open returns a connection's Conn. Close must follow.
func (m *Manager) Open(conn *proxy.Conn) *Conn {
	c := &Conn{manager: m, conn: conn, id: newToken(), writers: make(map[stored.Resource]*PartitionWriter)}
	c.onReply = c.readReply // made once, since a method value allocates
	return c
}

// Idle reports that the connection has no writer.
func (c *Conn) Idle() bool { return len(c.writers) == 0 }

// Writer returns a partition's writer, or nil.
func (c *Conn) Writer(partition stored.Resource) *PartitionWriter {
	if c.last == nil || c.lastPartition != partition {
		c.last, c.lastPartition = c.writers[partition], partition
	}
	return c.last
}

// SetWriter replaces a partition's writer, with none if it is nil.
func (c *Conn) SetWriter(partition stored.Resource, writer *PartitionWriter) {
	if c.last = nil; writer == nil {
		delete(c.writers, partition)
	} else {
		c.writers[partition] = writer
	}
}

// Queue notes a batch for Stamp, in the steady state. writer is its partition's.
// It returns false if the batch needs a Request.
func (c *Conn) Queue(writer *PartitionWriter, batch []byte, header *wire.BatchHeader, fenced bool) bool {
	if writer == nil {
		return !fenced
	}
	if writer.sequenceRejected || !writer.suits(header, fenced) || fenced && !writer.current(c.manager.log.State()) {
		return false
	}
	c.pending = append(c.pending, pendingStamp{writer, batch, *header})
	return true
}

// ClearQueue lets go of the request's memory. It must be called before the handler returns.
func (c *Conn) ClearQueue() {
	clear(c.pending)
	c.pending = c.pending[:0]
}

// Stamp stamps the queued batches of a request that is about to be forwarded.
func (c *Conn) Stamp(r *proxy.Request) {
	for i := range c.pending {
		s := &c.pending[i]
		if g := &s.writer.generation; g.Idempotent() {
			c.manager.stamper.Stamp(s.batch, g.Translate(s.header.BaseSequence))
		} else if g.HasWriter() {
			c.manager.stamper.Stamp(s.batch, s.writer.count.Take(*g, s.header))
		}
	}
	if len(c.pending) > 0 && r.ExpectsReply() {
		c.unanswered++
		r.OnReply(c.onReply)
	}
}

// Unstamp leaves a plain producer's one batch as the client sent it, to be judged again.
func (c *Conn) Unstamp(r *proxy.Request) {
	if partitions := r.Produce().Partitions; len(partitions) > 0 {
		c.manager.stamper.Stamp(partitions[0].Records, records.Stamp{ProducerID: stored.NoID, ProducerEpoch: -1, BaseSequence: -1})
	}
}

// Rejected takes the error code of a write to a partition, and reports whether its stamp was turned down.
func (c *Conn) Rejected(partition stored.Resource, code int16) bool {
	writer := c.writers[partition]
	if writer == nil || !writer.noteResult(code) {
		return false
	}
	c.manager.report.rejected(partition, writer.generation, code)
	return true
}

// readReply keeps from the client the errors that only a stamp caused. They
// would have it give up, or reset sequences that are not at fault.
func (c *Conn) readReply(reply *proxy.Reply) proxy.Verdict {
	if c.unanswered--; c.unanswered == 0 && c.awaited {
		c.awaited = false
		c.conn.Resume(nil)
	}
	if wire.ProduceSucceeded(reply.Body(), reply.Version()) {
		return proxy.Forward
	}
	response, verdict := proxy.DecodeReply[*kmsg.ProduceResponse](reply)
	if response == nil {
		return verdict
	}
	for _, topic := range response.Topics {
		if reply.Version() >= wire.FirstTopicIDVersion {
			topic.Topic, _ = c.manager.cluster.TopicName(topic.TopicID)
		}
		for i := range topic.Partitions {
			if result := &topic.Partitions[i]; c.Rejected(stored.Resource{Topic: topic.Topic, Partition: result.Partition}, result.ErrorCode) {
				result.ErrorCode = kerr.NotEnoughReplicas.Code
				result.ErrorMessage = new("the broker did not take Penstock's stamp, and wrote nothing; retry")
			}
		}
	}
	reply.Replace(response)
	return proxy.Forward
}
