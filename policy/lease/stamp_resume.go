package lease

import (
	"context"
	"strings"
	"unsafe"

	"penstock/internal/control"
	"penstock/policy/lease/internal/ledger"
	"penstock/policy/lease/internal/stamp"
	"penstock/wire"
)

// stampCensus says whether one state of the log has a stamped idempotent producer.
type stampCensus struct {
	state *control.State
	found bool
}

// stampsMayRemain reports whether some producer may have been stamped under a rule
// that has gone. Otherwise a proxy with no rule need not look at writes.
func (m *Manager) stampsMayRemain() bool {
	if m.log.FirstRead().Err() == nil {
		return true
	}
	census := m.census.Load()
	if state := m.log.State(); census == nil || census.state != state {
		census = &stampCensus{state: state}
		for _, entry := range state.Range(stamp.Prefix) {
			if census.found = stamp.NamesClient(entry.Value); census.found {
				break
			}
		}
		m.census.Store(census)
	}
	return census.found
}

// resumeStamps gives the connection a pen for a partition that has no lease, if the
// batch goes on with a stream that was stamped under one. The broker has not seen
// those sequences under the client's own id, and would find a gap in them. It
// allocates only when the partition's record is new to the connection.
func (h *handler) resumeStamps(partition ledger.Resource, batch wire.BatchHeader) (wait bool) {
	if batch.ProducerID < 0 || batch.Transactional() || h.pens.open[partition] != nil {
		return false
	}
	if first := h.log.FirstRead(); first.Err() == nil {
		context.AfterFunc(first, func() { h.conn.Resume(nil) })
		return true
	}
	h.pens.scratch = stamp.AppendKey(h.pens.scratch[:0], partition)
	entry, found := h.log.State().Get(unsafe.String(unsafe.SliceData(h.pens.scratch), len(h.pens.scratch))) // only looked up, never kept
	if !found || h.pens.examined[partition] == entry.Generation {
		return false
	}
	if partition.Topic = strings.Clone(partition.Topic); h.pens.examined == nil {
		h.pens.examined = make(map[ledger.Resource]int64)
	}
	h.pens.examined[partition] = entry.Generation
	client := stamp.Client{Principal: ledger.Clip(h.conn.Principal()), ProducerID: batch.ProducerID, Epoch: batch.ProducerEpoch}
	if record, err := stamp.Decode(entry.Value); err == nil && record.Client == client {
		h.pens.open[partition] = &pen{Generation: record.Generation, key: stamp.Key(partition), position: entry.Generation, producerID: batch.ProducerID}
	}
	return false
}
