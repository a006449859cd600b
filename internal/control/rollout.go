package control

import (
	"slices"
	"strings"

	"go.uber.org/zap"

	"penstock/internal/setting"
)

// rollout is an immutable comparison of this proxy's policy with its peers'.
type rollout struct {
	live   []Proxy
	differ bool
	own    []Scope
	// lacking holds the peers' scopes that are not among own. An own scope that
	// is spelled otherwise may still cover some of their names.
	lacking []Scope
	// These say which requests the guard must look at.
	refusesProduce, refusesAddPartitions, refusesJoins, refusesOffsets bool
}

// lacks reports whether a peer governs the name in that way and this proxy does not.
func (r *rollout) lacks(kind Kind, name string) bool {
	covers := func(s Scope) bool { return s.Kind == kind && s.Pattern.Match(name) }
	return slices.ContainsFunc(r.lacking, covers) && !slices.ContainsFunc(r.own, covers)
}

// Lacks reports whether a live peer governs the name in that way and this proxy does not.
func (l *Log) Lacks(kind Kind, name string) bool { return l.rollout.Load().lacks(kind, name) }

// compareWithPeers needs mu.
func (l *Log) compareWithPeers() {
	member := l.policy.Fingerprint != ""
	if member {
		l.silent = nil // a member expires the dead instead
	}
	next := &rollout{own: l.policy.Governs}
	known := map[Scope]bool{}
	for _, scope := range next.own {
		known[scope] = true
	}
	var owned, redirected []string
	var filtered []setting.Pattern
	for _, peer := range l.State().Proxies() {
		if l.silent[peer.ID] {
			continue
		}
		next.live = append(next.live, peer)
		if l.me != nil && peer.ID == l.me.id {
			continue
		}
		next.differ = next.differ || peer.Fingerprint != l.policy.Fingerprint
		for _, scope := range peer.Governs {
			if known[scope] {
				continue
			}
			known[scope] = true
			next.lacking = append(next.lacking, scope)
			next.refusesProduce = next.refusesProduce || scope.Kind == RestrictedTopic || scope.Kind == CheckedTopic
			next.refusesJoins = next.refusesJoins || scope.Kind == Group
			next.refusesOffsets = next.refusesOffsets || scope.Kind == ManagedOffsets
			if scope.Kind == RedirectedTopic {
				next.refusesProduce, next.refusesAddPartitions, redirected = true, true, append(redirected, string(scope.Pattern))
			}
			if scope.Kind == OwnedTopic {
				owned = append(owned, string(scope.Pattern))
			}
			if strings.HasPrefix(string(scope.Kind), filteredPrefix) {
				filtered = append(filtered, scope.Pattern)
			}
		}
	}
	if member || len(next.live) > 0 {
		owned = append(owned, l.name)
	}
	l.config.Cluster.Own("control", owned...)
	l.config.Cluster.Preserve("control", redirected...)
	if l.config.LackFilters != nil {
		l.config.LackFilters(filtered)
	}
	if l.config.EditFetches != nil {
		var edited []string
		for scope := range known {
			if scope.Kind == OwnedTopic || scope.Kind == EditedTopic {
				edited = append(edited, string(scope.Pattern))
			}
		}
		l.config.EditFetches(edited)
	}
	if before := l.rollout.Swap(next); len(next.lacking) > 0 && !slices.Equal(before.lacking, next.lacking) {
		l.logger.Warn("another proxy has policies that this one lacks; what they govern is refused here until the configs agree",
			zap.Any("lacking", next.lacking))
	}
}
