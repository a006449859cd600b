package members

import (
	"maps"
	"sync"
	"time"

	"penstock/internal/groups/subscriptions"
	"penstock/policy/subscription/internal/membership"
	"penstock/proxy"
)

// forgetAfter is the longest session timeout that a broker allows by default.
const forgetAfter = 30 * time.Minute

// Presence knows which members are connected to this proxy. It holds only
// those that a broker has accepted, so a client without rights is never in it.
type Presence struct {
	recent time.Duration

	mu     sync.Mutex
	groups map[string]map[string]*connected // by group, then by member id
}

type connected struct {
	member membership.Member
	conn   *proxy.Conn
	at     time.Time
	// busy is true while a goroutine is writing the member to the control log.
	busy bool
	// nonConsumer is true for a member that is no consumer, which is not recorded.
	nonConsumer bool
}

// NewPresence counts a member as alive for so long after it has spoken.
func NewPresence(recent time.Duration) *Presence {
	return &Presence{recent: recent, groups: map[string]map[string]*connected{}}
}

// Saw notes that the broker has just accepted a request from a member.
func (p *Presence) Saw(group string, member membership.Member, conn *proxy.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.groups[group] == nil {
		p.groups[group] = map[string]*connected{}
	}
	seen := p.groups[group][member.ID]
	if seen == nil {
		seen = &connected{}
		p.groups[group][member.ID] = seen
	}
	if member.Reservation == "" {
		member.Reservation = seen.member.Reservation
	}
	seen.member, seen.conn, seen.at = member, conn, time.Now()
}

// Alive reports whether a member is connected and has spoken lately. A
// crashed member's session stays open for as long as its last Fetch waits.
func (p *Presence) Alive(group, memberID string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	seen := p.groups[group][memberID]
	return seen != nil && !seen.conn.ClientHungUp() && time.Since(seen.at) < p.recent
}

// beginWrite returns a member unless it is being written already. The caller
// must call done, and say whether the member proved to be no consumer.
func (p *Presence) beginWrite(group, memberID string) (member membership.Member, done func(nonConsumer bool)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	seen := p.groups[group][memberID]
	if seen == nil || seen.busy || seen.nonConsumer {
		return membership.Member{}, nil
	}
	seen.busy = true
	return seen.member, func(nonConsumer bool) {
		p.mu.Lock()
		defer p.mu.Unlock()
		seen.busy, seen.nonConsumer = false, nonConsumer
	}
}

// Forget drops a member, and returns the reservation of its last join.
func (p *Presence) Forget(group, memberID string) (reservation string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.drop(group, func(seen *connected) bool {
		if seen.member.ID == memberID {
			reservation = seen.member.Reservation
		}
		return seen.member.ID == memberID
	})
	return reservation
}

// ForgetConn drops the members of a group that last spoke on a connection.
func (p *Presence) ForgetConn(group string, conn *proxy.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.drop(group, func(seen *connected) bool { return seen.conn == conn })
}

// prune drops the members that have long been silent or are no longer governed.
func (p *Presence) prune(rules subscriptions.Config) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for group := range p.groups {
		governed := rules.Match(group) != nil
		p.drop(group, func(seen *connected) bool { return !governed || time.Since(seen.at) > forgetAfter })
	}
}

func (p *Presence) drop(group string, gone func(*connected) bool) {
	maps.DeleteFunc(p.groups[group], func(_ string, seen *connected) bool { return gone(seen) })
	if len(p.groups[group]) == 0 {
		delete(p.groups, group)
	}
}

// Count gives the number of consumers.
func (p *Presence) Count() (members float64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, group := range p.groups {
		for _, seen := range group {
			if !seen.nonConsumer {
				members++
			}
		}
	}
	return members
}
