package query

import (
	"bytes"
	"fmt"
	"slices"

	"penstock/internal/expr"
	"penstock/sow/internal/index"
)

// Costs are counted in rows that a scan reads.
const (
	// doubt weighs an estimate which takes the matches to be spread evenly, and may be far off.
	doubt = 4
	// firstCount is how far entries on disk are counted at first.
	firstCount = 256
	// typicalCandidateBytes is what a sort holds for a row.
	typicalCandidateBytes = 128
)

// arrival is the order in which an access gives rows.
type arrival int

const (
	unordered arrival = iota
	// byFirstTerm is that of the order's first expression alone.
	byFirstTerm
	inOrder
)

// access is one way to reach every row of a snapshot that may match.
type access struct {
	tree index.Tree
	// subject is nil for the tree of keys.
	subject *expr.Expr
	ranges  []expr.Range
	// whole says that the ranges have every row.
	whole   bool
	arrival arrival
	// byValue says that the order's first expression is the tree's.
	byValue bool
	// entries is a lower bound if capped is set.
	entries int
	capped  bool
}

// planner chooses the access to one snapshot.
type planner struct {
	plan *Plan
	*Source
	sortBytes int
}

func (p planner) choose() access {
	lookups := p.Restriction.lookups(p.plan.Filter)
	for most := firstCount; ; most *= 8 {
		options := p.options(lookups, most)
		matches := slices.MinFunc(options, func(a, b access) int { return a.entries - b.entries }).entries
		best := options[0]
		for _, other := range options[1:] {
			if p.cost(other, matches) <= p.cost(best, matches) {
				best = other
			}
		}
		if !best.capped || best.arrival != unordered && len(lookups) == 1 && p.plan.end() < most {
			return best
		}
	}
}

// options begins with the scan.
func (p planner) options(lookups []expr.Lookup, most int) []access {
	whole := access{tree: p.snapshot.ByKey(), ranges: []expr.Range{{From: []byte{expr.Own}, To: []byte{expr.Own + 1}}}, whole: true, entries: p.snapshot.Len()}
	options := []access{whole}
	if len(p.plan.Order) > 0 && !p.Restriction.Masks() {
		first := p.plan.Order[0].Expr
		if tree, found := p.snapshot.Index(first); found && tree.Count([]byte{expr.Unknown}, nil, 1) == 0 {
			whole.tree, whole.subject = tree, first
			options = append(options, whole)
		}
	}
	for _, lookup := range lookups {
		a, found := p.accessFor(lookup)
		if !found {
			continue
		}
		for _, r := range lookup.Ranges {
			if count := a.tree.Count(r.From, r.To, max(most-a.entries, 1)); count > 0 {
				a.ranges, a.entries = append(a.ranges, r), a.entries+count
			}
		}
		a.capped = p.snapshot.OnDisk() && a.entries >= most
		options = append(options, a)
	}
	for i := range options {
		options[i].setArrival(p.plan, p.Restriction.Masks())
	}
	return options
}

// accessFor finds the tree that serves a look-up.
func (p planner) accessFor(lookup expr.Lookup) (_ access, found bool) {
	tree, isByKey, found := p.snapshot.TreeFor(lookup)
	if isByKey {
		return access{tree: tree}, true
	}
	return access{tree: tree, subject: lookup.Subject}, found
}

func (a *access) setArrival(plan *Plan, masked bool) {
	name := index.KeyExpression
	if a.subject != nil {
		name = a.subject.String()
	}
	ownOnly := len(a.ranges) == 0 || a.ranges[len(a.ranges)-1].From[0] == expr.Own
	switch {
	case plan.RowsOnly || len(a.ranges) == 0:
		a.arrival = inOrder
	case len(plan.Order) == 0:
		if a.subject == nil || len(a.ranges) == 1 && a.ranges[0].Exact {
			a.arrival = inOrder
		}
	case ownOnly && plan.Order[0].Expr.String() == name && (!masked || name == index.KeyExpression):
		if a.byValue, a.arrival = true, byFirstTerm; len(plan.Order) == 1 {
			a.arrival = inOrder
		}
	}
}

// cost takes the fewest entries of any access for the number of matches.
func (p planner) cost(a access, matches int) float64 {
	rows, wanted := float64(a.entries), float64(min(p.plan.end(), matches))
	switch {
	case a.arrival == unordered:
		rows *= max(wanted*typicalCandidateBytes/float64(p.sortBytes), 1)
	case a.entries == matches:
		rows = wanted
	case matches > 0:
		rows = min(rows, doubt*wanted*rows/float64(matches))
	}
	if p.snapshot.OnDisk() && a.subject != nil {
		return rows * index.DiskLookupCost
	}
	return rows
}

// mayRepeat reports whether an index key is of a kind that a row may have besides others.
func mayRepeat(key []byte) bool { return len(key) > 0 && key[0] != expr.Own && key[0] != expr.Unknown }

// isRepeat reports whether the ranges have an earlier key of the loaded row, as for two elements of an array.
func (a *access) isRepeat(key []byte, record *expr.Record) bool {
	return slices.ContainsFunc(a.subject.IndexKeys(nil, record), func(other []byte) bool {
		return bytes.Compare(other, key) < 0 && slices.ContainsFunc(a.ranges, func(r expr.Range) bool { return r.Contains(other) })
	})
}

// Explanation says how a query reads one table.
type Explanation struct {
	Table string `json:"table"`
	// Access is "index", "key" or "scan".
	Access string `json:"access"`
	Index  string `json:"index,omitempty"`
	// Candidates is how many rows it may look at, or on disk at least how many. A restricted reader is not told.
	Candidates *int   `json:"candidates,omitempty"`
	Sorts      bool   `json:"sorts"`
	Summary    string `json:"summary"`
}

// Explain says how Run would read each source.
func (p *Pin) Explain(plan *Plan, sources []Source) (all []Explanation) {
	for _, source := range sources {
		e := Explanation{Table: source.Name, Access: "scan", Sorts: len(plan.Order) > 0, Summary: "Reads every row from the table's topic"}
		if source.snapshot != nil {
			e = planner{plan, &source, p.sortBytes()}.explain()
			e.Sorts = e.Sorts || len(sources) > 1 && len(plan.Order) > 0
		}
		if plan.Filter != nil {
			e.Summary += ", and tests each"
		}
		if e.Sorts {
			e.Summary += ", and then sorts"
		}
		e.Summary += "."
		all = append(all, e)
	}
	return all
}

// explain tells a restricted reader only of a way that is open to it. Which one is chosen depends on the hidden rows.
func (p planner) explain() Explanation {
	if p.Restriction == nil {
		return p.choose().explain(p.Name)
	}
	e := Explanation{Table: p.Name, Access: "scan", Sorts: len(p.plan.Order) > 0, Summary: "Reads the rows that the caller is shown"}
	for _, lookup := range p.Restriction.lookups(p.plan.Filter) {
		if a, found := p.accessFor(lookup); found {
			way := a.explain(p.Name)
			e.Access, e.Index = way.Access, way.Index
			e.Summary += ", by " + lookup.Subject.String() + " unless another way costs less"
			break
		}
	}
	return e
}

func (a access) explain(table string) Explanation {
	e := Explanation{Table: table, Access: "index", Candidates: &a.entries, Sorts: a.arrival != inOrder}
	rows, through := fmt.Sprint("up to ", a.entries, " rows"), "by their keys"
	if a.capped {
		rows = fmt.Sprint("from ", a.entries, " or more rows")
	}
	switch {
	case a.subject != nil:
		e.Index, through = a.subject.String(), "through the index on "+a.subject.String()
	case a.whole:
		e.Access, through = "scan", "of the whole table, with no index"
	default:
		e.Access = "key"
	}
	e.Summary = fmt.Sprint("Reads ", rows, " ", through)
	return e
}
