package ruleset

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/expr"
	"penstock/internal/format"
	"penstock/internal/ruleset/internal/action"
)

// A Runner holds one record at a time, and runs Programs on it. It is large, so keep one.
// An error that wraps format.ErrUnavailable is no fault of the record.
type Runner struct{ work action.Work }

// Prepare comes before the first record, and again whenever rules should see a later time.
func (r *Runner) Prepare(c *Catalog, decoder format.Decoder) {
	r.work.Limits = action.Limits{MaxBytes: int(c.limits.MaxBatchBytes), MaxDepth: c.limits.MaxDepth}
	r.work.Decoder, r.work.Now = decoder, time.Now()
}

// Begin starts on a record, which is not written to.
func (r *Runner) Begin(record *kgo.Record) { r.work.Begin(record) }

// FetchSchema fails only if the registry does. Call it before the record's time
// under the Program begins to run, since that wait is not the record's doing.
func (r *Runner) FetchSchema(ctx context.Context, p *Program) error {
	if p.needsRegistry {
		if err := r.work.FetchRegistered(ctx); errors.Is(err, format.ErrUnavailable) {
			return err
		}
	}
	if r.work.Decoder.Format.NeedsRegistry() {
		if _, err := r.work.Body(ctx); errors.Is(err, format.ErrUnavailable) {
			return err
		}
	}
	return nil
}

// Run leaves it to the caller to bound the time.
func (r *Runner) Run(ctx context.Context, p *Program) Result { return p.run(ctx, &r.work) }

// RunInTime stops the actions after Limits.MaxRecordTime.
func (r *Runner) RunInTime(ctx context.Context, p *Program) Result {
	if !p.light {
		var cancel context.CancelFunc
		ctx, cancel = p.withTimeout(ctx)
		defer cancel()
	}
	return p.run(ctx, &r.work)
}

func (p *Program) withTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, p.catalog.limits.MaxRecordTime, p.catalog.limits.TimeoutError())
}

// Record is the record as the Programs have left it. It is good until the next Begin, and its bytes for ever.
func (r *Runner) Record() *kgo.Record { return &r.work.Record }

// Changed reports whether Record may differ from what Begin was given.
func (r *Runner) Changed() bool { return r.work.Changed }

// Fields gives Record for expressions, and its value as they see it: without a registry's
// frame, and as JSON if it is Avro or Protobuf.
func (r *Runner) Fields(ctx context.Context) (_ *expr.Record, body []byte, err error) {
	if body, err = r.work.Body(ctx); err != nil {
		return nil, nil, err
	}
	fields, err := r.work.Indexed(ctx)
	return fields, body, err
}
