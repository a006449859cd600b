package overrides

import (
	"context"

	"penstock/internal/control"
	"penstock/internal/groups"
	"penstock/internal/groups/pauses"
)

// Sweep removes the entries that have been of no use for two sweeps
// on end. One sweep is not enough: a Member comes before the join that it is for.
func (s *Store) Sweep(ctx context.Context) {
	state, unused := s.Log.State(), map[string]int64{}
	defer func() { s.unused = unused }()
	if !s.Log.IsLeader() {
		return
	}
	descriptions := map[string]*groups.Description{} // nil where the coordinator did not answer
	check := func(group, key string, useless func(groups.Description) bool) {
		ctx, cancel := context.WithTimeout(ctx, s.Timeout)
		defer cancel()
		described, asked := descriptions[group]
		if !asked {
			if found, err := groups.DescribeConsumers(ctx, s.Cluster.Kafka(), group); err == nil {
				described = &found
			}
			descriptions[group] = described
		}
		if entry, _ := state.Get(key); described != nil && useless(*described) {
			if unused[key] = entry.Generation; s.unused[key] == entry.Generation {
				s.Logger.Failure(group, s.Apply(ctx, control.Set(state, key, "")))
			}
		}
	}
	for _, group := range Assignments().Names(state) {
		check(group, Assignments().Prefix+group, func(described groups.Description) bool {
			rule := s.Catalog.Rule(group)
			return described.Protocol != groups.Classic || len(described.Members) == 0 || rule.IsQueue()
		})
	}
	for _, group := range OpaqueAssignors().Names(state) {
		check(group, OpaqueAssignors().Prefix+group, func(described groups.Description) bool {
			return pauses.Of(state, group) == nil && len(s.Ranked(group)) == 0 && (len(described.Members) == 0 || !s.Catalog.IsFailover(group))
		})
	}
	for _, name := range Members().Names(state) {
		group, member := splitMemberKey(name)
		check(group, Members().Prefix+name, func(described groups.Description) bool {
			_, listed := described.Find(member)
			noted, _ := Members().Get(state, name)
			return !listed || noted != nil && !noted.Blanked && pauses.Of(state, group) == nil
		})
	}
}
