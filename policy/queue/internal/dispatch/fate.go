package dispatch

import (
	"cmp"
	"time"

	"penstock/internal/groups"
	"penstock/policy/queue/internal/stored"
)

// This file says what becomes of a job whose delivery has ended. One that was
// taken from the dead letters goes back there, unless it is acknowledged.

const (
	returnsToIsolate, returnsToCharge = 2, 3
	// stopTime is how long a client takes from its last commit to its leaving. KafkaJS first waits out a fetch of 5 s.
	stopTime = 6 * time.Second
)

func (e *Engine) acknowledge(job stored.Job) {
	if e.Tally[Acked]++; job.Death == nil {
		e.keys.release(job)
	}
}

// fail costs a job an attempt.
func (e *Engine) fail(job stored.Job, reason string, alone bool) {
	if job.Death != nil || job.Attempt > e.MaxRetries {
		e.bury(job, reason)
		return
	}
	level := job.Attempt - 1
	if !alone {
		job.Envelope = stored.Envelope{} // a consumer has lived to nack it
	}
	job.Due, job.Alone = e.now.Add(e.delay(level)).UnixMilli()+1, alone
	job.Attempt++
	e.Tally[Retried]++
	e.wait(stored.FirstRetry+int32(min(level, int(stored.LogPartitions-stored.FirstRetry-1))), job)
}

func (e *Engine) delay(level int) time.Duration {
	delay := e.Backoff
	for ; level > 0 && delay <= e.MaxBackoff/2; level-- {
		delay *= 2
	}
	if level > 0 {
		return e.MaxBackoff
	}
	return min(delay, e.MaxBackoff)
}

// move has a job delivered again at no cost.
func (e *Engine) move(job stored.Job, suspect bool) {
	if job.Death != nil {
		e.bury(job, "")
		return
	}
	e.Tally[Moved]++
	if job.Due, job.Alone = 0, job.Alone || suspect; job.Alone {
		e.wait(stored.Suspects, job)
	} else {
		e.wait(stored.Moved, job)
	}
}

// blame is for jobs that a consumer held when it crashed or fell silent. Any of
// several may have done the harm, so each is tried alone before one is charged.
func (e *Engine) blame(jobs []stored.Job, reason string) {
	for _, job := range jobs {
		if len(jobs) == 1 {
			e.fail(job, reason, true)
		} else {
			e.move(job, true)
		}
	}
}

// giveBack is for jobs that a member held when it left in good order, as healthy workers do at a
// restart and others do after an exception. A rolling restart ends only members that were there
// before it began. So a leaver counts against a job only if it joined after the last that counted.
func (e *Engine) giveBack(jobs []stored.Job, m *member) {
	// The first is the likeliest to have driven the member out, so the others go ahead of it.
	for i := range jobs {
		job := jobs[(i+1)%len(jobs)]
		counts := job.Returns == 0 || m != nil && m.joined.UnixMilli() >= job.Returned
		if counts {
			job.Returns, job.Returned = job.Returns+1, e.now.UnixMilli()
		}
		if counts && job.Returns >= returnsToCharge && len(jobs) == 1 && e.pastLastJob(m) {
			e.fail(job, "its consumers kept leaving the group without acknowledging it", true)
		} else {
			e.move(job, job.Returns >= returnsToIsolate)
		}
	}
}

// pastLastJob is false for a member that may be stopping after a job that it has just
// finished, and then never looks at the next.
func (e *Engine) pastLastJob(m *member) bool { return e.now.Sub(m.finished) >= stopTime }

func (e *Engine) bury(job stored.Job, reason string) {
	if job.Death != nil {
		reason = *job.Death
	} else {
		e.Tally[DeadLettered]++
		e.keys.release(job)
	}
	e.write(job.Letter(e.Dead, e.Group, reason))
	e.state.Dead.Count, e.mustStore = e.state.Dead.Count+1, true
}

// judge applies a consumer's word on a delivery.
func (e *Engine) judge(verdict stored.Verdict) {
	l := &e.handed
	if verdict.Lane != stored.OverHTTP {
		if l = e.lane(verdict.Lane); l == nil || verdict.Below > l.end {
			return
		}
	}
	count := l.below(verdict.Below)
	if count == 0 {
		return
	}
	d := l.out[count-1]
	if d.done || l == &e.handed && d.at != verdict.Below-1 {
		return
	}
	switch verdict.Word {
	case groups.Ack:
		e.acknowledge(e.finish(l, d))
	case groups.Nack:
		e.fail(e.finish(l, d), cmp.Or(verdict.Reason, "a consumer nacked it"), false)
	case groups.Reject:
		e.bury(e.finish(l, d), cmp.Or(verdict.Reason, "a consumer rejected it"))
	case groups.Extend:
		if !d.since.IsZero() {
			d.since = e.now
		}
	}
	if l.progress = e.now; e.members[l.Owner] != nil {
		e.members[l.Owner].finished = e.now
	}
}
