package rules

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/format"
	"penstock/internal/ruleset"
	"penstock/internal/ruleset/action"
	"penstock/internal/setting"
)

// Trial says what to evaluate records under: a topic's inspection, or a list of
// rulesets as a header spells it, with values in a format.
type Trial struct {
	Topic, Ruleset string
	Format         format.Format
}

// Evaluation is what rules make of a record. Nothing is written or counted.
type Evaluation struct {
	// Result is nil for a record on which no ruleset was run.
	Result *int
	Hits   []string
	// Verdict is accept, reject or would_reject. It is empty in a trial of rulesets alone.
	Verdict string
	// Reason says why the result is not 0.
	Reason string
	Record *kgo.Record
	// Rule and Destinations are set in the trial of a route, whose Verdict is route,
	// discard, fail or rollback.
	Rule         string
	Destinations []map[string]any
}

// Evaluator tries one record.
type Evaluator func(ctx context.Context, record *kgo.Record) (Evaluation, error)

// Evaluator fails for a trial that names nothing. Use it only while the book is open.
func (b *Book) Evaluator(trial Trial, registry *format.Registry) (_ Evaluator, err error) {
	i := b.inspectionOf(trial.Topic)
	switch {
	case trial.Ruleset != "":
		i = &inspection{Inspection: Inspection{Format: trial.Format, Enforce: new(true)}, book: b}
		if err := setting.Choose("format", &i.Format, format.Formats...); err != nil {
			return nil, err
		}
		if i.list, err = b.rulesets.Parse(trial.Ruleset, nil); err != nil {
			return nil, err
		}
	case trial.Topic == "":
		return nil, errors.New("name a ruleset, a route, or a topic that is inspected")
	case i == nil:
		return nil, fmt.Errorf("no entry of inspect matches the topic %q", trial.Topic)
	case trial.Format != "":
		return nil, errors.New("a topic's format is that of its entry in inspect; leave format out")
	}
	return func(ctx context.Context, record *kgo.Record) (Evaluation, error) {
		record.Topic = trial.Topic
		return i.evaluate(ctx, record, format.Decoder{Format: i.Format, Registry: registry})
	}, nil
}

func (i *inspection) evaluate(ctx context.Context, record *kgo.Record, decoder format.Decoder) (Evaluation, error) {
	w := new(action.Work)
	i.book.prepare(w, decoder)
	w.Begin(record)
	if err := fetchSchema(ctx, w); err != nil {
		return Evaluation{}, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, i.book.limits.MaxRecordTime, i.book.limits.tooSlow())
	defer cancel()
	done := make(chan judgement, 1)
	i.book.Borrow() // an action that overstays must not find its plug-in closed
	go func() {
		defer func() { _ = i.book.Close() }()
		done <- i.judge(ctx, w)
	}()
	e := Evaluation{Record: record}
	var j judgement
	select {
	case j = <-done:
		if e.Hits = j.list.Hits(j.Outcome); j.Code != ruleset.Hit {
			e.Reason = "the record " + j.explain()
		}
		if *i.Enforce {
			e.Record = &w.Record
		}
	case <-ctx.Done():
		j.Code, e.Hits, e.Reason = ruleset.Failure, []string{}, context.Cause(ctx).Error()
	}
	if !j.exempt {
		e.Result = new(int(j.Code))
	}
	if i.Topic != "" {
		if e.Verdict = "accept"; i.rejects(j) || ctx.Err() != nil {
			e.Verdict = map[bool]string{true: "reject", false: "would_reject"}[*i.Enforce]
		}
	}
	return e, nil
}

// fetchSchema fails only if the registry does. It comes before a record's time
// begins to run, since that wait is not the record's doing.
func fetchSchema(ctx context.Context, w *action.Work) error {
	if w.Decoder.Remote() {
		if _, err := w.Body(ctx); errors.Is(err, format.ErrUnavailable) {
			return err
		}
	}
	return nil
}

func (l Limits) tooSlow() error {
	return fmt.Errorf("its rules took longer than rule_limits.max_record_time, which is %v", l.MaxRecordTime)
}
