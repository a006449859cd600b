package fetches

import (
	"maps"
	"sync"
	"time"
)

// Gap is the offsets from From up to To, which hold nothing for a consumer.
type Gap struct{ From, To int64 }

func (g Gap) empty() bool { return g.From >= g.To }

// pass gives the offset at which a consumer that is at offset may go on.
func (g Gap) pass(offset int64) int64 {
	if g.From <= offset && offset < g.To {
		return g.To
	}
	return offset
}

// touches reports whether the offset is in the gap, or just after it.
func (g Gap) touches(offset int64) bool { return !g.empty() && g.From <= offset && offset <= g.To }

// after widens the gap by an earlier one, if nothing lies between them.
func (g Gap) after(earlier Gap) Gap {
	if earlier.touches(g.From) {
		return Gap{earlier.From, max(earlier.To, g.To)}
	}
	return g
}

const (
	maxTails = 1 << 16
	// A topic that is made again has other records at the same offsets. So a tail
	// counts only while fetches confirm it, as a waiting consumer's do every few seconds.
	tailLifetime = 30 * time.Second
)

// tails remembers the gaps at which partitions were seen to end, for the commits
// that come on other connections. It is safe for any goroutine.
type tails struct {
	mu    sync.Mutex
	known map[topicPartition]tail
	swept time.Time
}

type topicPartition struct {
	topic  string
	number int32
}

type tail struct {
	Gap
	expires time.Time
}

// confirm notes that a partition ends in a gap.
func (t *tails) confirm(at topicPartition, gap Gap, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if now.Sub(t.swept) > tailLifetime {
		maps.DeleteFunc(t.known, func(_ topicPartition, old tail) bool { return now.After(old.expires) })
		t.swept = now
	}
	old, found := t.known[at]
	if found && now.Before(old.expires) {
		gap = gap.after(old.Gap)
	}
	if t.known == nil {
		t.known = map[topicPartition]tail{}
	}
	if found || len(t.known) < maxTails {
		t.known[at] = tail{gap, now.Add(tailLifetime)}
	}
}

// check forgets a tail that a reply contradicts: the reply has records between
// first and next, and says where the log ends.
func (t *tails) check(at topicPartition, first, next, end int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if old, found := t.known[at]; found && (end < old.To || first < next && first < old.To && next > old.From) {
		delete(t.known, at)
	}
}

func (t *tails) find(at topicPartition, now time.Time) Gap {
	t.mu.Lock()
	defer t.mu.Unlock()
	if found := t.known[at]; now.Before(found.expires) {
		return found.Gap
	}
	return Gap{}
}
