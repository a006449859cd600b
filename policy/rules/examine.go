package rules

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/internal/format"
	"penstock/internal/gate"
	"penstock/internal/ruleset"
	"penstock/internal/ruleset/action"
	"penstock/policy/rules/internal/batch"
)

// part is one partition's batch in a request.
type part struct {
	*inspection
	// place is the partition's among all in the request.
	place     int
	topic     string
	partition int32
	records   []byte
}

// finding is what became of a part.
type finding struct {
	// records is the new batch, or nil if it stays as it is.
	records []byte
	refusal gate.Refusal
	// tooLarge is true if the refusal is for the batch's size.
	tooLarge bool
	counts   [results]int
	// size is that of its records without compression.
	size int
}

// examiner judges batches, one at a time.
type examiner struct {
	reader batch.Reader
	work   action.Work
}

// examine judges a part's records, which may take up to limit bytes. begin, if
// set, is told as each record's time begins to run, and with betweenRecords when it stops.
func (x *examiner) examine(ctx context.Context, p part, registry *format.Registry, limit int, begin func(record int)) (f finding) {
	if err := x.reader.Open(p.records, limit); err != nil {
		return p.unreadable(err)
	}
	f.size = x.reader.Size()
	p.book.prepare(&x.work, format.Decoder{Format: p.Format, Registry: registry})
	for x.reader.Record.Topic, x.reader.Record.Partition = p.topic, p.partition; x.reader.Next(); {
		x.work.Begin(&x.reader.Record)
		if begin != nil {
			if err := fetchSchema(ctx, &x.work); err != nil {
				return finding{refusal: retry(err)}
			}
			begin(x.reader.Index)
		}
		j := p.judge(ctx, &x.work)
		if begin != nil {
			// A record that was cut off has not failed, and must not pass under on_error.
			if begin(betweenRecords); ctx.Err() != nil {
				return finding{refusal: retry(context.Cause(ctx))}
			}
		}
		f.counts[resultOf(j)]++
		if p.rejects(j) && f.refusal.Code == 0 {
			if f.refusal = p.invalid(x.reader.Index, j.explain()); *p.Enforce {
				return f
			}
		}
		if x.work.Changed && *p.Enforce {
			x.reader.Replace(&x.work.Record)
		}
	}
	records, err := x.reader.Close()
	if f.records = records; err != nil {
		return p.unreadable(err)
	}
	return f
}

func retry(cause error) gate.Refusal {
	return gate.Refusal{Code: kerr.NotEnoughReplicas.Code, Message: cause.Error()}
}

// invalid shortens the reason, which may quote a record. Older replies have room for only 32 KiB.
func (p part) invalid(record int, why string) gate.Refusal {
	why = strings.ToValidUTF8(fmt.Sprintf("%.1000s", why), "?")
	return gate.Refusal{
		Code: kerr.InvalidRecord.Code, Record: new(int32(record)),
		Message: fmt.Sprintf("record %d of the batch for partition %d of %s %s; none of the batch was written", record, p.partition, p.topic, why),
	}
}

func (p part) unreadable(err error) finding {
	f := finding{refusal: gate.Refusal{Code: kerr.InvalidRecord.Code}, tooLarge: errors.Is(err, batch.ErrTooLarge)}
	if f.tooLarge {
		// Some clients split a batch that gets this code, and send the halves.
		f.refusal.Code = kerr.MessageTooLarge.Code
		err = fmt.Errorf("without compression it is over rule_limits.max_batch_bytes, which is %d", p.book.limits.MaxBatchBytes)
	} else if errors.Is(err, batch.ErrCorrupt) {
		f.refusal.Code = kerr.CorruptMessage.Code
	}
	f.refusal.Message = fmt.Sprintf("the batch for partition %d of %s cannot be inspected: %v", p.partition, p.topic, err)
	return f
}

// The places of results in counts.
const (
	hits = iota
	misses
	failures
	exemptions
	results
)

func resultOf(j judgement) int {
	switch {
	case j.exempt:
		return exemptions
	case j.Code == ruleset.Miss:
		return misses
	case j.Code == ruleset.Failure:
		return failures
	}
	return hits
}
