package view

import (
	"github.com/tidwall/btree"

	"penstock/internal/expr"
)

// totalKey is the key of the one row of a view that has aggregates and no group_by.
const totalKey = "total"

// member is one source row's part in a group.
type member struct {
	group *groupKey
	// arguments has a value for each aggregate call that has an argument.
	arguments []expr.Value
}

// groupKey names a group. The members of a group share one.
type groupKey struct {
	key    string
	values []expr.Value
}

// variant tells apart the two values that one key can stand for, as 7 and "7" do.
func (l *groupKey) variant() int {
	if len(l.values) == 1 && l.values[0].Kind() == expr.String {
		return 1
	}
	return 0
}

func (l *groupKey) cost() int { return len(l.key) + valuesSize(l.values) }

type group struct {
	// By variant. The row shows the first that has members.
	keys    [2]*groupKey
	members [2]int64
	// aggregates has one for each argument.
	aggregates []aggregate
}

// aggregate is the state of one aggregate call in one group.
type aggregate struct {
	count int64
	total expr.Total
	// values has every argument, since any may become the least or the greatest.
	values *btree.BTreeG[valueCount]
}

type valueCount struct {
	value expr.Value
	times int64
}

type groups struct {
	by       expr.Key
	grouping *expr.Grouping
	// calls leaves out COUNT(*).
	calls []expr.Call
	byKey map[string]*group
	used  *byteCount

	results []expr.Value
	scratch []byte
}

func newGroups(by expr.Key, grouping *expr.Grouping, used *byteCount) *groups {
	g := &groups{by: by, grouping: grouping, byKey: map[string]*group{}, used: used}
	for _, call := range grouping.Calls() {
		if call.Arg != nil {
			g.calls = append(g.calls, call)
		}
	}
	if len(by) == 0 {
		g.create(totalKey)
	}
	return g
}

func (g *groups) has(key string) bool { return g.byKey[key] != nil }

func (g *groups) cost() int { return groupCost + aggregateCost*len(g.calls) }

func (g *groups) create(key string) *group {
	made := &group{aggregates: make([]aggregate, len(g.calls))}
	for i, call := range g.calls {
		if call.Func == expr.Min || call.Func == expr.Max {
			made.aggregates[i].values = newTree(func(a, b valueCount) bool { return expr.Compare(a.value, b.value) < 0 })
		}
	}
	g.byKey[key] = made
	g.used.add(g.cost())
	return made
}

// member evaluates a record, and changes no group.
func (g *groups) member(record *expr.Record) (*member, error) {
	m := &member{group: &groupKey{key: totalKey, values: make([]expr.Value, len(g.by))}, arguments: make([]expr.Value, len(g.calls))}
	for i, part := range g.by {
		m.group.values[i] = part.Eval(record).Canonical()
	}
	if len(g.by) > 0 {
		var err error
		if g.scratch, err = expr.AppendKey(g.scratch[:0], m.group.values...); err != nil {
			return nil, err
		}
		m.group.key = string(g.scratch)
	}
	for i, call := range g.calls {
		switch value := call.Arg.Eval(record); {
		case value.IsNull():
		case call.Func == expr.Count:
			m.arguments[i] = expr.Int(1)
		case call.Func == expr.Sum || call.Func == expr.Avg:
			m.arguments[i] = value.AsNumber().Clone()
		default:
			m.arguments[i] = value.Canonical()
		}
	}
	return m, nil
}

func (g *groups) add(m *member) {
	to := g.byKey[m.group.key]
	if to == nil {
		to = g.create(m.group.key)
	}
	variant := m.group.variant()
	if to.members[variant]++; to.members[variant] == 1 {
		to.keys[variant] = m.group
		g.used.add(m.group.cost())
	}
	m.group = to.keys[variant]
	g.accumulate(to, m, 1)
}

func (g *groups) remove(m *member) {
	from, variant := g.byKey[m.group.key], m.group.variant()
	g.accumulate(from, m, -1)
	if from.members[variant]--; from.members[variant] == 0 {
		g.used.add(-from.keys[variant].cost())
		from.keys[variant] = nil
	}
	if from.members == [2]int64{} && len(g.by) > 0 {
		delete(g.byKey, m.group.key)
		g.used.add(-g.cost())
	}
}

// accumulate counts a member in, with a step of 1, or out, with -1.
func (g *groups) accumulate(of *group, m *member, step int64) {
	for i, value := range m.arguments {
		switch t := &of.aggregates[i]; {
		case value.IsNull():
		case g.calls[i].Func == expr.Count:
			t.count += step
		case t.values != nil:
			g.countValue(t.values, value, step)
		case step > 0:
			t.total.Add(value)
		default:
			t.total.Remove(value)
		}
	}
}

func (g *groups) countValue(values *btree.BTreeG[valueCount], value expr.Value, step int64) {
	r, found := values.Get(valueCount{value: value})
	if !found {
		r.value = value
		g.used.add(treeEntryCost + value.Size())
	}
	if r.times += step; r.times > 0 {
		values.Set(r)
		return
	}
	values.Delete(r)
	g.used.add(-treeEntryCost - r.value.Size())
}

// row is a group's JSON, or nil if there is no such group.
func (g *groups) row(key string) ([]byte, error) {
	of := g.byKey[key]
	if of == nil {
		return nil, nil
	}
	results, aggregates := g.results[:0], of.aggregates
	for _, call := range g.grouping.Calls() {
		if call.Arg == nil {
			results = append(results, expr.Int(of.members[0]+of.members[1]))
		} else {
			results, aggregates = append(results, aggregates[0].result(call)), aggregates[1:]
		}
	}
	g.results = results
	var shown []expr.Value
	if of.keys[0] != nil {
		shown = of.keys[0].values
	} else if of.keys[1] != nil {
		shown = of.keys[1].values
	}
	return g.grouping.Append(nil, shown, results)
}

func (t *aggregate) result(call expr.Call) expr.Value {
	switch call.Func {
	case expr.Count:
		return expr.Int(t.count)
	case expr.Sum:
		return t.total.Sum()
	case expr.Avg:
		return t.total.Average()
	case expr.Min:
		least, _ := t.values.Min()
		return least.value
	default:
		greatest, _ := t.values.Max()
		return greatest.value
	}
}

func valuesSize(values []expr.Value) (size int) {
	for _, value := range values {
		size += value.Size()
	}
	return size
}
