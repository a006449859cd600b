package fencing

import (
	"context"
	"strings"
	"unsafe"

	"penstock/internal/control"
	"penstock/policy/lease/internal/stamp"
	"penstock/policy/lease/internal/stored"
	"penstock/wire"
)

// stampedClients says whether one state of the log has a stamped idempotent producer.
type stampedClients struct {
	state *control.State
	found bool
}

// MayResume reports whether some producer may have been stamped under a rule
// that has gone. Otherwise a proxy with no rule need not look at writes.
func (m *Manager) MayResume() bool {
	if m.log.FirstRead().Err() == nil {
		return true
	}
	known := m.clients.Load()
	if state := m.log.State(); known == nil || known.state != state {
		known = &stampedClients{state: state}
		for _, entry := range state.Range(stamp.Prefix) {
			if known.found = stamp.NamesClient(entry.Value); known.found {
				break
			}
		}
		m.clients.Store(known)
	}
	return known.found
}

// Resume gives the connection a writer for a partition that has no lease, if the
// batch goes on with a stream that was stamped under one. The broker has not seen
// those sequences under the client's own id, and would find a gap in them. It
// allocates only when the partition's state is new to the connection.
func (c *Conn) Resume(partition stored.Resource, batch *wire.BatchHeader) (wait bool) {
	if batch.ProducerID < 0 || batch.Transactional() || c.writers[partition] != nil {
		return false
	}
	if first := c.manager.log.FirstRead(); first.Err() == nil {
		context.AfterFunc(first, func() { c.conn.Resume(nil) })
		return true
	}
	c.scratch = stamp.AppendKey(c.scratch[:0], partition)
	entry, found := c.manager.log.State().Get(unsafe.String(unsafe.SliceData(c.scratch), len(c.scratch))) // only looked up, never kept
	if !found || c.examined[partition] == entry.Generation {
		return false
	}
	if partition.Topic = strings.Clone(partition.Topic); c.examined == nil {
		c.examined = make(map[stored.Resource]int64)
	}
	c.examined[partition] = entry.Generation
	client := stamp.Client{Principal: stored.Clip(c.conn.Principal()), ProducerID: batch.ProducerID, Epoch: batch.ProducerEpoch}
	if state, err := stamp.Decode(entry.Value); err == nil && state.Client == client {
		c.writers[partition] = &PartitionWriter{generation: state.Generation, key: stamp.Key(partition), position: entry.Generation, producerID: batch.ProducerID}
	}
	return false
}
