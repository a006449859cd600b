package control

import (
	"slices"
	"time"
)

// SetHolds tells the peers which tables this proxy holds. Proxies may differ in that, and still agree on their policies.
func (l *Log) SetHolds(tables []string) {
	tables = slices.Sorted(slices.Values(tables))
	l.mu.Lock()
	defer l.mu.Unlock()
	if slices.Equal(tables, l.holds) {
		return
	}
	if l.holds = tables; l.me != nil {
		l.me.heartbeatDue = time.Time{}
	}
	l.wakeMember.Send()
}

// Holders lists the other live proxies that hold a table, the oldest first.
func (l *Log) Holders(table string) (holders []Proxy) {
	self, _ := l.Self()
	for _, peer := range l.rollout.Load().live {
		if _, holds := slices.BinarySearch(peer.Holds, table); holds && peer.ID != self {
			holders = append(holders, peer)
		}
	}
	return holders
}
