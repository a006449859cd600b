package control

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"penstock/internal/control/internal/replay"
)

// incarnation is this proxy from one join until it leaves or is expired.
type incarnation struct {
	id       ProxyID
	sequence int64
	pending  []pending
	joined   bool
	// acting turns false for good when the proxy begins to leave.
	acting       bool
	heartbeatDue time.Time
}

// standing is the right to act on holdings. A challenger starts its wait only
// after reading a record, and the right is counted from before it was sent.
type standing struct {
	id    ProxyID
	until time.Time
}

func (l *Log) heartbeatInterval() time.Duration { return l.config.HeartbeatTimeout / 5 }

// validity leaves a margin for writes that are on their way to a broker.
func (l *Log) validity() time.Duration { return l.config.HeartbeatTimeout * 4 / 5 }

// Self reports whether this proxy may act on what the id holds. Call it before
// State. It takes no lock and does not allocate.
func (l *Log) Self() (id ProxyID, ok bool) {
	s := l.standing.Load()
	if s == nil {
		return "", false
	}
	// The monotonic clock stands still while a machine is suspended, so the wall
	// clock must agree.
	now := time.Now()
	return s.id, now.Before(s.until) && now.UnixNano() < s.until.UnixNano()
}

func (l *Log) logStanding(id ProxyID) {
	if id != "" {
		l.logger.Info("acting as a member of the control log", zap.String("proxy", string(id)))
	} else if s := l.standing.Load(); s != nil {
		l.logger.Warn("governed traffic is refused until a heartbeat is confirmed", zap.Error(l.Ready()))
	}
}

// sighting is when this proxy first saw a peer's latest record.
type sighting struct {
	sequence int64
	at       time.Time
}

// attend joins, sends heartbeats and watches the peers until ctx ends.
func (l *Log) attend(ctx context.Context) {
	sightings := map[ProxyID]sighting{}
	for l.wakeMember.Wait(ctx, l.config.HeartbeatTimeout/20) {
		var member bool
		l.update(func() (Change, []verdict) {
			member = l.policy.Fingerprint != ""
			return Change{}, l.tick(member)
		})
		_, acting := l.Self()
		if member && !acting {
			// What kept this proxy's heartbeats from the log may have kept the
			// others' too, so they get their whole timeout again.
			clear(sightings)
		}
		overdue := findOverdue(sightings, l.State(), time.Now())
		if member {
			l.challenge(overdue, sightings)
		} else {
			l.leave()
			l.disregard(ctx, overdue)
		}
	}
}

// tick does what has fallen due. The caller holds mu.
func (l *Log) tick(member bool) []verdict {
	now := time.Now()
	if l.me == nil {
		if member && l.session != nil && l.session.writable && now.After(l.quietUntil) {
			l.me = &incarnation{
				id: newProxyID(), acting: true, heartbeatDue: now.Add(l.heartbeatInterval()),
			}
			l.send(replay.Record{Type: replay.TypeJoin, Read: l.State().Next(), Profile: l.profile()}, ignore)
		}
		return nil
	}
	verdicts := l.me.fail(ErrUnknownOutcome, func(p pending) bool { return now.Sub(p.sent) > l.validity() })
	switch {
	case !l.me.joined && len(l.me.pending) == 0:
		l.me = nil
	case l.me.joined && member && now.After(l.me.heartbeatDue):
		heartbeat := replay.Record{Type: replay.TypeHeartbeat}
		known, _ := l.State().Proxy(l.me.id)
		// A change that is undone before it is read back shows at the next heartbeat.
		if known.Fingerprint != l.policy.Fingerprint || !slices.Equal(known.Governs, l.policy.Governs) {
			heartbeat.Profile = l.profile()
		}
		l.me.heartbeatDue = now.Add(l.heartbeatInterval())
		l.send(heartbeat, ignore)
	}
	return verdicts
}

func newProxyID() ProxyID { return ProxyID(strings.ToLower(rand.Text()[:16])) }

func ignore(Result, error) {}

func (l *Log) profile() *replay.Profile {
	return &replay.Profile{
		Address: l.config.Address, RunsJobs: l.config.RunsJobs, TimeoutMillis: l.config.HeartbeatTimeout.Milliseconds(),
		Fingerprint: l.policy.Fingerprint, Governs: l.policy.Governs,
	}
}

// findOverdue updates the sightings, and lists the proxies that have written
// nothing for the whole of their own timeout.
func findOverdue(sightings map[ProxyID]sighting, state *State, now time.Time) []Proxy {
	maps.DeleteFunc(sightings, func(id ProxyID, _ sighting) bool { return !state.Alive(id) })
	var overdue []Proxy
	for _, peer := range state.Proxies() {
		if seen, found := sightings[peer.ID]; !found || seen.sequence != peer.Sequence {
			sightings[peer.ID] = sighting{peer.Sequence, now}
		} else if now.Sub(seen.at).Milliseconds() > peer.TimeoutMillis {
			overdue = append(overdue, peer)
		}
	}
	return overdue
}

func (l *Log) challenge(overdue []Proxy, sightings map[ProxyID]sighting) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, peer := range overdue {
		if _, acting := l.Self(); !acting {
			return
		}
		delete(sightings, peer.ID) // one challenge for each timeout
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

// disregard is how a proxy that writes nothing gets over a dead peer, which
// there may be no member left to expire.
func (l *Log) disregard(ctx context.Context, overdue []Proxy) {
	l.mu.Lock()
	news := slices.ContainsFunc(overdue, func(peer Proxy) bool { return !l.silent[peer.ID] })
	l.mu.Unlock()
	state := l.State()
	if news {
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

// leave stops acting, and then tells the peers, so that they need not wait.
func (l *Log) leave() {
	var left chan struct{}
	l.update(func() (Change, []verdict) {
		if l.me != nil {
			left = make(chan struct{})
			l.me.acting = false
			l.standing.Store(nil)
			l.send(replay.Record{Type: replay.TypeLeave}, func(Result, error) { close(left) })
		}
		return Change{}, nil
	})
	if left == nil {
		return
	}
	select {
	case <-left:
	case <-time.After(min(l.validity(), 3*time.Second)):
		l.logger.Warn("could not leave the control log; the other proxies will wait for the heartbeat timeout")
	}
	l.update(func() (Change, []verdict) { return Change{}, l.abandon(ErrUnknownOutcome) })
}

// abandon gives up the incarnation, if there is one. The caller holds mu.
func (l *Log) abandon(err error) []verdict {
	me := l.me
	if me == nil {
		return nil
	}
	l.me = nil
	l.standing.Store(nil)
	return me.fail(err, func(pending) bool { return true })
}
