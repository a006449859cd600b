package membership

import (
	"slices"
	"time"
)

// OverHTTP reports whether m is a consumer over HTTP, which no broker lists.
func (m Member) OverHTTP() bool { return m.Heartbeat != "" }

// silence is how much of its session a consumer over HTTP has let pass, from 0 up.
func (m Member) silence(ages map[string]time.Duration) float64 {
	return float64(ages[m.Heartbeat].Milliseconds()) / float64(max(m.SessionMillis, 1))
}

// JoinHTTP gives a consumer over HTTP a place as the most junior, or keeps the one
// that it has. Its heartbeat is stored only if the last has aged, to spare the log.
// at is -1 if the group is full.
func (g Group) JoinHTTP(view View, consumer Member) (_ Group, at int) {
	g = g.Reconcile(view, "")
	if at = g.indexOf(consumer.ID, ""); at >= 0 {
		if g[at].silence(view.Ages) > 0.1 {
			g[at].Heartbeat, g[at].SessionMillis = consumer.Heartbeat, consumer.SessionMillis
		}
		return g, at
	}
	return g.AddMissing(view.members()).upsert(consumer)
}

// HasExpired reports whether a consumer over HTTP has been silent for its whole session.
func (g Group) HasExpired(ages map[string]time.Duration) bool {
	return slices.ContainsFunc(g, func(m Member) bool { return m.OverHTTP() && m.silence(ages) >= 1 })
}
