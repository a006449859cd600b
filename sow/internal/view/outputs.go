package view

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/sow/internal/maintain/state"
	"penstock/sow/internal/rowheader"
)

const (
	// maxRecentBytes has room for the dirty keys of any one step, unless a join makes many of one record.
	maxRecentBytes = 4 << 20
	// dirtyKeyCost is what a recent key takes beside its bytes.
	dirtyKeyCost = 90
	digestBytes  = 16
)

// Change is one record for the view's topic. The Engine keeps none of its memory.
type Change struct {
	Key string
	// Value is nil if the row has left, for Reason.
	Value   []byte
	Headers []kgo.RecordHeader
	Reason  string
	// KeySchema is that of the row that has left.
	KeySchema rowheader.KeySchema
	// Timestamp is the source row's, and zero for a group or a tombstone.
	Timestamp time.Time
}

// outputs knows what the view's topic holds, and which keys may differ from it.
type outputs struct {
	store state.Store
	// Most keys are dirty for one step only, so they go to the store only when there are too many. spilled says that some have.
	recent                      map[string]dirtyKey
	recentBytes, maxRecentBytes int64
	spilled                     bool
	sequence                    int64

	key, scratch []byte
}

type dirtyKey struct {
	key      string
	sequence int64
	reason   string
}

func (o *outputs) keyOf(space byte, key string) []byte {
	o.key = append(append(o.key[:0], space), key...)
	return o.key
}

// markDirty notes that a key may have changed. It forgets a row that came and went
// unpublished, so that a long history of such rows takes no room.
func (o *outputs) markDirty(key string, present bool, reason string) {
	if _, pending := o.recent[key]; pending {
		delete(o.recent, key)
		o.recentBytes -= int64(dirtyKeyCost + len(key))
	}
	if !present {
		if _, published := o.store.Get(o.keyOf(publishedSpace, key)); !published {
			if o.spilled {
				o.store.Delete(o.keyOf(dirtySpace, key))
			}
			return
		}
	}
	if o.recent == nil {
		o.recent = map[string]dirtyKey{}
	}
	o.sequence++
	o.recent[key] = dirtyKey{key: key, sequence: o.sequence, reason: reason}
	if o.recentBytes += int64(dirtyKeyCost + len(key)); o.recentBytes > o.maxRecentBytes {
		o.spill()
	}
}

func (o *outputs) takeRecent() []dirtyKey {
	list := slices.SortedFunc(maps.Values(o.recent), func(a, b dirtyKey) int { return cmp.Compare(a.sequence, b.sequence) })
	o.recent, o.recentBytes = nil, 0
	return list
}

func (o *outputs) spill() {
	for _, dirty := range o.takeRecent() {
		o.store.Set(o.keyOf(dirtySpace, dirty.key), []byte(dirty.reason))
	}
	o.spilled = true
}

// drain gives the dirty keys and their reasons: in the order of their last changes, or if they were spilled in their own.
func (o *outputs) drain() iter.Seq2[string, string] {
	return func(yield func(key, reason string) bool) {
		if !o.spilled {
			for _, dirty := range o.takeRecent() {
				if !yield(dirty.key, dirty.reason) {
					return
				}
			}
			return
		}
		o.spill()
		for key, reason := range state.Each(o.store, dirtySpace) {
			if o.store.Delete(o.keyOf(dirtySpace, string(key))); !yield(string(key), string(reason)) {
				return
			}
		}
		o.spilled = false
	}
}

// publish takes a change as written, and reports whether it alters anything. It gives a tombstone its KeySchema.
func (o *outputs) publish(change *Change) bool {
	key := o.keyOf(publishedSpace, change.Key)
	before, found := o.store.Get(key)
	if change.Value == nil {
		if found {
			change.KeySchema = rowheader.KeySchema(before[digestBytes:])
			o.store.Delete(key)
		}
		return found
	}
	o.scratch = payload{change.Value, change.Headers}.appendTo(o.scratch[:0])
	digest := sha256.Sum256(o.scratch)
	if bytes.HasPrefix(before, digest[:digestBytes]) {
		return false
	}
	o.scratch = append(append(o.scratch[:0], digest[:digestBytes]...), rowheader.KeySchemaOf(change.Headers)...)
	o.store.Set(key, o.scratch)
	return true
}
