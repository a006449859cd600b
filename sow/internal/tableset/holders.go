package tableset

import (
	"slices"

	"penstock/internal/setting"
)

// holds reports whether this proxy keeps a table's rows. It needs mu.
func (s *Set) holds(table string) bool {
	return s.holdsRows && (s.hold == nil || slices.ContainsFunc(s.hold, func(p setting.Pattern) bool { return p.Match(table) }))
}
