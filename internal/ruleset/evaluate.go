package ruleset

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/format"
)

// Evaluation shows a user what would become of a record. Nothing is written or counted.
type Evaluation struct {
	// Result is nil for a record on which no ruleset was run.
	Result *int
	// Hits names the rulesets that took effect.
	Hits []string
	// RanMask is set if one of the rulesets is also a mask. Its readers could test their guesses with it.
	RanMask bool
	// Verdict is what the feature that was asked would do with the record.
	Verdict string
	Reason  string
	Record  *kgo.Record
	// Rule and Destinations are set by a Router.
	Rule         string
	Destinations []map[string]any
}

// An Evaluator evaluates one record at a time.
type Evaluator func(ctx context.Context, record *kgo.Record) (Evaluation, error)

// Evaluation has the result's code and hits, and a record.
func (r Result) Evaluation(record *kgo.Record) Evaluation {
	e := Evaluation{Hits: []string{}, Record: record, RanMask: r.cause != nil && r.cause.isMask}
	if r.Ran {
		e.Result = new(int(r.Code))
	}
	for i, ruleset := range r.list.rulesets {
		if e.RanMask = e.RanMask || ruleset.isMask; r.hits&(1<<i) != 0 {
			e.Hits = append(e.Hits, ruleset.name)
		}
	}
	return e
}

// Evaluate returns when the record's time is up, even if an action does not.
func (p *Program) Evaluate(ctx context.Context, record *kgo.Record, decoder format.Decoder) (Evaluation, Result, error) {
	runner := new(Runner)
	runner.Prepare(p.catalog, decoder)
	runner.Begin(record)
	if err := runner.FetchSchema(ctx, p); err != nil {
		return Evaluation{}, Result{}, err
	}
	ctx, cancel := p.withTimeout(ctx)
	defer cancel()
	done := make(chan Result, 1)
	p.catalog.Retain() // an action that runs late must not find its plug-in closed
	go func() {
		defer func() { _ = p.catalog.Close() }()
		done <- runner.Run(ctx, p)
	}()
	select {
	case result := <-done:
		e := result.Evaluation(runner.Record())
		if result.Code != Hit {
			e.Reason = "the record " + result.Explain()
		}
		result.TimedOut = ctx.Err() != nil
		return e, result, nil
	case <-ctx.Done():
		result := Result{Ran: true, Code: Failure, TimedOut: true}
		e := result.Evaluation(record)
		e.Reason = context.Cause(ctx).Error()
		return e, result, nil
	}
}
