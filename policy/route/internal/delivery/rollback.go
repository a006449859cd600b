package delivery

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/headers"
	"penstock/policy/route/internal/stream"
	"penstock/wire/records"
)

// copyLimit leaves room for the headers that are added, within a batch of the errors topic.
func copyLimit(batchLimit int) int {
	const maxCopyBytes, addedBytes = 8 << 20, 2 * maxErrorBytes
	return min(maxCopyBytes, batchLimit-addedBytes)
}

// appendErrorRecords stamps each copy with the present, so that retention gives it its full time.
func (r *run) appendErrorRecords(list []*kgo.Record, s *stream.Stream, failed []*kgo.Record, cause error) []*kgo.Record {
	topic, reason := r.route.ErrorsTopic(), []byte(truncate(cause.Error()))
	for _, record := range failed {
		out, message := &kgo.Record{Topic: topic, Key: record.Key, Value: record.Value, Headers: slices.Clip(record.Headers)}, reason
		if records.Weight(record) > r.copyLimit {
			out, message = &kgo.Record{Topic: topic}, fmt.Appendf(nil, "%s; the record is too large to be copied here", reason)
		}
		out.Headers = append(out.Headers,
			kgo.RecordHeader{Key: "penstock-stream", Value: fmt.Appendf(nil, "%s:%d:%d", record.Topic, record.Partition, s.First)},
			kgo.RecordHeader{Key: "penstock-timestamp", Value: strconv.AppendInt(nil, record.Timestamp.UnixMilli(), 10)},
		)
		out.Headers = headers.AppendErrorHeaders(out.Headers, record, message)
		list = append(list, out)
	}
	return list
}

// needsReread is true of a stream that must be read again.
func (r *run) needsReread(s *stream.Stream) bool { return s.Records == nil || r.isOversized(s) }

// isOversized also holds a stream to a rollback that began under another limit.
func (r *run) isOversized(s *stream.Stream) bool {
	return s.Bytes > r.route.MaxStreamBytes || r.progress.Copied > 0
}

// reread fetches a stream's records again. It reports false for one that is too
// large, which it has rolled back a fetch at a time.
func (r *run) reread(ctx context.Context, s *stream.Stream) (whole bool, _ error) {
	whole, s.Records = !r.isOversized(s), []*kgo.Record{}
	cause := fmt.Errorf("offset %d: the stream takes %d bytes, and max_stream_bytes is %d", s.First, s.Bytes, r.route.MaxStreamBytes)
	if !whole {
		r.rollBack(&streamPlan{}, cause)
	}
	offset, subscription := max(s.First, r.progress.Copied), r.job.Cluster.Subscribe()
	defer subscription.Close()
	for subscription.Add(r.source, r.job.Partition, offset); offset <= s.End; {
		pieces, err := subscription.Next(ctx)
		if err == nil {
			err = cmp.Or(r.check(ctx, pieces[0]), pieces[0].Trouble)
		}
		if err != nil {
			return false, err
		}
		next := pieces[0].Next
		if next == offset {
			continue
		}
		records := slices.DeleteFunc(pieces[0].Records, func(record *kgo.Record) bool { return !s.Holds(record) })
		if offset = next; whole {
			for _, record := range records {
				s.Records = append(s.Records, headers.CloneRecord(record))
			}
			continue
		}
		progress := r.progress.clone()
		progress.RolledBack += int64(len(records))
		if progress.Copied, progress.CopyEnd = next, s.End; next > s.End {
			progress.Copied, progress.CopyEnd, progress.Position = 0, 0, s.After
		}
		if _, err := r.commit(ctx, progress, nil, r.appendErrorRecords(nil, s, records, cause)); err != nil {
			return false, err
		}
	}
	return whole, nil
}
