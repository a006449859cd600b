package engine

import (
	"cmp"
	"crypto/sha256"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/groups"
	"penstock/policy/queue/internal/stored"
)

const (
	// maxKeys bounds the keys that are out, retrying or have records waiting. At
	// the bound, a record with yet another key holds up the source.
	maxKeys = 250_000
	// A few of each key's waiting records are kept at hand, to spare reads of the source.
	maxWindow      = 32
	maxWindowBytes = 16 << 20
	readsPerStep   = 4
)

type digest [16]byte

func digestOf(key []byte) digest {
	sum := sha256.Sum256(key)
	return digest(sum[:16])
}

// key is a record key that is in use.
type key struct {
	digest digest
	// holds counts its items that are out or wait for a retry.
	holds   int
	cursors []*cursor
	// listed is true while it is among the free or the unread.
	listed bool
}

// cursor is a key's waiting records in one partition. They wait where they are,
// in the source.
type cursor struct {
	stored.Cursor
	// window has all of them that lie below scanned.
	window  []stored.Item
	scanned int64
}

// keyTable keeps one item out for each key. With on unset it does nothing.
type keyTable struct {
	on      bool
	all     map[digest]*key
	lagging map[*key]bool
	// free has keys that nothing holds and that have records waiting. unread has
	// such keys whose records must first be read again.
	free, unread []*key
	dirty        map[*key]bool
	windowBytes  int
	reads        int
	// unfinished is true if the step ended with reads left to do.
	unfinished bool
}

func (t *keyTable) beginStep() { t.reads, t.unfinished = 0, false }

func (t *keyTable) full() bool { return len(t.all) >= maxKeys }

// find gives nil for a record with no key, which keeps no order.
func (t *keyTable) find(record *kgo.Record) *key {
	if len(t.all) == 0 || record.Key == nil {
		return nil
	}
	return t.all[digestOf(record.Key)]
}

func (t *keyTable) add(id digest) *key {
	if t.all[id] == nil {
		t.all[id] = &key{digest: id}
	}
	return t.all[id]
}

func (t *keyTable) busy(item stored.Item) bool {
	k := t.find(item.Record)
	return k != nil && k.holds > 0
}

func (t *keyTable) hold(item stored.Item) {
	if t.on && item.Key != nil {
		t.add(digestOf(item.Key)).holds++
	}
}

func (t *keyTable) release(item stored.Item) {
	if k := t.find(item.Record); k != nil {
		k.holds--
		t.review(k)
	}
}

// review files a key under what it now needs.
func (t *keyTable) review(k *key) {
	if k.cursors = slices.DeleteFunc(k.cursors, func(c *cursor) bool { return c.Count <= 0 }); len(k.cursors) > 0 {
		t.lagging[k] = true
	} else {
		delete(t.lagging, k)
	}
	switch {
	case k.holds > 0:
	case len(k.cursors) == 0 && t.all[k.digest] == k:
		delete(t.all, k.digest)
	case len(k.cursors) > 0 && !k.listed:
		k.listed, t.free = true, append(t.free, k)
	}
}

func (k *key) in(partition int32) *cursor {
	if at := slices.IndexFunc(k.cursors, func(c *cursor) bool { return c.Partition == partition }); at >= 0 {
		return k.cursors[at]
	}
	return nil
}

// postpone reports whether a new record must wait for its key, and notes it if so.
func (t *keyTable) postpone(record *kgo.Record) bool {
	k := t.find(record)
	if k == nil {
		return false
	}
	c := k.in(record.Partition)
	if c == nil {
		c = &cursor{Cursor: stored.Cursor{Partition: record.Partition, FIFO: stored.FIFO{Next: record.Offset}, Since: record.Timestamp.UnixMilli()}}
		k.cursors = append(k.cursors, c)
	}
	if record.Offset < c.End {
		return true // the last run has counted it
	}
	if c.End = record.Offset + 1; int64(len(c.window)) == c.Count {
		c.scanned = record.Offset
		t.keep(c, record, false)
	}
	c.Count, t.dirty[k], t.lagging[k] = c.Count+1, true, true
	return true
}

// keep adds a record to a window if there is room, or if it is needed now.
func (t *keyTable) keep(c *cursor, record *kgo.Record, needed bool) bool {
	if !needed && (len(c.window) >= maxWindow || t.windowBytes+weight(record) > maxWindowBytes) {
		return false
	}
	item := stored.NewItem(record)
	c.window, c.scanned, t.windowBytes = append(c.window, item), record.Offset+1, t.windowBytes+weight(item.Record)
	return true
}

// forget drops all that waits in a partition.
func (t *keyTable) forget(partition int32) {
	for k := range t.lagging {
		if c := k.in(partition); c != nil {
			c.Count, t.dirty[k] = 0, true
			t.review(k)
		}
	}
}

// flush gives the records that store the changed cursors.
func (t *keyTable) flush(topic string) (records []*kgo.Record) {
	written := map[digest]bool{}
	for k := range t.dirty {
		// A key may have been dropped and taken up again since the last time.
		id, cursors := k.digest, stored.Cursors{Format: stored.Format}
		if written[id] {
			continue
		}
		record := &kgo.Record{Topic: topic, Key: id[:]}
		if k = t.all[id]; k != nil && len(k.cursors) > 0 {
			for _, c := range k.cursors {
				cursors.Partitions = append(cursors.Partitions, c.Cursor)
			}
			record.Value = stored.Encode(cursors)
		}
		records, written[id] = append(records, record), true
	}
	clear(t.dirty)
	return records
}

// nextOfFreeKey finds the oldest waiting record of a key that nothing holds.
func (e *Engine) nextOfFreeKey() (readyItem, error) {
	t := &e.keys
	for {
		for ; len(t.free) > 0; t.free = t.free[1:] {
			k := t.free[0]
			if k.holds > 0 || len(k.cursors) == 0 {
				k.listed = false
			} else if c := k.earliest(); len(c.window) > 0 {
				return readyItem{groups.Size(c.window[0].Record), func() stored.Item { return t.take(k, c) }}, nil
			} else {
				t.unread = append(t.unread, k)
			}
		}
		if t.unfinished = len(t.unread) > 0; !t.unfinished || t.reads >= readsPerStep {
			return readyItem{}, nil
		}
		t.reads++
		if err := e.refill(t.unread[0]); err != nil {
			return readyItem{}, err
		}
		t.free, t.unread = slices.Concat(t.unread[1:], t.unread[:1]), nil
	}
}

// earliest chooses among partitions, between which a key has no order.
func (k *key) earliest() *cursor {
	return slices.MinFunc(k.cursors, func(a, b *cursor) int { return cmp.Compare(a.Since, b.Since) })
}

func (t *keyTable) take(k *key, c *cursor) stored.Item {
	item := c.window[0]
	c.window[0], c.window, t.windowBytes = stored.Item{}, c.window[1:], t.windowBytes-weight(item.Record)
	if c.Next, c.Count, c.Since = item.Offset+1, c.Count-1, item.Timestamp.UnixMilli(); len(c.window) > 0 {
		c.Next, c.Since = c.window[0].Offset, c.window[0].Timestamp.UnixMilli()
	}
	k.holds, t.dirty[k] = k.holds+1, true
	t.review(k)
	return item
}

// refill reads the source once from where a key's records go on, for the good of
// every key that has records in that range.
func (e *Engine) refill(unread *key) error {
	if len(unread.cursors) == 0 {
		return nil
	}
	t, wanted := &e.keys, unread.earliest()
	partition, from := wanted.Partition, wanted.scanned
	records, next, err := e.read(e.Source, partition, from)
	if err != nil {
		return err
	}
	next = min(next, e.state.Read[partition])
	full := map[*cursor]bool{}
	for _, record := range records {
		k := t.find(record)
		if k == nil || record.Offset >= next || groups.Size(record) > e.maxRecord() {
			continue
		}
		if c := k.in(partition); c != nil && !full[c] && c.scanned >= from && c.scanned <= record.Offset {
			if full[c] = !t.keep(c, record, c == wanted && len(c.window) == 0); full[c] {
				c.scanned = record.Offset
			}
		}
	}
	for k := range t.lagging {
		c := k.in(partition)
		if c == nil || full[c] || c.scanned < from || c.scanned > next {
			continue
		}
		if c.scanned = next; next == e.state.Read[partition] && c.Count != int64(len(c.window)) {
			// Compaction or retention has taken the rest, or it is yet to be offered.
			c.Count, c.End, t.dirty[k], e.changed = int64(len(c.window)), 0, true, true
			t.review(k)
		}
	}
	return nil
}
