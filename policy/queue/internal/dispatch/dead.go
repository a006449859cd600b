package dispatch

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/groups"
	"penstock/policy/queue/internal/stored"
)

const (
	maxSweeps = 16
	maxGone   = 4096
)

// beginSweep notes a redrive or a purge, which the next steps carry out.
func (e *Engine) beginSweep(request stored.Request) {
	dead := &e.state.Dead
	e.mustStore = true
	if ended := slices.IndexFunc(dead.Sweeps, func(s stored.Sweep) bool { return s.Done }); len(dead.Sweeps) >= maxSweeps {
		if ended < 0 {
			return // its caller is told that the outcome is not known
		}
		dead.Sweeps = slices.Delete(dead.Sweeps, ended, ended+1)
	}
	sweep := stored.Sweep{ID: request.ID, Redrive: request.Verb == stored.Redrive}
	if request.Offsets == nil {
		sweep.Below = request.Below
	} else {
		sweep.Chosen = slices.DeleteFunc(slices.Sorted(slices.Values(request.Offsets)), func(offset int64) bool { return offset >= request.Below })
		sweep.Done = len(sweep.Chosen) == 0
	}
	dead.Sweeps, e.awaited = append(dead.Sweeps, sweep), true
}

// sweepChosen takes out one step's worth of chosen letters.
func (e *Engine) sweepChosen(sweep *stored.Sweep) error {
	dead := &e.state.Dead
	var ahead []*kgo.Record
	for bytes := 0; len(sweep.Chosen) > 0 && bytes < maxStepBytes; sweep.Chosen = sweep.Chosen[1:] {
		offset := sweep.Chosen[0]
		if offset < dead.Next || offset >= dead.End || stored.Covers(dead.Gone, offset) {
			continue
		}
		if len(dead.Gone) >= maxGone {
			sweep.Chosen, sweep.Error = nil, fmt.Sprintf("letters have been picked out at %d places, which is the most; take out the oldest first", maxGone)
			break
		}
		if len(ahead) == 0 || ahead[len(ahead)-1].Offset < offset {
			var err error
			if ahead, _, err = e.read(e.Dead, 0, offset); err != nil {
				return err
			}
		}
		if at := slices.IndexFunc(ahead, func(r *kgo.Record) bool { return r.Offset == offset }); at >= 0 {
			if taken, err := e.dispose(sweep, ahead[at]); !taken {
				return err
			}
			dead.Gone, bytes = stored.Merge(append(slices.Clone(dead.Gone), stored.Span{offset, offset + 1}), 0), bytes+weight(ahead[at])
		}
	}
	sweep.Done = len(sweep.Chosen) == 0
	_, err := e.firstLetter()
	return err
}

// dispose reports false for a letter that must wait for the next step. A step's
// letters all go to one partition, so that a crash leaves a beginning of them.
func (e *Engine) dispose(sweep *stored.Sweep, letter *kgo.Record) (taken bool, _ error) {
	dead := &e.state.Dead
	if sweep.Redrive {
		job, err := stored.ReadLetter(letter)
		if err != nil {
			return false, err
		}
		anew, to := stored.Job{Record: job.Record, Attempt: 1}, e.Log
		if strings.HasPrefix(*job.Death, hollow) {
			anew, to = job, e.Dead // a consumer would take it for the record
		}
		switch e.sweptTo = cmp.Or(e.sweptTo, to); {
		case e.sweptTo != to, e.redriven != nil && e.redriven[identify(anew)] == 0:
			return false, nil
		case e.redriven != nil:
			e.redriven[identify(anew)]--
		case to == e.Dead:
			e.bury(job, "")
		default:
			e.wait(stored.Redriven, anew)
		}
		if to == e.Dead {
			sweep.Count--
		}
	} else if e.redriven != nil {
		return false, nil
	}
	sweep.Count, dead.Count = sweep.Count+1, max(dead.Count-1, 0)
	return true, nil
}

// firstLetter gives the oldest dead letter that can be read, and moves Next up to it.
func (e *Engine) firstLetter() (*kgo.Record, error) {
	dead := &e.state.Dead
	for {
		for len(e.letters) > 0 && stored.Covers(dead.Gone, e.letters[0].Offset) {
			e.takeLetter()
		}
		if len(e.letters) > 0 {
			return e.letters[0], nil
		}
		records, next, err := e.read(e.Dead, 0, dead.Next)
		if err != nil || next == dead.Next {
			return nil, err
		}
		if e.letters = records; len(records) == 0 {
			dead.Next, e.changed = next, true
		}
	}
}

func (e *Engine) takeLetter() {
	dead := &e.state.Dead
	dead.Next, e.letters, e.changed = e.letters[0].Offset+1, e.letters[1:], true
	dead.Gone = stored.Beyond(dead.Gone, dead.Next)
}

// sweep goes on with the first redrive or purge that has not ended. Chosen letters
// do not wait for a sweep of all.
func (e *Engine) sweep() error {
	dead := &e.state.Dead
	e.sweptTo, e.changed, e.awaited, e.mustStore = "", true, true, true
	if at := slices.IndexFunc(dead.Sweeps, func(s stored.Sweep) bool { return len(s.Chosen) > 0 }); at >= 0 {
		return e.sweepChosen(&dead.Sweeps[at])
	}
	at := slices.IndexFunc(dead.Sweeps, func(s stored.Sweep) bool { return !s.Done })
	if at < 0 {
		return nil
	}
	sweep := &dead.Sweeps[at]
	for bytes := 0; bytes < maxStepBytes; {
		letter, err := e.firstLetter()
		if err != nil {
			return err
		}
		if letter == nil || letter.Offset >= sweep.Below {
			// A new leader may not show the last letters yet.
			sweep.Done = letter != nil || dead.Next >= min(sweep.Below, dead.End)
			break
		}
		if taken, err := e.dispose(sweep, letter); !taken {
			return err
		}
		bytes += weight(letter)
		e.takeLetter()
	}
	return nil
}

// fillFromDead serves the batches that ask for dead letters.
func (e *Engine) fillFromDead(paused bool) error {
	for pull := e.openPull(true); pull != nil && !paused && e.state.Dead.Count > 0 && e.hasRoom(); pull = e.openPull(true) {
		letter, err := e.firstLetter()
		if letter == nil {
			return err
		}
		job, err := stored.ReadLetter(letter)
		if err != nil {
			return err
		}
		if pull.Given > 0 && pull.Bytes+groups.Size(job.Record) > groups.MaxBatchBytes {
			pull.Count = pull.Given
			continue
		}
		e.takeLetter()
		e.state.Dead.Count--
		e.hand(pull, job)
	}
	return nil
}
