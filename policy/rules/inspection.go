package rules

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"penstock/internal/format"
	"penstock/internal/krecord"
	"penstock/internal/ruleset"
	"penstock/internal/ruleset/action"
)

const (
	ruleHeader           = "penstock-rule"
	resultHeader         = "penstock-rc"
	originalResultHeader = "penstock-original-rc"
)

// inspection is a compiled Inspection.
type inspection struct {
	Inspection
	book *Book
	list ruleset.List
	// light means that a small batch may be judged on the event loop.
	light bool
}

// judgement is what an inspection makes of one record.
type judgement struct {
	ruleset.Outcome
	list ruleset.List
	// exempt is true for a record on which no ruleset was run.
	exempt bool
}

func (i *inspection) judge(ctx context.Context, w *action.Work) judgement {
	j := i.run(ctx, w)
	if !i.ResultHeader {
		return j
	}
	// The writer's own result must not pass for this one, even in a record that gets none.
	if former, found := krecord.LastHeader(w.Headers, resultHeader); found {
		w.DropHeader(resultHeader)
		w.SetHeader(originalResultHeader, former)
	}
	if !j.exempt {
		w.SetHeader(resultHeader, strconv.AppendInt(nil, int64(j.Code), 10))
	}
	return j
}

func (i *inspection) run(ctx context.Context, w *action.Work) (j judgement) {
	if w.Value == nil && i.Tombstones == pass {
		return judgement{exempt: true}
	}
	if i.Deltas == pass {
		if operation, _ := krecord.LastHeader(w.Headers, krecord.OpHeader); string(operation) == "merge" || string(operation) == "delete" {
			return judgement{exempt: true}
		}
	}
	if j.list = i.list; len(i.FromHeader) > 0 {
		if asked, found := w.Header(ruleHeader); found {
			if j.Err = w.Ambiguity(); j.Err == nil {
				j.list, j.Err = i.book.rulesets.Parse(string(asked), i.FromHeader)
			}
		}
	}
	switch {
	case j.Err != nil:
		j.Code, j.list = ruleset.Failure, ruleset.List{}
	case j.list.Empty():
		return judgement{exempt: true}
	default:
		j.Outcome = j.list.Run(ctx, w)
	}
	return j
}

func (i *inspection) rejects(j judgement) bool {
	// An ambiguous record may be a miss as well, and must not pass where a miss would not.
	mayMiss := j.Code == ruleset.Miss || errors.Is(j.Err, action.ErrAmbiguous)
	return mayMiss && i.OnMiss == reject || j.Code == ruleset.Failure && i.OnError == reject
}

// explain follows "the record".
func (j judgement) explain() string {
	switch {
	case j.Code == ruleset.Failure && j.Culprit == "":
		return fmt.Sprintf("has a wrong %s header: %v", ruleHeader, j.Err)
	case j.Code == ruleset.Failure:
		return fmt.Sprintf("fails in the ruleset %s: %v", j.Culprit, j.Err)
	case j.Culprit == "":
		return fmt.Sprintf("matches none of the rulesets %s", j.list)
	}
	return fmt.Sprintf("does not match the ruleset %s", j.Culprit)
}

func (b *Book) prepare(w *action.Work, decoder format.Decoder) {
	w.Limits, w.Decoder, w.Now = action.Limits{MaxBytes: int(b.limits.MaxBatchBytes), MaxDepth: b.limits.MaxDepth}, decoder, time.Now()
}
