package rules

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/expr"
	"penstock/internal/format"
	"penstock/internal/ruleset"
	"penstock/internal/ruleset/action"
)

// ListConfig names a ruleset, or a list of them.
type ListConfig = ruleset.ListConfig

// Shaper is a list of rulesets that a route applies to its output.
type Shaper struct{ inspection }

// Shaper compiles a list. Tombstones pass it unchanged.
func (b *Book) Shaper(config ListConfig, resultHeader bool) (*Shaper, error) {
	list, err := b.rulesets.List(config)
	return &Shaper{inspection{Inspection: Inspection{ResultHeader: resultHeader, Tombstones: pass}, book: b, list: list, light: list.Light()}}, err
}

// Worker runs rules on one record after another, away from the event loops. It is
// large, and belongs to one goroutine. An error that wraps format.ErrUnavailable
// is no fault of the record.
type Worker struct {
	book        *Book
	work, trial action.Work
}

// Prepare comes before the first record, and whenever the time should move on.
func (w *Worker) Prepare(book *Book, decoder format.Decoder) {
	w.book = book
	book.prepare(&w.work, decoder)
}

// Begin starts on a record, which is not written to, and gives it for expressions.
func (w *Worker) Begin(ctx context.Context, record *kgo.Record) (*expr.Record, error) {
	w.work.Begin(record)
	return w.work.Indexed(ctx)
}

// Shape applies a list to the record. With e set, it notes the result there.
func (w *Worker) Shape(ctx context.Context, s *Shaper, e *Evaluation) (*expr.Record, error) {
	j := s.judgeInTime(ctx, &w.work)
	if e != nil && !j.exempt {
		e.Result, e.Hits = new(int(j.Code)), j.list.Hits(j.Outcome)
	}
	if j.Code == ruleset.Failure {
		return nil, errors.New("the record " + j.explain())
	}
	return w.work.Indexed(ctx)
}

// Output is the record as it has been shaped, and its value as expressions see it.
// The record is good until the next Begin, and its bytes for ever.
func (w *Worker) Output(ctx context.Context) (record *kgo.Record, body []byte) {
	body, _ = w.work.Body(ctx) // Begin has decoded it
	return &w.work.Record, body
}

// Refusal says why the inspection of the record's topic would refuse it, or is nil.
func (w *Worker) Refusal(ctx context.Context, record *kgo.Record) error {
	i := w.book.inspectionOf(record.Topic)
	if i == nil || !*i.Enforce {
		return nil
	}
	w.book.prepare(&w.trial, format.Decoder{Format: i.Format, Registry: w.work.Decoder.Registry})
	w.trial.Begin(record)
	if err := fetchSchema(ctx, &w.trial); err != nil {
		return err
	}
	if j := i.judgeInTime(ctx, &w.trial); i.rejects(j) {
		return errors.New("the topic " + record.Topic + " is inspected, and the record " + j.explain())
	}
	return nil
}

func (i *inspection) judgeInTime(ctx context.Context, w *action.Work) judgement {
	if !i.light {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, i.book.limits.MaxRecordTime, i.book.limits.tooSlow())
		defer cancel()
	}
	return i.judge(ctx, w)
}
