package query

import (
	"bytes"
	"context"
	"time"

	"penstock/internal/expr"
)

// Results that are made in a turn wait for its end, up to maxUnsentBytes. Each takes unsentBytes beside its value.
const maxUnsentBytes, unsentBytes = 64 << 10, 128

// Share is one reader's part of the cores that evaluate expressions. A Lens takes
// a turn through it when a row proves costly, and stops in the middle of the row
// when the reader's context ends. It belongs to one goroutine, which must Rest or
// Release before it waits for anything else.
type Share struct {
	ctx           context.Context
	local, remote account
	// wanted is the account for the table in hand, and held is set during a turn.
	wanted, held *account
	work         int
	// overdue is true once a time slice has run out since the last rest.
	overdue bool

	unsent      []func() error
	unsentBytes int
}

// NewShare is for a reader that lasts until ctx ends.
func (l *Limits) NewShare(ctx context.Context) *Share {
	s := &Share{ctx: ctx, local: account{scheduler: &l.local}, remote: account{scheduler: &l.remote}}
	s.wanted = &s.local
	return s
}

// NewLens gives a lens whose evaluations count for this share.
func (s *Share) NewLens() *Lens {
	return &Lens{share: s, pause: func() bool { return s.hold() == nil }}
}

// turnTo gives up a turn that is not of the table's kind.
func (s *Share) turnTo(table *Table) {
	if s.wanted = &s.local; table.Decoder.Remote() {
		s.wanted = &s.remote
	}
	if s.held != s.wanted {
		s.endTurn()
	}
}

// beginRow lets a turn run out on rows that are too cheap to pause.
func (s *Share) beginRow(table *Table, work int) {
	if s.turnTo(table); s.held != nil && s.spend(work) && time.Since(s.held.began) >= timeSlice {
		s.overdue = true
	}
}

// hold has a turn when it returns nil. If the last one has run out, others go first.
func (s *Share) hold() error {
	if s.held != nil && time.Since(s.held.began) < timeSlice {
		return nil
	}
	s.overdue = s.overdue || s.held != nil
	s.endTurn()
	err := s.wanted.take(s.ctx)
	if err == nil {
		s.held = s.wanted
	}
	return err
}

func (s *Share) endTurn() {
	if s.held != nil {
		s.held.give()
		s.held = nil
	}
}

// spend counts work that no evaluation has paused for, and reports whether it is time to look at the clock.
func (s *Share) spend(work int) bool {
	if s.work += work; s.work < expr.WorkPerPause {
		return false
	}
	s.work = 0
	return true
}

// Overdue reports whether the reader should Rest before it turns to another row.
func (s *Share) Overdue() bool { return s.overdue || s.unsentBytes >= maxUnsentBytes }

// Busy reports whether a result must go through SendLater.
func (s *Share) Busy() bool { return s.held != nil || len(s.unsent) > 0 }

// SendLater keeps a copy of the record until Rest, since sending may wait for the caller.
func (s *Share) SendLater(record Record, send func(Record) error) {
	record.Value = bytes.Clone(record.Value)
	s.unsent = append(s.unsent, func() error { return send(record) })
	s.unsentBytes += unsentBytes + len(record.Row) + len(record.Value)
}

// Rest ends the turn, if there is one, and sends what was put off.
func (s *Share) Rest() error {
	unsent := s.unsent
	s.Release()
	for _, send := range unsent {
		if err := send(); err != nil {
			return err
		}
	}
	return nil
}

// Release is Rest for a reader that has failed, and sends nothing.
func (s *Share) Release() {
	s.endTurn()
	s.unsent, s.unsentBytes, s.overdue = nil, 0, false
}
