package expr

// Uses is what an expression's result depends on.
type Uses struct {
	// Value says that it has a path.
	Value bool
	// Metadata says that it calls KEY, HEADER, TOPIC, PARTITION or TIMESTAMP.
	Metadata bool
	// Now says that it calls NOW.
	Now bool
	// Aggregates says that it calls COUNT, SUM, AVG, MIN or MAX.
	Aggregates bool
}

// With is what either uses.
func (u Uses) With(other Uses) Uses {
	return Uses{
		Value:      u.Value || other.Value,
		Metadata:   u.Metadata || other.Metadata,
		Now:        u.Now || other.Now,
		Aggregates: u.Aggregates || other.Aggregates,
	}
}

func usesOf(n *node) Uses {
	uses := n.function.uses
	uses.Value = n.form == pathForm
	for _, arg := range n.args {
		uses = uses.With(usesOf(arg))
	}
	return uses
}
