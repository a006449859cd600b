package sow

import (
	"maps"
	"slices"

	"penstock/internal/control"
	"penstock/internal/gate/copies"
	"penstock/sow/internal/catalog"
)

// Copies lists the topics that hold records of others.
func (c Config) Copies() (all []copies.Copy) {
	for _, rule := range c {
		all = append(all, copies.Of(rule.Writes(), rule.Names()...)...)
	}
	return all
}

// FollowCopies has fn called with the copies that are defined at run time, whenever they may have changed.
func (m *Manager) FollowCopies(fn func([]copies.Copy)) {
	m.deps.Control.OnChange(func(change control.Change) {
		if change.Touches(catalog.Prefix) {
			fn(Config(slices.Collect(maps.Values(catalog.Read(change.State).Rules))).Copies())
		}
	})
}
