package maintain

import (
	"cmp"
	"context"
	"maps"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/job"
	"penstock/internal/krecord"
	"penstock/sow/internal/table"
)

// maxKnownErrors bounds the rejected records that are known to be in the errors topic. Further ones go there again.
const maxKnownErrors = 1 << 20

// applied knows which source records have had their effect on the table, so that each
// has it once although the job goes back to its checkpoint. A key lives in one partition
// of the table, so each of those is accounted for by itself.
type applied struct {
	session *job.Session
	// These give a source's place among the session's.
	byName, byTag map[string]int
	tags          []string
	// By partition of the table, unwritten has the records taken since its last batch, and written the marks of that.
	unwritten []map[sourcePartition]int64
	written   []marks
	// next has, by source and partition, the offset after the last record that the maintainer is done with.
	next [][]int64
	// earlier and errors are what earlier runs wrote after their checkpoint.
	earlier map[earlierKey][]earlierMark
	errors  map[sourceRecord]bool

	lastTopic  string
	lastSource int32
}

type sourcePartition struct{ source, number int32 }

func (p sourcePartition) compare(other sourcePartition) int {
	return cmp.Or(cmp.Compare(p.source, other.source), cmp.Compare(p.number, other.number))
}

type sourceRecord struct {
	sourcePartition
	offset int64
}

func byPlace(a, b sourceRecord) int {
	return cmp.Or(a.compare(b.sourcePartition), cmp.Compare(a.offset, b.offset))
}

type earlierKey struct {
	sourcePartition
	tablePartition int32
}

type earlierMark struct {
	next int64
	upTo uint64
}

func newApplied(session *job.Session, rebuilds bool) *applied {
	partitions := len(session.Output.Leaders)
	a := &applied{
		session: session, byName: map[string]int{}, byTag: map[string]int{},
		unwritten: make([]map[sourcePartition]int64, partitions), written: make([]marks, partitions),
	}
	for i, source := range session.Sources {
		a.tags = append(a.tags, sourceTag(source.ID))
		a.byName[source.Name], a.byTag[a.tags[i]] = i, i
		if a.next = append(a.next, make([]int64, len(source.Leaders))); !rebuilds {
			copy(a.next[i], session.Previous.Offsets(source))
		}
	}
	for partition := range partitions {
		a.unwritten[partition], a.written[partition] = map[sourcePartition]int64{}, marks{}
	}
	return a
}

func (a *applied) partitionOf(record *kgo.Record) sourcePartition {
	if record.Topic != a.lastTopic {
		a.lastTopic, a.lastSource = record.Topic, int32(a.byName[record.Topic])
	}
	return sourcePartition{a.lastSource, record.Partition}
}

func (a *applied) placeOf(record *kgo.Record) sourceRecord {
	return sourceRecord{a.partitionOf(record), record.Offset}
}

// take notes a source record whose key lives in that partition of the table, whether or not it gave a row.
func (a *applied) take(record *kgo.Record, tablePartition int32) {
	a.unwritten[tablePartition][a.partitionOf(record)] = record.Offset + 1
}

// pass notes that the maintainer is done with a source record, whatever came of it.
func (a *applied) pass(record *kgo.Record) {
	a.next[a.partitionOf(record).source][record.Partition] = record.Offset + 1
}

// includes reports whether this run or an earlier one is done with an update, whose key lives in that partition of the table.
func (a *applied) includes(u update, tablePartition int32) bool {
	return u.offset < a.next[u.source][u.number] || a.has(u.record, u.key, tablePartition)
}

// ends gives the offsets that includes cannot pass while the maintainer works on some records.
func (a *applied) ends(records []*kgo.Record) map[sourcePartition]int64 {
	ends := map[sourcePartition]int64{}
	for source, partitions := range a.next {
		for number, next := range partitions {
			ends[sourcePartition{int32(source), int32(number)}] = next
		}
	}
	for _, record := range records {
		ends[a.partitionOf(record)] = record.Offset + 1
	}
	for k, marks := range a.earlier {
		for _, m := range marks {
			ends[k.sourcePartition] = max(ends[k.sourcePartition], m.next)
		}
	}
	return ends
}

// has reports whether an earlier run has applied a source record with that key.
func (a *applied) has(record *kgo.Record, key []byte, tablePartition int32) bool {
	for _, m := range a.earlier[earlierKey{a.partitionOf(record), tablePartition}] {
		if record.Offset < m.next && (m.upTo == allKeys || keyHash(key) <= m.upTo) {
			return true
		}
	}
	return false
}

// stamp is for the last row of a batch, with which its partition has every row so far of the keys up to a hash.
func (a *applied) stamp(row *kgo.Record, upTo uint64) {
	written := a.written[row.Partition]
	for from, next := range a.unwritten[row.Partition] {
		k := mark{a.tags[from.source], from.number, upTo}
		written[k] = max(written[k], next)
	}
	if upTo == allKeys {
		clear(a.unwritten[row.Partition])
	}
	for k, next := range written {
		source, present := a.byTag[k.source]
		if !present {
			source = -1
		}
		if next <= a.session.Stored(source, k.partition) || k.upTo != allKeys && next <= written[mark{k.source, k.partition, allKeys}] {
			delete(written, k)
		}
	}
	header := &row.Headers[len(row.Headers)-1].Value
	*header = append(*header, written.header()[len(marksFormat):]...)
}

// recover reads what earlier runs wrote after their checkpoint.
func (s *sourced) recover(ctx context.Context) error {
	a, session := s.applied, s.session
	origins := map[earlierKey]int64{}
	err := session.Tail(ctx, session.Output, func(row *kgo.Record) error {
		if o := a.originOf(row); o.source != unknownSource {
			k := earlierKey{o.sourcePartition, row.Partition}
			origins[k], s.newest = max(origins[k], o.offset+1), max(s.newest, o.time)
		}
		if _, own := krecord.LastHeader(row.Headers, krecord.TTLHeader); own {
			session.Notes[lifetimesNote] = "yes"
		}
		if header, stamped := krecord.LastHeader(row.Headers, krecord.ProgressHeader); stamped {
			return a.written[row.Partition].merge(header)
		} else if table.ClearsForRebuild(row) {
			clear(a.written[row.Partition])
			maps.DeleteFunc(origins, func(k earlierKey, _ int64) bool { return k.tablePartition == row.Partition })
		}
		return nil
	})
	if err != nil {
		return err
	}
	a.learnOrigins(origins)
	a.errors = map[sourceRecord]bool{}
	err = session.Tail(ctx, session.Outputs[1], func(record *kgo.Record) error {
		if last := len(record.Headers) - 1; last >= 0 && record.Headers[last].Key == tieHeader {
			s.counts.Ties, _ = strconv.ParseInt(string(record.Headers[last].Value), 10, 64) // the maintainer wrote it
		}
		a.learnError(record)
		return nil
	})
	if err != nil {
		return err
	}
	until, absent := a.reached()
	// Where a source has lost its latest records, others will take their offsets.
	for source, reached := range until {
		ends, err := s.Cluster.Ends(ctx, session.Sources[source], reached)
		if err != nil {
			return err
		}
		for partition := range reached {
			reached[partition] = min(reached[partition], ends[partition])
		}
	}
	a.confine(until)
	session.KeepTail(until, absent)
	return nil
}

// learnOrigins stands in for the marks that compaction has removed, where the tail is the whole topic: a row
// was written after all that came before its source record, unless it is of a window that was left unfinished.
func (a *applied) learnOrigins(origins map[earlierKey]int64) {
	for k, next := range origins {
		written, whole := a.written[k.tablePartition], mark{a.tags[k.source], k.number, allKeys}
		unfinished := false
		for m, reached := range written {
			unfinished = unfinished || m.source == whole.source && m.partition == whole.partition && reached > written[whole]
		}
		if !unfinished {
			written[whole] = max(written[whole], next)
		}
	}
}

func (a *applied) learnError(record *kgo.Record) {
	field := func(name string) string {
		value, _ := krecord.LastHeader(record.Headers, krecord.DeadPrefix+name)
		return string(value)
	}
	source, present := a.byName[field("topic")]
	partition, _ := strconv.ParseInt(field("partition"), 10, 32) // the maintainer wrote these
	offset, _ := strconv.ParseInt(field("offset"), 10, 64)
	// The headers name no topic id, and a source that was made again has the same offsets.
	if present && len(a.errors) < maxKnownErrors && (a.session.Lost || a.session.Previous.Offsets(a.session.Sources[source]) != nil) {
		a.errors[sourceRecord{sourcePartition{int32(source), int32(partition)}, offset}] = true
	}
}

// reached gives, by source and partition, the offset after the last record that the tails speak of.
func (a *applied) reached() (until map[int][]int64, absent bool) {
	until = map[int][]int64{}
	reach := func(source int, partition int32, next int64) {
		if until[source] == nil {
			until[source] = make([]int64, len(a.session.Sources[source].Leaders))
		}
		if partition >= 0 && int(partition) < len(until[source]) {
			until[source][partition] = max(until[source][partition], next)
		}
	}
	for record := range a.errors {
		reach(int(record.source), record.number, record.offset+1)
	}
	for _, written := range a.written {
		for k, next := range written {
			if source, present := a.byTag[k.source]; present {
				reach(source, k.partition, next)
			} else {
				absent = true
			}
		}
	}
	return until, absent
}

// confine forgets what lies beyond until, and indexes the marks for has.
func (a *applied) confine(until map[int][]int64) {
	for record := range a.errors {
		if reached := until[int(record.source)]; int(record.number) >= len(reached) || record.number < 0 || record.offset >= reached[record.number] {
			delete(a.errors, record)
		}
	}
	for tablePartition, written := range a.written {
		for k, next := range written {
			source, present := a.byTag[k.source]
			if !present || int(k.partition) >= len(until[source]) {
				continue
			}
			if written[k] = min(next, until[source][k.partition]); a.earlier == nil {
				a.earlier = map[earlierKey][]earlierMark{}
			}
			key := earlierKey{sourcePartition{int32(source), k.partition}, int32(tablePartition)}
			a.earlier[key] = append(a.earlier[key], earlierMark{written[k], k.upTo})
		}
	}
}

// forgetEarlier is for when the job has caught up, and so has passed all that earlier runs wrote.
func (a *applied) forgetEarlier() { a.earlier, a.errors = nil, nil }
