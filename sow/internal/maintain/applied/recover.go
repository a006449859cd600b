package applied

import (
	"context"
	"maps"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/headers"
	"penstock/internal/kafka"
	"penstock/sow/internal/rowheader"
)

// Recover reads what earlier runs wrote after their checkpoint, and shows the caller each row and each rejected record.
func (t *Tracker) Recover(ctx context.Context, cluster *kafka.Client, visitRow func(*kgo.Record, Origin), visitRejected func(*kgo.Record)) error {
	session := t.session
	origins := map[earlierKey]int64{}
	err := session.Tail(ctx, session.Output, func(row *kgo.Record) error {
		o := t.OriginOf(row)
		if visitRow(row, o); o.Source != UnknownSource {
			k := earlierKey{o.Partition, row.Partition}
			origins[k] = max(origins[k], o.Offset+1)
		}
		if header, found := headers.Last(row.Headers, headers.Progress); found {
			return t.written[row.Partition].merge(header)
		} else if rowheader.IsRebuild(row) {
			clear(t.written[row.Partition])
			maps.DeleteFunc(origins, func(k earlierKey, _ int64) bool { return k.tablePartition == row.Partition })
		}
		return nil
	})
	if err != nil {
		return err
	}
	t.addOrigins(origins)
	t.rejected = map[Position]bool{}
	err = session.Tail(ctx, session.Outputs[1], func(record *kgo.Record) error {
		visitRejected(record)
		t.addRejected(record)
		return nil
	})
	if err != nil {
		return err
	}
	until, absent := t.reached()
	// Where a source has lost its latest records, others will take their offsets.
	for source, reached := range until {
		ends, err := cluster.Ends(ctx, session.Sources[source], reached)
		if err != nil {
			return err
		}
		for partition := range reached {
			reached[partition] = min(reached[partition], ends[partition])
		}
	}
	t.truncate(until)
	session.KeepTail(until, absent)
	return nil
}

// addOrigins stands in for the marks that compaction has removed, where the tail is the whole topic: a row
// was written after all that came before its source record, unless it is of a window that was left unfinished.
func (t *Tracker) addOrigins(origins map[earlierKey]int64) {
	for k, next := range origins {
		written, whole := t.written[k.tablePartition], mark{t.tags[k.Source], k.Number, AllKeys}
		unfinished := false
		for m, reached := range written {
			unfinished = unfinished || m.source == whole.source && m.partition == whole.partition && reached > written[whole]
		}
		if !unfinished {
			written[whole] = max(written[whole], next)
		}
	}
}

func (t *Tracker) addRejected(record *kgo.Record) {
	field := func(name string) string {
		value, _ := headers.Last(record.Headers, headers.ErrorPrefix+name)
		return string(value)
	}
	source, present := t.byName[field("topic")]
	partition, _ := strconv.ParseInt(field("partition"), 10, 32) // the maintainer wrote these
	offset, _ := strconv.ParseInt(field("offset"), 10, 64)
	// The headers name no topic id, and a source that was made again has the same offsets.
	if present && len(t.rejected) < maxRejected && (t.session.Lost || t.session.Previous.Offsets(t.session.Sources[source]) != nil) {
		t.rejected[Position{Partition{int32(source), int32(partition)}, offset}] = true
	}
}

// reached gives, by source and partition, the offset after the last record that the tails speak of.
func (t *Tracker) reached() (until map[int][]int64, absent bool) {
	until = map[int][]int64{}
	reach := func(source int, partition int32, next int64) {
		if until[source] == nil {
			until[source] = make([]int64, len(t.session.Sources[source].Leaders))
		}
		if partition >= 0 && int(partition) < len(until[source]) {
			until[source][partition] = max(until[source][partition], next)
		}
	}
	for record := range t.rejected {
		reach(int(record.Source), record.Number, record.Offset+1)
	}
	for _, written := range t.written {
		for k, next := range written {
			if source, present := t.byTag[k.source]; present {
				reach(source, k.partition, next)
			} else {
				absent = true
			}
		}
	}
	return until, absent
}

// truncate forgets what lies beyond until, and indexes the marks for AppliedEarlier.
func (t *Tracker) truncate(until map[int][]int64) {
	for record := range t.rejected {
		if reached := until[int(record.Source)]; int(record.Number) >= len(reached) || record.Number < 0 || record.Offset >= reached[record.Number] {
			delete(t.rejected, record)
		}
	}
	for tablePartition, written := range t.written {
		for k, next := range written {
			source, present := t.byTag[k.source]
			if !present || int(k.partition) >= len(until[source]) {
				continue
			}
			if written[k] = min(next, until[source][k.partition]); t.earlier == nil {
				t.earlier = map[earlierKey][]earlierMark{}
			}
			key := earlierKey{Partition{int32(source), k.partition}, int32(tablePartition)}
			t.earlier[key] = append(t.earlier[key], earlierMark{written[k], k.upTo})
		}
	}
}

// ForgetEarlier is for when the job has caught up, and so has passed all that earlier runs wrote.
func (t *Tracker) ForgetEarlier() { t.earlier, t.rejected = nil, nil }
