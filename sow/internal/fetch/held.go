package fetch

import (
	"maps"
	"slices"

	"penstock/internal/gate/filters"
	"penstock/sow/internal/shown"
)

// heldKeys decides which tombstones one filtered reader of one partition is due. It does no I/O.
//
// It follows a run: replies of which each begins where the last one ended. It is sure if it
// knows every key that the reader holds. A run from the beginning is sure at once. Any other
// becomes so once the keys of the matching rows have been loaded, and the reader has caught up.
type heldKeys struct {
	// held has the keys that the reader may hold. While it is unsure, removed has those that it was told are gone.
	held, removed map[shown.Key]struct{}
	// next is where the run goes on.
	next int64
	// Once loaded is set, held lacks no key of a reader that is at sureFrom or beyond.
	loaded   bool
	sureFrom int64
}

// runFrom is for a reader that holds nothing if empty is set, and otherwise may hold any key.
func runFrom(offset int64, empty bool) heldKeys {
	return heldKeys{held: map[shown.Key]struct{}{}, removed: map[shown.Key]struct{}{}, next: offset, loaded: empty}
}

func (h *heldKeys) sure() bool { return h.loaded && h.next >= h.sureFrom }

func (h *heldKeys) size() int { return len(h.held) + len(h.removed) }

// send notes the keys of a snapshot's rows, up to an offset.
func (h *heldKeys) send(keys []shown.Key, to int64) {
	for _, key := range keys {
		h.held[key] = struct{}{}
		delete(h.removed, key)
	}
	h.next = to
}

// load takes some keys of the rows that matched at a moment after the run began.
func (h *heldKeys) load(keys []shown.Key) {
	for _, key := range keys {
		if _, gone := h.removed[key]; !gone {
			h.held[key] = struct{}{}
		}
	}
}

// finishLoad takes the partition's end at that moment.
func (h *heldKeys) finishLoad(end int64) { h.loaded, h.sureFrom = true, max(h.sureFrom, end) }

// pick gives the changes to send, of those from next up to an offset. keys has the key of
// each. allowed, which is asked only while it is unsure, says whether the reader may hear of one.
func (h *heldKeys) pick(changes []filters.Change, keys []shown.Key, allowed func(shown.Key) bool, to, highWatermark int64) (picked []filters.Change) {
	sure := h.sure()
	for i, change := range changes {
		key := keys[i]
		_, held := h.held[key]
		_, gone := h.removed[key]
		switch {
		case change.Shown:
			h.held[key] = struct{}{}
			delete(h.removed, key)
		case sure && held:
			delete(h.held, key)
		case !sure && (held || !gone && allowed(key)):
			delete(h.held, key)
			h.removed[key] = struct{}{}
		default:
			continue
		}
		picked = append(picked, change)
	}
	if h.next = to; !sure {
		// Compaction may have taken from this reply the version with which a row left. The load saw
		// that one, so the key is not held, and its next version may be anywhere below the log's end.
		h.sureFrom = max(h.sureFrom, highWatermark)
	}
	if h.sure() && len(h.removed) > 0 {
		h.removed = map[shown.Key]struct{}{}
	}
	return picked
}

func (h *heldKeys) list() []shown.Key { return slices.Collect(maps.Keys(h.held)) }
