package control

import (
	"context"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"penstock/internal/control/internal/replay"
)

// lastSeen is when this proxy first saw a peer's latest record.
type lastSeen struct {
	sequence int64
	at       time.Time
}

// findOverdue updates seen, and lists the proxies that have written
// nothing for the whole of their own timeout.
func findOverdue(seen map[ProxyID]lastSeen, state *State, now time.Time) []Proxy {
	maps.DeleteFunc(seen, func(id ProxyID, _ lastSeen) bool { return !state.Alive(id) })
	var overdue []Proxy
	for _, peer := range state.Proxies() {
		if last, found := seen[peer.ID]; !found || last.sequence != peer.Sequence {
			seen[peer.ID] = lastSeen{peer.Sequence, now}
		} else if now.Sub(last.at).Milliseconds() > peer.TimeoutMillis {
			overdue = append(overdue, peer)
		}
	}
	return overdue
}

func (l *Log) expire(overdue []Proxy, seen map[ProxyID]lastSeen) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, peer := range overdue {
		if _, acting := l.Self(); !acting {
			return
		}
		delete(seen, peer.ID) // one expiry for each timeout
		expiry := &replay.Expiry{Proxy: peer.ID, Sequence: peer.Sequence}
		l.send(replay.Record{Type: replay.TypeExpire, Expire: expiry}, func(result Result, _ error) {
			if result.Won {
				l.metrics.expiries.Inc()
				l.logger.Warn("expired a proxy that stopped sending heartbeats",
					zap.String("proxy", string(peer.ID)), zap.String("address", peer.Address))
			}
		})
	}
}

// ignoreSilent is how a proxy that writes nothing gets over a dead peer, which
// there may be no member left to expire.
func (l *Log) ignoreSilent(ctx context.Context, overdue []Proxy) {
	l.mu.Lock()
	unconfirmed := slices.ContainsFunc(overdue, func(peer Proxy) bool { return !l.silent[peer.ID] })
	l.mu.Unlock()
	state := l.State()
	if unconfirmed {
		ctx, cancel := context.WithTimeout(ctx, l.heartbeatInterval())
		defer cancel()
		var err error
		if state, err = l.Sync(ctx); err != nil {
			return // it may be this proxy that is cut off
		}
	}
	silent := map[ProxyID]bool{}
	for _, peer := range overdue {
		if latest, _ := state.Proxy(peer.ID); latest.Sequence == peer.Sequence {
			silent[peer.ID] = true
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !maps.Equal(silent, l.silent) {
		l.silent = silent
		l.compareWithPeers()
	}
}
