package filters

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"penstock/internal/expr"
	"penstock/internal/format"
	"penstock/internal/headers"
	"penstock/internal/ruleset"
	"penstock/wire/records"
)

// maxRecordWork is about a second, for one expression on one record. It is counted and not timed,
// so that a record is judged alike on every proxy, however busy.
const maxRecordWork = 1 << 30

// hidden is why a record that could be judged is not shown.
type hidden string

func (h hidden) Error() string { return string(h) }

const (
	byPolicy    hidden = "the record does not match the filter"
	byOwnFilter hidden = "the record does not match the filter in the client id"
	asTombstone hidden = "a table's tombstone goes only to the readers that may hold its row"
)

func isHidden(why error) bool {
	_, is := why.(hidden) //nolint:errorlint // It is never wrapped, and this runs for each record.
	return is
}

// faultError is a record's own failure, even if it took until its reader had stopped waiting.
type faultError struct{ error }

// isOutage reports a failure that is not the record's own.
func isOutage(ctx context.Context, err error) bool {
	return errors.Is(err, format.ErrUnavailable) || ctx.Err() != nil && !errors.As(err, new(faultError))
}

// A Judge applies a Filter to one record after another.
type Judge struct {
	filter *Filter
	opened time.Time
	counts [results]int

	fields  expr.Record
	decoded []byte
	runner  ruleset.Runner
	masked  ruleset.Result
	// draft is what the mask is given, shown what it made, and removal the last tombstone.
	draft, shown, removal kgo.Record

	reader     records.Reader
	built      []byte
	compressor records.Compressor
}

// Close counts what the Judge has seen, and gives it back.
func (j *Judge) Close() {
	f := j.filter
	f.counters.add(&j.counts)
	if err := f.catalog.Close(); err != nil {
		f.book.logger.Warn("a plug-in did not close cleanly", zap.Error(err))
	}
	j.filter = nil
	f.book.judges.Put(j)
}

// Tired reports that the Judge has had its turn of a worker.
func (j *Judge) Tired() bool { return time.Since(j.opened) > turn }

// Show gives the record as its reader gets it, or nil. That is the same record if it is unchanged, and
// else good until the next call. It fails only if the registry is down or ctx has ended.
func (j *Judge) Show(ctx context.Context, record *kgo.Record) (*kgo.Record, error) {
	shown, why := j.judge(ctx, record)
	switch {
	case shown != nil:
		j.counts[resultShown]++
	case isHidden(why):
		j.counts[resultHidden]++
	case isOutage(ctx, why):
		return nil, why
	default:
		j.withhold(1, record.Partition, record.Offset, why)
	}
	return shown, nil
}

func (j *Judge) withhold(count int, partition int32, offset int64, why error) {
	j.counts[resultWithheld] += count
	j.filter.counters.add(&j.counts) // at once, since a watch keeps its Judge for long
	j.filter.book.logger.Warn("withheld a record that a filter cannot judge or mask", zap.String("topic", j.filter.topic),
		zap.Int32("partition", partition), zap.Int64("offset", offset), zap.String("reason", fmt.Sprintf("%.500s", why)))
}

// judge gives a record, or why there is none.
func (j *Judge) judge(ctx context.Context, record *kgo.Record) (_ *kgo.Record, why error) {
	f := j.filter
	if f.isTable && record.Value == nil {
		return nil, asTombstone
	}
	if why = j.test(ctx, &f.policy, record, byPolicy); why == nil && f.mask != nil {
		record, why = j.mask(ctx, record)
	}
	if why == nil {
		why = j.test(ctx, &f.own, record, byOwnFilter)
	}
	if why != nil {
		return nil, why
	}
	return record, nil
}

func (j *Judge) valueOf(record *kgo.Record) format.Part {
	part := format.ValueOf(record)
	if subject := j.filter.table.Subject; subject != nil {
		part.Topic = subject(record)
	}
	return part
}

// test gives nil if the condition holds. Of a record that does not match, it reads no more than tells it so.
func (j *Judge) test(ctx context.Context, c *condition, record *kgo.Record, miss error) (err error) {
	if c.Expr == nil {
		return nil
	}
	var body []byte
	table, fields, readsValue := &j.filter.table, &j.fields, c.uses.Value && record.Value != nil
	if !table.Decoder.Format.NeedsRegistry() {
		_, body = format.Unframe(record.Value)
	} else if readsValue {
		if body, err = table.Decoder.Decode(ctx, &j.decoded, j.valueOf(record)); err != nil {
			return err
		}
	}
	if !c.uses.Metadata {
		fields.Reset(body)
	} else if fields.ResetKafka(record, body); table.Key != nil {
		if fields.Key, err = table.Key(ctx, record); err != nil {
			return err
		}
	}
	fields.Topic = j.filter.topic
	fields.Pace(maxRecordWork, giveUp)
	matches := c.Match(fields)
	switch {
	case fields.Abandoned() || fields.Overrun() != nil:
		return faultError{errors.New("the filter takes too much work or memory for it")}
	case readsValue && (fields.MetFault() || matches && !fields.IsJSON()):
		return errors.New("the value is not JSON; if it is Avro or Protobuf, set the entry's format")
	case !matches:
		return miss
	}
	return c.reads.Check(fields, "the filter")
}

func giveUp() bool { return false }

// mask shows the ruleset JSON, and writes its changes back in the value's own format.
func (j *Judge) mask(ctx context.Context, record *kgo.Record) (_ *kgo.Record, err error) {
	f, decoder := j.filter, j.filter.table.Decoder
	j.draft = *record
	if slices.ContainsFunc(record.Headers, tellsOfValue) {
		j.draft.Headers = slices.DeleteFunc(slices.Clone(record.Headers), tellsOfValue)
	}
	switch {
	case record.Value == nil:
		j.draft.Value = []byte("{}") // so that actions on the body do not fail before those on the headers have run
	case decoder.Format.NeedsRegistry():
		if j.draft.Value, err = decoder.Decode(ctx, &j.decoded, j.valueOf(record)); err != nil {
			return nil, err
		}
	}
	// The mask has a time limit of its own. One that was cut short for the reader's sake has not failed.
	j.masked, err = j.runner.Mask(context.WithoutCancel(ctx), f.mask, &j.draft)
	switch {
	case err != nil && record.Value == nil && !f.mask.MayChangeKey():
		j.shown = *record
		j.shown.Headers = keySchemaOf(record)
		return &j.shown, nil
	case err != nil:
		return nil, faultError{err}
	case !j.runner.Changed() && len(j.draft.Headers) == len(record.Headers) && (j.masked.Code == ruleset.Miss || !decoder.Format.NeedsRegistry()):
		return record, nil
	}
	switch j.shown = *j.runner.Record(); {
	case f.isTable && (!bytes.Equal(j.shown.Key, record.Key) || j.shown.Value == nil):
		return nil, errors.New("the ruleset has changed a row's key, or removed its value")
	case record.Value == nil:
		j.shown.Value = nil
	case j.shown.Value != nil && decoder.Format.NeedsRegistry():
		// Also if the JSON is as it was, since the bytes may hold more than the mask saw.
		before, _ := headers.Last(record.Headers, format.ValueSchemaHeader)
		if after, _ := headers.Last(j.shown.Headers, format.ValueSchemaHeader); !bytes.Equal(before, after) {
			return nil, errors.New("the ruleset has changed the header that names the value's schema")
		}
		j.shown.Value, err = decoder.Encode(ctx, j.valueOf(record), j.shown.Value)
	}
	return &j.shown, err
}

// tellsOfValue finds the headers that Penstock has made from a value, which a mask's author would not think of.
func tellsOfValue(header kgo.RecordHeader) bool {
	return header.Key == headers.Version || header.Key == headers.IfRow || header.Key == headers.ErrorMessage
}

// keySchemaOf gives the one header without which a consumer cannot decode the key, if the record has it.
func keySchemaOf(record *kgo.Record) []kgo.RecordHeader {
	if value, found := headers.Last(record.Headers, format.KeySchemaHeader); found {
		return []kgo.RecordHeader{{Key: format.KeySchemaHeader, Value: value}}
	}
	return nil
}

// removalOf gives the tombstone that stands for a table's record which is not shown. It has none of
// the record's headers, which may tell of a row that its reader may not see. It is good until the next call.
func (j *Judge) removalOf(record *kgo.Record) *kgo.Record {
	reason, hasReason := []byte("match"), true
	if record.Value == nil {
		reason, hasReason = headers.Last(record.Headers, headers.Reason)
	}
	kept := j.removal.Headers[:0]
	kept = append(kept, keySchemaOf(record)...)
	if hasReason {
		kept = append(kept, kgo.RecordHeader{Key: headers.Reason, Value: reason})
	}
	j.removal = *record
	j.removal.Value, j.removal.Headers = nil, kept
	return &j.removal
}
