package subscription

import (
	"context"

	"penstock/internal/control"
	"penstock/internal/groups"
)

// endOrphanedPauses lets a group run again whose reset was cut short, by its
// proxy's death or by a control log that failed.
func (m *Manager) endOrphanedPauses() {
	self, acting := m.log.Self()
	state := m.log.State()
	for _, group := range pauses().Names(state) {
		p := pauseOf(state, group)
		_, working := m.working.Load(p.Work)
		if acting && p.Holder != "" && (!state.Alive(p.Holder) || p.Holder == self && !working) {
			m.log.Submit(pauses().Set(state, group, p.released()), func(control.Result, error) {}) // the next look tries again
		}
	}
}

// sweepMarks removes the marks that have been of no use for two sweeps
// on end. One sweep is not enough: a note comes before the join that it is for.
func (m *Manager) sweepMarks(ctx context.Context) {
	state, stale := m.log.State(), map[string]int64{}
	defer func() { m.stale = stale }()
	if !m.log.IsLeader() {
		return
	}
	rosters := map[string]*groups.Roster{} // nil where the coordinator did not answer
	judge := func(group, key string, useless func(groups.Roster) bool) {
		ctx, cancel := context.WithTimeout(ctx, m.timing.ticketLife)
		defer cancel()
		roster, asked := rosters[group]
		if !asked {
			if found, err := groups.Members(ctx, m.cluster.Kafka(), group); err == nil {
				roster = &found
			}
			rosters[group] = roster
		}
		if entry, _ := state.Get(key); roster != nil && useless(*roster) {
			if stale[key] = entry.Generation; m.stale[key] == entry.Generation {
				m.report.upkeep(group, m.store(ctx, control.Set(state, key, "")))
			}
		}
	}
	for _, group := range overrides().Names(state) {
		judge(group, overrides().Prefix+group, func(roster groups.Roster) bool {
			rule := m.Rule(group)
			return roster.Protocol != groups.Classic || len(roster.Members) == 0 || rule != nil && rule.Type.IsQueue()
		})
	}
	for _, group := range opaqueAssignors().Names(state) {
		judge(group, opaqueAssignors().Prefix+group, func(roster groups.Roster) bool {
			return pauseOf(state, group) == nil && len(m.line(group)) == 0 && (len(roster.Members) == 0 || !m.isFailover(group))
		})
	}
	for _, name := range notes().Names(state) {
		group, member := splitNoteName(name)
		judge(group, notes().Prefix+name, func(roster groups.Roster) bool {
			_, listed := roster.Find(member)
			noted, _ := notes().Get(state, name)
			return !listed || noted != nil && !noted.Blanked && pauseOf(state, group) == nil
		})
	}
}
