package control

import (
	"context"
	"crypto/rand"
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

// membership is how long this proxy may act on what its id holds. It counts from before
// a record was sent, while a peer's wait to expire the proxy starts only after it has read that record.
type membership struct {
	id    ProxyID
	until time.Time
}

func (l *Log) heartbeatInterval() time.Duration { return l.config.HeartbeatTimeout / 5 }

// validity leaves a margin for writes that are on their way to a broker.
func (l *Log) validity() time.Duration { return l.config.HeartbeatTimeout * 4 / 5 }

// Self reports whether this proxy may act on what the id holds. Call it before
// State. It takes no lock and does not allocate.
func (l *Log) Self() (id ProxyID, ok bool) {
	s := l.membership.Load()
	if s == nil {
		return "", false
	}
	// The monotonic clock stands still while a machine is suspended, so the wall
	// clock must agree.
	now := time.Now()
	return s.id, now.Before(s.until) && now.UnixNano() < s.until.UnixNano()
}

// IsLeader reports whether this proxy is the one to do the upkeep that any could do.
// For a moment two may think so, or none.
func (l *Log) IsLeader() bool {
	self, acting := l.Self()
	proxies := l.State().Proxies()
	return acting && len(proxies) > 0 && proxies[0].ID == self
}

func (l *Log) logMembership(id ProxyID) {
	if id != "" {
		l.logger.Info("acting as a member of the control log", zap.String("proxy", string(id)))
	} else if l.membership.Load() != nil {
		l.logger.Warn("governed traffic is refused until a heartbeat is confirmed", zap.Error(l.Ready()))
	}
}

// runMember joins, sends heartbeats and watches the peers until ctx ends.
func (l *Log) runMember(ctx context.Context) {
	seen := map[ProxyID]lastSeen{}
	for l.wakeMember.Wait(ctx, l.config.HeartbeatTimeout/20) {
		var member bool
		l.update(func() (Change, []completion) {
			member = l.policy.Fingerprint != ""
			return Change{}, l.tick(member)
		})
		_, acting := l.Self()
		if member && !acting {
			// What kept this proxy's heartbeats from the log may have kept the
			// others' too, so they get their whole timeout again.
			clear(seen)
		}
		overdue := findOverdue(seen, l.State(), time.Now())
		if member {
			l.expire(overdue, seen)
		} else {
			l.leave()
			l.ignoreSilent(ctx, overdue)
		}
	}
}

// tick does what has fallen due. The caller holds mu.
func (l *Log) tick(member bool) []completion {
	now := time.Now()
	if l.me == nil {
		if member && l.session != nil && l.session.writable && now.After(l.joinAfter) {
			l.me = &incarnation{
				id: newProxyID(), acting: true, heartbeatDue: now.Add(l.heartbeatInterval()),
			}
			l.send(replay.Record{Type: replay.TypeJoin, Read: l.State().Next(), Profile: l.profile()}, ignore)
		}
		return nil
	}
	completions := l.me.fail(errUnknownOutcome, func(p pending) bool { return now.Sub(p.sent) > l.validity() })
	switch {
	case !l.me.joined && len(l.me.pending) == 0:
		l.me = nil
	case l.me.joined && member && now.After(l.me.heartbeatDue):
		heartbeat := replay.Record{Type: replay.TypeHeartbeat}
		known, _ := l.State().Proxy(l.me.id)
		// A change that is undone before it is read back shows at the next heartbeat.
		if known.Fingerprint != l.policy.Fingerprint || !slices.Equal(known.Governs, l.policy.Governs) || !slices.Equal(known.Holds, l.holds) {
			heartbeat.Profile = l.profile()
		}
		l.me.heartbeatDue = now.Add(l.heartbeatInterval())
		l.send(heartbeat, ignore)
	}
	return completions
}

func newProxyID() ProxyID { return ProxyID(strings.ToLower(rand.Text()[:16])) }

func ignore(Result, error) {}

func (l *Log) profile() *replay.Profile {
	return &replay.Profile{
		Address: l.config.Address, RunsJobs: l.config.RunsJobs, TimeoutMillis: l.config.HeartbeatTimeout.Milliseconds(),
		Fingerprint: l.policy.Fingerprint, Governs: l.policy.Governs, Admin: l.config.Admin, Holds: l.holds,
	}
}

// leave stops acting, and then tells the peers, so that they need not wait.
func (l *Log) leave() {
	var left chan struct{}
	l.update(func() (Change, []completion) {
		if l.me != nil {
			left = make(chan struct{})
			l.me.acting = false
			l.membership.Store(nil)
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
	l.update(func() (Change, []completion) { return Change{}, l.abandon(errUnknownOutcome) })
}

// abandon gives up the incarnation, if there is one. The caller holds mu.
func (l *Log) abandon(err error) []completion {
	me := l.me
	if me == nil {
		return nil
	}
	l.me = nil
	l.membership.Store(nil)
	return me.fail(err, func(pending) bool { return true })
}
