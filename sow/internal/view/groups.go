package view

import (
	"bytes"

	"github.com/twmb/franz-go/pkg/kbin"

	"penstock/internal/expr"
	"penstock/sow/internal/maintain/state"
)

// totalKey is the key of the one row of a view that has aggregates and no group_by.
const totalKey = "total"

// member is one source row's part in a group. It has the group's key, its variant, the values of
// group_by, and an argument for each tally. It is nil for a row that is in no group.
type member []byte

func (m member) groupKey() []byte { return (&kbin.Reader{Src: m}).VarintBytes() }

// groups keeps the aggregates of each group.
type groups struct {
	store    state.Store
	by       expr.Key
	grouping *expr.Grouping
	// tallyOf is by aggregate call, and nil for COUNT(*).
	tallyOf []*tally

	// These are of the group that was loaded last. One key can stand for two variants of
	// a value, as 7 and "7" do, and the row shows the first that has members.
	members [2]int64
	shown   [2][]byte
	tallies []*tally

	values                    []expr.Value
	key, scratch, part, value []byte
}

func newGroups(store state.Store, by expr.Key, grouping *expr.Grouping) *groups {
	g := &groups{store: store, by: by, grouping: grouping}
	g.tallies, g.tallyOf = newTallies(grouping.Calls())
	return g
}

func (g *groups) keyOf(key []byte) []byte {
	g.key = append(append(g.key[:0], groupsSpace), key...)
	return g.key
}

// load reports whether there is such a group. If not, it loads an empty one.
func (g *groups) load(key []byte) bool {
	stored, found := g.store.Get(g.keyOf(key))
	src := kbin.Reader{Src: bytes.Clone(stored)}
	for variant := range g.members {
		if g.members[variant], g.shown[variant] = src.Varlong(), nil; g.members[variant] > 0 {
			g.shown[variant] = src.VarintBytes()
		}
	}
	for _, t := range g.tallies {
		t.read(&src)
	}
	return found || len(g.by) == 0 && string(key) == totalKey
}

// save reports whether the group still exists.
func (g *groups) save(key []byte) bool {
	if g.members == [2]int64{} {
		g.store.Delete(g.keyOf(key))
		return len(g.by) == 0
	}
	stored := g.scratch[:0]
	for variant, count := range g.members {
		if stored = kbin.AppendVarlong(stored, count); count > 0 {
			stored = kbin.AppendVarintBytes(stored, g.shown[variant])
		}
	}
	for _, t := range g.tallies {
		stored = t.appendTo(stored)
	}
	g.scratch = stored
	g.store.Set(g.keyOf(key), stored)
	return true
}

// member evaluates a record, and changes no group.
func (g *groups) member(record *expr.Record) (_ member, err error) {
	g.values = g.values[:0]
	for _, part := range g.by {
		g.values = append(g.values, part.Eval(record).Canonical())
	}
	key := []byte(totalKey)
	if len(g.by) > 0 {
		if key, err = expr.AppendKey(key[:0], g.values...); err != nil {
			return nil, err
		}
	}
	g.part = g.part[:0]
	for _, value := range g.values {
		g.part = g.appendValue(g.part, value)
	}
	m := kbin.AppendBool(kbin.AppendVarintBytes(g.scratch[:0], key), len(g.values) == 1 && g.values[0].Kind() == expr.String)
	m = kbin.AppendCompactBytes(m, g.part)
	for _, t := range g.tallies {
		m = g.appendValue(m, t.argument(record))
	}
	g.scratch = m
	return bytes.Clone(m), nil
}

func (g *groups) appendValue(dst []byte, value expr.Value) []byte {
	g.value = value.AppendStored(g.value[:0])
	return kbin.AppendCompactBytes(dst, g.value)
}

// move replaces a member, where either may be nil, and tells of each group that it concerns.
func (g *groups) move(before, after member, changed func(key []byte, exists bool)) {
	from, to := before.groupKey(), after.groupKey()
	if before != nil && after != nil && bytes.Equal(from, to) {
		if !bytes.Equal(before, after) {
			g.load(to)
			g.count(after, 1)
			g.count(before, -1)
			changed(to, g.save(to))
		}
		return
	}
	if before != nil {
		g.load(from)
		g.count(before, -1)
		changed(from, g.save(from))
	}
	if after != nil {
		g.load(to)
		g.count(after, 1)
		changed(to, g.save(to))
	}
}

// count takes a member into the loaded group, with a step of 1, or out, with -1.
func (g *groups) count(m member, step int64) {
	src := kbin.Reader{Src: m}
	key, variant := src.VarintBytes(), 0
	if src.Bool() {
		variant = 1
	}
	g.members[variant], g.shown[variant] = g.members[variant]+step, src.CompactBytes()
	for i, t := range g.tallies {
		if argument := src.CompactBytes(); len(argument) > 0 {
			g.key = kbin.AppendUvarint(kbin.AppendCompactBytes(append(g.key[:0], valuesSpace), key), uint32(i))
			t.take(g.store, g.key, argument, step)
		}
	}
}

// row is a group's JSON, or nil if there is no such group.
func (g *groups) row(key []byte) ([]byte, error) {
	if !g.load(key) {
		return nil, nil
	}
	src := kbin.Reader{Src: g.shown[0]}
	if g.members[0] == 0 {
		src.Src = g.shown[1]
	}
	g.values = g.values[:0]
	for range g.by {
		g.values = append(g.values, expr.FromStored(src.CompactBytes()))
	}
	for i, call := range g.grouping.Calls() {
		if t := g.tallyOf[i]; t != nil {
			g.values = append(g.values, t.result(call.Func))
		} else {
			g.values = append(g.values, expr.Int(g.members[0]+g.members[1]))
		}
	}
	return g.grouping.Append(nil, g.values[:len(g.by)], g.values[len(g.by):])
}
