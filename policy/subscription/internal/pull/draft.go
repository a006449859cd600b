package pull

import (
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/groups"
)

// One batch passes hidden records up to maxHiddenBytes, and each counts hiddenRecordBytes more than its size.
// So a consumer whose filter matches little still keeps its place and its deadline, and its progress is stored.
const maxHiddenBytes, hiddenRecordBytes = 32 << 20, 64

// draft is a batch while it fills.
type draft struct {
	count   int
	records []*kgo.Record
	// position is where to read on, and hidden has each partition's last offset that was left out.
	position, hidden   groups.Offsets
	bytes, hiddenBytes int
	full               bool
}

// add takes a partition's next record, if it fits, and reports whether there is room for more.
func (d *draft) add(stored, shown *kgo.Record) bool {
	if shown == nil {
		d.hidden.Set(stored.Topic, stored.Partition, stored.Offset)
		d.hiddenBytes += hiddenRecordBytes + groups.Size(stored)
	} else if d.bytes += groups.Size(shown); d.bytes > groups.MaxBatchBytes && len(d.records) > 0 {
		d.full = true
		return false
	} else {
		d.records = append(d.records, shown)
	}
	d.position.Set(stored.Topic, stored.Partition, stored.Offset+1)
	d.full = len(d.records) == d.count || d.bytes >= groups.MaxBatchBytes || d.hiddenBytes >= maxHiddenBytes
	return !d.full
}
