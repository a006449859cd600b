package leasing

import (
	"errors"
	"time"

	"penstock/internal/control"
)

// Change is one atomic command for the control log, which takes a request's leases.
// It takes them all or none, unless they are many hundreds.
type Change struct {
	Command control.Command
	// OnWon, if set, is called on the log's goroutine.
	OnWon func()

	edits []edit
	// conditions has the keys of the leases on which the command depends.
	conditions map[string]bool
}

func newChange(edits []edit) *Change {
	command, count := pack(edits)
	c := &Change{Command: command, edits: edits[:count], conditions: make(map[string]bool, count)}
	for _, condition := range command.If {
		c.conditions[condition.Key] = true
	}
	return c
}

// DependOn has the change lose if w's lease changes first. It returns false if the
// connection neither has that lease nor takes it with this change.
func (c *Change) DependOn(w *Write) bool {
	key := w.Leased.Key()
	if !c.conditions[key] && w.Admitted {
		c.conditions[key] = true
		c.Command.If = append(c.Command.If, control.Condition{Key: key, Generation: w.registration.position})
	}
	return c.conditions[key]
}

// Take returns the change that takes or joins the leases which the writes lack.
func (a *Acquisition) Take(writes []*Write) *Change {
	var edits []edit
	for _, w := range oncePerLease(Select(writes, (*Write).NeedsLease)) {
		reg := a.leases.registerFor(w)
		if !reg.listed {
			reg.accepted = false
			a.taken[reg] = struct{}{}
		}
		edits = append(edits, w.edit)
	}
	return newChange(edits)
}

// registerFor registers the connection, and gives w's edit its id.
func (c *Conn) registerFor(w *Write) *registration {
	reg := c.register(w.Leased, w.Attempt.Producer)
	reg.entry.use()
	w.Next().SetConnectionID(reg.entry.id)
	return reg
}

// Submit sends a change to the log, unless it is empty.
func (a *Acquisition) Submit(change *Change) (wait bool) {
	if len(change.Command.If) == 0 {
		return false
	}
	resume := a.Hold.Suspend()
	a.manager.submit(change, func(result control.Result, err error) {
		resume(func() { a.submitted(change, result, err) })
	})
	return true
}

func (m *Manager) submit(change *Change, done func(control.Result, error)) {
	m.log.Submit(change.Command, func(result control.Result, err error) {
		if err == nil && result.Won {
			if change.OnWon != nil {
				change.OnWon()
			}
			m.report.granted(change.edits, result.Generation)
		}
		done(result, err)
	})
}

func (a *Acquisition) submitted(change *Change, result control.Result, err error) {
	if a.Hold.Err = err; err == nil && !result.Won && time.Now().After(a.Hold.Deadline) {
		a.Hold.Err = errors.New("its lease keeps changing")
	}
	for _, e := range change.edits {
		if reg := a.leases.registrations[e.resource]; reg != nil && result.Won && e.starts() {
			reg.grant = result.Generation
		}
	}
}
