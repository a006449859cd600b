package engine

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
	maxRemovals = 16
	maxGone     = 4096
)

// beginRemoval notes a redrive or a purge, which the next steps carry out.
func (e *Engine) beginRemoval(request stored.Request) {
	dead := &e.state.Dead
	e.mustStore = true
	if ended := slices.IndexFunc(dead.Removals, func(s stored.Removal) bool { return s.Done }); len(dead.Removals) >= maxRemovals {
		if ended < 0 {
			return // its caller is told that the outcome is not known
		}
		dead.Removals = slices.Delete(dead.Removals, ended, ended+1)
	}
	removal := stored.Removal{ID: request.ID, Redrive: request.Verb == stored.Redrive}
	if request.Offsets == nil {
		removal.Below = request.Below
	} else {
		removal.Chosen = slices.DeleteFunc(slices.Sorted(slices.Values(request.Offsets)), func(offset int64) bool { return offset >= request.Below })
		removal.Done = len(removal.Chosen) == 0
	}
	dead.Removals, e.awaited = append(dead.Removals, removal), true
}

// removeChosen takes out one step's worth of chosen letters.
func (e *Engine) removeChosen(removal *stored.Removal) error {
	dead := &e.state.Dead
	var ahead []*kgo.Record
	for bytes := 0; len(removal.Chosen) > 0 && bytes < maxStepBytes; removal.Chosen = removal.Chosen[1:] {
		offset := removal.Chosen[0]
		if offset < dead.Next || offset >= dead.End || stored.Covers(dead.Gone, offset) {
			continue
		}
		if len(dead.Gone) >= maxGone {
			removal.Chosen, removal.Error = nil, fmt.Sprintf("letters have been picked out at %d places, which is the most; take out the oldest first", maxGone)
			break
		}
		if len(ahead) == 0 || ahead[len(ahead)-1].Offset < offset {
			var err error
			if ahead, _, err = e.read(e.Dead, 0, offset); err != nil {
				return err
			}
		}
		if at := slices.IndexFunc(ahead, func(r *kgo.Record) bool { return r.Offset == offset }); at >= 0 {
			if taken, err := e.removeLetter(removal, ahead[at]); !taken {
				return err
			}
			dead.Gone, bytes = stored.Merge(append(slices.Clone(dead.Gone), stored.Span{offset, offset + 1}), 0), bytes+weight(ahead[at])
		}
	}
	removal.Done = len(removal.Chosen) == 0
	_, err := e.firstLetter()
	return err
}

// removeLetter reports false for a letter that must wait for the next step. A step's
// letters all go to one partition, so that a crash leaves a beginning of them.
func (e *Engine) removeLetter(removal *stored.Removal, letter *kgo.Record) (taken bool, _ error) {
	dead := &e.state.Dead
	if removal.Redrive {
		item, err := stored.ReadDeadLetter(letter)
		if err != nil {
			return false, err
		}
		anew, to := stored.Item{Record: item.Record, Attempt: 1}, e.Log
		if strings.HasPrefix(*item.DeadReason, noContent) {
			anew, to = item, e.Dead // a consumer would take it for the record
		}
		switch e.redriveTopic = cmp.Or(e.redriveTopic, to); {
		case e.redriveTopic != to, e.redriven != nil && e.redriven[identify(anew)] == 0:
			return false, nil
		case e.redriven != nil:
			e.redriven[identify(anew)]--
		case to == e.Dead:
			e.deadLetter(item, "")
		default:
			e.wait(stored.Redriven, anew)
		}
		if to == e.Dead {
			removal.Count--
		}
	} else if e.redriven != nil {
		return false, nil
	}
	removal.Count, dead.Count = removal.Count+1, max(dead.Count-1, 0)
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

// continueRemoval goes on with the first redrive or purge that has not ended. Chosen letters
// do not wait for a removal of all.
func (e *Engine) continueRemoval() error {
	dead := &e.state.Dead
	e.redriveTopic, e.changed, e.awaited, e.mustStore = "", true, true, true
	if at := slices.IndexFunc(dead.Removals, func(s stored.Removal) bool { return len(s.Chosen) > 0 }); at >= 0 {
		return e.removeChosen(&dead.Removals[at])
	}
	at := slices.IndexFunc(dead.Removals, func(s stored.Removal) bool { return !s.Done })
	if at < 0 {
		return nil
	}
	removal := &dead.Removals[at]
	for bytes := 0; bytes < maxStepBytes; {
		letter, err := e.firstLetter()
		if err != nil {
			return err
		}
		if letter == nil || letter.Offset >= removal.Below {
			// A new leader may not show the last letters yet.
			removal.Done = letter != nil || dead.Next >= min(removal.Below, dead.End)
			break
		}
		if taken, err := e.removeLetter(removal, letter); !taken {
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
		item, err := stored.ReadDeadLetter(letter)
		if err != nil {
			return err
		}
		if pull.Given > 0 && pull.Bytes+groups.Size(item.Record) > groups.MaxBatchBytes {
			pull.Count = pull.Given
			continue
		}
		e.takeLetter()
		e.state.Dead.Count--
		e.addToPull(pull, item)
	}
	return nil
}
