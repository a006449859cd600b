// Package controlsim is a control log for simulations. Records are replayed by the real logic, and a seed decides when
// each is stored and read, and which are lost, repeated or overtaken. It does no I/O, and belongs to one goroutine.
//
// It has no clock. Any proxy may be challenged at any moment, and all that is kept of the heartbeat timeout is its
// purpose: by the time of a challenge, the proxy has stopped acting until it reads back a later record of its own.
package controlsim

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"penstock/internal/control"
	"penstock/internal/control/internal/replay"
)

// Log is the topic and the network that leads to it.
type Log struct {
	// OnExpiry, if set, is called when a proxy's expiry is stored.
	OnExpiry func(control.ProxyID)

	random    *rand.Rand
	stored    []replay.Record
	machine   replay.Machine
	inTransit []sentRecord
	members   map[control.ProxyID]*Member
}

type sentRecord struct {
	record replay.Record
	stored func(generation int64)
}

// New returns an empty log.
func New(random *rand.Rand) *Log {
	return &Log{random: random, members: make(map[control.ProxyID]*Member)}
}

// End is the offset of the next record. A member that has read so far has passed a barrier.
func (l *Log) End() int64 { return l.machine.Next() }

// Deliver may let one of the records that are on their way arrive, or lose it.
func (l *Log) Deliver() {
	if len(l.inTransit) == 0 || l.random.IntN(2) == 0 {
		return
	}
	const overtakes, lost, repeated, odds = 0, 1, 2, 25
	draw, i := l.random.IntN(odds), 0
	if draw == overtakes {
		i = l.random.IntN(len(l.inTransit))
	}
	p := l.inTransit[i]
	l.inTransit = slices.Delete(l.inTransit, i, i+1)
	if draw == lost {
		return
	}
	if draw == repeated {
		l.inTransit = append(l.inTransit, p)
	}
	l.stored = append(l.stored, p.record)
	switch won := l.machine.Apply(p.record).Won; {
	case won && p.stored != nil:
		p.stored(l.End())
	case won && p.record.Type == replay.TypeExpire && l.OnExpiry != nil:
		l.OnExpiry(p.record.Expire.Proxy)
	}
}

// Member is one proxy's side of the log. One that is not called is paused, or has crashed.
type Member struct {
	log     *Log
	machine replay.Machine
	id      control.ProxyID
	// Sequences: of its latest record, of the latest that it has read back, and of the latest that was challenged.
	sent, confirmed, challenged int64
	pending                     []pending
}

type pending struct {
	sequence int64
	done     func()
}

// NewMember returns a proxy that has read the log so far, and joins at its first heartbeat.
func (l *Log) NewMember() *Member {
	m := &Member{log: l}
	for m.Read() {
	}
	return m
}

// Self is as for the real log.
func (m *Member) Self() (control.ProxyID, bool) { return m.id, m.confirmed > m.challenged }

// State is what the member has read.
func (m *Member) State() *control.State { return m.machine.State() }

// Heartbeat sends one, or a join under a new id if the member has none.
func (m *Member) Heartbeat() {
	if m.id != "" {
		m.send(replay.Record{Type: replay.TypeHeartbeat}, nil)
		return
	}
	m.id = control.ProxyID(fmt.Sprint("proxy", len(m.log.members)))
	m.log.members[m.id] = m
	m.send(replay.Record{Type: replay.TypeJoin, Read: m.machine.Next(), Profile: &replay.Profile{}}, nil)
}

// Challenge tries to expire a peer, on what this member has read of it.
func (m *Member) Challenge(id control.ProxyID) {
	if _, acting := m.Self(); !acting || id == m.id {
		return
	}
	if seen, alive := m.State().Proxy(id); alive {
		if peer := m.log.members[id]; peer.id == id {
			peer.challenged = max(peer.challenged, seen.Sequence)
		}
		m.send(replay.Record{Type: replay.TypeExpire, Expire: &replay.Expiry{Proxy: seen.ID, Sequence: seen.Sequence}}, nil)
	}
}

// Swap sets a key that has the given generation, or deletes it if value is empty. If that wins, stored is called at
// once, which no proxy could know. done is called when this member learns the outcome.
func (m *Member) Swap(key string, generation int64, value string, stored func(generation int64), done func()) {
	command := &replay.Command{If: []replay.Condition{{Key: replay.Text(key), Generation: generation}}}
	if value == "" {
		command.Delete = []replay.Text{replay.Text(key)}
	} else {
		command.Put = []replay.Put{{Key: replay.Text(key), Value: replay.Text(value)}}
	}
	m.send(replay.Record{Type: replay.TypeCommand, Command: command}, stored)
	m.pending = append(m.pending, pending{m.sent, done})
}

func (m *Member) send(record replay.Record, stored func(int64)) {
	m.sent++
	record.Proxy, record.Sequence = m.id, m.sent
	m.log.inTransit = append(m.log.inTransit, sentRecord{record, stored})
}

// Read takes the next record, and reports whether there was one.
func (m *Member) Read() bool {
	if m.machine.Next() == m.log.End() {
		return false
	}
	record := m.log.stored[m.machine.Next()]
	outcome := m.machine.Apply(record)
	mine := record.Proxy == m.id
	switch {
	case (mine || m.confirmed > 0 && outcome.Proxies) && !m.State().Alive(m.id):
		m.resolve(m.sent)
		m.id, m.sent, m.confirmed, m.challenged = "", 0, 0, 0
	case mine && outcome.Counted:
		m.confirmed = record.Sequence
		m.resolve(record.Sequence)
	}
	return true
}

// resolve ends the commands up to a sequence, of which some may have been lost.
func (m *Member) resolve(sequence int64) {
	for len(m.pending) > 0 && m.pending[0].sequence <= sequence {
		p := m.pending[0]
		m.pending = m.pending[1:]
		p.done()
	}
}
