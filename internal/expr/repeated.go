package expr

import (
	"fmt"
	"slices"

	"penstock/internal/rawjson"
)

// Reads is the parts of a value that an expression may read, whatever its other parts hold.
type Reads []read

type read struct {
	path path
	// whole is false if all that matters is whether the path leads to anything.
	whole bool
}

// ReadsOf lists the paths of some expressions, of which any may be nil.
func ReadsOf(expressions ...*Expr) (reads Reads) {
	for _, e := range expressions {
		if e != nil {
			reads = reads.add(e.root, true)
		}
	}
	return reads
}

// ReadsAll stands for the whole value.
func ReadsAll() Reads { return Reads{{whole: true}} }

// Reads lists the columns' paths. A nil Projection has none.
func (p *Projection) Reads() (reads Reads) {
	if p != nil {
		for _, column := range p.columns {
			reads = reads.add(column.Expr.root, true)
		}
	}
	return reads
}

func (reads Reads) add(n *node, whole bool) Reads {
	if n.form == pathForm && !slices.ContainsFunc(reads, func(r read) bool { return r.whole == whole && slices.Equal(r.path, n.path) }) {
		return append(reads, read{n.path, whole})
	}
	for _, arg := range n.args {
		reads = reads.add(arg, n.form != isNullForm)
	}
	return reads
}

// Repeated finds a name that an object has twice on the way to a part that is
// read, or within it. Expressions take the first, and most other parsers the last.
func (reads Reads) Repeated(r *Record) (name string, found bool) {
	if len(reads) == 0 || !r.json.Valid() {
		return "", false
	}
	for _, read := range reads {
		if name, found = read.repeated(&r.json); found {
			break
		}
	}
	return name, found
}

// Check fails if a name is Repeated. reader says whose paths they are.
func (reads Reads) Check(r *Record, reader string) error {
	if name, found := reads.Repeated(r); found {
		return fmt.Errorf("the value is ambiguous: it repeats the name %.100q, which %s reads", name, reader)
	}
	return nil
}

func (r read) repeated(top *rawjson.Index) (name string, found bool) {
	var raw string
	if len(r.path) == 0 || r.path[0].isIndex {
		raw = rawjson.Trim(top.Text())
	}
	for at, s := range r.path {
		copies := 0
		switch {
		case s.isIndex:
			raw = s.take(raw)
		case at == 0:
			raw, copies = top.Count(s.name)
		default:
			members := rawjson.Members(raw)
			raw = ""
			for name, value := range members {
				if name == s.name {
					raw, copies = value, copies+1
				}
			}
		}
		if copies > 1 {
			return s.name, true
		}
	}
	if !r.whole {
		return "", false
	}
	return rawjson.RepeatedName(raw)
}
