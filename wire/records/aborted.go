package records

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/wire"
)

// Aborted is an entry of a Fetch reply's list of aborted transactions.
type Aborted = kmsg.FetchResponseTopicPartitionAbortedTransaction

// AbortTracker follows the aborted transactions through one partition of a Fetch reply.
type AbortTracker struct {
	// Pending is the reply's list, less the transactions that have begun. The list is not written to.
	Pending []Aborted

	// begun has the producers that are inside an aborted transaction.
	begun map[int64]bool
}

// IsAborted reports whether a batch has the records of an aborted transaction. It
// must see every batch, in order, since a producer's marker ends its transaction.
func (t *AbortTracker) IsAborted(header wire.BatchHeader) bool {
	if !header.Transactional() || len(t.Pending)+len(t.begun) == 0 {
		return false
	}
	if t.begun == nil {
		t.begun, t.Pending = map[int64]bool{}, slices.Clone(t.Pending)
		slices.SortFunc(t.Pending, func(a, b Aborted) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	}
	for len(t.Pending) > 0 && t.Pending[0].FirstOffset < NextOffset(header) {
		t.begun[t.Pending[0].ProducerID], t.Pending = true, t.Pending[1:]
	}
	if header.Control() {
		delete(t.begun, header.ProducerID)
	}
	return t.begun[header.ProducerID]
}
