package watch

import (
	"fmt"
	"math"
	"slices"

	"penstock/internal/expr"
	"penstock/sow/internal/query"
)

// maxRanges bounds what one filter adds to the index. It is enough for an IN of 250 values.
const maxRanges = 1024

// filters is one table's subscribers, indexed by what their filters need of a row.
type filters struct {
	groups map[string]*group // by the text of their conditions
	// unindexed has the groups that every change may concern.
	unindexed postings
	subjects  []*subject
	byName    map[string]*subject

	// round counts the calls of candidates.
	round uint64
	found []*group
	keys  [][]byte
}

// group is the subscribers that have one filter, which is thus tested once.
type group struct {
	name string
	// conditions are true of each stored row that they have. Unless they are restricted, nothing else is needed.
	conditions  []*expr.Expr
	restricted  bool
	subscribers []*subscriber
	subject     *subject // nil if it is not indexed
	postings    []posting
	foundIn     uint64
}

// subject is the groups whose filters compare one expression with constants.
type subject struct {
	name   string
	expr   *expr.Expr
	at     int // in the list of subjects
	groups int
	exact  map[string]postings
	ranges intervals
}

// posting lists a group under a key, or under a range of them.
type posting struct {
	group *group
	key   string
	at    int       // among the key's postings
	span  *interval // nil for a key
}

type postings []*posting

func (list postings) with(p *posting) postings {
	p.at = len(list)
	return append(list, p)
}

func (list postings) without(p *posting) postings {
	list[len(list)-1].at = p.at
	return swapOut(list, p.at)
}

// swapOut removes an item by putting the last in its place.
func swapOut[T any](list []*T, at int) []*T {
	last := len(list) - 1
	list[at], list[last] = list[last], nil
	return list[:last]
}

func (f *filters) add(sub *subscriber) {
	if f.groups == nil {
		f.groups, f.byName = map[string]*group{}, map[string]*subject{}
	}
	conditions := sub.restriction.Conditions(sub.watcher.options.Plan.Filter)
	name := fmt.Sprintf("%q %q", sub.restriction.ID(), conditions)
	g := f.groups[name]
	if g == nil {
		g = &group{name: name, conditions: conditions, restricted: sub.restriction != nil}
		f.groups[name] = g
		f.index(g)
	}
	sub.group, sub.at, g.subscribers = g, len(g.subscribers), append(g.subscribers, sub)
}

func (f *filters) index(g *group) {
	var lookups []expr.Lookup
	for _, condition := range g.conditions {
		lookups = append(lookups, condition.Lookups()...)
	}
	lookups = slices.DeleteFunc(lookups, func(l expr.Lookup) bool { return len(l.Ranges) > maxRanges })
	if len(lookups) == 0 {
		g.postings = []posting{{group: g}}
		f.unindexed = f.unindexed.with(&g.postings[0])
		return
	}
	lookup := slices.MinFunc(lookups, func(a, b expr.Lookup) int { return f.crowding(a) - f.crowding(b) })
	name := lookup.Subject.String()
	s := f.byName[name]
	if s == nil {
		s = &subject{name: name, expr: lookup.Subject, at: len(f.subjects), exact: map[string]postings{}}
		f.byName[name], f.subjects = s, append(f.subjects, s)
	}
	s.groups++
	g.subject, g.postings = s, make([]posting, len(lookup.Ranges))
	for i, r := range lookup.Ranges {
		p := &g.postings[i]
		if p.group, p.key = g, string(r.From); r.Exact {
			s.exact[p.key] = s.exact[p.key].with(p)
		} else {
			p.span = s.ranges.add(p.key, string(r.To), g)
		}
	}
}

// crowding is how many groups have a look-up's keys already. So filters such as "/status = 'open' AND
// /account = 7" come to be listed by what tells them apart. Keys are preferred to ranges.
func (f *filters) crowding(lookup expr.Lookup) (groups int) {
	s := f.byName[lookup.Subject.String()]
	for _, r := range lookup.Ranges[:len(lookup.Ranges)-1] { // every look-up ends with the same one
		if !r.Exact {
			return math.MaxInt32
		} else if s != nil {
			groups += len(s.exact[string(r.From)])
		}
	}
	return groups
}

// remove accepts a subscriber that was never added.
func (f *filters) remove(sub *subscriber) {
	g := sub.group
	if g == nil {
		return
	}
	g.subscribers[len(g.subscribers)-1].at = sub.at
	if sub.group, g.subscribers = nil, swapOut(g.subscribers, sub.at); len(g.subscribers) > 0 {
		return
	}
	delete(f.groups, g.name)
	s := g.subject
	if s == nil {
		f.unindexed = f.unindexed.without(&g.postings[0])
		return
	}
	for i := range g.postings {
		if p := &g.postings[i]; p.span != nil {
			s.ranges.remove(p.span)
		} else if s.exact[p.key] = s.exact[p.key].without(p); len(s.exact[p.key]) == 0 {
			delete(s.exact, p.key)
		}
	}
	if s.groups--; s.groups == 0 {
		delete(f.byName, s.name)
		f.subjects[len(f.subjects)-1].at = s.at
		f.subjects = swapOut(f.subjects, s.at)
	}
}

// candidates lists each group whose filter may match one of the loaded rows, which may be nil. The list is good until the next call.
func (f *filters) candidates(rows ...*query.Evaluator) []*group {
	clear(f.found)
	f.round, f.found = f.round+1, f.found[:0]
	for _, p := range f.unindexed {
		f.found = append(f.found, p.group)
	}
	for _, s := range f.subjects {
		f.keys = f.keys[:0]
		for _, row := range rows {
			if row != nil {
				f.keys = row.TryIndexKeys(f.keys, s.expr)
			}
		}
		for _, key := range f.keys {
			for _, p := range s.exact[string(key)] {
				f.note(p.group)
			}
			s.ranges.root.find(key, f.note)
		}
	}
	return f.found
}

func (f *filters) note(g *group) {
	if g.foundIn != f.round {
		g.foundIn, f.found = f.round, append(f.found, g)
	}
}
