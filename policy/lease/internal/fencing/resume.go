package fencing

import (
	"context"
	"maps"
	"strings"
	"unsafe"

	"penstock/internal/control"
	"penstock/policy/lease/internal/stamp"
	"penstock/policy/lease/internal/stored"
	"penstock/wire"
)

// Topics has the topics in which an idempotent producer has been stamped. That goes
// on being stamped after its topic's rule has gone. A Topics never changes.
type Topics struct{ names map[string]bool }

// Has reports whether a topic is one of them.
func (t *Topics) Has(topic string) bool { return t.names[topic] }

// Stamped returns the same pointer until the topics change, and nil until the log has been read.
func (m *Manager) Stamped() *Topics {
	if topics := m.stamped.Load(); topics != nil {
		return topics
	}
	m.follow(control.Change{})
	return m.stamped.Load()
}

// MayResume is false if a proxy with no rule need not look at writes.
func (m *Manager) MayResume() bool {
	topics := m.Stamped()
	return topics == nil || len(topics.names) > 0
}

// follow brings Stamped up to date. After the first time, it reads only the topics that have changed.
func (m *Manager) follow(change control.Change) {
	if m.log.FirstRead().Err() == nil {
		return
	}
	m.following.Lock()
	defer m.following.Unlock()
	state, old := m.log.State(), m.stamped.Load()
	if old == nil || change.Reset {
		names := make(map[string]bool)
		for key, entry := range state.Range(stamp.Prefix) {
			if stamp.NamesClient(entry.Value) {
				names[stored.TopicOf(key)] = true
			}
		}
		m.stamped.Store(&Topics{names})
		return
	}
	seen := make(map[string]bool)
	for _, key := range change.Keys {
		topic := stored.TopicOf(key)
		if !strings.HasPrefix(key, stamp.Prefix) || seen[topic] {
			continue
		}
		seen[topic] = true
		if has := namesClient(state, topic); has != old.Has(topic) {
			old = &Topics{maps.Clone(old.names)}
			if old.names[topic] = true; !has {
				delete(old.names, topic)
			}
			m.stamped.Store(old)
		}
	}
}

func namesClient(state *control.State, topic string) bool {
	for _, entry := range state.Range(stamp.Prefix + topic + "/") {
		if stamp.NamesClient(entry.Value) {
			return true
		}
	}
	return false
}

// Resume gives the connection a writer for a partition that has no lease, if the
// batch goes on with a stream that was stamped under one. The broker has not seen
// those sequences under the client's own id, and would find a gap in them. It
// allocates only when the partition's state is new to the connection.
func (c *Conn) Resume(partition stored.Resource, batch *wire.BatchHeader) (wait bool) {
	if batch.ProducerID < 0 || batch.Transactional() || c.Writer(partition) != nil {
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
	if c.examined == nil {
		c.examined = make(map[stored.Resource]int64)
	}
	c.examined[partition] = entry.Generation
	client := stamp.Client{Principal: stored.Clip(c.conn.Principal()), ProducerID: batch.ProducerID, Epoch: batch.ProducerEpoch}
	if state, err := stamp.Decode(entry.Value); err == nil && state.Client == client {
		c.SetWriter(partition, &PartitionWriter{generation: state.Generation, key: stamp.Key(partition), position: entry.Generation, producerID: batch.ProducerID})
	}
	return false
}
