package sorted

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func (n *node) allBytes() (total int) {
	for _, c := range n.children {
		total += c.allBytes()
	}
	return total + n.bytes()
}

func checkAgainst(t *testing.T, m *Map, model map[string]string, from, to string) {
	t.Helper()
	var want, got, backward []string
	for _, key := range slices.Sorted(maps.Keys(model)) {
		if value, found := m.Get([]byte(key)); !found || string(value) != model[key] {
			t.Fatalf("%q has %q, not %q", key, value, model[key])
		} else if key >= from && key < to {
			want = append(want, key+"="+model[key])
		}
	}
	for key, value := range m.Range([]byte(from), []byte(to)) {
		got = append(got, string(key)+"="+string(value))
	}
	for key, value := range m.Backward([]byte(from), []byte(to)) {
		backward = append(backward, string(key)+"="+string(value))
	}
	if slices.Reverse(backward); !slices.Equal(got, want) || !slices.Equal(backward, want) || m.Len() != len(model) {
		t.Fatalf("from %q to %q: %d entries and %d backward, not %d; %d in all, not %d", from, to, len(got), len(backward), len(want), m.Len(), len(model))
	}
	if m.root != nil && m.root.allBytes() != m.bytes {
		t.Fatalf("the nodes take %d bytes, and %d are counted", m.root.allBytes(), m.bytes)
	}
}

// The clones are checked at the very end, so later changes must not reach them.
func TestAMapAndItsClonesAgreeWithAModel(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	newKey := func() string {
		n := random.IntN(3000)
		return [...]string{"", "k", strings.Repeat("long", 70)}[n%3] + fmt.Sprint(n) + strings.Repeat("x", n%5/4*n)
	}
	var m Map
	model := map[string]string{}
	var checks []func()
	for step := range 40_000 {
		key, value := newKey(), strings.Repeat("v", random.IntN(3)*random.IntN(100))
		want, had := model[key]
		var old []byte
		var found bool
		if growing := step/10_000%2 == 0; random.IntN(50) > 0 == growing {
			old, found = m.Swap([]byte(key), []byte(value), []byte{})
			model[key] = value
		} else {
			old, found = m.Take([]byte(key), []byte{})
			delete(model, key)
		}
		if found != had || string(old) != want {
			t.Fatalf("%q had %q, not %q", key, old, want)
		}
		if random.IntN(2000) == 0 {
			clone, then, from, to := m.Clone(), maps.Clone(model), newKey(), newKey()
			checks = append(checks, func() { checkAgainst(t, clone, then, min(from, to), max(from, to)) })
		}
	}
	for key := range model {
		m.Delete([]byte(key))
	}
	if m.Len() != 0 || m.Bytes() != 0 {
		t.Errorf("an empty map has %d entries in %d bytes", m.Len(), m.Bytes())
	}
	for _, check := range checks {
		check()
	}
}

func TestKeysThatShareALongBeginningTakeNoMoreRoom(t *testing.T) {
	size := func(beginning string) int64 {
		var m Map
		for _, n := range rand.New(rand.NewPCG(3, 4)).Perm(20_000) {
			m.Set(fmt.Appendf(nil, "%s%09d", beginning, n), []byte("value"))
		}
		return m.Bytes()
	}
	if short, long := size(""), size(strings.Repeat("tenant/", 14)); long > short*11/10 || short > 20_000*20 {
		t.Errorf("short keys take %d bytes, and long ones %d", short, long)
	}
}
