package query

import (
	"bytes"
	"context"
	"time"

	"penstock/internal/expr"
)

// Results that are made in a turn wait for its end, up to maxUnsentBytes. Each takes unsentBytes beside its value.
const maxUnsentBytes, unsentBytes = 64 << 10, 128

// Turns is one reader's part of the cores that evaluate expressions. An Evaluator takes
// a turn through it when a row proves costly, and stops in the middle of the row
// when the reader's context ends. It belongs to one goroutine, which must Yield or
// Release before it waits for anything else.
type Turns struct {
	ctx context.Context
	// pin, if set, gives no turn once it is too old.
	pin           *Pin
	local, remote account
	// next is the account for the table in hand, and held is set during a turn.
	next, held *account
	work       int
	// overdue is true once a time slice has run out since the last Yield.
	overdue bool

	unsent      []func() error
	unsentBytes int
}

// NewTurns is for a reader that lasts until ctx ends.
func (l *Limits) NewTurns(ctx context.Context) *Turns {
	t := new(Turns)
	t.reset(ctx, l)
	return t
}

func (t *Turns) reset(ctx context.Context, l *Limits) {
	*t = Turns{ctx: ctx, local: account{scheduler: &l.local}, remote: account{scheduler: &l.remote}, next: &t.local}
}

// NewEvaluator gives one whose work counts for this reader.
func (t *Turns) NewEvaluator() *Evaluator {
	return &Evaluator{turns: t, pause: func() bool { return t.acquire() == nil }}
}

// borrow gives an evaluator with turns of its own, for one query. They are kept, since making one costs a tenth of a look-up.
func (l *Limits) borrow(ctx context.Context) *Evaluator {
	e, _ := l.evaluators.Get().(*Evaluator)
	if e == nil {
		e = new(Turns).NewEvaluator()
	}
	e.turns.reset(ctx, l)
	e.record.Now = time.Now().UnixMilli()
	e.record.Pace(0, nil)
	return e
}

func (l *Limits) giveBack(e *Evaluator) {
	e.turns.Release()
	l.evaluators.Put(e)
}

// selectScheduler gives up a turn that is not of the table's kind.
func (t *Turns) selectScheduler(table *Table) {
	if t.next = &t.local; table.Decoder.Format.NeedsRegistry() {
		t.next = &t.remote
	}
	if t.held != t.next {
		t.endTurn()
	}
}

// beginRow lets a turn run out on rows that are too cheap to pause.
func (t *Turns) beginRow(table *Table, work int) {
	if t.selectScheduler(table); t.held != nil && t.spend(work) && time.Since(t.held.began) >= timeSlice {
		t.overdue = true
	}
}

// acquire has a turn when it returns nil. If the last one has run out, others go first.
func (t *Turns) acquire() error {
	if t.held != nil && time.Since(t.held.began) < timeSlice {
		return nil
	}
	t.overdue = t.overdue || t.held != nil
	t.endTurn()
	if err := t.pin.checkAge(); err != nil {
		return err
	}
	err := t.next.acquire(t.ctx)
	if err == nil {
		t.held = t.next
	}
	return err
}

func (t *Turns) endTurn() {
	if t.held != nil {
		t.held.release()
		t.held = nil
	}
}

// spend counts work that no evaluation has paused for, and reports whether it is time to look at the clock.
func (t *Turns) spend(work int) bool {
	if t.work += work; t.work < expr.WorkPerPause {
		return false
	}
	t.work = 0
	return true
}

// MustYield reports whether the reader should Yield before it turns to another row.
func (t *Turns) MustYield() bool { return t.overdue || t.unsentBytes >= maxUnsentBytes }

// MustDefer reports whether a result must go through SendLater.
func (t *Turns) MustDefer() bool { return t.held != nil || len(t.unsent) > 0 }

// SendLater keeps a copy of the record until Yield, since sending may wait for the caller.
func (t *Turns) SendLater(record Record, send func(Record) error) {
	record.Value = bytes.Clone(record.Value)
	t.unsent = append(t.unsent, func() error { return send(record) })
	t.unsentBytes += unsentBytes + len(record.Row) + len(record.Value)
}

// Yield ends the turn, if there is one, and sends what was put off.
func (t *Turns) Yield() error {
	unsent := t.unsent
	t.Release()
	for _, send := range unsent {
		if err := send(); err != nil {
			return err
		}
	}
	return nil
}

// Release is Yield for a reader that has failed, and sends nothing.
func (t *Turns) Release() {
	t.endTurn()
	t.unsent, t.unsentBytes, t.overdue = nil, 0, false
}
