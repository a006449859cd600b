package fetch

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"penstock/internal/gate/filters"
	"penstock/sow/internal/shown"
)

// model is one partition, and a consumer that applies what a proxy's heldKeys pick for it.
type model struct {
	*testing.T
	random *rand.Rand
	log    []filters.Change
	end    int64
	// latest is the table, and everVisible has the keys of which some version was shown.
	latest      map[string]filters.Change
	everVisible map[string]bool

	ledger map[shown.Key]bool
	keys   heldKeys
	// loading has the keys that a load has yet to add, as of loadEnd. It is nil if none is under way.
	loading []shown.Key
	loadEnd int64

	position int64
	rows     map[string]int64
}

func (m *model) write() {
	// Some keys are never visible.
	number := m.random.IntN(8)
	change := filters.Change{Offset: m.end, Key: fmt.Append(nil, number), Shown: number < 6 && m.random.IntN(2) == 0}
	m.log, m.latest[string(change.Key)], m.end = append(m.log, change), change, m.end+1
	m.everVisible[string(change.Key)] = m.everVisible[string(change.Key)] || change.Shown
}

func (m *model) compact() {
	m.log = slices.DeleteFunc(m.log, func(c filters.Change) bool { return c.Offset < m.latest[string(c.Key)].Offset })
}

// matching gives the filtered table, and puts its keys in the ledger.
func (m *model) matching() (rows map[string]int64, keys []shown.Key) {
	rows, keys = map[string]int64{}, []shown.Key{}
	for _, key := range slices.Sorted(maps.Keys(m.latest)) {
		if c := m.latest[key]; c.Shown {
			rows[key], keys, m.ledger[shown.KeyOf(c.Key)] = c.Offset, append(keys, shown.KeyOf(c.Key)), true
		}
	}
	return rows, keys
}

func (m *model) snapshot() {
	rows, keys := m.matching()
	m.keys, m.loading, m.rows, m.position = runFrom(0, true), nil, rows, m.end
	m.keys.send(keys, m.end)
}

func (m *model) resume() { m.keys, m.loading = runFrom(m.position, false), nil }

// load takes one step.
func (m *model) load() {
	switch {
	case m.keys.loaded:
	case m.loading == nil:
		_, m.loading = m.matching()
		m.loadEnd = m.end
	case len(m.loading) > 0:
		count := 1 + m.random.IntN(len(m.loading))
		m.keys.load(m.loading[:count])
		m.loading = m.loading[count:]
	default:
		m.keys.finishLoad(m.loadEnd)
	}
}

// fetch reads some offsets, and gives how many records came. The client may drop them.
func (m *model) fetch(apply bool) int {
	if m.keys.next != m.position {
		m.resume()
	}
	to, sure := min(m.position+1+m.random.Int64N(4), m.end), m.keys.sure()
	var changes []filters.Change
	var keys []shown.Key
	for _, c := range m.log {
		if key := shown.KeyOf(c.Key); c.Offset >= m.position && c.Offset < to {
			changes, keys, m.ledger[key] = append(changes, c), append(keys, key), m.ledger[key] || c.Shown
		}
	}
	picked := m.keys.pick(changes, keys, func(key shown.Key) bool { return m.ledger[key] }, to, m.end)
	for _, c := range picked {
		switch key := string(c.Key); {
		case !m.everVisible[key]:
			m.Fatalf("the consumer heard of the key %s, which was never visible, with sure = %v", key, sure)
		case !apply:
		case c.Shown:
			m.rows[key] = c.Offset
		default:
			delete(m.rows, key)
		}
	}
	if apply {
		m.position = to
	}
	return len(picked)
}

func (m *model) step() {
	switch n := m.random.IntN(100); {
	case n < 38:
		m.write()
	case n < 60:
		m.fetch(true)
	case n < 80:
		m.load()
	case n < 94:
		m.compact()
	case n < 95:
		m.fetch(false)
	case n < 97:
		m.resume()
	case n < 99: // a crash, after which it goes on from an earlier commit
		m.position = max(m.position-m.random.Int64N(20), 0)
		m.resume()
	default:
		m.snapshot()
	}
}

func (m *model) catchUp(seed uint64) {
	for m.position < m.end {
		m.fetch(true)
	}
	if want, _ := m.matching(); !maps.Equal(m.rows, want) {
		m.Fatalf("with seed %d the consumer holds %v, want %v", seed, m.rows, want)
	}
}

func TestAConsumerEndsWithTheFilteredTableAndNeverHearsOfAKeyThatWasNeverVisible(t *testing.T) {
	for seed := range uint64(3000) {
		m := &model{T: t, random: rand.New(rand.NewPCG(seed, 1)), latest: map[string]filters.Change{}, everVisible: map[string]bool{}, ledger: map[shown.Key]bool{}}
		m.snapshot()
		for range 4 {
			for range 60 {
				m.step()
			}
			m.catchUp(seed)
		}
		// Once it has caught up after a load, it is sure, and a new row that does not match costs nothing.
		m.resume()
		for !m.keys.loaded {
			m.load()
		}
		m.log, m.end = append(m.log, filters.Change{Offset: m.end, Key: []byte("new")}), m.end+1
		m.ledger[shown.KeyOf([]byte("new"))] = true
		if !m.keys.sure() || m.fetch(true) > 0 || m.keys.size() != len(m.rows) {
			t.Fatalf("with seed %d it has %+v for the rows %v", seed, m.keys, m.rows)
		}
	}
}

func TestAnUnsureReaderIsToldOnceThatAKeyHasGone(t *testing.T) {
	h := runFrom(10, false)
	changes := []filters.Change{{Offset: 10}, {Offset: 11}, {Offset: 12, Shown: true}, {Offset: 13}, {Offset: 14}, {Offset: 15}}
	picked := h.pick(changes, []shown.Key{1, 1, 1, 1, 1, 2}, func(key shown.Key) bool { return key == 1 }, 16, 16)
	var offsets []int64
	for _, change := range picked {
		offsets = append(offsets, change.Offset)
	}
	if !slices.Equal(offsets, []int64{10, 12, 13}) {
		t.Errorf("got the offsets %v", offsets)
	}
}
