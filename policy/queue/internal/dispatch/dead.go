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
		if offset < dead.Next || stored.Covers(dead.Gone, offset) {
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
			if err := e.dispose(sweep, ahead[at]); err != nil {
				return err
			}
			dead.Gone, bytes = withOffset(dead.Gone, offset), bytes+weight(ahead[at])
		}
	}
	sweep.Done, e.changed, e.awaited = len(sweep.Chosen) == 0, true, true
	_, err := e.firstLetter()
	return err
}

func withOffset(spans []stored.Span, offset int64) (merged []stored.Span) {
	spans = append(slices.Clone(spans), stored.Span{offset, offset + 1})
	slices.SortFunc(spans, func(a, b stored.Span) int { return cmp.Compare(a[0], b[0]) })
	for _, span := range spans {
		if last := len(merged) - 1; last >= 0 && merged[last][1] == span[0] {
			merged[last][1] = span[1]
		} else {
			merged = append(merged, span)
		}
	}
	return merged
}

func (e *Engine) dispose(sweep *stored.Sweep, letter *kgo.Record) error {
	if sweep.Redrive {
		job, err := stored.ReadLetter(letter)
		if err != nil {
			return err
		}
		if strings.HasPrefix(*job.Death, hollow) {
			e.write(job.Letter(e.Dead, e.Group, *job.Death)) // a consumer would take it for the record
			return nil
		}
		e.wait(stored.Redriven, stored.Job{Record: job.Record, Attempt: 1})
	}
	sweep.Count, e.state.Dead.Count = sweep.Count+1, max(e.state.Dead.Count-1, 0)
	return nil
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
	dead.Gone = slices.DeleteFunc(slices.Clone(dead.Gone), func(span stored.Span) bool { return span[1] <= dead.Next })
}

// sweep goes on with the first redrive or purge that has not ended. Chosen letters
// do not wait for a sweep of all.
func (e *Engine) sweep() error {
	dead := &e.state.Dead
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
			// The commit of the last letters may not be visible yet.
			sweep.Done, e.changed = letter != nil || dead.Next >= sweep.Below, true
			break
		}
		if err := e.dispose(sweep, letter); err != nil {
			return err
		}
		bytes += weight(letter)
		e.takeLetter()
	}
	e.awaited = true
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
