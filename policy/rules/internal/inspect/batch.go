package inspect

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/internal/format"
	"penstock/internal/gate"
	"penstock/internal/ruleset"
	"penstock/wire/records"
)

// Batch is one partition's records in a Produce request.
type Batch struct {
	Inspection *Inspection
	// Index is the partition's among all in the request.
	Index     int
	Topic     string
	Partition int32
	Records   []byte
}

// Outcome is what an inspection made of a Batch.
type Outcome struct {
	// Records is the new batch, or nil if it stays as it is.
	Records []byte
	// Refusal is set even if the inspection is not enforced.
	Refusal gate.Refusal
	Counts  [Results]int

	// tooLarge is true if the refusal is for the batch's size.
	tooLarge bool
	// size is that of its records without compression.
	size int
}

// The indexes of Outcome.Counts. An exempt record is one on which no ruleset was run.
const (
	Hits = iota
	Misses
	Failures
	Exempt
	Results
)

func countIndex(result ruleset.Result) int {
	switch {
	case !result.Ran:
		return Exempt
	case result.Code == ruleset.Miss:
		return Misses
	case result.Code == ruleset.Failure:
		return Failures
	}
	return Hits
}

// scratch is the memory for checking one batch at a time.
type scratch struct {
	editor records.Editor
	runner ruleset.Runner
}

// check runs the inspection on a batch, whose records may take up to limit bytes. begin, if
// set, is told as each record's time begins to run, and with betweenRecords when it stops.
func (s *scratch) check(ctx context.Context, b Batch, registry *format.Registry, limit int, begin func(record int)) (o Outcome) {
	i, editor, runner := b.Inspection, &s.editor, &s.runner
	err := editor.Open(b.Records, limit)
	if err != nil {
		return b.unreadable(err)
	}
	o.size = editor.Size()
	runner.Prepare(i.catalog, format.Decoder{Format: i.format, Registry: registry})
	for editor.Record.Topic, editor.Record.Partition = b.Topic, b.Partition; editor.Next(); {
		runner.Begin(&editor.Record)
		if begin != nil {
			if err := runner.FetchSchema(ctx, i.program); err != nil {
				return Outcome{Refusal: Retry(err)}
			}
			begin(editor.Index)
		}
		result := runner.Run(ctx, i.program)
		if begin != nil {
			// A record that was cut off has not failed, and must not pass under on_error.
			if begin(betweenRecords); ctx.Err() != nil {
				return Outcome{Refusal: Retry(context.Cause(ctx))}
			}
		}
		o.Counts[countIndex(result)]++
		if i.rejects(result) && o.Refusal.Code == 0 {
			if o.Refusal = b.invalid(editor.Index, result.Explain()); i.Enforce {
				return o
			}
		}
		if runner.Changed() && i.Enforce {
			editor.Replace(runner.Record())
		}
	}
	if o.Records, err = editor.Close(); err != nil {
		return b.unreadable(err)
	}
	return o
}

// Retry is the refusal that has a client send the batch again.
func Retry(cause error) gate.Refusal {
	return gate.Refusal{Code: kerr.NotEnoughReplicas.Code, Message: cause.Error()}
}

// invalid shortens the reason, which may quote a record. Older replies have room for only 32 KiB.
func (b Batch) invalid(record int, why string) gate.Refusal {
	why = strings.ToValidUTF8(fmt.Sprintf("%.1000s", why), "?")
	return gate.Refusal{
		Code: kerr.InvalidRecord.Code, Record: new(int32(record)),
		Message: fmt.Sprintf("record %d of the batch for partition %d of %s %s; none of the batch was written", record, b.Partition, b.Topic, why),
	}
}

func (b Batch) unreadable(err error) Outcome {
	o := Outcome{Refusal: gate.Refusal{Code: kerr.InvalidRecord.Code}, tooLarge: errors.Is(err, records.ErrTooLarge)}
	if o.tooLarge {
		// Some clients split a batch that gets this code, and send the halves.
		o.Refusal.Code = kerr.MessageTooLarge.Code
		err = fmt.Errorf("without compression it is over rule_limits.max_batch_bytes, which is %d", b.maxBytes())
	} else if errors.Is(err, records.ErrCorrupt) {
		o.Refusal.Code = kerr.CorruptMessage.Code
	}
	o.Refusal.Message = fmt.Sprintf("the batch for partition %d of %s cannot be inspected: %v", b.Partition, b.Topic, err)
	return o
}

func (b Batch) maxBytes() int { return int(b.Inspection.catalog.Limits().MaxBatchBytes) }
