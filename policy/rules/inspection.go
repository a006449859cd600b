package rules

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"penstock/internal/format"
	"penstock/internal/krecord"
	"penstock/policy/rules/internal/action"
	"penstock/policy/rules/internal/ruleset"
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

func (i *inspection) judge(ctx context.Context, w *action.Work) (j judgement) {
	if w.Value == nil && i.Tombstones == pass {
		return judgement{exempt: true}
	}
	if i.Deltas == pass {
		if operation, _ := w.Header(krecord.OpHeader); string(operation) == "merge" || string(operation) == "delete" {
			return judgement{exempt: true}
		}
	}
	if j.list = i.list; len(i.FromHeader) > 0 {
		if asked, found := w.Header(ruleHeader); found {
			j.list, j.Err = i.book.rulesets.Parse(string(asked), i.FromHeader)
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
	if i.ResultHeader {
		if former, found := w.Header(resultHeader); found {
			w.SetHeader(originalResultHeader, former)
		}
		w.SetHeader(resultHeader, strconv.AppendInt(nil, int64(j.Code), 10))
	}
	return j
}

func (i *inspection) rejects(j judgement) bool {
	return j.Code == ruleset.Miss && i.OnMiss == reject || j.Code == ruleset.Failure && i.OnError == reject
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
